"""Hash lists, the EICAR test file, and the result log."""

import hashlib
import json

import pytest
from builders import (
    LAUNCHERS,
    create_file,
    make_aes_zip,
    make_class_bytes,
    make_eicar,
    make_mail,
    make_pe,
    make_zip,
)

import malsight
from malsight.scanning.hash_lists import HashSet

MALICIOUS = make_pe(make_class_bytes("beta", 900))
BENIGN = make_pe(make_class_bytes("benign", 900))
FIRST_HASH = "a" * 64
SECOND_HASH = "b" * 64


def write_hash_list(path, *contents, encoding="utf-8"):
    lines = [f"{hashlib.sha256(data).hexdigest()}  a name" for data in contents]
    return create_file(path, "\r\n".join(["# a comment", "", *lines]).encode(encoding))


def scan_with_lists(model, directory, data, **lists):
    """Return the verdict of each member path, and the file's aggregated result."""
    options = {name: write_hash_list(directory / name, *files) for name, files in lists.items()}
    path = create_file(directory / "sample", data)
    with malsight.Scanner(model, **options) as scanner:
        results = scanner.scan_many(path)
        verdicts = {result.path.removeprefix(str(path)): result.verdict for result in results}
        return verdicts, scanner.scan(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_allowed_file_keeps_its_score(cli, model, model_file, tmp_path, encoding):
    allow_list = write_hash_list(tmp_path / "allow", MALICIOUS, encoding=encoding)
    path = create_file(tmp_path / "a", MALICIOUS)
    outcome = cli("scan", path, "--model", model_file, "--allow", allow_list, "--format=jsonl")
    result = json.loads(outcome.out)
    assert outcome.code == 0
    assert result["verdict"] == "allowed"
    assert result["flags"] == ["allowed"]
    assert result["family"] is None
    assert result["score"] == model.scan(MALICIOUS).score
    assert "1 allowed" in outcome.err


def test_a_denied_file_of_any_type_is_malicious_in_any_container(model, tmp_path):
    script = b"echo hello"
    for data, path in ((script, ""), (make_zip({"s": script}), "!s"), (make_mail(s=script), "!s")):
        verdicts, result = scan_with_lists(
            model, tmp_path, data, deny=[script], allow=[script, data]
        )
        assert verdicts[path] == "malicious"
        assert result.verdict == "malicious"
        assert "denied" in result.flags


def test_the_hash_of_an_archive_is_matched(model, tmp_path):
    inner = make_aes_zip({"a": BENIGN}, "unknown")
    _, result = scan_with_lists(model, tmp_path, inner, deny=[inner])
    assert result.verdict == "malicious"
    outer = make_zip({"bad": MALICIOUS, "locked": inner, "truncated": inner[:-30]})
    verdicts, _ = scan_with_lists(model, tmp_path, outer, allow=[outer])
    assert set(verdicts.values()) == {"allowed"}


def test_a_member_is_not_allowed_by_the_name_of_another(model, tmp_path):
    archive = make_zip({"a": BENIGN, "a!b": MALICIOUS})
    verdicts, _ = scan_with_lists(model, tmp_path, archive, allow=[BENIGN])
    assert verdicts == {"!a": "allowed", "!a%21b": "malicious"}


def test_eicar_is_always_denied():
    model = malsight.load()
    nested = make_zip({"z": make_zip({"e": make_eicar()})})
    for data in (make_eicar(), make_eicar() + b"\r\n", nested, make_mail(e=make_eicar())):
        result = model.scan(data)
        assert result.verdict == "malicious"
        assert "EICAR" in result.reason
    assert model.scan(make_eicar() + b"x").verdict == "unsupported"


@pytest.mark.parametrize("separator", [" ", "  ", "\t", ",", ", ", ";", "|", '","', ",a name,"])
def test_every_hash_of_a_line_is_read(tmp_path, separator):
    hashes = HashSet(
        create_file(tmp_path / "list", f"{FIRST_HASH}{separator}{SECOND_HASH.upper()}")
    )
    assert FIRST_HASH in hashes
    assert SECOND_HASH in hashes


@pytest.mark.parametrize("template", ["  in/{}", "  {}.zip", " *{}", " # replaces {}", " {}0"])
def test_a_hash_in_a_file_name_or_a_comment_is_not_read(tmp_path, template):
    hashes = HashSet(create_file(tmp_path / "list", FIRST_HASH + template.format(SECOND_HASH)))
    assert len(hashes) == 1


def test_a_scanner_counts_the_hashes_of_each_list(tmp_path):
    full = create_file(tmp_path / "full", f"{FIRST_HASH} {SECOND_HASH}")
    empty = create_file(tmp_path / "empty", "# nothing yet")
    assert malsight.Scanner(deny=[full, empty]).deny_counts == {str(full): 2, str(empty): 0}


@pytest.mark.parametrize("line", [f"{'b' * 32}  x", "a" * 32])
def test_a_list_of_other_hashes_is_refused(cli, tmp_path, line):
    outcome = cli(
        "scan", LAUNCHERS[0], "--allow", create_file(tmp_path / "l", f"{FIRST_HASH}\n{line}")
    )
    assert outcome.code == 2
    assert "line 2" in outcome.err
    assert outcome.out == ""


def test_a_log_is_appended_to(cli, tmp_path):
    log = tmp_path / "log"
    for truncated_line in (b"", b'{"time": "a truncated li'):
        cli("scan", *LAUNCHERS[:2], "--log", log, "--only=malicious")
        create_file(log, log.read_bytes() + truncated_line)
    cli("scan", LAUNCHERS[0], "--log", log)
    lines = log.read_text().splitlines()
    assert len(lines) == 6
    assert {"time", "host", "sha256", "verdict"} <= json.loads(lines[-1]).keys()


def test_a_log_replaces_no_other_file(cli, tmp_path):
    notes = create_file(tmp_path / "notes", '{"time": "mine"}')
    assert cli("scan", LAUNCHERS[0], "--log", notes).code == 2
    assert notes.read_text() == '{"time": "mine"}'


def test_ignore_unsupported_does_not_ignore_an_unopened_container(cli, tmp_path):
    assert cli("scan", tmp_path).code == 2
    assert cli("scan", tmp_path, "--ignore-unsupported").code == 0
    create_file(tmp_path / "notes", "text")
    assert cli("scan", tmp_path, "--ignore-unsupported").code == 0
    create_file(tmp_path / "a.lz4", b"\x04\x22\x4d\x18\x60\x40\x82" + bytes(99))
    assert cli("scan", tmp_path, "--ignore-unsupported").code == 3
