"""YARA rules, and MD5 and SHA-1 in hash lists."""

import gzip
import hashlib

import pytest
from builders import create_file, make_class_bytes, make_pe, make_zip
from wrappers import make_mail

import malsight

BENIGN = make_pe(make_class_bytes("benign", 900))
MARKER = b"a harmless campaign marker"
MARKER_RULE = b'rule Campaign { strings: $a = "campaign marker" condition: $a }'
ZIP_RULE = b"rule Zip { condition: uint32(0) == 0x04034b50 }"
SLOW_RULE = b"""rule Slow { strings: $a = "slow" condition:
    $a at 0 and for all i in (0..9000000000000) : (uint8(i % filesize) != 0) }"""


def scan_members(model, tmp_path, data, **options):
    path = create_file(tmp_path / "sample", data)
    with malsight.Scanner(model, **options) as scanner:
        return {result.path.removeprefix(str(path)): result for result in scanner.scan_many(path)}


@pytest.mark.parametrize("fork", [True, False])
def test_rules_run_on_archives_and_on_members_that_have_no_result_otherwise(model, tmp_path, fork):
    create_file(tmp_path / "rules" / "a.yar", MARKER_RULE)
    create_file(tmp_path / "rules" / "more" / "b.YARA", ZIP_RULE)
    create_file(tmp_path / "rules" / "README.md", b"not a rule")
    mail = make_mail({"notes.gz": gzip.compress(b"nothing")}, text=MARKER.decode() + " \xe9" * 99)
    archive = make_zip({"mail.eml": gzip.compress(mail), "a.exe": BENIGN})
    results = scan_members(model, tmp_path, archive, rules=tmp_path / "rules", fork=fork)
    assert results[""].matches == ["Zip"]
    assert results[""].sha256 == hashlib.sha256(archive).hexdigest()
    assert results["!mail.eml!mail!part"].matches == ["Campaign"]
    assert results["!mail.eml!mail!part"].verdict == "malicious"
    assert results["!a.exe"].matches == []
    assert results["!a.exe"].verdict == "undetected"


def test_the_result_of_a_whole_file_has_the_matches_of_all_members(model, tmp_path):
    rules = create_file(tmp_path / "a.yar", MARKER_RULE + ZIP_RULE)
    with malsight.Scanner(model, rules=rules) as scanner:
        result = scanner.scan(make_zip({"a": gzip.compress(MARKER * 9)}))
    assert result.matches == ["Campaign", "Zip"]


def test_an_allowed_file_keeps_its_matches(model, tmp_path):
    rules = create_file(tmp_path / "a.yar", MARKER_RULE)
    allow_list = create_file(tmp_path / "allow", hashlib.sha256(MARKER).hexdigest().encode())
    result = scan_members(model, tmp_path, MARKER, rules=rules, allow=allow_list)[""]
    assert result.verdict == "allowed"
    assert result.matches == ["Campaign"]


def test_a_global_rule_and_a_repeated_name_affect_no_other_file(model, tmp_path):
    first = create_file(tmp_path / "a.yar", b"global rule No { condition: false }" + MARKER_RULE)
    second = create_file(tmp_path / "b.yar", MARKER_RULE.decode().encode("utf-16"))
    assert scan_members(model, tmp_path, MARKER, rules=[first, second])[""].matches == ["Campaign"]


def test_a_rule_that_does_not_compile_names_its_file_and_line(cli, tmp_path):
    create_file(tmp_path / "part.inc", b"\r\n\r\nrule A { condition: missing }")
    index = create_file(tmp_path / "index.yar", b'include "part.inc"')
    for path in (index, tmp_path / "part.inc"):
        outcome = cli("scan", index, "--rules", path)
        assert outcome.code == 2
        assert "part.inc, line 3: unknown identifier `missing`" in outcome.err


def test_a_path_without_rules_is_an_error(tmp_path):
    with pytest.raises(malsight.MalsightError, match="has no YARA rule"):
        malsight.Scanner(rules=create_file(tmp_path / "a.yar", b"// truncated"))
    with pytest.raises(malsight.MalsightError, match="cannot read the rules"):
        malsight.Scanner(rules=tmp_path / "missing.yar")


def test_rules_are_refused_for_inputs_without_bytes(tmp_path):
    with pytest.raises(malsight.MalsightError, match="needs the bytes of files"):
        malsight.Scanner(rules=create_file(tmp_path / "a.yar", ZIP_RULE), input="picture")


def test_a_slow_rule_times_out_on_one_member_only(model, tmp_path):
    rules = create_file(tmp_path / "a.yar", SLOW_RULE + MARKER_RULE)
    archive = make_zip({"first": b"slow", "second": MARKER})
    results = scan_members(model, tmp_path, archive, rules=rules, timeout=3)
    assert results["!first"].verdict == "error"
    assert results["!second"].matches == ["Campaign"]


def test_an_archive_too_large_for_the_rules_is_reported(model, tmp_path):
    rules = create_file(tmp_path / "a.yar", ZIP_RULE)
    archive = make_zip({f"{index}": b"text" for index in range(20)})
    results = scan_members(model, tmp_path, archive, rules=rules, max_size=1000)
    assert results[""].verdict == "error"
    assert "the rules did not run" in results[""].reason
    assert len(results) == 21


@pytest.mark.parametrize("algorithm", ["md5", "sha1"])
def test_weak_hashes_deny_and_never_allow(model, tmp_path, algorithm):
    inner = make_zip({"a.exe": BENIGN})
    lines = [f"{hashlib.new(algorithm, data).hexdigest().upper()},x" for data in (inner, MARKER)]
    hash_list = create_file(tmp_path / "list", "\n".join(["# feed", *lines]).encode())
    archive = make_zip({"inner.zip": inner, "marker": MARKER})
    results = scan_members(model, tmp_path, archive, deny=hash_list)
    assert {path: result.verdict for path, result in results.items()} == {
        "!inner.zip": "malicious",
        "!inner.zip!a.exe": "undetected",
        "!marker": "malicious",
    }
    with pytest.raises(malsight.MalsightError, match=r"line 2: .* can collide"):
        malsight.Scanner(model, allow=hash_list)
