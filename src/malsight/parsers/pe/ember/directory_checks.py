"""Checks of the directories that affect EMBER2024's features only through pefile's warnings."""

import re
import struct
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import pefile

from malsight.parsers.pe.ember.section_reader import (
    IrregularLayoutError,
    SectionReader,
    require_regular,
)

_BLOCK_HEADER_SIZE = 8
_RUNTIME_FUNCTION_SIZE = 12
_CHAINED_FLAG = 4
_HIGH_BIT = 1 << 31
_RESOURCE_LEAF_DEPTH = 2
_MAX_DIRECTORY_ENTRIES = 4096
_RT_STRING = 6
_RT_VERSION = 16


def _build_code_pattern(operations: set[int], infos: range = range(16)) -> bytes:
    """Return a pattern for the first slot of an unwind code: an offset, and an operation."""
    values = bytes(info << 4 | operation for operation in operations for info in infos)
    return b".[%b]" % re.escape(values)


# Version 2 starts with epilog codes, of which the first has two slots if its info is even.
_UNWIND_CODES = re.compile(
    b"(?:(?:%b|%b..)(?:%b)*+)?+(?:%b|(?:%b|%b)..|(?:%b|%b)....)*+"
    % (
        _build_code_pattern({6}, range(1, 16, 2)),
        _build_code_pattern({6}, range(0, 16, 2)),
        _build_code_pattern({6}),
        _build_code_pattern({0, 2, 3, 10}),
        _build_code_pattern({4, 8}),
        _build_code_pattern({1}, range(1)),
        _build_code_pattern({5, 9}),
        _build_code_pattern({1}, range(1, 16)),
    ),
    re.DOTALL,
)


def check_relocations(
    reader: SectionReader, rva: int, end_rva: int, image_size: int
) -> tuple[int, list[str]]:
    """Check base relocation blocks, up to the first irregular one.

    Args:
        reader: The file.
        rva: The address of the first block.
        end_rva: The end of the directory.
        image_size: The header's SizeOfImage.

    Returns:
        The address of the first block that was not checked, and the warnings so far.
    """
    warnings = []
    with suppress(IrregularLayoutError):
        while rva < end_rva:
            page_rva, block_size = reader.read_integers(rva, 2)
            require_regular(
                page_rva <= image_size and _BLOCK_HEADER_SIZE <= block_size <= image_size
            )
            entry_count = (block_size - _BLOCK_HEADER_SIZE) // 2
            require_regular(entry_count <= 1 << 16)  # pefile stops at the first repeated entry
            entries = reader.read_integers(rva + _BLOCK_HEADER_SIZE, entry_count, "H")
            if len(set(entries)) < entry_count:
                warnings.append(f"Overlapping offsets in relocation data of page 0x{page_rva:x}")
            rva += block_size
    return rva, warnings


def check_exceptions(reader: SectionReader, rva: int, size: int) -> list[str]:
    """Check an x64 exception directory.

    Args:
        reader: The file.
        rva: The directory's address.
        size: The directory's size.

    Returns:
        The warnings about chained entries. pefile gives them for many ordinary programs.

    Raises:
        IrregularLayoutError: pefile might stop before the end of the directory.
    """
    words = reader.read_integers(rva, size // _RUNTIME_FUNCTION_SIZE * 3)
    function_rvas = set(words[::3])
    warnings = []
    for unwind_rva, use_count in Counter(words[2::3]).items():
        if unwind_rva & 1:  # the address of another entry
            continue
        parent_rva = _read_chained_function(reader, unwind_rva)
        if parent_rva is None:
            continue
        location = f"FunctionEntry of UNWIND_INFO at RVA 0x{unwind_rva:x}"
        if parent_rva not in function_rvas:
            warnings.append(f"{location} points to an entry that does not exist")
        elif use_count > 1:
            warnings.append(f"Failed parsing {location}: {use_count} functions share it")
    return warnings


def _read_chained_function(reader: SectionReader, rva: int) -> int | None:
    """Check an UNWIND_INFO, and return the address of the function that it continues, if any."""
    data = reader.data
    offset, end_offset = reader.locate_rva(rva, 4)
    flags = data[offset] >> 3
    slot_count = data[offset + 2]
    trailer_offset = offset + 4 + 2 * (slot_count + (slot_count & 1))
    trailer_end = trailer_offset + 4 if flags else trailer_offset
    require_regular(
        trailer_end <= end_offset
        and data[offset] & 7 in (1, 2)
        and _UNWIND_CODES.fullmatch(data, offset + 4, offset + 4 + 2 * slot_count)
    )
    if flags & _CHAINED_FLAG:
        return int.from_bytes(data[trailer_offset:trailer_end], "little")
    return None


class ResourceLeaf(NamedTuple):
    """A resource's data entry, with the attribute names of pefile's structure."""

    OffsetToData: int
    Size: int


class ResourceChecker:
    """Checks a resource tree of three levels: type, name and language."""

    def __init__(self, reader: SectionReader, rva: int, is_mapped: Callable[[int], object]) -> None:
        """Prepare to check one tree.

        Args:
            reader: The file.
            rva: The address of the root.
            is_mapped: Returns a true value for an RVA that lies in a section.
        """
        self._reader = reader
        self._root_rva = rva
        self._is_mapped = is_mapped
        self._entry_count = 0
        self._byte_count = 0

    def find_version_leaves(self) -> list[ResourceLeaf]:
        """Check the whole tree.

        Returns:
            The version resources that pefile parses, which can cause warnings of their own.

        Raises:
            IrregularLayoutError: pefile might warn about the tree.
        """
        version_leaves = []
        for type_id, type_offset in self._read_entries(0, depth=0):
            leaf_lists = [
                self._read_leaves(name_offset)
                for _, name_offset in self._read_entries(type_offset, depth=1)
            ]
            if type_id == _RT_STRING:
                for leaves in leaf_lists:
                    require_regular(all(self._is_mapped(leaf.OffsetToData) for leaf in leaves))
            if type_id & 0xFFFF == _RT_VERSION and leaf_lists:
                version_leaves += leaf_lists[0]
        require_regular(self._byte_count <= len(self._reader.data))
        return version_leaves

    def _read_leaves(self, offset: int) -> list[ResourceLeaf]:
        leaves = []
        for _, leaf_offset in self._read_entries(offset, depth=_RESOURCE_LEAF_DEPTH):
            data_rva, size, _, _ = self._reader.read_integers(self._root_rva + leaf_offset, 4)
            self._byte_count += size
            leaves.append(ResourceLeaf(data_rva, size))
        return leaves

    def _read_entries(self, offset: int, depth: int) -> list[tuple[int, int]]:
        """Return the name field and the child's offset of each entry of one directory."""
        rva = self._root_rva + offset
        count = sum(self._reader.read_integers(rva, 8, "H")[6:])
        self._entry_count += count
        require_regular(count <= _MAX_DIRECTORY_ENTRIES)
        require_regular(self._entry_count <= pefile.MAX_RESOURCE_ENTRIES)
        table = self._reader.read_bytes(rva + 16, 8 * count)
        entries = []
        previous_name = range(0)
        for name, child in struct.iter_unpack("<II", table):
            require_regular((child >= _HIGH_BIT) == (depth < _RESOURCE_LEAF_DEPTH))
            if name >= _HIGH_BIT:
                previous_name = self._check_name(name - _HIGH_BIT, previous_name)
            entries.append((name, child % _HIGH_BIT))
        return entries

    def _check_name(self, offset: int, previous_name: range) -> range:
        """Return the offsets at which pefile considers the next name to overlap this one."""
        require_regular(offset not in previous_name)
        rva = self._root_rva + offset
        (length,) = self._reader.read_integers(rva, 1, "H")
        self._reader.locate_rva(rva, 2 + 2 * length + 1)
        self._byte_count += length
        return range(offset + 1, offset + length + 1)
