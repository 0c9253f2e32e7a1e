"""Measures how much of a PE file is missing from its end."""

from malsight.parsers.pe.headers import PEHeaders
from malsight.parsers.truncation import Truncation


def find_truncation(headers: PEHeaders, length: int, unpadded_length: int) -> Truncation | None:
    """Compare a PE's length with what its headers declare.

    A section counts only up to its virtual size: the rest is padding, which Windows does not load.

    Args:
        headers: The file's headers.
        length: The number of bytes to count as present.
        unpadded_length: The file's length without trailing zeros.

    Returns:
        What is missing, or None if nothing is.
    """
    declared_size = 0
    missing_size = 0
    content_start = length
    for section in headers.sections:
        if section.raw_offset and section.raw_size:
            size = min(section.raw_size, section.virtual_size or section.raw_size)
            declared_size += size
            missing_size += min(max(section.raw_offset + size - length, 0), size)
            content_start = min(content_start, section.raw_offset)
    if missing_size:
        return Truncation(1 if unpadded_length <= content_start else missing_size / declared_size)
    if not declared_size and unpadded_length < headers.section_table.stop:
        return Truncation(1)  # it ends within its headers
    certificate_offset, certificate_size = headers.directories["certificate"]
    if certificate_offset and certificate_size and certificate_offset + certificate_size > length:
        return Truncation(0)
    return None
