"""The responses of the routes about one sample. Each is computed in a scanner's worker."""

from typing import Any

from malsight.analysis.explain.explanation import explain_sample
from malsight.analysis.explain.explanation_report import build_details
from malsight.analysis.explain.sample_selection import select_sample, triage_entry
from malsight.samples import Entry
from malsight.scanning.worker import ScanSettings, ScanWorker


def explain_upload(
    sha256: str | None, worker: ScanWorker, settings: ScanSettings, entry: Entry
) -> dict[str, Any]:
    """Explain one sample of an upload.

    Args:
        sha256: The sample's hash, or None for the worst that has a score, or else the upload.
        worker: The worker's model and hash lists.
        settings: The reader and the threshold.
        entry: The upload.

    Returns:
        The triage sheet and, if the sample has a score, the explanation with its heat maps.

    Raises:
        SampleError: There is no such sample, or it cannot be read.
    """
    sample, result, sheet = triage_entry(worker, settings, entry, sha256)
    return build_details(explain_sample(sample, result, sheet, worker.model))


def read_member_bytes(
    sha256: str, worker: ScanWorker, settings: ScanSettings, entry: Entry
) -> bytes:
    """Extract one sample of an upload.

    Args:
        sha256: The sample's hash.
        worker: The worker's model and hash lists.
        settings: The reader and the threshold.
        entry: The upload.

    Returns:
        The sample's bytes.

    Raises:
        SampleError: No sample has that hash.
    """
    return bytes(select_sample(worker, settings, entry, sha256).sample.data)
