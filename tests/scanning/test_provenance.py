"""`root_path`, `root_sha256` and `depth`, and paths that each identify one member."""

import csv
import hashlib
import io
import json
import pickle
from pathlib import Path

import pytest
from builders import LAUNCHERS, create_file, make_zip

import malsight

PROGRAM = LAUNCHERS[0].read_bytes()
ARCHIVE = make_zip({"a!b": b"text", "inner.zip": make_zip({"p.exe": PROGRAM}), "cut": b"PK\3\4"})
ROOT_FIELDS = ["root_path", "root_sha256", "depth"]


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_format_names_the_root(cli):
    path = str(create_file(Path("in/Swizzor.gen!E/a.zip"), ARCHIVE))
    output = cli("scan", "in", "--format=jsonl", "--log=log").out
    documents = [json.loads(line) for line in output.splitlines()]
    rows = list(csv.DictReader(io.StringIO(cli("scan", "in", "--format=csv").out)))
    log_records = [json.loads(line) for line in Path("log").read_text().splitlines()]
    for records in (documents, rows, log_records):
        assert list(records[0])[-5:] == [*ROOT_FIELDS, "file_format", "matches"]
        assert {record["root_path"] for record in records} == {path}
        assert {record["root_sha256"] for record in records} == {compute_sha256(ARCHIVE)}
        assert [int(record["depth"]) for record in records] == [1, 2, 1]


@pytest.mark.parametrize("data", [PROGRAM, ARCHIVE, ARCHIVE[:-30]], ids=["pe", "zip", "damaged"])
def test_the_one_result_of_a_file_is_its_own_root(data):
    result = malsight.load().scan(data)
    assert result.root_path == "<bytes>"
    assert result.root_sha256 == compute_sha256(data)
    assert result.depth == 0


def test_a_file_that_was_not_read_has_no_root_hash():
    result = malsight.load().scan("missing")
    assert result.root_path == "missing"
    assert result.root_sha256 is None


def test_a_member_that_is_named_is_the_root():
    create_file(Path("a.zip"), ARCHIVE)
    (result,) = malsight.load().scan_many("a.zip!inner.zip")
    assert result.root_path == "a.zip!inner.zip"
    assert result.root_sha256 == result.parent
    assert result.depth == 1


def test_an_explanation_names_the_root():
    explanation = malsight.explain(ARCHIVE)
    assert explanation.result.root_sha256 == compute_sha256(ARCHIVE)
    assert explanation.result.depth == 2


@pytest.mark.parametrize(
    "files",
    [
        {"o.zip": make_zip({"a.zip": make_zip({"p": "1"}), "a.zip!p": "2"})},
        {"o.zip": make_zip({"a.zip!p": "2", "a.zip": make_zip({"p": "1"})})},
        {"o.zip": make_zip({"a": make_zip({"d/p": "1"}), "a!d/p": "2", "a!d/q": "3"})},
        {"a.zip": make_zip({"p": "1"}), "a.zip!p": "2"},
        {"a.zip": make_zip({"d/p": "1", "d/q": "3"}), "a.zip!d/p": "2"},
        {"a": make_zip({"b": make_zip({"p": "1"})}), "a!b": make_zip({"p": "2"})},
        {"a": make_zip({"b!p": "1"}), "a!b": make_zip({"p": "2"})},
        {"d": make_zip({"q": "1"}), "d!x/a.zip": make_zip({"p": "2"})},
    ],
)
def test_each_path_leads_to_its_own_file(files):
    for name, data in files.items():
        create_file(Path(name), data)
    model = malsight.load()
    results = list(model.scan_many("."))
    assert len({result.path for result in results}) == len(results)
    assert {compute_sha256(b"1"), compute_sha256(b"2")} <= {result.sha256 for result in results}
    for result in results:
        assert model.scan(result.path).sha256 == result.sha256


def test_a_pickled_model_still_scans():
    model = pickle.loads(pickle.dumps(malsight.load()))
    assert isinstance(model, malsight.Model)
    assert model.scan(PROGRAM).type == "pe"
