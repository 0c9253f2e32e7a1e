"""Extracts the EMBER2024 records that a path names: a file, a zip, its member or one line."""

from collections.abc import Iterator

from malsight.containers.source import Source
from malsight.errors import ExcludedError, NotASampleError, SampleError
from malsight.io.exclusions import Exclusions
from malsight.samples.entry import Entry
from malsight.samples.records import list_record_files, read_blocks
from malsight.samples.recursive_extraction import ExtractionResult


def extract_records(
    entry: Entry, requested_path: str, max_size: int, exclusions: Exclusions | None
) -> Iterator[ExtractionResult]:
    """Extract records from a JSON Lines file, or from a zip of them.

    Args:
        entry: The file.
        requested_path: The path of the file, of one of its members, or of one line.
        max_size: The size above which the file is read on demand.
        exclusions: The patterns of members to skip.

    Yields:
        Each record or error under `requested_path`.

    Raises:
        SampleError: The file cannot be read, or has nothing under `requested_path`.
    """
    has_results = False
    with entry.open(max_size) as source:
        for member in list_record_files(source):
            for result in _extract_record_file(entry, source, member, requested_path, exclusions):
                has_results = True
                yield result
    if has_results:
        return
    if requested_path == entry.path:
        raise NotASampleError("empty")
    raise SampleError("no such record")


def _extract_record_file(
    entry: Entry,
    source: Source,
    member: str | None,
    requested_path: str,
    exclusions: Exclusions | None,
) -> Iterator[ExtractionResult]:
    path = entry.path if member is None else f"{entry.path}!{member}"
    is_file_requested = requested_path in (entry.path, path)
    if not (is_file_requested or requested_path.startswith(f"{path}!")):
        return
    if member and exclusions:
        patterns = exclusions.match_member(entry.path, entry.root, member)
        if patterns:
            yield ExtractionResult(path, ExcludedError(*patterns))
            return
    try:
        for block in read_blocks(source, member):
            for line_path, sample in block.parse_records(path):
                if is_file_requested or line_path == requested_path:
                    yield ExtractionResult(line_path, sample)
                if line_path == requested_path:
                    return
    except SampleError as error:
        yield ExtractionResult(path, error)
