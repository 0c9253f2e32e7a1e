"""Plans all folds before any training starts, so that unsuitable data fails immediately."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from malsight.arrays import Ints
from malsight.datasets.splits import Split, Splitter, separate_test_rows
from malsight.errors import DataError, Parameter
from malsight.evaluation.documents import DocumentFields
from malsight.evaluation.overlap import count_overlap, describe_overlap
from malsight.text import format_count, format_percent

DEFAULT_FOLD_COUNT = 5
_SPLIT_DESCRIPTIONS = {
    "group": "unseen groups",
    "random": "leaky: copies of test files may be trained on",
    "family": "unseen families",
    "source": "unseen sources",
    "time": "trained on the past",
    "given": "the data set's own test part",
}


class Fold(NamedTuple):
    """The rows and the seed of one fit, and its test rows."""

    split: Split
    """The training and validation rows."""
    test: Ints
    seed: int


@dataclass(frozen=True)
class FoldPlanner:
    """The options of `evaluate` and `compare` that determine the folds."""

    folds: int | None = None
    test_size: float | None = None
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.folds is not None and self.test_size is not None:
            raise DataError("give either ", Parameter("folds"), " or ", Parameter("test_size"))
        if self.folds is not None and self.folds < 2:
            raise DataError(Parameter("folds"), " must be at least 2")
        if self.test_size is not None and not 0 < self.test_size < 1:
            raise DataError(Parameter("test_size"), " is a fraction between 0 and 1; 20% is 0.2")
        if self.repeats < 1:
            raise DataError(Parameter("repeats"), " must be at least 1")

    def plan_folds(self, splitter: Splitter, validation_fraction: float) -> list[Fold]:
        """Plan the folds of all repetitions.

        Args:
            splitter: The corpus and the split rule.
            validation_fraction: The fraction of each fold's remaining rows to validate on. It does
                not affect the test rows.

        Returns:
            The folds.

        Raises:
            DataError: Some fold would lack training, validation or test samples.
        """
        folds = []
        for seed in range(self.seed, self.seed + self.repeats):
            folds += self._plan_repetition(splitter, validation_fraction, seed)
        if not all(len(fold.test) and len(fold.split.validation) for fold in folds):
            groups = format_count(len(np.unique(splitter.corpus.groups)), "group")
            raise DataError(f"a fold would have nothing to test: the data has only {groups}")
        return folds

    def describe(self, splitter: Splitter, folds: list[Fold]) -> DocumentFields:
        """Describe the protocol and, for the user's own split, measure its leakage.

        Args:
            splitter: The corpus and the split rule.
            folds: The result of `plan`.

        Returns:
            The fields of an `ExperimentProtocol`, except `seed`. Its `notes` is the splitter's
            own list, so it includes later notes.
        """
        overlap = None
        if splitter.kind == "given":
            corpus = splitter.corpus
            fingerprints = corpus.get_fingerprints_by_digest(np.concatenate(folds[0].split))
            overlap = count_overlap(corpus, folds[0].test, fingerprints)
            splitter.warn_once(describe_overlap(overlap))
        return {
            "split": splitter.kind,
            "protocol": self._format_protocol(splitter.kind),
            "overlap": overlap,
            "notes": splitter.notes,
        }

    def _format_protocol(self, split_kind: str) -> str:
        if self.test_size is not None and split_kind != "given":
            scheme = f"{format_percent(self.test_size)} held out"
        elif self.folds or split_kind != "given":
            scheme = f"{self.folds or DEFAULT_FOLD_COUNT} folds"
        else:
            scheme = "one run"
        repetitions = f", {self.repeats} times" if self.repeats > 1 else ""
        return f"{split_kind} split ({_SPLIT_DESCRIPTIONS[split_kind]}), {scheme}{repetitions}"

    def _plan_repetition(
        self, splitter: Splitter, validation_fraction: float, seed: int
    ) -> list[Fold]:
        rows, given_test_rows = separate_test_rows(splitter)
        if splitter.kind == "given":
            self._check_given_split(splitter, given_test_rows)
            if self.folds:  # the test rows are fixed, and the validation rows rotate
                splits = splitter.split_folds(rows, self.folds, seed)
                return [
                    Fold(splitter.check_split(split), given_test_rows, seed) for split in splits
                ]
            outer_splits = [Split(rows, given_test_rows)]
        elif self.test_size is not None:
            outer_splits = [splitter.split_holdout(rows, self.test_size, seed)]
        else:
            outer_splits = splitter.split_folds(rows, self.folds or DEFAULT_FOLD_COUNT, seed)
        return [
            Fold(splitter.split_validation(train, validation_fraction, seed), test, seed)
            for train, test in outer_splits
        ]

    def _check_given_split(self, splitter: Splitter, test_rows: Ints) -> None:
        if not len(test_rows):
            raise DataError(
                "the part column has no test rows; add some, or give ", Parameter("split", "group")
            )
        if self.test_size is not None:
            splitter.warn_once("the given test part is used; --test-size needs --split group")
