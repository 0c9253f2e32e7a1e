"""Splits a corpus's rows, so that held-out rows share no group, family or source with the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from malsight.arrays import Ints, Mask, Texts
from malsight.datasets.corpus import Corpus
from malsight.datasets.groups import merge_groups_by_value
from malsight.errors import DataError, Parameter
from malsight.progress import log_warning
from malsight.recipes.settings import SPLIT_KINDS, SplitKind
from malsight.text import format_count, format_list

_NEVER_HELD_OUT = -1
_MAX_SMALL_CLASS_NOTES = 10
_TIE_BREAK_WEIGHT = 1e-9


class Split(NamedTuple):
    """Rows to train on, and rows that are held out."""

    train: Ints
    validation: Ints


@dataclass
class Splitter:
    """Splits a corpus's rows by one rule.

    A unit is a set of rows that the rule keeps together.

    Attributes:
        corpus: The samples.
        kind: The rule.
        notes: The exceptions to the rule that the data required.
    """

    corpus: Corpus
    kind: SplitKind
    notes: list[str] = field(default_factory=list)

    def split_holdout(self, rows: Ints, fraction: float, seed: int) -> Split:
        """Split rows once.

        Args:
            rows: The rows to split.
            fraction: The approximate fraction of each class to hold out; for `time`, of all rows.
            seed: The random seed.

        Returns:
            The split.

        Raises:
            DataError: The dates are too coarse for a split by time.
        """
        if self.kind == "time":
            return self._split_by_time(rows, [1 - fraction], seed)[0]
        is_held_out = self._assign_folds(rows, [1 - fraction, fraction], seed) == 1
        return Split(rows[~is_held_out], rows[is_held_out])

    def split_folds(
        self, rows: Ints, fold_count: int, seed: int, allow_fewer: bool = False
    ) -> list[Split]:
        """Split rows for cross-validation. For `time`, each fold trains on all earlier rows.

        Args:
            rows: The rows to split.
            fold_count: The number of folds.
            seed: The random seed.
            allow_fewer: Whether to return fewer folds if the dates are too coarse for `fold_count`.

        Returns:
            Splits that hold out each row at most once.

        Raises:
            DataError: The dates are too coarse for a split by time.
        """
        if self.kind == "time":
            quantiles = [(fold + 1) / (fold_count + 1) for fold in range(fold_count)]
            return self._split_by_time(rows, quantiles, seed, allow_fewer)
        folds = self._assign_folds(rows, [1 / fold_count] * fold_count, seed)
        return [Split(rows[folds != fold], rows[folds == fold]) for fold in range(fold_count)]

    def split_validation(self, rows: Ints, fraction: float, seed: int) -> Split:
        """Split rows into training and validation rows.

        Args:
            rows: The rows to split.
            fraction: The fraction to hold out, unless the user's own split has a `val` part.
            seed: The random seed.

        Returns:
            The split.

        Raises:
            DataError: The split is insufficient for a model and its threshold.
        """
        is_validation = self.corpus.parts[rows] == "val"
        if self.kind == "given" and is_validation.any():
            return self.check_split(Split(rows[~is_validation], rows[is_validation]))
        return self.check_split(self.split_holdout(rows, fraction, seed))

    def check_split(self, split: Split) -> Split:
        """Check that a split suffices for a model and its threshold.

        Args:
            split: The split to check.

        Returns:
            The same split.

        Raises:
            DataError: Training has under two classes, or either side lacks the benign class.
        """
        benign = self.corpus.benign
        labels = self.corpus.labels
        training_classes = set(labels[split.train])
        if len(training_classes) < 2 or benign not in (None, *training_classes):
            missing_classes = format_list(sorted(set(labels) - training_classes))
            raise DataError(f"the {self.kind} split leaves no training sample of {missing_classes}")
        if not len(split.validation) or benign not in (None, *labels[split.validation]):
            raise DataError(
                f"the {self.kind} split leaves no validation sample of "
                f"{benign or format_list(sorted(training_classes))}; add files that are not "
                "near-copies"
            )
        return split

    def warn_once(self, message: str) -> None:
        """Log `message` and add it to `notes`, unless it is there already."""
        if message not in self.notes:
            self.notes.append(message)
            log_warning(message)

    def _find_units(self, rows: Ints) -> Ints:
        """Return a unit number for each of `rows`."""
        corpus = self.corpus
        if self.kind == "random":
            return np.arange(len(rows))
        groups = corpus.groups[rows]
        is_builtin = corpus.is_builtin[rows]
        if is_builtin.any():  # built-in programs are always split by source
            builtin_sources = np.where(is_builtin, corpus.sources[rows], "")
            groups = merge_groups_by_value(groups, builtin_sources.tolist())
        column = _get_split_column(corpus, self.kind)
        if column is None:
            return groups

        values = column[rows]
        units = merge_groups_by_value(groups, values.tolist())
        labels = corpus.labels[rows]
        for label in sorted(set(labels)):
            in_class = labels == label
            if len(set(units[in_class])) == 1 and len(set(groups[in_class])) > 1:
                self.warn_once(
                    f"where class {label} has only one {self.kind}, it is split by group"
                )
                values[in_class] = ""
        return merge_groups_by_value(groups, values.tolist())

    def _assign_folds(self, rows: Ints, fractions: Sequence[float], seed: int) -> Ints:
        """Return each row's index into `fractions`, or -1. Each class is divided separately."""
        _, units = np.unique(self._find_units(rows), return_inverse=True)
        unit_sizes = np.bincount(units)
        unit_folds = np.full(len(unit_sizes), _NEVER_HELD_OUT)
        fold_sizes = [0] * len(fractions)
        units_by_class = self._order_units(rows, units, np.random.default_rng(seed))
        for class_units in units_by_class.values():
            if len(class_units) > 1:
                sizes = unit_sizes[class_units].tolist()
                unit_folds[class_units] = _assign_class_units(sizes, fractions, fold_sizes)
        self._log_small_classes(units_by_class, len(fractions))
        return np.asarray(unit_folds[units])

    def _log_small_classes(self, units_by_class: dict[str, Ints], fold_count: int) -> None:
        messages = []
        for label, units in units_by_class.items():
            if len(units) < fold_count:
                effect = "stays in training" if len(units) == 1 else "is tested in as many folds"
                groups = format_count(len(units), "group")
                messages.append(f"class {label} has only {groups}, and {effect}")
        for message in messages[:_MAX_SMALL_CLASS_NOTES]:
            self.warn_once(message)
        if len(messages) > _MAX_SMALL_CLASS_NOTES:
            remaining_count = len(messages) - _MAX_SMALL_CLASS_NOTES
            self.warn_once(f"{remaining_count:,} more classes have too few groups for each part")

    def _order_units(self, rows: Ints, units: Ints, rng: np.random.Generator) -> dict[str, Ints]:
        """Return each class's units, sorted by stratum and then roughly by decreasing size."""
        corpus = self.corpus
        unit_sizes = np.bincount(units)
        _, first_positions = np.unique(units, return_index=True)
        first_rows = rows[first_positions]
        class_names, row_classes = _encode_categories(corpus.labels[rows])
        unit_classes = _find_majority_classes(units, row_classes, len(class_names))

        # The least significant key is first.
        sort_keys: list[np.ndarray] = [-unit_sizes * rng.uniform(0.25, 1, len(unit_sizes))]
        if self.kind not in ("family", "source"):
            for column in (corpus.families, corpus.types):
                _, strata = _encode_categories(column[first_rows])
                sort_keys.append(strata)
        order = np.lexsort([*sort_keys, corpus.is_builtin[first_rows], unit_classes])
        classes, starts = np.unique(unit_classes[order], return_index=True)
        names = [class_names[index] for index in classes]
        return dict(zip(names, np.split(order, starts[1:]), strict=True))

    def _split_by_time(
        self, rows: Ints, quantiles: list[float], seed: int, allow_fewer: bool = False
    ) -> list[Split]:
        """Return a split for each period. A period starts at each of the dates' `quantiles`."""
        corpus = self.corpus
        is_dated = ~np.isnat(corpus.dates[rows])
        dated_rows = rows[is_dated]
        undated_rows = rows[~is_dated]
        undated_periods = np.empty(0, np.intp)
        if len(undated_rows):
            fractions = np.diff([0, *quantiles, 1]).tolist()
            undated_periods = self._assign_folds(undated_rows, fractions, seed)

        dates = corpus.dates[dated_rows]
        groups = corpus.groups[dated_rows]
        splits: list[Split] = []
        for index, (start, end) in enumerate(_find_periods(dates, quantiles)):
            is_past = dates < start
            in_period = (dates >= start) & (dates < end)
            if not _has_unseen_group(groups, is_past, in_period):
                if allow_fewer and (splits or index + 1 < len(quantiles)):
                    continue
                raise DataError(f"too few different dates around {start} for a split by time")
            train = np.union1d(dated_rows[is_past], undated_rows[undated_periods <= index])
            held_out = np.union1d(dated_rows[in_period], undated_rows[undated_periods == index + 1])
            is_seen = np.isin(corpus.groups[held_out], corpus.groups[train])
            if is_seen.any():
                self.warn_once("later files that share a group with earlier ones are not held out")
            splits.append(Split(train, held_out[~is_seen]))
        return splits


def _assign_class_units(
    unit_sizes: list[int], fractions: Sequence[float], fold_sizes: list[int]
) -> list[int]:
    """Assign each unit to the fold with the largest deficit, and add the rows to `fold_sizes`."""
    folds = range(len(fractions))
    # A tie goes to the fold that has the fewest rows of the earlier classes.
    penalties = [_TIE_BREAK_WEIGHT * fold_sizes[fold] / fractions[fold] for fold in folds]
    class_sizes = [0] * len(fractions)
    total_size = 0
    assignments: list[int] = []
    for size in unit_sizes:
        total_size += size
        deficits = [
            fractions[fold] * total_size - class_sizes[fold] - penalties[fold] for fold in folds
        ]
        remaining_count = len(unit_sizes) - len(assignments)
        if remaining_count <= class_sizes.count(0):  # the last units must fill the empty folds
            deficits = [-math.inf if class_sizes[fold] else deficits[fold] for fold in folds]
        best_fold = deficits.index(max(deficits))
        assignments.append(best_fold)
        class_sizes[best_fold] += size
    for fold in folds:
        fold_sizes[fold] += class_sizes[fold]
    return assignments


def _find_majority_classes(units: Ints, row_classes: Ints, class_count: int) -> Ints:
    """Return the most frequent class in each unit."""
    pairs, pair_counts = np.unique(units * class_count + row_classes, return_counts=True)
    pairs = pairs[np.argsort(pair_counts, kind="stable")]
    majority_classes = np.zeros(units.max(initial=-1) + 1, np.intp)
    majority_classes[pairs // class_count] = pairs % class_count  # the last assignment remains
    return majority_classes


def _find_periods(
    dates: np.ndarray, quantiles: list[float]
) -> list[tuple[np.datetime64, np.datetime64]]:
    """Return the start and the exclusive end of each period."""
    sorted_dates = np.sort(dates)
    last_index = len(dates) - 1
    starts = [sorted_dates[min(round(quantile * len(dates)), last_index)] for quantile in quantiles]
    ends = [*starts[1:], sorted_dates[-1] + np.timedelta64(1, "D")]
    return list(zip(starts, ends, strict=True))


def _has_unseen_group(groups: Ints, is_past: Mask, in_period: Mask) -> bool:
    """Return whether there are past rows, and the period has a group that they lack."""
    return bool(is_past.any() and (in_period & ~np.isin(groups, groups[is_past])).any())


def _encode_categories(column: np.ndarray) -> tuple[list[str], Ints]:
    """Return a column's sorted distinct values, and each cell's index among them."""
    cells = column.tolist()
    values = sorted(set(cells))
    indices = {value: index for index, value in enumerate(values)}
    return values, np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells))


def _get_split_column(corpus: Corpus, kind: SplitKind) -> Texts | None:
    return {"family": corpus.families, "source": corpus.sources}.get(kind)


def create_splitter(corpus: Corpus, kind: SplitKind | None) -> Splitter:
    """Create a splitter.

    Args:
        corpus: The samples to split.
        kind: The rule. By default `given` if the data has its own split, and otherwise `group`.

    Returns:
        The splitter.

    Raises:
        DataError: The rule is unknown, or the data lacks the column that it needs.
    """
    has_given_split = not {"val", "test"}.isdisjoint(corpus.parts)
    if not kind:
        kind = "given" if has_given_split else "group"
    if kind not in SPLIT_KINDS:
        raise DataError(f"split '{kind}' is not one of {format_list(SPLIT_KINDS)}")
    if kind == "given" and not has_given_split:
        raise DataError(
            Parameter("split", kind),
            " needs a train directory, with a val or test directory beside it",
        )
    column = _get_split_column(corpus, kind)
    if column is not None and not any(column[corpus.parts != "extra"]):
        raise DataError(Parameter("split", kind), f" needs a label file with a {kind} column")

    splitter = Splitter(corpus, kind)
    if kind == "time":
        _check_undated_samples(splitter)
    if kind == "random":
        splitter.warn_once("the random split is leaky: copies of held-out files may be trained on")
    return splitter


def _check_undated_samples(splitter: Splitter) -> None:
    corpus = splitter.corpus
    is_undated = np.isnat(corpus.dates) & (corpus.parts != "extra")
    if not is_undated.any():
        return
    malware_paths = corpus.paths[is_undated & (corpus.labels != corpus.benign)]
    if len(malware_paths):
        raise DataError(
            Parameter("split", "time"),
            f" needs a date for all malware, and {malware_paths[0]} has none",
        )
    splitter.warn_once(
        f"{format_count(int(is_undated.sum()), 'benign sample')} with no date went to the "
        "periods by "
        "group, at random: their false alarms show no drift"
    )


def separate_test_rows(splitter: Splitter) -> tuple[Ints, Ints]:
    """Separate the user's own test rows from the rows that may be trained on.

    Args:
        splitter: Its corpus has test rows only if its rule is `given`.

    Returns:
        The rows available for training, and the test rows. Neither includes the challenge set or
        the automatically added built-in programs.
    """
    parts = splitter.corpus.parts
    is_test = (parts == "test") & (splitter.kind == "given")
    is_trainable = ~is_test & (parts != "extra") & (parts != "challenge")
    return np.flatnonzero(is_trainable), np.flatnonzero(is_test)
