import numpy as np
import pytest
from builders import create_file, make_pdf, make_zip
from records import encode_json_lines, make_labeled_records

from malsight.datasets import feature_buffer, load_label_set, sample_batch
from malsight.datasets.corpus_loader import read_corpus, read_renderable_corpus
from malsight.datasets.repeated_records import RepeatedLineFinder
from malsight.parallel import Workers
from malsight.recipes.renderers import FeaturesSettings
from malsight.samples import records as record_reading

EXTRACTORS = ("ember:1",)
RECORDS = make_labeled_records(make_pdf, "PDF", range(3))
COPIES = [record | {"caps": [{"Capability": "read file"}]} for record in RECORDS]


def read_records(path, **options):
    dataset = load_label_set(path, input="ember", **options)
    return read_corpus(dataset, Workers(1), atlas_version=3, feature_sets=[EXTRACTORS])


@pytest.mark.parametrize(
    "members",
    [
        {"a.jsonl": RECORDS + COPIES},
        {"a.jsonl": RECORDS, "b.jsonl": COPIES},
        {"a.jsonl": RECORDS[:5] + COPIES[:2], "b.jsonl": COPIES[2:5] + RECORDS[5:] + COPIES[5:]},
    ],
    ids=["one file", "two files", "both"],
)
def test_a_repeated_hash_is_counted_and_takes_no_memory(members, tmp_path, monkeypatch):
    monkeypatch.setattr(record_reading, "_BLOCK_SIZE", 10_000)
    expected = read_records(create_file(tmp_path / "once.jsonl", encode_json_lines(RECORDS)))
    archive = make_zip({name: encode_json_lines(records) for name, records in members.items()})
    path = create_file(tmp_path / "twice.zip", archive)
    for _ in ("read", "stored"):
        corpus = read_records(path, store=tmp_path / "store")
        assert corpus.notes == ["12 records left out: an earlier record has the same hash"]
        assert corpus.digests.tolist() == expected.digests.tolist()
        assert corpus.families.tolist() == expected.families.tolist()
        assert np.array_equal(
            corpus.feature_arrays[EXTRACTORS], expected.feature_arrays[EXTRACTORS]
        )
        assert np.array_equal(corpus.atlases.images, expected.atlases.images)


def test_a_repeat_within_a_file_is_not_extracted(tmp_path, monkeypatch):
    extracted_samples = []
    extract_features = sample_batch._extract_features

    def record_samples(samples, request):
        extracted_samples.extend(samples)
        return extract_features(samples, request)

    monkeypatch.setattr(sample_batch, "_extract_features", record_samples)
    block = record_reading.RecordBlock(1, encode_json_lines(RECORDS + COPIES))
    repeated_lines = RepeatedLineFinder().find_line_numbers(block)
    sample_batch.build_record_batch(block, repeated_lines, sample_batch.RenderRequest())
    assert repeated_lines == list(range(13, 25))
    assert len(extracted_samples) == 12


def test_a_hash_with_two_labels_is_still_a_conflict(tmp_path):
    path = create_file(
        tmp_path / "a.jsonl", encode_json_lines([*RECORDS, RECORDS[0] | {"label": 1}])
    )
    renderers = [("the recipe", FeaturesSettings(extractors=EXTRACTORS))]
    corpus = read_renderable_corpus(load_label_set(path, input="ember"), Workers(1), renderers)
    assert len(corpus) == 11
    assert [sample.path for sample in corpus.skipped] == [f"{path}!1", f"{path}!13"]


def test_a_hash_in_the_training_and_the_test_set_stays_in_both(tmp_path):
    create_file(tmp_path / "a_train.jsonl", encode_json_lines(RECORDS))
    create_file(tmp_path / "a_test.jsonl", encode_json_lines(RECORDS[:2] * 2))
    parts = read_records(tmp_path).parts.tolist()
    assert parts.count("train") == 12
    assert parts.count("test") == 2


def test_features_past_the_memory_limit_are_mapped_from_an_unnamed_file(tmp_path, monkeypatch):
    path = create_file(tmp_path / "a.jsonl", encode_json_lines(RECORDS))
    expected = read_records(path).feature_arrays[EXTRACTORS]
    monkeypatch.setenv("MALSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_buffer, "_MAX_MEMORY_BYTES", 50_000)
    monkeypatch.setattr(record_reading, "_BLOCK_SIZE", 5000)
    features = read_records(path).feature_arrays[EXTRACTORS]
    assert np.array_equal(features, expected)
    assert not features.flags.writeable
    assert list((tmp_path / "cache").iterdir()) == []
