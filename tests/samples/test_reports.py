"""Sandbox reports: parsing, matching with samples, and their use in training."""

import hashlib
import io
import json

import pytest
from builders import create_file, make_byteplot, make_pe, make_random_bytes
from hypothesis import given
from hypothesis import strategies as st

import malsight
from malsight.errors import DataError, ReportError
from malsight.parsers.sandbox import MAX_CALLS, parse_sandbox_report
from malsight.samples import SampleReader, open_reports


def build_report(data, *processes):
    target = {"file": {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}}
    behavior = {"processes": [{"calls": calls} for calls in processes]}
    return json.dumps({"behavior": behavior, "target": target})


def parse_calls(text):
    return parse_sandbox_report(io.BytesIO(text.encode()), "r.json").calls


def test_cuckoo_and_cape_give_the_same_calls():
    file = {"category": "file", "arguments": {"category": "ui"}}
    cuckoo = build_report(
        b"", [], [file] * 3, [{"category": "synchronisation"}, {"category": "new"}]
    )
    cape_calls = [{"repeated": 2, "category": "filesystem"}, {"category": "synchronization"}, {}]
    assert list(parse_calls(cuckoo)) == [40, 40, 40, 150, 255]
    assert parse_calls(build_report(b"", cape_calls)) == parse_calls(cuckoo)
    assert parse_calls("\ufeff" + cuckoo) == parse_calls(cuckoo)
    assert (
        len(parse_calls(build_report(b"", [{"category": "ui", "repeated": 10**15}] * 2)))
        == MAX_CALLS
    )


@pytest.mark.parametrize(
    "text", ["{}", '{"behavior": null}', build_report(b""), build_report(b"", [])]
)
def test_a_report_without_calls_is_an_empty_sequence(text):
    assert parse_calls(text) == b""


@given(st.floats(0, 1, exclude_max=True))
def test_a_report_truncated_anywhere_is_an_error(fraction):
    text = build_report(b"", [{"category": "file"}] * 3)
    with pytest.raises(ReportError, match=r"r\.json"):
        parse_calls(text[: int(fraction * len(text))])


JSON_VALUES = st.recursive(
    st.none() | st.integers(-(2**63) + 1, 2**63 - 1) | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["category", "repeated"]), inner)
    ),
    max_leaves=6,
)


@given(st.lists(JSON_VALUES, max_size=4))
def test_calls_of_any_shape_give_one_code_each(values):
    assert len(parse_calls(build_report(b"", values))) >= sum(
        isinstance(call, dict) for call in values
    )


def test_a_byteplot_is_matched_with_its_files_report(tmp_path):
    data = make_pe(make_random_bytes(0))
    reports = open_reports(
        create_file(tmp_path / "r.json", build_report(data, [{"category": "ui"}]))
    )
    assert (
        SampleReader("byteplot", reports=reports).decode(make_byteplot(data, 999), "").calls
        == b"\xaa"
    )


def write_label_file(root, lacks_report=lambda index: False):
    lines = ["path,label,sandbox"]
    for index in range(60):
        label, category = [("benign", "file"), ("malware", "ui")][index % 2]
        data = create_file(
            root / "files" / str(index), make_pe(make_random_bytes(index))
        ).read_bytes()
        create_file(
            root / "reports" / f"{index}.json", build_report(data, [{"category": category}] * 900)
        )
        lines.append(
            f"files/{index},{label},{'' if lacks_report(index) else f'reports/{index}.json'}"
        )
    return create_file(root / "labels.csv", "\n".join(lines))


SMALL_RECIPE = {"recipe": "fbam", "quick": True, "settings": {"size": 32, "encoder.name": "lenet5"}}


def test_reports_alone_separate_the_classes(cli, tmp_path):
    labels = write_label_file(tmp_path, lacks_report=lambda index: index < 2)
    reports = tmp_path / "reports"
    model = malsight.train(labels, tmp_path / "m", **SMALL_RECIPE)
    assert model.manifest.renderer.reports
    assert model.card.measured["roc_auc"] == 1
    data = make_pe(make_random_bytes(999))

    def scan_with_report(text):
        return model.scan(data, sandbox=create_file(tmp_path / "new.json", text))

    malicious = scan_with_report(build_report(data, [{"category": "ui"}] * 900))
    benign = scan_with_report(build_report(data, [{"category": "file"}] * 900))
    assert malicious.verdict == "malicious"
    assert malicious.score > benign.score
    assert "no calls" in scan_with_report(build_report(data)).reason
    assert model.scan(data).verdict == "error"
    assert model.scan(data, sandbox=reports).verdict == "error"
    assert "new.json is not JSON" in scan_with_report("<html>").reason
    other = scan_with_report(build_report(b"other"))
    assert other.verdict == "error"
    assert hashlib.sha256(data).hexdigest() in other.reason
    assert hashlib.sha256(b"other").hexdigest() in other.reason
    options = ["--model", tmp_path / "m", "--sandbox", reports, "--only", "malicious"]
    flagged = cli("scan", tmp_path / "files", *options).out.splitlines()
    assert sum(int(line.rpartition("/")[2]) % 2 for line in flagged) == 30


def test_training_refuses_reports_that_leak_the_label(tmp_path):
    labels = write_label_file(tmp_path, lacks_report=lambda index: index % 2 == 0)
    with pytest.raises(DataError, match=r"depends on the label \(0 of 30 benign"):
        malsight.train(labels, **SMALL_RECIPE)
    assert "depends on the label" in malsight.audit(labels)["findings"][-1]


def test_train_audit_and_index_skip_the_same_rows(cli, tmp_path):
    labels = write_label_file(tmp_path)
    for number, text in {3: build_report(b"other"), 4: "", 5: '{"behavior": '}.items():
        create_file(tmp_path / "reports" / f"{number}.json", text)
    (tmp_path / "reports" / "6.json").unlink()
    create_file(tmp_path / "files" / "7", make_pe(make_random_bytes(7))[:2000])
    create_file(tmp_path / "reports" / "7.json", "{}")
    labels.write_text(labels.read_text() + "\nfiles/8,malware,reports/8.json")
    recipe_options = ["--recipe=fbam", "--quick", "--set=size=32", "--set=encoder.name=lenet5"]
    outcomes = [
        cli("train", labels, "-o", tmp_path / "m", *recipe_options),
        cli("audit", labels),
        cli("index", "--labels", labels, "--model", tmp_path / "m", "-o", tmp_path / "i"),
    ]
    for outcome in outcomes:
        assert outcome.code == 0
        for message in ("3.json is for the", "4.json is empty", "5.json is not JSON", "6.json: no"):
            assert message in outcome.err
        assert "files/7: truncated" in outcome.err
        assert "same bytes" in outcome.err + outcome.out
    assert len(malsight.load_index(tmp_path / "i")) == 54


def test_capes_other_files_do_not_hide_its_report(tmp_path, caplog):
    data = make_pe(make_random_bytes(0))
    create_file(tmp_path / "1" / "files.json", '{"path": "a"}\n{"path": "b"}\n')
    create_file(tmp_path / "1" / "reports" / "lite.json", build_report(data))
    create_file(
        tmp_path / "1" / "reports" / "report.json", build_report(data, [{"category": "ui"}])
    )
    assert SampleReader(reports=open_reports(tmp_path)).decode(data, "").calls == b"\xaa"
    assert not caplog.text


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 5, 7, 1 << 16])
def test_what_pythons_json_writes_is_read(monkeypatch, chunk_size):
    monkeypatch.setattr("malsight.parsers.sandbox._CHUNK", chunk_size)
    values = [float("nan"), float("-inf"), float("inf"), "\ud83d", "\udc00é", "\\ud8 NaN", 10**30]
    text = build_report(b"", [{"arguments": values, "category": "file"}] * 2)
    assert parse_calls(text) == bytes([40, 40])
    raw = text.encode().replace(b"\\ud83d", b"\xed\xa0\xbd")
    assert parse_sandbox_report(io.BytesIO(raw), "r.json").calls == bytes([40, 40])
