"""The results of `Model.scan` and `Model.scan_many`."""

import hashlib
import itertools

import pytest
from builders import LAUNCHERS, create_file, make_byteplot, make_class_bytes, make_hexdump, make_pe

import malsight


def test_one_model_gives_score_and_family(model):
    data = make_pe(make_class_bytes("beta", 999))
    result = model.scan(data)
    assert result.verdict == "malicious"
    assert result.family == "beta"
    assert result.type == "pe"
    assert result.sha256 == hashlib.sha256(data).hexdigest()
    assert result.size == len(data)
    assert result.score > result.threshold


@pytest.mark.parametrize("width", [1, 37, 256, 5000])
def test_a_file_and_its_byteplot_get_one_score(width):
    model = malsight.load()
    data = LAUNCHERS[0].read_bytes()
    assert model.scan(make_byteplot(data, width), input="byteplot").score == model.scan(data).score


def test_a_file_and_its_hex_dump_get_one_result(model):
    data = LAUNCHERS[0].read_bytes()
    assert model.scan(make_hexdump(data), input="hexdump") == model.scan(data)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"text", "type other"),
        (b"%PDF-1.7\n1 0 obj\n<< /Type /Catalog >>\nendobj\n%%EOF\n", "type pdf"),
    ],
)
def test_an_unsupported_type_gets_no_score(model, data, reason):
    result = model.scan(data)
    assert result.verdict == "unsupported"
    assert result.score is None
    assert reason in result.reason


def test_an_unfamiliar_kind_of_pe_is_scored_and_says_so(model):
    result = model.scan(make_pe(make_class_bytes("benign", 0), bits=64))
    assert result.score is not None
    assert "64-bit" in result.reason
    assert result.flags == ["unfamiliar"]
    assert model.scan(make_pe(make_class_bytes("benign", 0))).reason is None


def test_an_unreadable_file_costs_one_result(model, tmp_path):
    paths = [
        tmp_path / "missing",
        create_file(tmp_path / "invoice.pdf", make_pe(make_class_bytes("alpha", 99))),
    ]
    assert [result.verdict for result in model.scan_many(paths)] == ["error", "malicious"]


def test_an_exception_on_one_file_costs_one_result(model, monkeypatch):
    render = type(model.renderer).render

    def render_or_fail(self, sample):
        if sample.path == str(LAUNCHERS[0]):
            raise MemoryError
        return render(self, sample)

    monkeypatch.setattr(type(model.renderer), render.__name__, render_or_fail)
    first, second = model.scan_many(LAUNCHERS[:2], jobs=1)
    assert first.verdict == "error"
    assert first.reason == "failed: MemoryError"
    assert second.score is not None


def test_results_do_not_depend_on_jobs(model, labels):
    expected = list(model.scan_many(labels.parent, jobs=1))
    assert list(model.scan_many(labels.parent, jobs=3)) == expected


def test_results_stream(model):
    endless_paths = itertools.repeat(LAUNCHERS[0])
    assert next(model.scan_many(endless_paths, jobs=2)).type == "pe"
