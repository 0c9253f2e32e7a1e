"""A gateway's quarantine of harmless mails, through the command line and clamd's protocol."""

import hashlib
import io
import json
import signal
import struct
from functools import cache
from typing import NamedTuple

import pypdf
import pytest
from builders import create_file, make_aes_zip, make_class_bytes, make_pe, make_zip
from clamd_client import encode_instream, send_command
from pypdf.generic import DictionaryObject, NameObject, TextStringObject
from services import run_service
from wrappers import (
    make_7z,
    make_attached_pdf,
    make_compound,
    make_doc,
    make_iso,
    make_mail,
    make_msg,
    make_ooxml,
    make_rtf,
    make_tnef,
)

from malsight.result import CONTENT_FLAGS

ALERTS = "script,shortcut,misleading_name,pdf_launch,remote_template,macro,pdf_javascript,encrypted"
SCRIPT = b'WScript.Echo "Hello"\r\n'
PROGRAM = make_pe(make_class_bytes("benign", 900))
LINK = (
    bytes.fromhex("4c0000000114020000000000c000000000000046") + bytes(40) + struct.pack("<I16x", 1)
)
RELATIONSHIPS = """<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
<Relationship Id="r" Target="https://example.com/a" TargetMode="External"
Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}"/></Relationships>"""


def build_pdf(action_type=None, **entries):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(72, 72)
    if action_type:
        action = {NameObject(f"/{key}"): TextStringObject(text) for key, text in entries.items()}
        action[NameObject("/S")] = NameObject(f"/{action_type}")
        writer.root_object[NameObject("/OpenAction")] = DictionaryObject(action)
    output = io.BytesIO()
    writer.write(output)
    return output.getvalue()


def build_docx(parts):
    return make_zip({"[Content_Types].xml": b"<Types/>", "word/document.xml": b"<a/>", **parts})


def build_linked_docx(relationship_type):
    relationships = RELATIONSHIPS.format(relationship_type).encode()
    return build_docx({"word/_rels/settings.xml.rels": relationships})


def build_macro_docx():
    project = make_compound({"VBA/dir": b"\1", "VBA/_VBA_PROJECT": b"\xcc\x61", "PROJECT": b"ID="})
    return build_docx({"word/vbaProject.bin": project})


class Attachment(NamedTuple):
    name: str
    build: object
    file_format: str
    flags: tuple = ()
    """Those of the attachment and its members, in the order of `ALERTS`."""


ATTACHMENTS = [
    Attachment("notes.txt", lambda: b"Call back on Monday.", "unknown"),
    Attachment("letter.pdf", build_pdf, "pdf"),
    Attachment("link.pdf", lambda: build_pdf("URI", URI="https://example.com/JavaScript"), "pdf"),
    Attachment("letter.docx", lambda: build_linked_docx("hyperlink"), "docx"),
    Attachment("tool-1.2.exe", lambda: PROGRAM, "exe"),
    Attachment("photos.zip", lambda: make_zip({"a.txt": b"text"}), "zip"),
    Attachment("run.js", lambda: SCRIPT, "javascript", ("script",)),
    Attachment("RUN.BAT", lambda: b"echo hello", "batch", ("script",)),
    Attachment("Invoice.pdf.vbs", lambda: SCRIPT, "vbscript", ("script", "misleading_name")),
    Attachment("Invoice\u202efdp.exe", lambda: PROGRAM, "exe", ("misleading_name",)),
    Attachment("site.url", lambda: b"[InternetShortcut]\r\nURL=about:blank", "url", ("shortcut",)),
    Attachment("scan.iso", lambda: make_iso({"scan.lnk": LINK}), "iso", ("shortcut",)),
    Attachment("order.7z", lambda: make_7z({"order.ps1": b"echo 1"}), "7z", ("script",)),
    Attachment("form.pdf", lambda: build_pdf("JavaScript", JS="1"), "pdf", ("pdf_javascript",)),
    Attachment("open.pdf", lambda: build_pdf("Launch", F="notepad.exe"), "pdf", ("pdf_launch",)),
    Attachment("carrier.pdf", lambda: make_attached_pdf({"a.vbs": SCRIPT}), "pdf", ("script",)),
    Attachment("macro.docm", build_macro_docx, "docx", ("macro",)),
    Attachment(
        "cv.docx", lambda: build_linked_docx("attachedTemplate"), "docx", ("remote_template",)
    ),
    Attachment("object.doc", lambda: make_doc({"a.js": SCRIPT}), "doc", ("script",)),
    Attachment("object.docx", lambda: make_ooxml({"a.lnk": LINK}), "docx", ("shortcut",)),
    Attachment("object.rtf", lambda: make_rtf({"a.hta": b"<html>"}), "rtf", ("script",)),
    Attachment("locked.zip", lambda: make_aes_zip({"a.txt": b"a"}, "x9Qz"), "zip", ("encrypted",)),
    Attachment(
        "locked.pdf", lambda: make_attached_pdf({"a.txt": b"a"}, "x9Qz"), "pdf", ("encrypted",)
    ),
    Attachment(
        "names.zip", lambda: make_aes_zip({"a.js": SCRIPT}, "x9Qz"), "zip", ("script", "encrypted")
    ),
]
MAIL_BUILDERS = {
    "eml": make_mail,
    "msg": make_msg,
    "tnef": lambda members: make_mail({"winmail.dat": make_tnef(members)}),
}
CASES = [
    pytest.param(attachment, mail_format, id=f"{attachment.name!a}-{mail_format}")
    for attachment in ATTACHMENTS
    for mail_format in MAIL_BUILDERS
    if attachment.name.isascii() or mail_format != "tnef"  # whose short names have a code page
]


@cache
def build_content(attachment):
    return attachment.build()


@cache
def build_mail(attachment, mail_format):
    return MAIL_BUILDERS[mail_format]({attachment.name: build_content(attachment)})


def start_service(model_file, *options):
    return run_service("--model", model_file, "--jobs=1", "--clamd=127.0.0.1:0", *options)


def request_reply(client, mail):
    reply = send_command(client.clamd_address, encode_instream(mail))
    return reply.decode().removeprefix("stream: ").removesuffix("\0")


@pytest.fixture(scope="module")
def plain_client(model_file):
    with start_service(model_file) as client:
        yield client


@pytest.fixture(scope="module")
def alerting_client(model_file):
    with start_service(model_file, "--alert", ALERTS) as client:
        yield client


@pytest.mark.parametrize(("attachment", "mail_format"), CASES)
def test_results_and_exit_codes(cli, model_file, tmp_path, attachment, mail_format):
    create_file(tmp_path / "mail", build_mail(attachment, mail_format))
    plain = cli("scan", tmp_path, "--model", model_file, "--format=jsonl")
    results = [json.loads(line) for line in plain.out.splitlines()]
    result = next(result for result in results if result["path"].endswith(f"!{attachment.name}"))
    assert result["sha256"] == hashlib.sha256(build_content(attachment)).hexdigest()
    assert result["file_format"] == attachment.file_format
    flags = {flag for result in results for flag in result["flags"] if flag in CONTENT_FLAGS}
    assert flags == set(attachment.flags)
    assert plain.code == (2 if "encrypted" in attachment.flags else 3)

    alerted = cli("scan", tmp_path, "--model", model_file, "--alert", ALERTS)
    assert alerted.code == (1 if attachment.flags else 3)
    assert bool(alerted.out) == bool(attachment.flags)


@pytest.mark.parametrize(("attachment", "mail_format"), CASES)
def test_clamd_replies(plain_client, alerting_client, attachment, mail_format):
    mail = build_mail(attachment, mail_format)
    expected_status = "ERROR" if "encrypted" in attachment.flags else "OK"
    assert request_reply(plain_client, mail).split()[-1] == expected_status
    expected_reply = "OK"
    if attachment.flags:
        name = "".join(word.capitalize() for word in attachment.flags[0].split("_"))
        expected_reply = f"Malsight.Policy.{name} FOUND"
    assert request_reply(alerting_client, mail) == expected_reply


def test_the_first_flag_of_alert_names_the_reply_whatever_the_members_order(alerting_client):
    mail = make_mail({"macro.docm": build_macro_docx(), "run.js": SCRIPT})
    assert request_reply(alerting_client, mail) == "Malsight.Policy.Script FOUND"


def test_text_lists_flagged_results_and_no_other_attachment(cli, model_file, tmp_path):
    create_file(tmp_path / "a.eml", make_mail({"notes.txt": b"text", "run.js": SCRIPT}))
    (line,) = cli("scan", tmp_path, "--model", model_file).out.splitlines()
    assert "a.eml!run.js  [script]" in line


def test_the_one_result_of_a_mail_has_its_own_format_and_its_members_flags(model):
    result = model.scan(make_mail({"a.exe": PROGRAM, "run.js": SCRIPT}))
    assert result.file_format == "eml"
    assert result.flags == ["partial", "script"]


def test_an_unknown_alert_is_refused(cli, tmp_path):
    outcome = cli("scan", tmp_path, "--alert", "macros")
    assert outcome.code == 2
    assert "--alert 'macros' is not one of" in outcome.err


def test_a_document_that_cannot_be_examined_is_unopened(cli, tmp_path):
    create_file(tmp_path / "a.docx", build_docx({"word/_rels/settings.xml.rels": b"<a><b></a>"}))
    assert cli("scan", tmp_path, "--ignore-unsupported").code == 3
    assert cli("scan", tmp_path, "--alert", "unopened").code == 1


def test_rules_reload_and_a_broken_file_keeps_the_old_ones(model_file, tmp_path):
    rule_file = create_file(tmp_path / "a.yar", b"rule Never { condition: false }")
    mail = make_mail({"run.js": SCRIPT})
    with start_service(model_file, "--rules", tmp_path, "--alert=script") as client:
        assert request_reply(client, mail) == "Malsight.Policy.Script FOUND"
        assert send_command(client.clamd_address, b"zSELFCHECK\0") == b"DBUPTODATE\0"
        rule_file.write_text('rule Echo { strings: $a = "WScript.Echo" condition: $a }')
        assert send_command(client.clamd_address, b"zSELFCHECK\0") == b"RELOADING\0"
        assert "Reloaded" in client.process.stderr.readline()
        assert request_reply(client, mail) == "Malsight.Rule.Echo FOUND"
        rule_file.write_text("\nrule {")
        client.process.send_signal(signal.SIGHUP)
        assert "a.yar, line 2" in client.process.stderr.readline()
        assert request_reply(client, mail) == "Malsight.Rule.Echo FOUND"
