import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from builders import (
    TINY_SETTINGS,
    create_class_directories,
    create_file,
    make_class_bytes,
    make_pe,
    make_zip,
)
from corpora import STORED_BYTEPLOT, STORED_COMPARISON, write_stored_samples
from records import encode_json_lines, make_labeled_records

import malsight
from malsight.datasets import load_label_set, shards
from malsight.datasets.corpus_loader import read_corpus
from malsight.datasets.store import format_key_literal
from malsight.images.byteplot import ByteplotRenderer
from malsight.parallel import Workers
from malsight.samples import Sample

STORED = Path(__file__).parents[1] / "stored"


def load_corpus(data, atlas_version=3, **options):
    return read_corpus(load_label_set(data, **options), Workers(), atlas_version=atlas_version)


def assert_store_changes_nothing(data, store, **options):
    stored = load_corpus(data, store=store, **options)
    expected = load_corpus(data, **options)
    assert stored.key == expected.key
    assert np.array_equal(stored.atlases.images, expected.atlases.images)
    return stored


def copy_released_store(name, directory):
    directory.mkdir()
    shutil.copy(STORED / name, directory / "store.sqlite")
    return directory


def execute_sql(store, statement):
    with closing(sqlite3.connect(store / "store.sqlite")) as database, database:
        return database.execute(statement).fetchall()


@pytest.fixture
def get_hit_count(caplog):
    """Return a function that returns how many samples the last run took from the store."""
    caplog.set_level("INFO", "malsight")

    def parse_last_message():
        messages = [message for message in caplog.messages if "from the store" in message]
        return int(messages[-1].split()[0])

    return parse_last_message


def test_only_new_samples_are_rendered(tmp_path, get_hit_count):
    data = create_class_directories(tmp_path / "data", sample_count=5)
    store = tmp_path / "store"
    create_file(
        data / "alpha/a.zip", make_zip({"x": make_pe(make_class_bytes("alpha", 9)), "empty": b""})
    )
    assert_store_changes_nothing(data, store)
    assert get_hit_count() == 0

    corpus = assert_store_changes_nothing(data, store)
    assert corpus.skipped[0].reason == "empty"
    assert get_hit_count() == 11

    (data / "alpha").rename(data / "gamma")
    create_file(data / "benign/0", make_pe(make_class_bytes("benign", 50)))
    create_file(data / "benign/new", make_pe(make_class_bytes("benign", 51)))
    assert_store_changes_nothing(data, store)
    assert get_hit_count() == 10
    assert [path.stat().st_mode & 0o077 for path in (store, *store.iterdir())] == [0, 0]


def test_an_unchanged_file_is_not_read(tmp_path, monkeypatch):
    data = create_class_directories(tmp_path / "data", sample_count=3)
    first = load_corpus(data, store=tmp_path / "store")
    monkeypatch.setattr(shards, "iter_row_samples", None)
    second = load_corpus(data, store=tmp_path / "store")
    assert second.key == first.key
    assert np.array_equal(second.atlases.images, first.atlases.images)


def test_records_are_stored_and_a_damaged_value_is_rebuilt(tmp_path, get_hit_count):
    data = tmp_path / "data"
    store = tmp_path / "store"
    for week in range(3):
        records = encode_json_lines(make_labeled_records(make_pe, "Win32", [week]))
        create_file(data / f"{week}.zip", make_zip({"a.jsonl": records}))
        assert_store_changes_nothing(data, store, input="ember")
        assert get_hit_count() == 4 * week
    execute_sql(store, "UPDATE entries SET value = zeroblob(9) WHERE rowid = 1")
    assert_store_changes_nothing(data, store, input="ember")
    assert get_hit_count() == 8


def test_images_are_stored_masked_and_keyed_by_their_settings(tmp_path, monkeypatch):
    data = create_class_directories(tmp_path / "data")
    options = {"recipe": "grayscale", "store": tmp_path / "store"}
    settings = TINY_SETTINGS | {"training.epochs": 1}
    model = malsight.train(data, settings=settings, **options)
    image = model.renderer.render(Sample(make_pe(make_class_bytes("alpha", 0))))
    assert image.tobytes()[-40:] not in (tmp_path / "store/store.sqlite").read_bytes()
    monkeypatch.setattr(ByteplotRenderer, "render", None)
    assert malsight.train(data, settings=settings, **options).name == model.name
    with pytest.raises(TypeError):
        malsight.train(data, settings=settings | {"renderer.size": 20}, **options)


def test_concurrent_and_killed_runs_leave_a_valid_store(tmp_path):
    data = create_class_directories(tmp_path / "data", sample_count=150)
    store = tmp_path / "store"
    command = [sys.executable, "-m", "malsight", "audit", data, "--store", store]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    while not store.exists() and processes[0].poll() is None:
        os.sched_yield()
    processes[0].kill()
    exit_codes = [process.wait() for process in processes]
    assert exit_codes[1:] == [0, 0]
    assert_store_changes_nothing(data, store)


def test_a_directory_with_other_files_is_rejected(tmp_path):
    data = create_class_directories(tmp_path / "data", sample_count=2)
    with pytest.raises(malsight.MalsightError, match="holds other files"):
        load_corpus(data, store=data)


def test_a_newer_format_is_rejected(tmp_path):
    data = create_class_directories(tmp_path / "data", sample_count=2)
    load_corpus(data, store=tmp_path / "store")
    execute_sql(tmp_path / "store", "PRAGMA user_version = 99")
    with pytest.raises(malsight.MalsightError, match="upgrade malsight"):
        load_corpus(data, store=tmp_path / "store")


def test_a_released_store_supplies_its_atlases(tmp_path, get_hit_count):
    create_file(tmp_path / "data/benign/a", make_pe(bytes(range(1, 81)) * 30))
    create_file(tmp_path / "data/malware/b", make_pe(bytes(range(90, 170)) * 30))
    store = copy_released_store("store-1.sqlite", tmp_path / "store")
    assert_store_changes_nothing(tmp_path / "data", store, atlas_version=2)
    assert get_hit_count() == 2


def test_a_released_store_supplies_byteplots_and_baseline_features(tmp_path):
    data = write_stored_samples(tmp_path / "data")
    store = copy_released_store("store-1-renderers.sqlite", tmp_path / "store")
    released_entries = set(execute_sql(store, "SELECT key, crc FROM entries"))
    version_2 = {"renderer.version": 2}  # the atlas that the store was written with
    comparison = malsight.compare(data, store=store, settings=version_2, **STORED_COMPARISON)
    malsight.evaluate(data, store=store, settings=STORED_BYTEPLOT, **STORED_COMPARISON)
    assert len(comparison.models) == 7
    # Only each file's listing is new, since its key includes the path: one for each of the runs.
    new_entries = set(execute_sql(store, "SELECT key, crc FROM entries")) - released_entries
    assert len(new_entries) == 2 * 16


def test_a_key_does_not_contain_a_class_name():
    class FileVersion(NamedTuple):
        inode: int
        path: str

    assert format_key_literal(FileVersion(1, "\udcff")) == "(1, '\\udcff')"


def test_the_shards_of_a_large_file_yield_each_sample_once(tmp_path, monkeypatch):
    members = {f"{index}.exe": make_pe(make_class_bytes("alpha", index)) for index in range(30)}
    data = [f"malware={create_file(tmp_path / 'a.zip', make_zip(members))}"]
    unsharded = load_corpus(data)
    monkeypatch.setattr(shards, "_SHARD_BYTES", 20_000)
    assert len(shards.plan_shards(0, unsharded.label_set.rows[0], 1 << 30)) > 3
    assert sorted(load_corpus(data).paths) == sorted(unsharded.paths)
