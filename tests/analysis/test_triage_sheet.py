"""The triage sheet, which `explain` gives for any file."""

import hashlib
import json
import sys

import pytest
from browser_actions import list_unreadable_cells
from builders import LAUNCHERS, create_file, make_aes_zip, make_zip
from PIL import Image
from triage_files import (
    BODY_URL,
    MACRO_SOURCE,
    MESSAGE_ID,
    SENDER,
    SHORTCUT_URL,
    SUBJECT,
    build_hostile_mail,
    build_macro_document,
)

import malsight
from malsight.analysis.explain import triage_sheet

MAIL_FIELDS = {"sender": SENDER, "subject": SUBJECT, "message_id": MESSAGE_ID}
PROGRAM = LAUNCHERS[0].read_bytes()


@pytest.fixture
def mail_path(tmp_path):
    return create_file(tmp_path / "a.eml", build_hostile_mail())


def test_a_mail_without_a_score_gets_a_whole_sheet(cli, mail_path):
    outcome = cli("explain", mail_path, "--format=json")
    document = json.loads(outcome.out)
    assert outcome.code == 0
    assert document["file_format"] == "eml"
    assert document["method"] is None
    assert document["identity"]["md5"] == hashlib.md5(mail_path.read_bytes()).hexdigest()
    assert {"macro", "script", "shortcut", "misleading_name"} <= set(document["flags"])
    assert document["mail"] == MAIL_FIELDS
    assert {BODY_URL, "http://macro.example/a", SHORTCUT_URL} <= set(document["urls"])
    assert document["ip_addresses"] == ["192.0.2.7"]
    assert document["email_addresses"] == ["billing@sender.example"]
    assert [macro["source"] for macro in document["macros"]] == [MACRO_SOURCE]
    shortcut_path = f"{mail_path}!files.zip!open.url"
    assert document["shortcuts"] == [{"path": shortcut_path, "target": SHORTCUT_URL}]
    assert f"{mail_path}!Invoice.pdf.vbs" in [other["path"] for other in document["other_results"]]
    assert document["omissions"] == []


def test_a_program_in_a_mail_is_explained_with_that_mail():
    mail = build_hostile_mail({"a.exe": PROGRAM, "b.vbs": b"MsgBox 1"})
    explanation = malsight.explain(mail)
    assert explanation.result.path == "<bytes>!a.exe"
    assert explanation.features
    assert explanation.sheet.mail.subject == SUBJECT
    assert [other.path for other in explanation.sheet.other_results] == ["<bytes>!b.vbs"]
    functions = {library.name: library.functions for library in explanation.identity.imports}
    assert "ExitProcess" in functions["KERNEL32.dll"]


def test_rules_and_alerts_apply(cli, mail_path, tmp_path):
    rules = create_file(tmp_path / "a.yar", 'rule Hello { strings: $a = "hello" condition: $a }')
    document = json.loads(cli("explain", mail_path, "--rules", rules, "--format=json").out)
    assert document["matches"] == ["Hello"]
    assert malsight.explain(mail_path, alert="macro").result.verdict == "malicious"


def test_an_archive_without_a_score_is_described_itself():
    archive = make_zip({"a.txt": "http://a.example/"})
    explanation = malsight.explain(archive)
    assert explanation.identity.sha256 == hashlib.sha256(archive).hexdigest()
    assert explanation.result.file_format == "zip"
    assert explanation.sheet.urls == ["http://a.example/"]


def test_an_encrypted_archive_gets_a_sheet_and_stays_an_error(cli, tmp_path):
    path = create_file(tmp_path / "a.zip", make_aes_zip({"a.exe": PROGRAM}, "secret"))
    outcome = cli("explain", path, "--format=json")
    document = json.loads(outcome.out)
    assert outcome.code == 2
    assert "encrypted" in document["flags"]
    assert "a.exe was not searched" in document["omissions"][0]


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(malsight.SampleError, match="missing"):
        malsight.explain(tmp_path / "missing")


@pytest.mark.parametrize("data", [b"", b"text"], ids=["empty", "text"])
def test_a_file_without_a_score_is_saved_in_both_formats(cli, tmp_path, data):
    path = create_file(tmp_path / "a", data)
    assert hashlib.sha1(data).hexdigest() in cli("explain", path, "-o", tmp_path / "a.png").out
    assert Image.open(tmp_path / "a.png").width > 500
    assert cli("explain", path, "-o", tmp_path / "a.html").code == 0


def test_each_limit_is_reported():
    urls = "".join(f"http://{index}.example/\n" for index in range(300)).encode()
    document = build_macro_document("x = 1\n" * 2100)
    padding = b"\1" * triage_sheet.MAX_SEARCHED_SIZE
    sheet = malsight.explain(make_zip({"a": urls, "b.doc": document, "c": padding})).sheet
    assert len(sheet.urls) == triage_sheet.MAX_ITEM_COUNT
    assert len(sheet.macros[0].source.splitlines()) == triage_sheet.MAX_MACRO_LINE_COUNT
    assert len(sheet.omissions) == 3


def test_the_terminal_gets_text_within_its_width(cli, mail_path, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True, raising=False)
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("TERM", "dumb")
    text = cli("explain", mail_path).out
    assert "[bold]Invoice\\x1b[2J\\u202e" in text
    assert text.replace("\n", "").isprintable()
    table_lines = text.splitlines()[1:]
    assert max(map(len, table_lines)) <= 60
    assert BODY_URL in "".join(text.split())


def test_a_saved_page_shows_hostile_text_as_text(cli, mail_path, page, tmp_path):
    cli("explain", mail_path, "-o", tmp_path / "a.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "a.html").as_uri())
    text = page.inner_text("#details")
    assert "<img src=x onerror=alert(1)> [bold]Invoice\\u001B[2J\\u202E" in text
    assert '    MsgBox "</script><b>http://macro.example/a"' in text
    assert page.locator("#details :is(a, b, img[src=x])").count() == 0
    assert list_unreadable_cells(page, ".sheet td, #identity td") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("method", ["scan", "scan_many"])
def test_the_log_names_the_mail_of_each_result(mail_path, tmp_path, method):
    inner_mail = b"From: inner@sender.example\nSubject: Inner\n\nText\n"
    mail_path.write_bytes(build_hostile_mail({"inner.eml": inner_mail, "a.exe": PROGRAM}))
    lookalike_path = create_file(tmp_path / "a.eml!b", "text")
    with malsight.Scanner(log=tmp_path / "log") as scanner:
        if method == "scan":
            scanner.scan(mail_path)
            scanner.scan(lookalike_path)
        else:
            list(scanner.scan_many([mail_path, lookalike_path]))
    records = map(json.loads, (tmp_path / "log").read_text("ascii").splitlines())
    mails = {record["path"].removeprefix(str(mail_path)): record.get("mail") for record in records}
    assert mails[""] == MAIL_FIELDS
    assert mails["!inner.eml"]["subject"] == "Inner"
    assert mails["!a.exe"] == MAIL_FIELDS
    assert mails["!b"] is None
