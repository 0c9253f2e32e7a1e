"""Selects the sample to explain from a file that may contain several."""

from typing import NamedTuple

from malsight.analysis.explain.triage_sheet import TriageSheet, build_triage_sheet
from malsight.errors import SampleError, build_oversize_error
from malsight.parallel import report_checkpoint
from malsight.parsers.mail_headers import MailHeaders
from malsight.result import CONTENT_FLAGS, Result
from malsight.samples import Entry, Sample, SampleReader
from malsight.samples.recovery import ProgressTracker
from malsight.samples.recursive_extraction import FileNode
from malsight.scanning.aggregation import (
    ArchiveIdentity,
    aggregate_results,
    flag_unscored_members,
    get_category,
    get_severity_key,
)
from malsight.scanning.classification import classify_samples
from malsight.scanning.mail_tracking import MailIdentity, MailTracker
from malsight.scanning.worker import ScanSettings, ScanWorker


class Selection(NamedTuple):
    """A sample and its result, the mail that is or contains it, and its file's other results."""

    sample: Sample
    result: Result
    mail: MailHeaders | None = None
    other_results: tuple[Result, ...] = ()


def triage_entry(
    worker: ScanWorker, settings: ScanSettings, entry: Entry, sha256: str | None = None
) -> tuple[Sample, Result, TriageSheet]:
    """Select one sample of a file and build its sheet, in a scanner's worker process.

    Args:
        worker: The worker's model and policy.
        settings: The reader and the thresholds.
        entry: The file.
        sha256: As for `select_sample`.

    Returns:
        The sample, its result and its sheet.

    Raises:
        SampleError: The file cannot be read, or no sample has that hash.
    """
    sample, result, mail, other_results = select_sample(worker, settings, entry, sha256)
    tracker = ProgressTracker(report_checkpoint, entry.recovery)
    sheet = build_triage_sheet(sample, settings.reader, mail, other_results, tracker)
    report_checkpoint(None)  # no member is at fault for what follows
    return sample, result, sheet


def select_sample(
    worker: ScanWorker, settings: ScanSettings, entry: Entry, sha256: str | None = None
) -> Selection:
    """Extract and classify one sample of a file, in a scanner's worker process.

    Args:
        worker: The worker's model and policy.
        settings: The reader and the thresholds.
        entry: The file.
        sha256: The hash of the sample. By default, the worst sample that has a score is selected,
            or else the file itself.

    Returns:
        The selection.

    Raises:
        SampleError: The file cannot be read, or no sample has that hash.
    """
    if sha256:
        return _select_by_hash(worker, settings, entry, sha256)
    return _select_in_whole_file(worker, settings, entry, prefers_score=True)


def _select_by_hash(
    worker: ScanWorker, settings: ScanSettings, entry: Entry, sha256: str
) -> Selection:
    error_result = None
    mail_tracker = MailTracker()
    for outcome in worker.read_entry(settings.reader, entry):
        if isinstance(outcome, MailIdentity):
            mail_tracker.enter_mail(outcome)
        if isinstance(outcome, ArchiveIdentity) and outcome.sha256 == sha256:
            return _select_in_whole_file(worker, settings, entry, prefers_score=False)
        if isinstance(outcome, Sample) and outcome.compute_sha256() == sha256:
            result = _classify_sample(worker, settings, outcome)
            return Selection(outcome, result, mail_tracker.find_headers(result))
        if not isinstance(outcome, Result) or outcome.sha256 != sha256:
            continue
        if outcome.type == "archive":
            if archive := _read_archive(settings.reader, entry, outcome.path):
                return Selection(archive, outcome, mail_tracker.find_headers(outcome))
        elif outcome.verdict == "error":
            error_result = outcome  # a later member with the same hash may still be readable
    if error_result is not None:
        raise _build_unreadable_error(error_result)
    raise SampleError(f"the file holds no sample with the hash {sha256}")


def has_score(result: Result) -> bool:
    """Test whether a result has a model output to explain.

    Args:
        result: A sample's result.

    Returns:
        True if the model scored the sample or assigned it a family.
    """
    return result.score is not None or result.verdict == "classified"


def _build_unreadable_error(result: Result) -> SampleError:
    if result.verdict == "unsupported":
        return SampleError(f"{result.path} is unsupported ({result.reason})")
    return SampleError(f"{result.path}: {result.reason}")


def _classify_sample(worker: ScanWorker, settings: ScanSettings, sample: Sample) -> Result:
    (result,) = classify_samples(worker.model, [sample], settings.thresholds)
    return result


def _select_in_whole_file(
    worker: ScanWorker, settings: ScanSettings, entry: Entry, prefers_score: bool
) -> Selection:
    """Select the worst sample that has a score if `prefers_score`, or else the file itself."""
    outcomes: list[object] = []
    mail_tracker = MailTracker()
    root: Selection | None = None
    worst: Selection | None = None
    for outcome in worker.read_entry(settings.reader, entry):
        if isinstance(outcome, MailIdentity):
            mail_tracker.enter_mail(outcome)
        if not isinstance(outcome, Sample):
            outcomes.append(outcome)
            continue
        result = _classify_sample(worker, settings, outcome)
        outcomes.append(result)
        selection = Selection(outcome, result, mail_tracker.find_headers(result))
        if prefers_score and has_score(result):
            if worst is None or get_severity_key(result) < get_severity_key(worst.result):
                worst = selection
        elif result.path == entry.path:
            root = selection
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    results.sort(key=_get_listing_key)
    if worst:
        other_results = [other for other in results if other is not worst.result]
        return worst._replace(
            result=flag_unscored_members(worst.result, results, entry.path),
            other_results=tuple(filter(_is_notable, other_results)),
        )
    sample = root.sample if root else _read_archive(settings.reader, entry, entry.path)
    if sample is None:
        raise _build_unreadable_error(results[0])
    member_results = tuple(result for result in results if result.path != entry.path)
    mail = root.mail if root else None
    return Selection(sample, aggregate_results(entry.path, outcomes), mail, member_results)


def _is_notable(result: Result) -> bool:
    if get_category(result) in ("malicious", "error", "unopened"):
        return True
    return any(flag in CONTENT_FLAGS for flag in result.flags)


def _get_listing_key(result: Result) -> tuple[bool, tuple[int, float]]:
    return not _is_notable(result), get_severity_key(result)


def _read_archive(reader: SampleReader, entry: Entry, path: str) -> Sample | None:
    """Return the archive at `path`, which is the entry or a member, or None if there is none."""
    tracker = ProgressTracker(report_checkpoint, entry.recovery)
    for event in reader.extract_entry(entry, tracker=tracker):
        if not isinstance(event, FileNode) or event.path != path:
            continue
        if event.source.size > reader.max_size:
            raise SampleError(f"{path}: ", build_oversize_error(reader.max_size))
        return Sample(event.source.read_all(), path)
    return None
