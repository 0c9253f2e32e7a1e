"""Reads a PE by relative virtual address, as the Windows loader maps it."""

from itertools import zip_longest
from typing import NamedTuple

from malsight.parsers.pe.headers import PEHeaders, Section

_SECTOR_SIZE = 0x200
_PAGE_SIZE = 0x1000
_MAX_PLAUSIBLE_SIZE = 0x10000000


class SectionMapping(NamedTuple):
    """Where a section lies in memory and in the file.

    Attributes:
        start: Its first address.
        stop: The address after its last.
        offset_delta: The number to add to an address to get its file offset.
        file_span: Its bytes in the file, even if the file has lost its trailing zeros.
        section: Its entry in the section table.
    """

    start: int
    stop: int
    offset_delta: int
    file_span: range
    section: Section


class AddressSpace:
    """Bounds-checked reads of a PE. The entry point field and the overlay read as zeros.

    Attributes:
        data: The file.
        headers: Its headers.
        mappings: Its sections, in the order of their addresses.
        end: The offset after the last byte of the headers and the sections.
    """

    __slots__ = ("_entry_point_span", "data", "end", "headers", "mappings")

    def __init__(self, data: bytes | bytearray, headers: PEHeaders) -> None:
        self.data = data
        self.headers = headers
        self.mappings = _map_sections(headers)
        self.end = max(
            headers.section_table.stop,
            min(headers.fields["size_of_headers"], _PAGE_SIZE),
            *[mapping.file_span.stop for mapping in self.mappings],
        )
        self._entry_point_span = headers.spans["entry_point"]

    def read(self, offset: int, size: int) -> bytes:
        """Read bytes by file offset.

        Args:
            offset: The first byte's offset.
            size: The number of bytes.

        Returns:
            Exactly `size` bytes, padded with zeros.
        """
        stop = offset + size
        data = bytes(self.data[offset : stop if stop < self.end else self.end])
        if len(data) < size:
            data = data.ljust(size, b"\0")
        hidden_span = self._entry_point_span
        if offset < hidden_span.stop and stop > hidden_span.start:
            hidden_start = max(hidden_span.start - offset, 0)
            hidden_stop = min(hidden_span.stop - offset, size)
            return data[:hidden_start] + bytes(hidden_stop - hidden_start) + data[hidden_stop:]
        return data

    def can_contain_entry_point(self, span: range) -> bool:
        """Check whether a section's bytes must be read with `read`.

        Args:
            span: File offsets within a section.

        Returns:
            Whether they start before the end of the entry point field.
        """
        return span.start < self._entry_point_span.stop

    def get_view(self, span: range) -> memoryview:
        """Return a section's bytes, without a copy unless they can contain the entry point field.

        Args:
            span: File offsets within a section.

        Returns:
            The bytes.
        """
        if self.can_contain_entry_point(span):
            return memoryview(self.read(span.start, len(span)))
        return memoryview(self.data)[span.start : span.stop]

    def find_mapping(self, address: int) -> SectionMapping | None:
        """Find the section that contains an address.

        Args:
            address: A relative virtual address.

        Returns:
            The section's mapping, or None if no section contains the address.
        """
        for mapping in self.mappings:
            if mapping.start <= address < mapping.stop:
                return mapping
        return None

    def locate(self, address: int, size: int) -> range:
        """Convert an address range to file offsets.

        Args:
            address: A relative virtual address.
            size: The number of bytes.

        Returns:
            The offsets, which are fewer than `size` if their section ends first.
        """
        for start, stop, offset_delta, file_span, _ in self.mappings:
            if start <= address < stop:
                offset = address + offset_delta
                end = offset + size
                return range(offset, end if end < file_span.stop else file_span.stop)
        return range(address, min(address + size, self.end))

    def read_address(self, address: int, size: int) -> bytes:
        """Read bytes by address.

        Args:
            address: A relative virtual address.
            size: The number of bytes.

        Returns:
            The bytes at the offsets that `locate` returns.
        """
        span = self.locate(address, size)
        return self.read(span.start, len(span))


def _map_sections(headers: PEHeaders) -> list[SectionMapping]:
    """Map the sections in the order of their addresses. As in pefile, a bad entry is the end."""
    file_alignment = headers.fields["file_alignment"]
    section_alignment = headers.fields["section_alignment"]
    is_paged = section_alignment >= _PAGE_SIZE
    alignment = section_alignment if is_paged else max(file_alignment, 1)
    sections = []
    for section in headers.sections:
        if _is_invalid_section(section, file_alignment):
            break
        sections.append(section)
    sections.sort(key=lambda section: section.address)

    mappings = []
    for section, next_section in zip_longest(sections, sections[1:]):
        _, virtual_size, address, raw_size, raw_offset, _, _ = section
        is_rounded_down = is_paged or raw_offset != address
        offset = raw_offset & -_SECTOR_SIZE if is_rounded_down else raw_offset
        start = address - address % alignment
        stop = start + max(raw_size, virtual_size)
        if next_section and address < next_section.address < stop:
            stop = next_section.address
        file_span = range(offset, raw_offset + raw_size if raw_size else offset)
        mappings.append(SectionMapping(start, stop, offset - start, file_span, section))
    return mappings


def _is_invalid_section(section: Section, file_alignment: int) -> bool:
    """Check whether an entry is all zeros, or has three or more implausible values."""
    name, virtual_size, address, raw_size, raw_offset, flags, span = section
    if not (address or raw_size or virtual_size or raw_offset or flags or name):
        return True
    if len(span) >= raw_size and virtual_size <= _MAX_PLAUSIBLE_SIZE:
        return False
    anomalies = [
        raw_offset > _MAX_PLAUSIBLE_SIZE,
        raw_offset + raw_size > _MAX_PLAUSIBLE_SIZE,
        virtual_size > _MAX_PLAUSIBLE_SIZE,
        address > _MAX_PLAUSIBLE_SIZE,
        file_alignment != 0 and raw_offset % file_alignment != 0,
    ]
    return anomalies.count(True) >= 3
