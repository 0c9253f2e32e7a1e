"""A member that hangs or crashes a worker costs only its own result."""

import hashlib
import os
import signal
import time
import zipfile
from io import BytesIO

import deflate
import pytest
from builders import create_file, make_class_bytes, make_pe, make_tar, make_zip
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import malsight
from malsight.samples import Sample, recursive_extraction
from malsight.scanning import worker as worker_module

MALICIOUS = make_pe(make_class_bytes("beta", 900))
BENIGN = make_pe(make_class_bytes("benign", 900))
CRASH = b"crash the worker"
HANG = b"hang the worker"
SLOW = b"take 0.1 seconds"


def crash_process():
    os.kill(os.getpid(), signal.SIGKILL)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(autouse=True)
def faulty_parser(monkeypatch):
    """Make forked workers crash, hang or slow down on samples with special content."""
    initialize = Sample.__init__

    def initialize_with_faults(self, data, *arguments, **options):
        if data == CRASH:
            crash_process()
        time.sleep({HANG: 600, SLOW: 0.1}.get(bytes(data), 0))
        initialize(self, data, *arguments, **options)

    monkeypatch.setattr(Sample, "__init__", initialize_with_faults)


def scan_file(model, path, **options):
    with malsight.Scanner(model, jobs=1, **options) as scanner:
        return list(scanner.scan_many(path))


def list_verdicts(results):
    return [(result.path.removeprefix(result.root_path), result.verdict) for result in results]


@pytest.mark.parametrize(("fault", "reason"), [(CRASH, "died"), (HANG, "(--timeout)")])
def test_the_failing_member_is_named_and_the_rest_are_scanned(model, tmp_path, fault, reason):
    archive = make_zip({"first": BENIGN, "faulty": fault, "last": MALICIOUS})
    results = scan_file(model, create_file(tmp_path / "a.zip", archive), timeout=2)
    expected = [("!first", "undetected"), ("!faulty", "error"), ("!last", "malicious")]
    assert list_verdicts(results) == expected
    error = results[1]
    assert reason in error.reason
    assert error.sha256 == compute_sha256(fault)
    assert error.parent == compute_sha256(archive)
    assert error.depth == 1
    assert {result.root_sha256 for result in results} == {compute_sha256(archive)}


MEMBER_TREES = st.recursive(
    st.sampled_from([CRASH, b"text"]), lambda trees: st.lists(trees, min_size=1), max_leaves=6
)


def build_nested_archive(tree, depth=0):
    if isinstance(tree, bytes):
        return tree
    members = {str(index): build_nested_archive(node, depth + 1) for index, node in enumerate(tree)}
    return make_tar(members, "gz") if depth % 2 else make_zip(members)


def list_expected_verdicts(tree, path=""):
    if isinstance(tree, bytes):
        return [(path, "error" if tree == CRASH else "unsupported")]
    expected = []
    for index, node in enumerate(tree):
        expected += list_expected_verdicts(node, f"{path}!{index}")
    return expected


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(MEMBER_TREES)
def test_every_member_has_one_result_wherever_the_crashes_are(tmp_path, tree):
    path = create_file(tmp_path / "a", build_nested_archive(tree))
    assert list_verdicts(scan_file(None, path)) == list_expected_verdicts(tree)


def test_a_crash_in_the_search_of_a_member_repeats_no_result(model, tmp_path, monkeypatch):
    list_members = recursive_extraction.extract_members

    def list_members_or_crash(source, *arguments):
        if source.read(0, 5) == b"<xml>":
            crash_process()
        return list_members(source, *arguments)

    monkeypatch.setattr(recursive_extraction, list_members.__name__, list_members_or_crash)
    program = MALICIOUS + make_zip({"a.xml": b"<xml>", "b": MALICIOUS})
    verdicts = list_verdicts(
        scan_file(model, create_file(tmp_path / "a.zip", make_zip({"p": program})))
    )
    overlay = f"!p!0x{len(MALICIOUS):X}"
    assert verdicts == [
        ("!p", "malicious"),
        (f"{overlay}!a.xml", "unsupported"),
        (f"{overlay}!a.xml", "error"),
        (f"{overlay}!b", "malicious"),
    ]


def test_a_crash_in_decompression_names_the_member(model, tmp_path, monkeypatch):
    decompress = deflate.deflate_decompress

    def decompress_or_crash(data, size):
        if size == 1234:
            crash_process()
        return decompress(data, size)

    monkeypatch.setattr(deflate, "deflate_decompress", decompress_or_crash)
    members = {"a": BENIGN, "b": bytes(1234), "c": CRASH, "d": bytes(1234), "e": MALICIOUS}
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert list_verdicts(scan_file(model, create_file(tmp_path / "a.zip", buffer.getvalue()))) == [
        ("!a", "undetected"),
        ("!b", "error"),
        ("!c", "error"),
        ("!d", "error"),
        ("!e", "malicious"),
    ]


@pytest.mark.parametrize(("option", "verdict"), [("deny", "malicious"), ("allow", "allowed")])
def test_hash_lists_apply_to_a_failing_member(model, tmp_path, option, verdict):
    path = create_file(tmp_path / "a.zip", make_zip({"faulty": CRASH}))
    hash_list = create_file(tmp_path / "list", compute_sha256(CRASH))
    assert list_verdicts(scan_file(model, path, **{option: hash_list})) == [("!faulty", verdict)]


def test_the_number_of_failing_members_is_limited(model, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_module, "MAX_FAILED_MEMBERS", 2)
    results = scan_file(
        model, create_file(tmp_path / "a.zip", make_zip(dict.fromkeys("abcd", CRASH)))
    )
    assert list_verdicts(results) == [("!a", "error"), ("!b", "error"), ("", "error")]
    assert "the rest were not scanned" in results[-1].reason


def test_one_result_and_an_explanation_reach_past_a_failing_member(model):
    archive = make_zip({"faulty": CRASH, "last": MALICIOUS})
    with malsight.Scanner(model) as scanner:
        result = scanner.scan(archive)
    assert result.verdict == "malicious"
    assert "partial" in result.flags
    assert malsight.explain(archive, model).result.path == "<bytes>!last"


def test_a_request_timeout_keeps_the_results_so_far(model):
    slow_members = {str(index): SLOW for index in range(600)}
    archive = make_zip({"first": MALICIOUS, "faulty": CRASH} | slow_members)
    with malsight.Scanner(model, request_timeout=2) as scanner:
        tree = scanner.submit_all(archive).result()
        assert scanner.scan(BENIGN).verdict == "undetected"
    assert tree.result.verdict == "malicious"
    last = tree.members[-1].result
    assert last.path == "<bytes>"
    assert last.reason == "the scan took longer than the limit of 2 seconds (--request-timeout)"
    assert last.root_sha256 == compute_sha256(archive)


def test_a_request_of_many_quick_members_can_be_cancelled(model):
    with malsight.Scanner(model, jobs=1) as scanner:
        future = scanner.submit(make_zip({str(index): SLOW for index in range(6000)}))
        time.sleep(0.5)
        assert future.cancel()
        assert scanner.submit(BENIGN).result(60).verdict == "undetected"
