import numpy as np
import pytest
from builders import create_class_directories, create_file, make_class_bytes, make_pe, make_zip
from msgspec import structs
from records import encode_json_lines, make_labeled_records

import malsight
from malsight.datasets import load_label_set, shards
from malsight.datasets.cache import render_corpus
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_corpus, read_training_corpus
from malsight.datasets.workspace import open_workspace
from malsight.images import create_renderer
from malsight.parallel import Workers


def load_feature_recipe(**settings):
    return malsight.load_recipe(settings={"renderer.kind": "features", **settings})


def read_all_arrays(corpus, renderer):
    with open_workspace(Workers(), "test") as workspace:
        return render_corpus(workspace, corpus, renderer).read_batch(range(len(corpus)))


def test_a_member_name_is_not_split_on_an_exclamation_mark(tmp_path):
    program = make_pe(make_class_bytes("alpha", 0))
    members = {"a!._b": program, "._c!d": program, "e.zip": make_zip({"._f": "x", "g": program})}
    archive = create_file(tmp_path / "Rbot!gen/x.zip", make_zip(members))
    corpus = read_corpus(load_label_set(tmp_path), Workers())
    assert len(corpus) == 2
    assert corpus.paths[0].endswith("._b")
    assert corpus.paths[1] == f"{archive}!e.zip!g"
    assert [bytes(sample.data) for sample in corpus.read_samples(range(2))] == [program, program]


@pytest.mark.parametrize("disarmed", [False, True])
def test_float_features_are_extracted_in_the_single_pass(tmp_path, monkeypatch, disarmed):
    data = create_class_directories(tmp_path / "data", sample_count=4)
    recipe = load_feature_recipe()
    corpus = read_training_corpus(load_label_set(data), Workers(), recipe, malsight.load_recipe())
    renderer = create_renderer(structs.replace(recipe.renderer, disarmed=disarmed))
    expected = renderer.render_batch(list(corpus.read_samples(range(len(corpus)))))
    assert np.isnan(expected).any()

    monkeypatch.delattr(Corpus, "read_sample")
    actual = read_all_arrays(corpus, renderer)
    assert actual.dtype == np.float32
    assert np.array_equal(actual, expected, equal_nan=True)
    assert corpus.atlases is not None


def test_the_store_keeps_float_features_by_their_extractors(tmp_path, monkeypatch):
    label_set = load_label_set(
        create_class_directories(tmp_path / "data", sample_count=4), store=tmp_path / "store"
    )
    recipes = load_feature_recipe(), load_feature_recipe(extractors=["header_fields:1"])
    renderers = [create_renderer(recipe.renderer) for recipe in recipes]
    expected = [
        read_all_arrays(read_training_corpus(label_set, Workers(), recipe), renderer)
        for recipe, renderer in zip(recipes, renderers, strict=True)
    ]
    monkeypatch.setattr(shards, "iter_row_samples", None)
    for recipe, renderer, arrays in zip(recipes, renderers, expected, strict=True):
        actual = read_all_arrays(read_training_corpus(label_set, Workers(), recipe), renderer)
        assert np.array_equal(actual, arrays, equal_nan=True)


def test_the_disk_cache_keeps_the_dtype_of_the_renderer(tmp_path):
    label_set = load_label_set(
        create_class_directories(tmp_path / "data", sample_count=2), store=tmp_path / "store"
    )
    corpus = read_corpus(label_set, Workers())
    renderer = create_renderer(load_feature_recipe().renderer)
    expected = renderer.render_batch(list(corpus.read_samples(range(len(corpus)))))
    for _ in ("rendered", "stored"):
        actual = read_all_arrays(corpus, renderer)
        assert actual.dtype == np.float32
        assert np.array_equal(actual, expected, equal_nan=True)


def test_records_supply_only_the_features_that_need_no_bytes(tmp_path):
    path = create_file(
        tmp_path / "a.jsonl", encode_json_lines(make_labeled_records(make_pe, "Win32", [0, 1]))
    )
    label_set = load_label_set(path, input="ember")
    corpus = read_training_corpus(
        label_set, Workers(), load_feature_recipe(extractors=["header:1"])
    )
    assert np.isfinite(corpus.feature_arrays["header:1",]).any(axis=1).tolist() == [True] * 8
    with pytest.raises(malsight.DataError, match="remove header_fields from"):
        read_training_corpus(
            label_set, Workers(), load_feature_recipe(extractors=["header_fields:1"])
        )
