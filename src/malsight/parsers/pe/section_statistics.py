"""Byte statistics of each section, from a few windows."""

from malsight.parsers.pe.address_space import AddressSpace, SectionMapping
from malsight.parsers.window_statistics import (
    WINDOW_SIZE,
    WindowStatistics,
    choose_window_starts,
    compute_window_statistics,
)

MAX_SAMPLED_SECTIONS = 16
_MAX_WINDOW_COUNT = 6
_MAX_CODE_WINDOW_COUNT = 20


def compute_section_statistics(address_space: AddressSpace) -> list[WindowStatistics]:
    """Compute the statistics of a PE's sections. The largest executable one gets more windows.

    Args:
        address_space: The PE.

    Returns:
        The statistics of each of its first `MAX_SAMPLED_SECTIONS` mappings.
    """
    mappings = address_space.mappings[:MAX_SAMPLED_SECTIONS]
    code_mapping = _find_largest_code_mapping(mappings)
    window_starts = []
    windows = []
    for mapping in mappings:
        max_count = _MAX_CODE_WINDOW_COUNT if mapping is code_mapping else _MAX_WINDOW_COUNT
        starts = choose_window_starts(mapping.file_span, max_count)
        window_starts.append(starts)
        windows += _read_windows(address_space, mapping.file_span, starts)
    spans = [mapping.file_span for mapping in mappings]
    return compute_window_statistics(spans, window_starts, b"".join(windows))


def _find_largest_code_mapping(mappings: list[SectionMapping]) -> SectionMapping | None:
    code_mappings = [mapping for mapping in mappings if mapping.section.is_executable]
    return max(code_mappings, key=lambda mapping: len(mapping.file_span), default=None)


def _read_windows(
    address_space: AddressSpace, span: range, starts: range
) -> list[bytes | bytearray]:
    """Return the windows of one section, each padded to `WINDOW_SIZE`."""
    data = address_space.data
    is_complete = len(span) >= WINDOW_SIZE and span.stop <= len(data)
    if is_complete and not address_space.can_contain_entry_point(span):
        return [data[start : start + WINDOW_SIZE] for start in starts]
    length = min(len(span), WINDOW_SIZE)
    return [address_space.read(start, length).ljust(WINDOW_SIZE, b"\0") for start in starts]
