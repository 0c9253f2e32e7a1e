"""Computes the predictions of a model or a baseline for test samples."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any

import numpy as np
from msgspec import Struct, structs

from malsight.arrays import Floats, Ints, Texts
from malsight.datasets.cache import get_preloaded_arrays
from malsight.datasets.corpus import Corpus
from malsight.datasets.targets import get_true_families
from malsight.errors import DataError, Parameter
from malsight.io.csv_rows import format_csv_row
from malsight.io.outputs import PREDICTIONS_HEADER
from malsight.models import Predictor
from malsight.models.classes import Classes
from malsight.models.verdicts import Decisions, decide_verdicts
from malsight.parallel import map_in_threads
from malsight.parsers.file_type import FILE_TYPES
from malsight.progress import track_progress
from malsight.reporting.images import ReportImage
from malsight.samples import Sample
from malsight.training.encoders import predict_top_items
from malsight.training.epoch import EpochMetrics

_LATENCY_SAMPLE_COUNT = 15
_BATCH_SIZE = 1024

type ItemPredictor = Callable[[Ints], Floats]
"""Returns the probabilities of some items of a corpus."""


class Prediction(Struct, frozen=True):
    """One test sample's ground truth and prediction."""

    row: int
    label: str
    family: str | None
    family_known: bool
    """Whether the model has an output for the sample's true family."""
    probabilities: dict[str, float]
    likeliest_family: str | None
    named_family: str | None
    score: float | None
    threshold: float | None
    malicious: bool = False
    appended_score: float | None = None
    appended_malicious: bool = False

    @property
    def predicted_label(self) -> str:
        """The most probable class."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def verdict(self) -> str:
        """The verdict that a scan would report."""
        if self.score is None:
            return "classified"
        return "malicious" if self.malicious else "undetected"


class FoldResult(Struct):
    """The outcome of one method on one fold."""

    predictions: list[Prediction]
    costs: dict[str, float]
    history: list[EpochMetrics] = []
    tuned_settings: dict[str, Any] = {}
    charts: dict[str, list[ReportImage]] = {}
    challenge_predictions: list[Prediction] = []


@dataclass(frozen=True)
class Scorer:
    """A model or a baseline, as a step for each sample and a step for a whole batch.

    Attributes:
        classes: The meaning of its outputs.
        types: The file types that it supports.
        extract_features: Returns the input of `predict_batch` for one sample.
        predict_batch: Returns the probabilities of a list of such inputs.
        threshold: The score above which a sample is malicious, if it detects malware.
        family_confidence: The probability above which a family is named.
        get_cached_predictor: Returns a predictor that reads no sample of a corpus, if it can.
    """

    classes: Classes
    types: Sequence[str]
    extract_features: Callable[[Sample], Any]
    predict_batch: Callable[[list[Any]], Floats]
    threshold: float | None = None
    family_confidence: float = 0.5
    get_cached_predictor: Callable[[Corpus], ItemPredictor | None] = lambda corpus: None

    def predict_rows(self, corpus: Corpus, rows: Ints) -> Floats:
        """Predict samples as a scan does, together with their embedded programs.

        Args:
            corpus: The samples.
            rows: The samples to predict.

        Returns:
            For each row, the probabilities of its item with the highest score.
        """

        def read_and_predict(items: Ints) -> Floats:
            features = map_in_threads(
                lambda item: self.extract_features(corpus.read_sample(item)), items
            )
            return self.predict_batch(list(features))

        predictor = self.get_cached_predictor(corpus) or read_and_predict
        return predict_top_items(corpus, self.classes, self.types, predictor, rows)

    def predict_highest(self, samples: Sequence[Sample]) -> Floats:
        """Return the probabilities of the supported one of `samples` with the highest score."""
        supported_samples = [sample for sample in samples if sample.type in self.types]
        probabilities = self.predict_batch(list(map(self.extract_features, supported_samples)))
        return np.asarray(probabilities[self.classes.compute_scores(probabilities).argmax()])

    def decide(self, probabilities: Floats) -> Decisions:
        """Return the verdicts and families that a scan derives from `probabilities`."""
        return decide_verdicts(probabilities, self.classes, self.threshold, self.family_confidence)

    def measure_latency(self, samples: Iterable[Sample]) -> float:
        """Time the path from bytes in memory to probabilities, on one thread.

        Args:
            samples: At least one sample. Only the first few are used.

        Returns:
            Milliseconds for each sample.
        """
        features: list[Any] = []
        extraction_seconds = []
        for sample in islice(samples, _LATENCY_SAMPLE_COUNT):
            if not features:  # warm up
                self.predict_batch([self.extract_features(sample)])
            start_time = time.perf_counter()
            features.append(self.extract_features(sample))
            extraction_seconds.append(time.perf_counter() - start_time)
        start_time = time.perf_counter()
        self.predict_batch(features)
        prediction_seconds = (time.perf_counter() - start_time) / len(features)
        return 1000 * (median(extraction_seconds) + prediction_seconds)


def create_model_scorer(model: Predictor) -> Scorer:
    """Return a scorer that runs the exported `model`, as a scan does."""

    def get_cached_predictor(corpus: Corpus) -> ItemPredictor | None:
        arrays = get_preloaded_arrays(corpus, model.renderer)
        if arrays is None:
            return None
        return lambda items: model.predict_probabilities(arrays.read_batch(items))

    return Scorer(
        classes=model.classes,
        types=model.manifest.types,
        extract_features=lambda sample: model.bundle.encoder.encode(model.render([sample]))[0],
        predict_batch=lambda features: model.bundle.head.predict_probabilities(np.array(features)),
        threshold=model.threshold(),
        family_confidence=model.manifest.family_confidence,
        get_cached_predictor=get_cached_predictor,
    )


def predict_test_rows(
    scorer: Scorer, corpus: Corpus, test_rows: Ints, append_size: int = 0
) -> list[Prediction]:
    """Predict test samples.

    Args:
        scorer: The model or baseline.
        corpus: The samples.
        test_rows: The samples to predict.
        append_size: If not 0, malware is also scored with this many benign bytes appended.

    Returns:
        A prediction for each row whose file type the scorer supports.

    Raises:
        DataError: `append_size` is given, and no benign test sample has bytes.
    """
    rows = test_rows[np.isin(corpus.types[test_rows], scorer.types)]
    true_families = get_true_families(corpus)
    batch_starts = range(0, len(rows), _BATCH_SIZE)
    predictions: list[Prediction] = []
    for start in track_progress(batch_starts, "Scoring", len(batch_starts)):
        batch = rows[start : start + _BATCH_SIZE]
        predictions += _predict_batch(scorer, corpus, batch, true_families)
    if append_size and scorer.threshold is not None:
        _add_appended_scores(predictions, scorer, corpus, rows, append_size)
    return predictions


def _predict_batch(
    scorer: Scorer, corpus: Corpus, rows: Ints, true_families: Texts
) -> Iterator[Prediction]:
    classes = scorer.classes
    known_families = set(classes.families)
    probabilities = scorer.predict_rows(corpus, rows)
    decisions = scorer.decide(probabilities)
    class_probabilities = classes.sum_by_label(probabilities).tolist()
    for index, row in enumerate(rows.tolist()):
        yield Prediction(
            row=row,
            label=corpus.labels[row],
            family=true_families[row],
            family_known=true_families[row] in known_families,
            probabilities=dict(zip(classes.labels, class_probabilities[index], strict=True)),
            likeliest_family=decisions.top_families[index],
            named_family=decisions.named_families[index],
            score=None if decisions.scores is None else float(decisions.scores[index]),
            threshold=scorer.threshold,
            malicious=bool(decisions.malicious[index]),
        )


def _add_appended_scores(
    predictions: list[Prediction], scorer: Scorer, corpus: Corpus, rows: Ints, append_size: int
) -> None:
    """Replace each malicious row's prediction with one that has its `appended_*` fields."""
    is_benign = corpus.labels[rows] == corpus.benign
    benign_rows = rows[is_benign & corpus.has_bytes[rows]].tolist()
    if not benign_rows or corpus.types[benign_rows[0]] == "picture":
        raise DataError(Parameter("append"), " needs benign test samples that have bytes")

    def predict_appended(index: int) -> Floats:
        samples = _append_benign_bytes(corpus, rows[index], benign_rows, append_size)
        return scorer.predict_highest(samples)

    indices = np.flatnonzero(~is_benign).tolist()
    for index, probabilities in zip(
        indices, map_in_threads(predict_appended, indices), strict=True
    ):
        decisions = scorer.decide(probabilities[None])
        assert decisions.scores is not None
        predictions[index] = structs.replace(
            predictions[index],
            appended_score=float(decisions.scores[0]),
            appended_malicious=bool(decisions.malicious[0]),
        )


def _append_benign_bytes(
    corpus: Corpus, row: int, benign_rows: list[int], append_size: int
) -> list[Sample]:
    """Return the extended sample, and the programs that it contained before.

    Each row gets its own random padding, so that a metric does not depend on one benign file.
    """
    rng = np.random.default_rng(row)
    padding = bytearray()
    while len(padding) < append_size:
        padding += corpus.read_sample(benign_rows[rng.integers(len(benign_rows))]).data
    sample = corpus.read_sample(row)
    extended_sample = sample.create_variant(bytes(sample.data) + padding[:append_size])
    items, _ = corpus.select_scanned_items(np.array([row]), FILE_TYPES)
    return [extended_sample, *corpus.read_samples(items[1:])]


def encode_predictions_csv(corpus: Corpus, results: Sequence[FoldResult]) -> bytes:
    """Encode predictions as a CSV file.

    Args:
        corpus: The samples.
        results: The result of each fold.

    Returns:
        A header, and one row for each prediction.
    """
    lines = [PREDICTIONS_HEADER]
    for fold_number, result in enumerate(results, 1):
        for prediction in result.predictions:
            cells = (
                corpus.paths[prediction.row],
                fold_number,
                corpus.types[prediction.row],
                corpus.groups[prediction.row],
                prediction.label,
                prediction.predicted_label,
                prediction.score,
                prediction.threshold,
                prediction.verdict,
                prediction.family,
                prediction.named_family,
            )
            lines.append(format_csv_row(cells))
    return "".join(f"{line}\r\n" for line in lines).encode(errors="backslashreplace")
