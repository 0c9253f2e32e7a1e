"""Embeds the samples of a labeled data set, for an index."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from malsight.analysis.similarity.embedding import IndexEntry, SampleEmbedding, embed_sample
from malsight.datasets import DataOptions, LabelRow, LabelSet, load_label_set
from malsight.datasets.labels.metadata import find_hashes_in_path
from malsight.datasets.skipped import (
    SkippedSample,
    describe_label_conflicts,
    iter_row_samples,
    log_skipped_samples,
    report_skipped_samples,
)
from malsight.errors import DataError, SampleError, format_error
from malsight.io.files import PathLike
from malsight.models import Predictor
from malsight.parallel import Job, Workers, build_batch_function
from malsight.progress import track_progress
from malsight.recipes.renderers import uses_sandbox_reports
from malsight.samples import Entry, Sample
from malsight.samples.records import RecordSample


class _EmbeddedRow(NamedTuple):
    row: LabelRow
    digest: str
    file_type: str
    hashes: list[str]
    outcome: SampleEmbedding | str
    """The embedding, or the reason why the model does not support the sample."""


def embed_labeled_samples(
    model: Predictor, labels: PathLike | Iterable[PathLike], options: DataOptions, jobs: int | None
) -> list[IndexEntry]:
    """Embed and sketch every labeled sample, and report those that are skipped.

    Args:
        model: The index's model.
        labels: Directories of class directories, and label files.
        options: How to read the data set.
        jobs: The number of worker processes, or None for one for each core.

    Returns:
        An entry for each sample that the model supports and that has no conflicting label.

    Raises:
        DataError: The data set cannot be read, or includes the built-in programs.
    """
    label_set = load_label_set(labels, **options)
    if any(row.is_builtin for row in label_set.rows):
        raise DataError("the built-in programs are images, and cannot be indexed")
    embedded_rows = _embed_label_set(model, label_set, jobs)
    rows = _fill_missing_families(label_set, embedded_rows)
    conflicts = describe_label_conflicts(
        [row.path for row in rows],
        [row.label for row in rows],
        [embedded_row.digest for embedded_row in embedded_rows],
    )
    entries = []
    skipped = []
    for index, row in enumerate(rows):
        outcome = conflicts.get(index, embedded_rows[index].outcome)
        if isinstance(outcome, str):
            skipped.append(SkippedSample(row.path, outcome))
        else:
            entries.append(IndexEntry(row.path, outcome, row.label, row.family))
    log_skipped_samples(skipped)
    return entries


def _embed_label_set(model: Predictor, label_set: LabelSet, jobs: int | None) -> list[_EmbeddedRow]:
    """Embed every row in worker processes, and return those of the data set's file types."""
    job = Job[LabelRow, _EmbeddedRow | SkippedSample](
        build_batch_function(partial(_embed_row, model, replace(label_set, rows=[]))),
        lambda row, error: SkippedSample(row.path, format_error(error)),
        lambda row: Entry(row.path).estimate_size(),
    )
    outcomes = list(
        track_progress(Workers(jobs).run(job, label_set.rows), "Reading", len(label_set.rows))
    )
    skipped = [outcome for outcome in outcomes if isinstance(outcome, SkippedSample)]
    readable = [outcome for outcome in outcomes if isinstance(outcome, _EmbeddedRow)]
    selected = [row for row in readable if not label_set.types or row.file_type in label_set.types]
    report_skipped_samples(label_set, len(selected), len(readable) - len(selected), skipped)
    return selected


def _embed_row(
    model: Predictor, label_set: LabelSet, row: LabelRow
) -> Iterator[_EmbeddedRow | SkippedSample]:
    if not uses_sandbox_reports(model.manifest.renderer):
        row = replace(row, sandbox="")
    for sample in iter_row_samples(label_set, row):
        if isinstance(sample, SkippedSample):
            yield sample
        else:
            yield _embed_row_sample(model, label_set, row, sample)


def _embed_row_sample(
    model: Predictor, label_set: LabelSet, row: LabelRow, sample: Sample
) -> _EmbeddedRow | SkippedSample:
    record = sample.record if isinstance(sample, RecordSample) else None
    label = label_set.get_label(row, record.label if record else None)
    if not label:
        return SkippedSample(sample.path, "not labelled")
    outcome: SampleEmbedding | str
    try:
        outcome = embed_sample(model, sample, include_sketch=True)
    except SampleError as error:  # a limit of the model, not an error in the data set
        outcome = format_error(error)
    family = row.family
    if not family and record and label != label_set.benign:
        family = record.family or ""
    hashes = [sample.compute_sha256(), *find_hashes_in_path(sample.path)]
    if label_set.metadata:
        hashes += [hashlib.new(name, sample.data).hexdigest() for name in ("sha1", "md5")]
    sample_row = replace(row, path=sample.path, label=label, family=family)
    return _EmbeddedRow(sample_row, sample.compute_content_digest(), sample.type, hashes, outcome)


def _fill_missing_families(
    label_set: LabelSet, embedded_rows: list[_EmbeddedRow]
) -> list[LabelRow]:
    """Return the rows, with families from the metadata table for malware that has none."""
    rows = [embedded_row.row for embedded_row in embedded_rows]
    if not label_set.metadata:
        return rows
    hashes = [embedded_row.hashes for embedded_row in embedded_rows]
    for index, description in enumerate(label_set.metadata.look_up_samples(hashes)):
        row = rows[index]
        if description and not row.family and row.label != label_set.benign:
            rows[index] = replace(row, family=description.family)
    return rows
