"""The similarity index, its search, and clustering."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from builders import (
    LAUNCHERS,
    create_class_directories,
    create_file,
    make_class_bytes,
    make_pe,
    make_random_bytes,
    make_zip,
)

import malsight
from malsight.analysis.similarity.clustering import assign_star_clusters
from malsight.analysis.similarity.sketch import compute_sketch, extract_entries
from malsight.errors import ModelError
from malsight.io.files import write_atomically
from malsight.samples import Sample


def search_neighbors(path, index_path, top):
    (query,) = malsight.similar(path, index_path, top=top)
    return query["neighbours"]


def test_an_index_grows_stores_each_hash_once_and_includes_its_model(
    cli, labels, model_file, tmp_path
):
    index_path = tmp_path / "i"
    model_copy = shutil.copy(model_file, tmp_path / "m")
    outcome = cli("index", labels.parent / "beta", "-o", index_path, "--model", model_copy)
    assert "holds 20 samples" in outcome.err
    model_copy.unlink()
    non_utf8_path = create_file(
        tmp_path / os.fsdecode(b"\xff\x1b"), make_pe(make_class_bytes("alpha", 500))
    )
    outcome = cli("index", non_utf8_path, non_utf8_path, "--labels", labels, "-o", index_path)
    assert "holds 101 samples" in outcome.err

    paths = [
        create_file(tmp_path / "new", make_pe(make_class_bytes("beta", 999))),
        non_utf8_path,
        __file__,
    ]
    outcome = cli("similar", *paths, "--index", index_path, "--top", 3, "--format", "jsonl")
    new_query, indexed_query, text_query = map(json.loads, outcome.out.splitlines())
    assert [neighbor["label"] for neighbor in new_query["neighbours"]] == ["malware"] * 3
    assert [neighbor["family"] for neighbor in new_query["neighbours"]] == ["beta"] * 3
    similarities = [neighbor["similarity"] for neighbor in new_query["neighbours"]]
    assert similarities == sorted(similarities, reverse=True)
    assert indexed_query["neighbours"][0]["path"] == str(non_utf8_path)
    assert indexed_query["neighbours"][0]["similarity"] == pytest.approx(1, abs=1e-5)
    assert text_query["neighbours"] == []
    assert "type other" in text_query["reason"]
    assert "\x1b" not in cli("similar", non_utf8_path, "--index", index_path).out


def test_a_wrong_index_or_model_changes_no_file(model_file, tmp_path):
    malsight.index(LAUNCHERS, tmp_path / "i")
    original = (tmp_path / "i").read_bytes()
    with pytest.raises(ModelError, match="another model"):
        malsight.index(LAUNCHERS, tmp_path / "i", model=model_file)
    with pytest.raises(malsight.MalsightError, match="not an index"):
        malsight.index(LAUNCHERS, create_file(tmp_path / "notes", "mine"))
    assert (tmp_path / "i").read_bytes() == original
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_damaged_or_newer_index_is_rejected(tmp_path):
    malsight.index(LAUNCHERS, tmp_path / "i")
    with zipfile.ZipFile(tmp_path / "i") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    vectors_with_nan = members["vectors.npy"][:-4] + b"\xff" * 4
    for data, expected_message in [
        ((tmp_path / "i").read_bytes()[:-99], "cut short"),
        (make_zip(members | {"index.json": '{"format": 3}'}), "newer"),
        (make_zip(members | {"samples.json": "{}"}), "damaged"),
        (make_zip(members | {"vectors.npy": vectors_with_nan}), "damaged"),
    ]:
        with pytest.raises(ModelError, match=expected_message):
            malsight.load_index(create_file(tmp_path / "invalid", data))


def test_shared_ranges_and_strings_occur_in_both_files(cli, tmp_path):
    shared_code = make_random_bytes(1, 6000)
    shared_string = "a rare string that two files hold"
    string_section = f"\0{shared_string}\0".encode()
    related_data = make_pe(make_random_bytes(2) + shared_code, string_section)
    related_path = create_file(tmp_path / "indexed" / "related", related_data)
    for seed in range(9):
        create_file(
            tmp_path / "indexed" / str(seed), make_pe(make_random_bytes(10 + seed, 9000), b"x")
        )
    index_path = tmp_path / "i"
    malsight.index(tmp_path / "indexed", index_path)
    query_data = make_pe(shared_code + make_random_bytes(3), string_section)
    query_path = create_file(tmp_path / "query", query_data)

    related, unrelated = search_neighbors(query_path, index_path, top=2)
    assert related["path"] == str(related_path)
    assert related["weak"] is False
    assert related["strings"][0] == shared_string
    for span in related["shared"]:
        assert query_data[span["offset"] : span["offset"] + span["length"]] in related_data
    assert max(span["length"] for span in related["shared"]) > 1000
    assert unrelated["strings"] == []
    assert "shares at least" in cli("similar", query_path, "--index", index_path).out
    (launcher_neighbor,) = search_neighbors(LAUNCHERS[0], index_path, top=1)
    assert launcher_neighbor["weak"]


def test_a_sketch_omits_strings_that_benign_programs_share():
    sample = Sample(LAUNCHERS[0].read_bytes())
    _, strings = extract_entries(sample.unpadded)
    assert len(compute_sketch(sample).strings) < len(np.unique(strings["key"])) / 2


def test_clusters_do_not_chain_and_exclude_singletons():
    angles = np.radians([0, 5, 10, 100, 130, 160, 190, 280])
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert assign_star_clusters(vectors, min_similarity=0.8).tolist() == [1, 1, 1, 2, 2, 2, 0, 0]


def test_concurrent_runs_keep_all_samples(tmp_path):
    command = [sys.executable, "-m", "malsight", "index", "-o", tmp_path / "out" / "i"]
    directories = [
        create_class_directories(tmp_path / str(n), sample_count=10, first_seed=10 * n)
        for n in range(4)
    ]
    processes = [
        subprocess.Popen([*command, directory], stderr=subprocess.DEVNULL)
        for directory in directories
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(malsight.load_index(tmp_path / "out" / "i")) == 80
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["i"]


def test_the_next_run_removes_the_temporary_file_of_a_killed_one(tmp_path):
    script = "import os, sys, malsight; os.fsync = os._exit; malsight.index(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, LAUNCHERS[0], tmp_path / "i"])
    assert len(list(tmp_path.glob("*.part"))) == 1
    with write_atomically(tmp_path / "other") as concurrent_output:
        concurrent_output.write(bytes(1 << 20))
        malsight.index(LAUNCHERS[0], tmp_path / "i")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["i", "other"]
