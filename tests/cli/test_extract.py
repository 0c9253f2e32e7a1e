"""The `extract` command."""

import hashlib
import json
import subprocess
import sys

import pytest
import pyzipper
from builders import create_file, make_aes_zip, make_byteplot, make_zip
from wrappers import make_mail

NOTE = b"Call back on Monday.\r\n\0\xff"
TABLE = b"a,b\n1,2\n"
ARCHIVE = make_zip({"../../note.txt": NOTE, "copy.txt": NOTE})


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def extract_to_pipe(path):
    command = [sys.executable, "-m", "malsight", "extract", path, "-o", "-"]
    return subprocess.run(command, capture_output=True, check=False)


@pytest.fixture
def mail(tmp_path):
    return create_file(tmp_path / "mail.eml", make_mail({"a.zip": ARCHIVE, "table.csv": TABLE}))


def test_members_are_saved_once_by_hash_beside_a_manifest(cli, mail, tmp_path):
    output = tmp_path / "out"
    assert cli("extract", mail, "-o", output).code == 0
    files = {path.name: path.read_bytes() for path in output.iterdir()}
    manifest = [json.loads(line) for line in files.pop("manifest.jsonl").splitlines()]
    assert files == {compute_sha256(data): data for data in (NOTE, TABLE, ARCHIVE)}
    assert not any(path.stat().st_mode & 0o111 for path in output.iterdir())
    hashes = {row["path"].removeprefix(str(mail)): row["sha256"] for row in manifest}
    assert hashes["!a.zip!copy.txt"] == compute_sha256(NOTE)
    assert hashes["!table.csv"] == compute_sha256(TABLE)


def test_a_zip_is_encrypted(cli, mail, tmp_path):
    assert cli("extract", mail, "-o", tmp_path / "out.ZIP").code == 0
    with pyzipper.AESZipFile(tmp_path / "out.ZIP") as archive:
        assert all(info.flag_bits & 1 for info in archive.infolist())
        assert not any(info.external_attr >> 16 & 0o111 for info in archive.infolist())
        assert archive.read(compute_sha256(NOTE), b"infected") == NOTE


@pytest.mark.parametrize(("member", "expected"), [("a.zip!copy.txt", NOTE), ("a.zip", ARCHIVE)])
def test_a_named_member_goes_to_standard_output(mail, member, expected):
    process = extract_to_pipe(f"{mail}!{member}")
    assert process.returncode == 0
    assert process.stdout == expected


def test_standard_output_takes_no_file_with_several_members(mail):
    process = extract_to_pipe(mail)
    assert process.returncode == 2
    assert process.stdout == b""
    assert b"has several members" in process.stderr


@pytest.mark.parametrize(("existing", "output"), [("out/a", "out"), ("a.zip", "a.zip"), ("a", "a")])
def test_nothing_is_overwritten(cli, mail, tmp_path, existing, output):
    path = create_file(tmp_path / existing, b"the user's")
    outcome = cli("extract", mail, "-o", tmp_path / output)
    assert outcome.code == 2
    assert "cannot write" in outcome.err
    assert path.read_bytes() == b"the user's"


def test_a_byteplot_is_not_decoded(cli, tmp_path):
    image = create_file(tmp_path / "a.png", make_byteplot(ARCHIVE))
    assert cli("extract", image, "--input", "byteplot", "-o", tmp_path / "out").code == 2
    assert not (tmp_path / "out").exists()


def test_a_member_that_cannot_be_read_is_reported(cli, tmp_path):
    archive = create_file(tmp_path / "a.zip", make_aes_zip({"note": NOTE}, "secret"))
    locked = cli("extract", archive, "-o", tmp_path / "locked")
    assert locked.code == 2
    assert "a.zip!note  [encrypted]" in locked.err
    assert cli("extract", archive, "--password", "secret", "-o", tmp_path / "out").code == 0
    assert (tmp_path / "out" / compute_sha256(NOTE)).read_bytes() == NOTE
