"""Reads a row's samples, and accounts for those that are skipped.

Training, `audit` and `index` all use these functions, so they agree on what is unusable.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from malsight.arrays import Texts
from malsight.datasets.labels.class_directories import is_os_metadata_file
from malsight.datasets.labels.label_set import LabelSet
from malsight.datasets.labels.row import LabelRow
from malsight.errors import DataError, ExcludedError, MessagePart, SampleError, format_error
from malsight.progress import log_warning
from malsight.samples import Entry, Sample
from malsight.samples.recursive_extraction import ExtractionResult, FileNode
from malsight.text import format_count, format_list

type TextColumn = Sequence[str] | Texts

_MAX_LOGGED_SAMPLES = 20


@dataclass(frozen=True, slots=True)
class SkippedSample:
    """A file or member that is not part of the corpus."""

    path: str
    reason: str
    error_parts: tuple[MessagePart, ...] = field(default=(), compare=False)
    """The reason with its parameters as data, if it is an error, for quoting in another error."""


def iter_row_samples(
    label_set: LabelSet, row: LabelRow, shard: tuple[int, int] = (0, 1)
) -> Iterator[Sample | SkippedSample]:
    """Read the file of a row, which may be an archive.

    Args:
        label_set: The source of the read options.
        row: The row to read.
        shard: The index and count of the subsets into which an archive is divided.

    Yields:
        Each sample, or the reason why it is unusable.
    """
    archive_paths = {row.path}
    try:
        for result in label_set.create_reader(row, shard).extract_entry(Entry(row.path)):
            if isinstance(result, FileNode):  # an archive precedes its members
                archive_paths.add(result.path)
            if not isinstance(result, ExtractionResult):
                continue
            if isinstance(result.sample, ExcludedError):  # it belongs to another shard
                continue
            if result.path == row.path or not _is_os_metadata_member(result.path, archive_paths):
                yield _validate_sample(result.path, result.sample, label_set.allow_truncated)
    except SampleError as error:  # the row's sandbox report is missing
        yield SkippedSample(row.path, format_error(error), error.args)


def _is_os_metadata_member(path: str, archive_paths: Collection[str]) -> bool:
    """Test a member's own name. A `!` separates it only after the path of a known archive."""
    archive_path = path
    while archive_path and archive_path not in archive_paths:
        archive_path = archive_path.rpartition("!")[0]
    member_name = path.removeprefix(f"{archive_path}!")
    return is_os_metadata_file(member_name.rpartition("/")[2])


def _validate_sample(
    path: str, sample: Sample | SampleError, allow_truncated: bool
) -> Sample | SkippedSample:
    if isinstance(sample, SampleError):
        return SkippedSample(path, format_error(sample), sample.args)
    if not sample.size:
        return SkippedSample(path, "empty")
    truncation = sample.truncation
    if allow_truncated and truncation and not truncation.is_total:
        return sample
    try:
        sample.require_complete()
    except SampleError as error:
        return SkippedSample(path, format_error(error), error.args)
    return sample


def report_skipped_samples(
    label_set: LabelSet, usable_count: int, other_type_count: int, skipped: list[SkippedSample]
) -> list[SkippedSample]:
    """Log what was skipped while a label set was read.

    Args:
        label_set: The label set that was read.
        usable_count: The number of samples that are kept.
        other_type_count: The number of samples that are not of `label_set.types`.
        skipped: The unreadable samples.

    Returns:
        The unlabeled and the unreadable samples, each once.

    Raises:
        DataError: Most samples are unreadable, or none is usable.
    """
    skipped = list(dict.fromkeys(skipped))  # each shard of a damaged archive reports it
    total_count = usable_count + len(skipped) + other_type_count
    if 2 * len(skipped) > total_count:
        first = skipped[0]
        raise DataError(
            f"{len(skipped):,} of {format_count(total_count, 'file')} are unreadable, "
            f"such as {first.path}: ",
            *(first.error_parts or [first.reason]),
        )
    types = format_list(label_set.types)
    if not usable_count and other_type_count:
        raise DataError(f"no sample is of the type {types}")
    if not usable_count:
        raise DataError("no labelled sample was found")
    if other_type_count:
        log_warning(f"{format_count(other_type_count, 'file')} left out: not of the type {types}")
    log_skipped_samples(skipped)
    unlabeled = [SkippedSample(path, "not labelled") for path in label_set.unlabeled_paths]
    return unlabeled + skipped


def log_skipped_samples(skipped: Sequence[SkippedSample]) -> None:
    """Log the number of `skipped` samples, and the first few with their reasons."""
    if skipped:
        log_warning(f"{format_count(len(skipped), 'file')} left out:")
    for sample in skipped[:_MAX_LOGGED_SAMPLES]:
        log_warning(f"  {sample.path}: {sample.reason}")
    if len(skipped) > _MAX_LOGGED_SAMPLES:
        remaining_count = len(skipped) - _MAX_LOGGED_SAMPLES
        log_warning(f"  and {remaining_count:,} more, which malsight audit --format json lists")


def find_label_conflicts(labels: TextColumn, digests: TextColumn) -> list[list[int]]:
    """Find samples that have the same bytes and different labels.

    Args:
        labels: Each sample's class.
        digests: Each sample's content hash.

    Returns:
        For each such hash, the indices of its samples.
    """
    first_labels: dict[str, str] = {}
    conflicting_digests = set()
    for label, digest in zip(labels, digests, strict=True):
        if first_labels.setdefault(digest, label) != label:
            conflicting_digests.add(digest)
    if not conflicting_digests:
        return []
    indices_by_digest = defaultdict[str, list[int]](list)
    for index, digest in enumerate(digests):
        if digest in conflicting_digests:
            indices_by_digest[digest].append(index)
    return list(indices_by_digest.values())


def describe_label_conflicts(
    paths: TextColumn, labels: TextColumn, digests: TextColumn
) -> dict[int, str]:
    """Explain why each sample whose bytes have several labels is skipped.

    Args:
        paths: Each sample's path.
        labels: Each sample's class.
        digests: Each sample's content hash.

    Returns:
        A reason for the index of each such sample.
    """
    reasons = {}
    for indices in find_label_conflicts(labels, digests):
        example_paths = {labels[index]: paths[index] for index in indices}
        for index in indices:
            label = next(label for label in example_paths if label != labels[index])
            reasons[index] = f"the same bytes as {example_paths[label]}, which is labelled {label}"
    return reasons
