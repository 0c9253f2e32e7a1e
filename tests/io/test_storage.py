"""Paths that are URLs, on a local S3 server."""

import json
import os
import subprocess
import sys

import fsspec
import pytest
from builders import make_class_bytes, make_pe, make_zip

import malsight
from malsight.datasets import load_label_set
from malsight.io.storage import resolve_relative_path
from malsight.samples import Entry, SampleReader, open_reports


def strip_root(results, root):
    """Return the results as dicts, with paths relative to `root`."""
    documents = [result.to_dict() for result in results]
    for document in documents:
        for key in ("path", "root_path"):
            document[key] = document[key].removeprefix(str(root))
    return documents


def test_a_bucket_scans_as_its_directory_does(model, labels, bucket_url):
    local = strip_root(model.scan_many(labels.parent), labels.parent)
    assert len(local) > 100
    assert strip_root(model.scan_many(bucket_url), bucket_url) == local
    assert (
        strip_root(model.scan_many(f"{bucket_url}/", exclude=["a*", "be*"]), bucket_url)
        == local[-1:]
    )


def test_unusual_objects_each_get_their_own_result(model, bucket_url):
    program = make_pe(make_class_bytes("alpha", 500))
    store = fsspec.filesystem("s3")
    names = ["a b%20é", "a*", "a.zip", "big", "both", "both/inner", "empty", "x::memory:"]
    contents = {"a.zip": make_zip({"in/b.exe": program}), "big": program * 9, "empty": b""}
    store.pipe({f"samples/odd/{name}": contents.get(name, program) for name in names})
    for marker in ("odd/", "odd/hollow/"):  # how a console creates directories
        store.call_s3("put_object", Bucket="samples", Key=marker)
    results = list(model.scan_many("s3://samples/odd", max_size=2 * len(program)))
    verdicts = {result.path.removeprefix("s3://samples/odd/"): result.verdict for result in results}
    assert len(verdicts) == len(results)
    assert verdicts == dict.fromkeys({*names, "a.zip!in/b.exe"} - {"a.zip"}, "malicious") | {
        "big": "error",
        "empty": "unsupported",
    }
    assert (
        next(model.scan_many("s3://samples/odd/a.zip!in/b.exe")).score == model.scan(program).score
    )


@pytest.mark.parametrize("suffix", ["", "/labels.csv"])
def test_a_data_set_reads_as_the_local_one(labels, bucket_url, suffix):
    def load_rows(root):
        rows = load_label_set(f"{root}{suffix}").rows
        return [(row.path.removeprefix(str(root)), row.label, row.family) for row in rows]

    assert load_rows(bucket_url) == load_rows(labels.parent)


def test_a_sandbox_report_may_be_a_url(bucket_url):
    report = {"behavior": {"processes": [{"calls": [{"category": "file"}] * 3}]}}
    fsspec.filesystem("s3").pipe("samples/reports/r.json", json.dumps(report).encode())
    reader = SampleReader(reports=open_reports("s3://samples/reports/r.json"))
    assert len(reader.read(Entry(f"{bucket_url}/alpha/0.exe")).calls) == 3


@pytest.mark.parametrize(
    ("path", "expected"),
    [("../x/a", "s3://b/x/a"), ("./a", "s3://b/d/a"), ("gs://c/a", "gs://c/a"), ("/a", "/a")],
)
def test_paths_are_relative_to_their_label_file(path, expected):
    assert resolve_relative_path("s3://b/d/labels.csv", path) == expected


@pytest.mark.parametrize(
    ("url", "reason"),
    [("s3://samples/no", "No such file"), ("s3://none/a", "No such file"), ("zz://a", "zz")],
)
def test_a_wrong_url_is_an_error(cli, bucket_url, url, reason):
    outcome = cli("scan", url)
    assert outcome.code == 2
    assert reason in outcome.out.partition("(")[2]


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "malsight[s3]" in malsight.load().scan("s3://samples/a").reason


def test_an_output_is_never_a_url(cli, labels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not a URL" in cli("render", labels, "-o", "s3://samples/out").err
    with pytest.raises(malsight.MalsightError, match="not a URL"):
        malsight.load().save("s3://samples/m")
    assert not list(tmp_path.iterdir())


def test_a_public_bucket_needs_no_credentials(bucket_url, tmp_path):
    program = make_pe(make_class_bytes("benign", 1))
    store = fsspec.filesystem("s3")
    store.call_s3("put_object", Bucket="samples", Key="open/a", Body=program, ACL="public-read")
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    process = subprocess.run(
        [sys.executable, "-m", "malsight", "scan", "s3://samples/open/a", "--format=jsonl"],
        env=environment | {"HOME": str(tmp_path)},
        capture_output=True,
    )
    assert json.loads(process.stdout)["size"] == len(program)
