from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from corpora import build_corpus

from malsight.datasets import LabelRow
from malsight.datasets.splits import create_splitter
from malsight.errors import DataError

ROWS = [
    LabelRow(
        str(index),
        "malware" if index // 2 % 3 == 0 else "benign",
        family=f"f{index // 6 % 10}" if index // 2 % 3 == 0 else "",
        group=str(index // 2),
        source=f"s{index // 2 % 11}",
        date=date(2020, 1, 1) + timedelta(index),
    )
    for index in range(300)
]
ALL_ROWS = np.arange(len(ROWS))


def get_values(rows, column):
    return {getattr(ROWS[row], column) for row in rows} - {""}


@pytest.mark.parametrize("kind", ["group", "family", "source"])
def test_held_out_rows_share_nothing_in_outer_or_inner_splits(kind):
    splitter = create_splitter(build_corpus(ROWS), kind)
    folds = splitter.split_folds(ALL_ROWS, 4, seed=0)
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(ALL_ROWS)
    for outer in folds:
        inner = splitter.split_validation(outer.train, 0.2, seed=0)
        assert sorted([*inner.train, *inner.validation]) == list(outer.train)
        for split in (outer, inner):
            assert get_values(split.validation, "label") == {"benign", "malware"}
            for column in ("group", kind):
                assert not get_values(split.train, column) & get_values(split.validation, column)


def test_rows_without_a_source_are_split_by_their_groups():
    rows = [replace(row, source="") if row.label == "malware" else row for row in ROWS]
    split = create_splitter(build_corpus(rows), "source").split_holdout(ALL_ROWS, 0.2, seed=0)
    assert [rows[row].label for row in split.validation].count("malware") == 20
    assert not get_values(split.train, "group") & get_values(split.validation, "group")


def test_a_split_is_stratified_and_seeded():
    splitter = create_splitter(build_corpus(ROWS), None)
    held_out = splitter.split_holdout(ALL_ROWS, 0.2, seed=0).validation
    assert len(held_out) == 60
    assert [ROWS[row].label for row in held_out].count("malware") == 20
    assert len(get_values(held_out, "family")) == 10
    assert np.array_equal(held_out, splitter.split_holdout(ALL_ROWS, 0.2, seed=0).validation)
    assert not np.array_equal(held_out, splitter.split_holdout(ALL_ROWS, 0.2, seed=1).validation)


def test_the_random_split_separates_groups_and_warns():
    splitter = create_splitter(build_corpus(ROWS), "random")
    split = splitter.split_holdout(ALL_ROWS, 0.3, seed=0)
    assert get_values(split.train, "group") & get_values(split.validation, "group")
    assert "leaky" in splitter.notes[0]


def test_the_time_split_trains_on_the_past():
    splitter = create_splitter(build_corpus(ROWS), "time")
    for outer in splitter.split_folds(ALL_ROWS, 3, seed=0):
        for split in (outer, splitter.split_validation(outer.train, 0.2, seed=0)):
            assert max(get_values(split.train, "date")) < min(get_values(split.validation, "date"))
            assert not get_values(split.train, "group") & get_values(split.validation, "group")


def test_a_class_with_too_few_groups_is_named():
    single_group_rows = [LabelRow("a", "lone", group="x"), LabelRow("b", "lone", group="x")]
    splitter = create_splitter(
        build_corpus([*ROWS, *single_group_rows, LabelRow("c", "two"), LabelRow("d", "two")]), None
    )
    folds = splitter.split_folds(np.arange(304), 3, seed=0)
    for fold in folds:
        assert {300, 301} <= set(fold.train)
        assert {302, 303} & set(fold.train)
    assert "class lone has only 1 group, and stays in training" in splitter.notes
    assert any("class two has only 2 groups" in note for note in splitter.notes)


@pytest.mark.parametrize("kind", ["family", "source", "time", "given"])
def test_a_split_without_its_column_is_an_error(kind):
    with pytest.raises(DataError, match=f"split='{kind}' needs"):
        create_splitter(build_corpus([LabelRow("a", "benign"), LabelRow("b", "malware")]), kind)
