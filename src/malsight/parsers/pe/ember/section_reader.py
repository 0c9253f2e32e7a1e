"""Reads by RVA where pefile's address translation is a plain offset, and refuses elsewhere."""

import struct
from bisect import bisect_right
from itertools import pairwise
from typing import Any


class IrregularLayoutError(Exception):
    """A structure is damaged or unusual, so only pefile itself can tell what pefile reports."""


def require_regular(condition: object) -> None:
    """Leave a structure to pefile unless a condition holds.

    Args:
        condition: True if pefile would parse the structure without a special case.

    Raises:
        IrregularLayoutError: `condition` is false.
    """
    if not condition:
        raise IrregularLayoutError


class SectionReader:
    """The bytes that lie both in the file and in exactly one section.

    Attributes:
        data: The whole file.
    """

    def __init__(self, data: bytes, sections: list[Any]) -> None:
        """Index the sections.

        Args:
            data: The whole file.
            sections: pefile's sections, in the order of their addresses.
        """
        self.data = data
        self._start_rvas: list[int] = []
        self._mappings: list[tuple[int, int]] = []  # file offset minus RVA, and the end offset
        for section in sections:
            section.contains_rva(0)  # sets section_min_addr and section_max_addr
        # For overlapping sections, pefile's answer depends on its previous lookup.
        if any(
            left.section_max_addr > right.section_min_addr for left, right in pairwise(sections)
        ):
            return
        for section in sections:
            offset = section.get_PointerToRawData_adj()
            size = min(section.section_max_addr - section.section_min_addr, section.SizeOfRawData)
            self._start_rvas.append(section.section_min_addr)
            self._mappings.append(
                (offset - section.section_min_addr, min(offset + size, len(data)))
            )

    def locate_rva(self, rva: int, size: int = 1) -> tuple[int, int]:
        """Translate an RVA.

        Args:
            rva: The address of a structure.
            size: The number of bytes that must be readable there.

        Returns:
            Its file offset, and the offset at which its section's bytes end.

        Raises:
            IrregularLayoutError: The bytes are not all in one section.
        """
        index = bisect_right(self._start_rvas, rva) - 1
        if index < 0:
            raise IrregularLayoutError
        delta, end_offset = self._mappings[index]
        if rva + delta + (size or 1) > end_offset:
            raise IrregularLayoutError
        return rva + delta, end_offset

    def read_bytes(self, rva: int, size: int) -> bytes:
        """Read bytes.

        Args:
            rva: Their address.
            size: Their number.

        Returns:
            Exactly `size` bytes.

        Raises:
            IrregularLayoutError: They are not all in one section.
        """
        offset, _ = self.locate_rva(rva, size)
        return self.data[offset : offset + size]

    def read_integers(self, rva: int, count: int, code: str = "I") -> tuple[int, ...]:
        """Read an array of little-endian integers.

        Args:
            rva: Its address.
            count: Its length.
            code: The `struct` format character of an item.

        Returns:
            The integers.

        Raises:
            IrregularLayoutError: They are not all in one section.
        """
        offset, _ = self.locate_rva(rva, count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self.data, offset)

    def read_name(self, rva: int, max_length: int) -> tuple[bytes, int]:
        """Read a string that ends with a zero byte.

        Args:
            rva: Its address.
            max_length: The length at which it is truncated.

        Returns:
            The string, and its file offset.

        Raises:
            IrregularLayoutError: It is empty, or does not end within its section.
        """
        offset, end_offset = self.locate_rva(rva)
        name = self.data[offset : offset + max_length].partition(b"\0")[0]
        if not name or offset + len(name) >= end_offset:
            raise IrregularLayoutError
        return name, offset
