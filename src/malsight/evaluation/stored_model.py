"""Tests a stored model on a data set, whose classes may have other names than the model's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from malsight.arrays import Ints
from malsight.datasets import LabelSet
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_renderable_corpus
from malsight.datasets.splits import Splitter, create_splitter, separate_test_rows
from malsight.errors import DataError
from malsight.evaluation.documents import DocumentFields, TrainingOverlap
from malsight.evaluation.drift import find_verdict_changes
from malsight.evaluation.measurement import measure_predictions
from malsight.evaluation.overlap import count_overlap, describe_overlap
from malsight.evaluation.predictions import (
    FoldResult,
    Prediction,
    create_model_scorer,
    predict_test_rows,
)
from malsight.models import Predictor
from malsight.models.digests import read_digests
from malsight.parallel import Workers
from malsight.text import format_list


class EvaluationRun(NamedTuple):
    """One method's predictions, from which an `Evaluation` is computed."""

    corpus: Corpus
    results: list[FoldResult]
    test_count: int
    """The number of distinct test samples, including those of unsupported types."""
    fields: DocumentFields
    """The method's name and the protocol."""
    changes: DocumentFields | None = None
    """The differences from an older model, if one was given."""


def run_stored_model(
    models: Sequence[Predictor], label_set: LabelSet, workers: Workers, append_size: int
) -> EvaluationRun:
    """Predict the data's test part or, if it has none, all samples.

    Args:
        models: The model to test, optionally after an older one to compare it with.
        label_set: The data.
        workers: The processes that read it.
        append_size: If not 0, malware is also scored with this many benign bytes appended.

    Returns:
        The last model's predictions, as one fold.

    Raises:
        DataError: A model cannot score the data.
    """
    model = models[-1]
    corpus = _read_test_corpus(models, label_set, workers)
    splitter = create_splitter(corpus, None)
    other_rows, test_rows = separate_test_rows(splitter)
    rows = test_rows if len(test_rows) else other_rows
    scorer = create_model_scorer(model)
    predictions = predict_test_rows(scorer, corpus, rows, append_size)
    challenge = predict_test_rows(scorer, corpus, np.flatnonzero(corpus.parts == "challenge"))
    if not len(rows):  # the data is only a challenge set
        rows = np.arange(len(corpus))
        predictions = challenge
        challenge = []

    scope = "the test part" if len(test_rows) else "all samples"
    fields: DocumentFields = {
        "name": model.name,
        "split": None,
        "protocol": f"a stored model, on {scope}",
        "overlap": _count_training_overlap(model, splitter, predictions),
        "notes": splitter.notes,
    }
    changes = None
    if len(models) > 1:
        changes = _compare_with_old_model(models[0], splitter, rows, predictions)
    aligned_predictions = _align_classes(predictions, model, splitter)
    result = FoldResult(aligned_predictions, costs={}, challenge_predictions=challenge)
    return EvaluationRun(corpus, [result], len(rows), fields, changes)


def _read_test_corpus(models: Sequence[Predictor], label_set: LabelSet, workers: Workers) -> Corpus:
    if any(row.input == "ember" for row in label_set.rows):
        for model in models:
            model.create_reader(
                input="ember"
            )  # raises if the model needs more than a record contains
    only_names_families = all(model.classes.benign is None for model in models)
    label_set = replace(label_set, allow_truncated=only_names_families)
    renderers = [(f"the model {model.name}", model.manifest.renderer) for model in models]
    return read_renderable_corpus(label_set, workers, renderers)


def _count_training_overlap(
    model: Predictor, splitter: Splitter, predictions: list[Prediction]
) -> TrainingOverlap | None:
    training_fingerprints = read_digests(model)
    if training_fingerprints is None:
        splitter.warn_once(
            "copies of training samples are not counted: the model has no .digests file"
        )
        return None
    rows = np.array([prediction.row for prediction in predictions], np.intp)
    overlap = count_overlap(splitter.corpus, rows, training_fingerprints)
    splitter.warn_once(describe_overlap(overlap))
    return overlap


def _compare_with_old_model(
    old_model: Predictor, splitter: Splitter, rows: Ints, new_predictions: list[Prediction]
) -> DocumentFields:
    """Return the fields of a `VerdictChanges`."""
    corpus = splitter.corpus
    old_predictions = predict_test_rows(create_model_scorer(old_model), corpus, rows)
    if not old_predictions:
        raise DataError(f"no test sample is of a type that {old_model.name} was trained on")
    aligned_predictions = _align_classes(old_predictions, old_model, splitter)
    old_metrics = measure_predictions(corpus, [aligned_predictions])
    return {
        "old": old_model.name,
        "old_verdicts": old_metrics["verdicts"],
        **find_verdict_changes(corpus, old_predictions, new_predictions),
    }


def _align_classes(
    predictions: list[Prediction], model: Predictor, splitter: Splitter
) -> list[Prediction]:
    """Rename the predicted and the true classes, so that they can be compared."""
    output_names, label_names = _match_classes(predictions, model, splitter)
    aligned_predictions = []
    for prediction in predictions:
        probabilities = defaultdict[str, float](float)
        for label, probability in prediction.probabilities.items():
            probabilities[output_names[label]] += probability
        label = label_names.get(prediction.label, prediction.label)
        aligned_predictions.append(
            structs.replace(prediction, label=label, probabilities=dict(probabilities))
        )
    return aligned_predictions


def _match_classes(
    predictions: list[Prediction], model: Predictor, splitter: Splitter
) -> tuple[dict[str, str], dict[str, str]]:
    """Return new names for the model's classes, and for those of the data that change.

    Classes match by name, ignoring case. If only one side divides its malware into classes, they
    are merged.
    """
    data_benign = splitter.corpus.benign
    model_benign = model.classes.benign
    data_malware = {
        prediction.label.casefold(): prediction.label
        for prediction in predictions
        if prediction.label != data_benign
    }
    output_names = {
        label: data_malware.get(label.casefold(), label) for label in model.classes.labels
    }
    model_malware = {name for label, name in output_names.items() if label != model_benign}
    unmatched = set(data_malware.values()) - model_malware
    label_names: dict[str, str] = {}
    if model_benign is not None:
        output_names[model_benign] = data_benign or output_names[model_benign]
        unmatched.discard(output_names[model_benign])
        families = {prediction.family for prediction in predictions}
        if len(model_malware) == 1:
            label_names = dict.fromkeys(unmatched, min(model_malware))
        elif len(data_malware) == 1 and unmatched and unmatched.isdisjoint(families):
            output_names = {
                label: min(unmatched) if name in model_malware else name
                for label, name in output_names.items()
            }
    if unknown := unmatched - label_names.keys() - set(output_names.values()):
        splitter.warn_once(f"the model does not know the classes {format_list(sorted(unknown))}")
    return output_names, label_names
