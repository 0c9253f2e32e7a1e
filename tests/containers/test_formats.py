"""Each container format gives its members."""

import gzip
import hashlib
import io
import lzma
import stat
import warnings
import zipfile
import zlib

import pytest
from builders import create_file, make_aes_zip, make_docx, make_random_bytes, make_tar, make_zip
from bundle_builders import INNO_SETUP_PROGRAM
from listing import HOST_PROGRAM, PAYLOAD, PROGRAMS_BY_NAME, get_errors, list_samples
from programs import make_program
from wrappers import (
    ARCHIVES,
    CARRIERS,
    ENCRYPTED_ARCHIVES,
    STREAMS,
    make_7z,
    make_attached_pdf,
    make_compound,
    make_iso,
    make_mail,
    make_msi,
    make_zipcrypto_zip,
)

from malsight.containers.budget import MAX_DEPTH
from malsight.containers.registry import CONTAINER_FORMATS, detect_container
from malsight.containers.source import MemorySource
from malsight.containers.zipcrypto import decrypt_zipcrypto


@pytest.mark.parametrize("format_name", ARCHIVES)
def test_archive_is_replaced_by_its_members(format_name):
    results = list_samples(ARCHIVES[format_name](PROGRAMS_BY_NAME))
    results.pop("a!control.tar.xz!./control", None)
    assert {path[-5:]: data for path, data in results.items()} == PROGRAMS_BY_NAME
    assert len(results) == 2


@pytest.mark.parametrize("format_name", STREAMS)
def test_stream_is_replaced_by_its_content(format_name):
    assert list_samples(STREAMS[format_name](PAYLOAD)) == {"a!a": PAYLOAD}


@pytest.mark.parametrize("format_name", CARRIERS)
def test_carrier_has_its_own_result_and_one_for_each_program(format_name):
    holds_archive = format_name.startswith(("MSI", "NSIS", "zip"))
    data = CARRIERS[format_name](
        PROGRAMS_BY_NAME | ({} if holds_archive else {"note.txt": b"No program. " * 30})
    )
    results = list_samples(data)
    assert results.pop("a") == data
    assert not get_errors(results)
    if format_name == "Inno Setup":
        assert results.pop("a!setup.tmp") == INNO_SETUP_PROGRAM
    containers = [value for value in results.values() if value not in (HOST_PROGRAM, PAYLOAD)]
    assert len(results) == len(containers) + 2
    assert all(detect_container(MemorySource(value)) for value in containers)


@pytest.mark.parametrize("format_name", ["mail", "msg", "doc", "docx", "RTF", "PDF", "winmail.dat"])
def test_attachment_name_is_preserved(format_name):
    results = list_samples(CARRIERS[format_name](PROGRAMS_BY_NAME))
    (path,) = (path for path, data in results.items() if data == PAYLOAD)
    assert path.endswith("x.exe")


def test_zipcrypto_is_decrypted_without_inflating():
    text = b"Compressible. " * 500
    archive = make_zipcrypto_zip({"a": text}, "pw")
    info = zipfile.ZipFile(io.BytesIO(archive)).getinfo("a")
    start = archive.index(b"PK\1\2") - info.compress_size
    data = archive[start : start + info.compress_size]
    compressed = decrypt_zipcrypto(data, info.CRC >> 24, "pw")
    assert zlib.decompress(compressed, -15) == text
    assert compressed != decrypt_zipcrypto(data, info.CRC >> 24, "other")
    assert decrypt_zipcrypto(data[:5], 0, "pw") == b""


def test_installer_in_iso_in_encrypted_zip_in_mail_is_scanned(model, tmp_path, monkeypatch):
    installer = make_msi(PROGRAMS_BY_NAME)
    image = make_iso({"a.msi": installer})
    archive = make_zipcrypto_zip({"a.iso": image}, "2024")
    mail = make_mail({"a.zip": archive})
    monkeypatch.chdir(create_file(tmp_path / "mail", mail).parent)
    scan = model.scan_many("mail", password=["guess", "2024"])
    results = {result.path: result for result in scan}
    installer_result = results["mail!a.zip!a.iso!a.msi"]
    assert installer_result.type == "ole2"
    assert installer_result.parent == hashlib.sha256(image).hexdigest()
    assert (
        results[installer_result.path + "!a.cab!f1"].sha256 == hashlib.sha256(PAYLOAD).hexdigest()
    )
    assert "mail!a.zip" in results
    assert len(results) == 5
    assert results["mail"].parent is None
    assert "--password" in list_samples(mail)["a!a.zip!a.iso"]


@pytest.mark.parametrize("format_name", ENCRYPTED_ARCHIVES)
def test_each_password_is_tried_and_then_the_default(format_name):
    archive = ENCRYPTED_ARCHIVES[format_name](PROGRAMS_BY_NAME, password="secret")
    for wrong_password in (None, "guess"):
        reasons = list_samples(archive, password=wrong_password).values()
        assert all("--password" in reason for reason in reasons)
    assert list(list_samples(archive, password=["a", "secret", "b"]).values()) == [
        HOST_PROGRAM,
        PAYLOAD,
    ]
    assert list(
        list_samples(ENCRYPTED_ARCHIVES[format_name](PROGRAMS_BY_NAME), password="secret").values()
    ) == [
        HOST_PROGRAM,
        PAYLOAD,
    ]


def test_password_may_be_non_ascii():
    assert list_samples(make_aes_zip({"x": PAYLOAD}, "pässwort"), password="pässwort") == {
        "a!x": PAYLOAD
    }
    assert list_samples(make_7z({"x": PAYLOAD}, "пароль"), password="пароль") == {"a!x": PAYLOAD}


def test_encrypted_document_needs_a_password_or_is_unopened():
    encrypted = make_attached_pdf({"x": PAYLOAD}, "secret")
    assert "--password" in get_errors(list_samples(encrypted))[0]
    assert list_samples(encrypted, password="secret")["a!x"] == PAYLOAD
    results = list_samples(
        make_compound(
            {"EncryptionInfo": make_random_bytes(0), "EncryptedPackage": make_random_bytes(1)}
        )
    )
    assert get_errors(results) == ["unopened: an encrypted Office document is not opened"]


def test_containers_nest_up_to_the_limit():
    data = PAYLOAD
    for depth in range(1, MAX_DEPTH + 2):
        data = (lzma.compress, gzip.compress, lambda x: make_zip({"a": x}))[depth % 3](data)
        (content,) = list_samples(data).values()
        if depth <= MAX_DEPTH:
            assert content == PAYLOAD
        else:
            assert "limit of 16" in content


def test_duplicate_traversal_link_and_directory_names_hide_no_program():
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as archive:
        for name, data in [
            ("x", HOST_PROGRAM),
            ("x", PAYLOAD),
            ("../../y", PAYLOAD),
            ("link", PAYLOAD),
        ]:
            info = zipfile.ZipInfo(name)
            if name == "link":
                info.external_attr = stat.S_IFLNK << 16
            archive.writestr(info, data)
        archive.writestr("z/", PAYLOAD)
    assert list_samples(buffer.getvalue()) == {"a!x": HOST_PROGRAM} | dict.fromkeys(
        ["a!x (2)", "a!../../y", "a!link", "a!z"], PAYLOAD
    )


def test_legacy_zip_name_is_decoded_as_cp437():
    assert list(list_samples(make_zip({"caf?.exe": PAYLOAD}).replace(b"caf?", b"caf\x82"))) == [
        "a!café.exe"
    ]


def test_zip_with_office_parts_still_gives_its_programs():
    assert (
        list_samples(make_zip({"[Content_Types].xml": "", "xl/a": "", "x": PAYLOAD}))["a!x"]
        == PAYLOAD
    )
    assert list_samples(make_zip({"d": make_docx(b"x")})) == {"a!d": make_docx(b"x")}


def test_stream_may_have_padding_trailing_data_or_a_second_stream():
    assert list_samples(gzip.compress(PAYLOAD) + bytes(512)) == {"a!a": PAYLOAD}
    assert list_samples(lzma.compress(PAYLOAD) + bytes(8)) == {"a!a": PAYLOAD}
    assert list(list_samples(gzip.compress(PAYLOAD) + b"signed by me").values()) == [
        PAYLOAD,
        b"signed by me",
    ]
    tar = make_tar(PROGRAMS_BY_NAME)
    concatenated = lzma.compress(tar[:3000]) + bytes(4) + lzma.compress(tar[3000:])
    assert list(list_samples(concatenated).values()) == [HOST_PROGRAM, PAYLOAD]


def test_zlib_stream_is_distinguished_from_text():
    assert list_samples(b"x^2 + y^2 = 1\n" * 50) == {"a": b"x^2 + y^2 = 1\n" * 50}
    assert list_samples(zlib.compress(b"short")) == {"a!a": b"short"}


def test_empty_archive_is_reported():
    assert "an empty archive" in list_samples(make_zip({}))["a"]
    assert "an empty archive" in list_samples(make_zip({"directory/": b""}))["a"]


UNOPENED_HEADERS = {
    "Inno Setup": b"Inno Setup Setup Data (5.5.7) (u)".ljust(64, b"\0")
    + b"\xf1\xe2\xd3\xc4\1\2\0\0\1",
    "BinHex": b"(This file must be converted with BinHex 4.0)\n:" + b'#R0KEA"XC5jdH(3!' * 4,
    "InstallShield": b"InstallShield\0\3\0\0\0" + bytes(40),
}


@pytest.mark.parametrize("name", UNOPENED_HEADERS)
def test_unopened_format_is_reported_once(name):
    payload = UNOPENED_HEADERS[name] + make_random_bytes(0, 500)
    for host in (
        HOST_PROGRAM + make_random_bytes(1) + payload + payload,
        make_program(resources={10: [payload]}),
    ):
        (reason,) = get_errors(list_samples(host))
        assert reason.startswith("unopened")
        assert name in reason
    # The tool that builds such files holds the signature too.
    assert not get_errors(
        list_samples(make_program(data=UNOPENED_HEADERS[name][:12].ljust(99, b"\0")))
    )


def test_format_names_are_unique():
    assert len({container.name for container in CONTAINER_FORMATS}) == len(CONTAINER_FORMATS)
