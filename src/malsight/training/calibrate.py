"""Set a model's threshold from the user's own benign files."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
from msgspec import structs

from malsight.arrays import Floats
from malsight.errors import (
    DataError,
    ModelError,
    Parameter,
    SampleError,
    format_error,
    format_message,
)
from malsight.io.files import PathLike
from malsight.io.outputs import DIGESTS, MODEL, check_outputs
from malsight.models import ModelRouter, ModelSources, Predictor, load_router
from malsight.models.digests import get_digests_path, read_digests, write_digests
from malsight.models.manifest import NEWEST_FORMAT
from malsight.models.outliers import build_outlier_error, find_threshold_without_outlier
from malsight.models.thresholds import compute_threshold, count_required_samples, validate_fpr
from malsight.parallel import Workers
from malsight.progress import log_skipped_files, log_status, log_warning, track_progress
from malsight.samples import ReadOptions, Sample, SampleReader, list_entries
from malsight.scanning.model import Model, load
from malsight.text import format_count, format_list, format_percent


class _ScoredFiles(NamedTuple):
    """The path and the score of each distinct file."""

    paths: list[str]
    scores: Floats


def calibrate(
    paths: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    model: ModelSources = None,
    fpr: float | None = None,
    allow_lower: bool = False,
    accept_outliers: bool = False,
    jobs: int | None = None,
    **options: Unpack[ReadOptions],
) -> Model:
    """Copy a model, with a default threshold that flags at most `fpr` of files like these.

    Unless `allow_lower` is set, the copy's threshold is at no rate below the model's own. Of
    several models, each is calibrated on the files of its own types, and one that has too few of
    them stays as it is.

    Args:
        paths: Benign files, and directories of them. At least 1 / `fpr` must differ.
        output: Where to save the new model, if anywhere.
        model: A model, its file, `ember2024` or an `hf://` URL; or a list of those, of which the
            first that supports a sample's type scores it. By default, the built-in one.
        fpr: The false-positive rate, as a fraction. By default, the model's own.
        allow_lower: Whether the threshold may fall below the model's own for that rate.
        accept_outliers: Whether to keep a threshold that one file decides.
        jobs: The number of worker processes. By default, one for each core.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Returns:
        The calibrated model.

    Raises:
        ModelError: If the model has no benign class, or `fpr` is not between 0 and 1.
        DataError: If there are too few files, or one of them decides the threshold.

    Example:
        >>> malsight.calibrate("benign", "ours.malsight", fpr=0.1).manifest.fpr
        0.1
    """
    check_outputs((output, MODEL), (output and get_digests_path(output), DIGESTS))
    router = load_router(model)
    reader = router.create_reader(**options)
    if all(predictor.classes.benign is None for predictor in router.predictors):
        raise ModelError("this model only classifies, so it has no threshold to calibrate")
    if fpr is not None:
        validate_fpr(fpr)
    digest_sets = [read_digests(predictor) or {} for predictor in router.predictors]
    file_sets = _score_files(router, reader, paths, digest_sets, jobs)
    rates = [fpr or predictor.manifest.fpr for predictor in router.predictors]

    predictors = [Predictor(predictor.bundle) for predictor in router.predictors]
    for index in _select_calibrated_models(router, file_sets, rates):
        if len(predictors) > 1:
            log_status(f"Calibrating {predictors[index].name}")
        predictors[index] = _calibrate_predictor(
            predictors[index], file_sets[index], rates[index], allow_lower, accept_outliers
        )
    for predictor, training_digests in zip(predictors, digest_sets, strict=True):
        predictor.training_fingerprints = training_digests or None
    calibrated = load(predictors)
    if output is not None:
        calibrated.save(output)
        _save_first_digests(predictors, output)
    return calibrated


def _save_first_digests(predictors: list[Predictor], output: PathLike) -> None:
    """A digests file belongs to one model, so it goes to the first that has digests."""
    for predictor in predictors:
        if predictor.training_fingerprints:
            write_digests(predictor, output, predictor.training_fingerprints)
            return


def _score_files(
    router: ModelRouter,
    reader: SampleReader,
    paths: PathLike | Iterable[PathLike],
    digest_sets: Sequence[Container[str]],
    jobs: int | None,
) -> list[_ScoredFiles]:
    """For each model, score the distinct files that it takes and was not trained on."""

    def score_sample(sample: Sample) -> tuple[int, str, float]:
        unsupported_reason = router.get_unsupported_reason(sample)
        if unsupported_reason:
            raise SampleError(unsupported_reason)
        sample.require_complete()
        index = router.find_index(sample)
        model = router.predictors[index]
        if model.classes.benign is None:
            raise SampleError("its model only classifies")
        digest = sample.compute_content_digest()
        if digest in digest_sets[index]:
            raise SampleError("the model was trained on it")
        probabilities = model.predict_samples([sample], threshold=1)
        return index, digest, float(model.classes.compute_scores(probabilities)[0])

    entries = list(list_entries(paths))
    outcomes = reader.map(score_sample, entries, Workers(jobs), router.is_fork_safe)
    skip_reasons = []
    paths_by_digest: list[dict[str, str]] = [{} for _ in router.predictors]
    score_by_digest = {}
    for path, outcome in track_progress(outcomes, "Scoring"):
        if isinstance(outcome, SampleError):
            skip_reasons.append(format_error(outcome))
            continue
        index, digest, score = outcome
        paths_by_digest[index][digest] = path
        score_by_digest[digest] = score
    log_skipped_files(skip_reasons)
    return [
        _ScoredFiles(list(files.values()), np.array([score_by_digest[digest] for digest in files]))
        for files in paths_by_digest
    ]


def _select_calibrated_models(
    router: ModelRouter, file_sets: list[_ScoredFiles], rates: list[float]
) -> list[int]:
    """Return the indices of the models that have enough files, and warn about the others."""
    file_counts = [len(files.paths) for files in file_sets]
    required_counts = [count_required_samples(rate) for rate in rates]
    all_indices = range(len(rates))
    indices = [index for index in all_indices if file_counts[index] >= required_counts[index]]
    if not indices:
        index = file_counts.index(max(file_counts))
        raise _build_file_count_error(file_counts[index], rates[index])
    for index, predictor in enumerate(router.predictors):
        if index not in indices:
            log_warning(
                f"{predictor.name} stays as it is: a rate of {rates[index]:g} needs "
                f"{required_counts[index]:,} different {format_list(predictor.manifest.types)} "
                f"files, and there are {file_counts[index]:,}"
            )
    return indices


def _calibrate_predictor(
    original: Predictor, files: _ScoredFiles, fpr: float, allow_lower: bool, accept_outliers: bool
) -> Predictor:
    if not accept_outliers:
        min_threshold = 0.0 if allow_lower else original.compute_threshold(fpr)
        _reject_outlier(files, fpr, original.bundle.head.resolution, min_threshold)
    calibrated = _replace_calibration(original, files.scores, fpr, allow_lower)
    _log_outcome(original, calibrated, files.scores, allow_lower)
    return calibrated


def _build_file_count_error(file_count: int, fpr: float) -> DataError:
    required_count = count_required_samples(fpr)
    message = (
        f"a rate of {fpr:g} needs {required_count:,} different benign files that the model can "
        f"score, and there are {file_count:,}"
    )
    if file_count > 1:
        message += f", which can show {1 / file_count:.4g} at the lowest"
    return DataError(message)


def _reject_outlier(
    files: _ScoredFiles, fpr: float, resolution: float, min_threshold: float
) -> None:
    threshold = find_threshold_without_outlier(files.scores, fpr, resolution, min_threshold)
    if threshold is not None:
        raise build_outlier_error(files.paths, files.scores, fpr, threshold)


def _replace_calibration(
    model: Predictor, scores: Floats, fpr: float, allow_lower: bool
) -> Predictor:
    """Return a copy of `model` whose thresholds come from `scores`."""
    bundle = model.bundle
    manifest = structs.replace(model.manifest, fpr=fpr)
    calibration = "given to calibrate"
    floor_scores: tuple[Floats, ...] = ()
    if not allow_lower:
        floor_scores = bundle.floor_scores
        if len(bundle.benign_scores):
            floor_scores += (bundle.benign_scores,)
        manifest = structs.replace(manifest, format=NEWEST_FORMAT)
        calibration += ", and never below the threshold before calibration"
    measured = {name: value for name, value in model.card.measured.items() if name != "detection"}
    card = structs.replace(model.card, calibration=calibration, measured=measured, outcome="")
    return Predictor(
        replace(
            bundle,
            manifest=manifest,
            card=card,
            benign_scores=np.sort(scores),
            floor_scores=floor_scores,
            preset_thresholds=None if allow_lower else bundle.preset_thresholds,
        )
    )


def _log_outcome(
    original: Predictor, calibrated: Predictor, scores: Floats, allow_lower: bool
) -> None:
    """Log both default thresholds, and whether the files or the model decided the new one."""
    for heading, model in (("Before", original), ("After", calibrated)):
        threshold = model.compute_threshold(model.manifest.fpr)
        alarms = format_count(int((scores > threshold).sum()), "alarm")
        log_status(
            f"{heading}: threshold {threshold:.4g}, with {alarms} on these {len(scores):,} files"
        )

    fpr = calibrated.manifest.fpr
    model_threshold = original.compute_threshold(fpr)
    file_threshold = compute_threshold(calibrated.bundle.benign_scores, fpr)
    subject = f"The threshold for {format_percent(fpr)} false positives"
    if file_threshold > model_threshold:
        log_status(f"{subject} was raised from {model_threshold:.4g} to {file_threshold:.4g}")
    elif file_threshold == model_threshold:
        log_status(f"{subject} stays at {model_threshold:.4g}")
    elif allow_lower:
        log_warning(
            f"{subject} was lowered from {model_threshold:.4g} to {file_threshold:.4g}: expect "
            "more false alarms on files unlike these"
        )
    else:
        log_warning(
            format_message(
                f"{subject} stays at the model's own {model_threshold:.4g}. These files alone "
                f"would give {file_threshold:.4g}; if they represent all that you scan, give ",
                Parameter("allow_lower", True),
            )
        )
