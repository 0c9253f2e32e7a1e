"""Imitations of the public corpora train by the commands that the manual gives."""

import hashlib
import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from builders import (
    LAUNCHERS,
    TINY_SETTINGS,
    create_class_directories,
    create_file,
    make_aes_zip,
    make_class_bytes,
    make_pdf,
    make_pe,
    make_zip,
)
from records import (
    create_ember_directory,
    encode_json_lines,
    make_elf,
    make_labeled_records,
    make_record,
)

import malsight
from malsight.datasets import load_label_set
from malsight.datasets.corpus_loader import read_corpus
from malsight.features import FeatureSet
from malsight.images import create_renderer
from malsight.parallel import Workers
from malsight.recipes import list_builtin_recipes
from malsight.samples import Sample

MANUAL = (Path(__file__).parents[2] / "docs" / "training.md").read_text("utf-8")
SAMPLES = [
    (kind, index, make_pe(make_class_bytes(kind, index)))
    for kind in ("alpha", "beta")
    for index in range(12)
]
WITHOUT_BUILTIN = {"builtin_benign": False}
pytestmark = pytest.mark.builtin_benign


def disarm_program(data):
    changed = bytearray(data)
    spans = Sample(data).headers.spans
    for field in ("machine", "subsystem"):
        changed[spans[field].start : spans[field].stop] = b"\0\0"
    return bytes(changed)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def write_malwarebazaar(root):
    for kind in ("alpha", "beta"):
        day = {f"{compute_sha256(data)}.exe": data for family, _, data in SAMPLES if family == kind}
        create_file(
            root / f"daily/{kind}.zip",
            make_aes_zip(day | {f"{compute_sha256(b'x')}.js": f"{kind}()"}),
        )
    rows = [
        f'"2024-{index + 1:02}-05 10:00:00", "{compute_sha256(data)}", '
        f'"n/a", "a, b.exe", "{kind}"\r\n'
        for kind, index, data in SAMPLES
    ]
    header = '####\r\n# "first_seen_utc","sha256_hash","md5_hash","file_name","signature"\r\n'
    malformed = (
        f'"2024-01-01 00:00:00", "{compute_sha256(b"y")}", "n/a", "an "open quote, "n/a"\r\n'
    )
    create_file(root / "full.csv", header + malformed + "".join(rows) + "# Number of entries: 25")


def write_sorel(root):
    with closing(sqlite3.connect(root / "meta.db")) as database, database:
        database.execute("CREATE TABLE meta (sha256 TEXT, is_malware INT, rl_fs_t DOUBLE)")
        for _, index, data in SAMPLES:
            create_file(
                root / "binaries" / compute_sha256(data), zlib.compress(disarm_program(data))
            )
            seconds = 1_704_500_000.0 + index * 30.5 * 86_400
            database.execute("INSERT INTO meta VALUES (?, 1, ?)", (compute_sha256(data), seconds))


def write_bodmas(root):
    members = {f"altered/{compute_sha256(data)}.exe": disarm_program(data) for *_, data in SAMPLES}
    create_file(root / "BODMAS_disarmed_malware_binaries.zip", make_zip(members))
    rows = [
        f"{compute_sha256(data)},2024-{index + 1:02}-29 10:00:00+00:00,{kind}\n"
        for kind, index, data in SAMPLES
    ]
    create_file(
        root / "bodmas_metadata.csv",
        f"sha,timestamp,family\n{'0' * 64},2007-01-01,\n" + "".join(rows),
    )


def write_motif(root):
    records = []
    for kind, index, data in SAMPLES:
        md5 = hashlib.md5(data).hexdigest()
        create_file(root / "MOTIF_defanged" / f"MOTIF_{md5}", disarm_program(data))
        metadata = {"reported_family": kind, "label": index % 3, "appeared": f"2024-{index + 1:02}"}
        records.append(
            {"md5": md5, "sha256": compute_sha256(data), "histogram": [0] * 256} | metadata
        )
    password = "-pi_assume_all_risk_opening_malware"
    subprocess.run(["7zz", "a", "-sdel", password, "MOTIF.7z", "MOTIF_defanged"], check=True)
    create_file(root / "motif_dataset.jsonl", encode_json_lines(records))


def read_documented_command(name):
    (command,) = re.findall(rf"^\| {name} \| `malsight (train [^`]*)`", MANUAL, re.MULTILINE)
    return shlex.split(command)


@pytest.mark.parametrize(
    ("name", "write_corpus"),
    [
        ("MalwareBazaar", write_malwarebazaar),
        ("SOREL-20M", write_sorel),
        ("BODMAS", write_bodmas),
        ("MOTIF", write_motif),
    ],
)
def test_a_corpus_of_binaries_trains_with_families_and_dates(
    name, write_corpus, cli, tmp_path, monkeypatch
):
    if name == "MOTIF" and not shutil.which("7zz"):
        pytest.skip("needs 7zz")
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path)
    existing_paths = set(tmp_path.rglob("*"))
    arguments = read_documented_command(name)
    outcome = cli(*arguments, "--quick", "--split=time")
    assert outcome.code == 0, outcome.err
    assert {path.name for path in set(tmp_path.rglob("*")) - existing_paths} == {
        "m.malsight",
        "m.malsight.digests",
    }
    model = malsight.load("m.malsight")
    assert model.classes.families == ([] if name == "SOREL-20M" else ["alpha", "beta"])
    is_disarmed = name != "MalwareBazaar"
    assert model.manifest.renderer.disarmed == is_disarmed
    assert ("disarming" in outcome.err) == is_disarmed
    assert model.card.builtin_benign > 4000
    assert model.scan(make_pe(make_class_bytes("alpha", 99))).verdict == "malicious"
    assert model.scan(LAUNCHERS[0]).verdict == "undetected"


def test_unmatched_or_incomplete_metadata_is_an_error(cli, tmp_path):
    data = create_class_directories(tmp_path / "data", sample_count=5)
    for content, message in {
        f"sha256,family\n{'a' * 64},x": "has the hash of no sample",
        "id,name\n1,x": "needs a column of hashes",
    }.items():
        outcome = cli("audit", data, "--metadata", create_file(tmp_path / "m.csv", content))
        assert outcome.code == 2
        assert message in outcome.err
    md5 = hashlib.md5(make_pe(make_class_bytes("alpha", 0))).hexdigest().upper()
    table = create_file(tmp_path / "m.csv", f"Id;Name\n{md5};Zeus".encode("utf-16"))
    audit = malsight.audit(data, metadata=table, columns={"hash": "Id", "family": "Name"})
    assert audit.classes["alpha"].families == {"Zeus": 1}
    assert "has no row for 4 samples" in " ".join(audit.findings)
    table = create_file(tmp_path / "m.csv", f"MD5 Hash,Family,First Seen\n{md5},Zeus,2024-01-20")
    (metadata,) = load_label_set(data, metadata=table).metadata.look_up_samples([[md5.lower()]])
    assert str(metadata.date) == "2024-01-20"


def test_a_path_that_exists_as_typed_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_class_directories(tmp_path / "day=1", sample_count=2)
    assert {row.label for row in load_label_set("day=1").rows} == {"benign", "alpha"}
    assert {row.label for row in load_label_set(["x=day=1/alpha", "y=day=1/benign"]).rows} == {
        "x",
        "y",
    }
    for arguments, message in (
        (["x=nowhere"], "no file or (folder|directory) nowhere"),
        (["x=builtin", "benign=day=1"], "are benign"),
    ):
        with pytest.raises(malsight.DataError, match=message):
            load_label_set(arguments)


@pytest.mark.parametrize("path", LAUNCHERS, ids=lambda path: path.name)
def test_disarming_changes_only_the_byte_statistics_of_the_recipe_ember(path):
    feature_set = FeatureSet(["ember:1"], disarmed=True)
    data = path.read_bytes()
    armed, disarmed = feature_set.extract_batch([Sample(data), Sample(disarm_program(data))])
    first_pe_column = feature_set.names.index("ember.header.timestamp")
    assert np.array_equal(armed[first_pe_column:], disarmed[first_pe_column:], equal_nan=True)
    np.testing.assert_allclose(armed[7:263], disarmed[7:263], atol=3.1 / len(data))


@pytest.mark.parametrize("name", sorted(set(list_builtin_recipes()) - {"ember"}))
def test_every_recipe_renders_armed_and_disarmed_files_alike(name):
    settings = malsight.load_recipe(name, {"renderer.disarmed": True}, quick=True).renderer
    plain = create_renderer(malsight.load_recipe(name, quick=True).renderer)
    for data in (path.read_bytes() for path in LAUNCHERS):
        images = [
            create_renderer(settings).render(Sample(variant))
            for variant in (data, disarm_program(data))
        ]
        assert np.array_equal(*images, equal_nan=True)
    if name in ("atlas", "fbam"):
        assert not np.array_equal(
            plain.render(Sample(data)), plain.render(Sample(disarm_program(data)))
        )


@pytest.mark.parametrize(
    "options", [{"settings": WITHOUT_BUILTIN}, {"recipe": "grayscale", "settings": TINY_SETTINGS}]
)
def test_disarming_is_not_learned(options, tmp_path):
    create_class_directories(tmp_path, ["benign"])
    for seed in range(20):
        create_file(
            tmp_path / f"malware/{seed}",
            disarm_program(make_pe(make_class_bytes("benign", 100 + seed))),
        )
    model = malsight.train(tmp_path, **options)
    data = make_pe(make_class_bytes("benign", 999))
    assert model.scan(data).score == model.scan(disarm_program(data)).score


@pytest.fixture(scope="module")
def ember(tmp_path_factory):
    return create_ember_directory(tmp_path_factory.mktemp("corpora") / "ember2024")


def test_records_train_a_model_that_scans_files_and_records(ember, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(ember.parent)
    outcome = cli(*read_documented_command("EMBER2024"))
    assert "104 records left out: an APK" in outcome.err
    model = malsight.load("m.malsight")
    assert model.manifest.types == ("elf", "pe")
    assert model.classes.families == ["alpha", "beta"]
    assert model.card.classes == {"benign": 64, "malware": 64}
    assert model.card.builtin_benign == 0
    files = [
        wrap(make_class_bytes(kind, 77))
        for wrap in (make_pe, make_elf)
        for kind in ("benign", "beta")
    ]
    path = create_file(
        tmp_path / "r.jsonl",
        b"\xef\xbb\xbf" + encode_json_lines(map(make_record, files)) + b"\r\n{}",
    )
    *results, broken = model.scan_many(path, input="ember")
    assert [result.family for result in results] == [None, "beta", None, "beta"]
    for number, (data, result) in enumerate(zip(files, results, strict=True), 1):
        assert result.sha256 == compute_sha256(data)
        assert result.path == f"{path}!{number}"
        assert result.score == model.scan(data).score
        assert result.score == model.scan(result.path, input="ember").score
    assert broken.verdict == "error"
    assert broken.path == f"{path}!6"


def test_evaluation_reports_months_and_the_challenge_set_separately(ember, cli, tmp_path):
    evaluation = malsight.evaluate(ember, input="ember", quick=True, report=tmp_path / "r.html")
    assert evaluation.split == "given"
    assert evaluation.samples == 80
    assert evaluation.challenge.samples == 6
    assert sum(month.malware for month in evaluation.months.values()) == 40
    assert evaluation.area_under_time["detection"] == 1
    assert evaluation.challenge.detection == 1
    assert "Detection by month" in (tmp_path / "r.html").read_text()
    assert "Challenge set (6)" in cli("evaluate", ember, "--input=ember", "--quick").out
    assert (
        "baselines need each file's bytes" in cli("compare", ember, "--input=ember", "--quick").out
    )


def test_files_and_records_mix_and_neither_is_a_shortcut(ember, tmp_path):
    data = make_pe(make_class_bytes("alpha", 555), b"text")
    create_file(tmp_path / "a.exe", data)
    table = create_file(tmp_path / "labels.csv", "path,label,input\na.exe,malware,file")
    model = malsight.train([ember, table], input="ember", recipe="atlas", quick=True)
    record = json.dumps(make_record(data)).encode()
    assert model.card.classes["malware"] == 65
    assert model.scan(data).score == model.scan(record, input="ember").score


def test_commands_that_cannot_take_records_report_the_cause(ember, cli, tmp_path):
    old = {"sha256": "0" * 64, "byteentropy": [], "general": {"size": 1, "vsize": 1}}
    create_file(tmp_path / "train_features_0.jsonl", encode_json_lines([old]))
    output = tmp_path / "m"
    for arguments, message in {
        ("train", tmp_path, "--input=ember", "-o", output): "EMBER 2017 or 2018",
        ("train", ember, "--input=ember", "--recipe=fbam", "-o", output): "needs each file's bytes",
        ("train", ember / "ELF_train.zip", "-o", output): "--input ember",
        ("scan", ember, "--input=ember"): "trained on records",
        ("evaluate", ember, "--input=ember", "--model=builtin"): "trained on records",
    }.items():
        outcome = cli(*arguments)
        assert outcome.code == 2, outcome.err
        assert message in outcome.err


def test_unlabelled_damaged_and_truncated_records_are_counted(tmp_path, caplog):
    valid = make_labeled_records(make_pdf, "PDF", range(4))
    malformed = [
        make_record(make_pdf(b"a"), label=-1),
        valid[0] | {"sha256": "0" * 64, "histogram": [1]},
    ]
    create_file(tmp_path / "a.jsonl", encode_json_lines(valid + malformed))
    create_file(tmp_path / "b.zip", make_zip({"b.jsonl": encode_json_lines(valid)})[:-30])
    corpus = read_corpus(load_label_set(tmp_path, input="ember"), Workers(), atlas_version=3)
    assert len(corpus) == 16
    assert [Path(entry.path).name for entry in corpus.skipped] == ["a.jsonl!18", "b.zip"]
    assert "1 record left out: not labelled" in caplog.text
