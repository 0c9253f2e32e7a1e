"""Named byte ranges, which let an offset be reported as a section or a header field."""

from typing import NamedTuple


class FileRegion(NamedTuple):
    """A named byte range of a file, from `start` up to `stop`."""

    name: str
    start: int
    stop: int


def describe_location(
    span: range, regions: list[FileRegion], header_fields: list[FileRegion]
) -> str:
    """Describe where a byte range lies.

    Args:
        span: The byte range.
        regions: The result of `FileLayout.list_regions`.
        header_fields: The result of `FileLayout.list_header_fields`.

    Returns:
        The header field that contains the range, or else the regions that it overlaps.
    """
    for field in header_fields:
        if field.start <= span.start and span.stop <= field.stop:
            return f"header: {field.name}"
    return ", ".join(
        region.name for region in regions if region.start < span.stop and span.start < region.stop
    )
