"""Parses a PE's imports and counts its exports, with the same limits and heuristics as pefile."""

import string
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from malsight.parsers.pe.address_space import AddressSpace

ORDINAL_PREFIX = b"#"
"""The prefix of the name of a function that is imported by ordinal."""
MAX_EXPORT_COUNT = 4096
EXPORT_DIRECTORY_SIZE = 40

_MAX_THUNK_COUNT = 0x2000
_TYPICAL_MAX_THUNK_COUNT = 256
_MAX_LIBRARY_COUNT = 1024
_MAX_EMPTY_LIBRARY_COUNT = 5
_MAX_NAME_LENGTH = 0x200
_MAX_NAME_BLOCK_SIZE = 1 << 20
_HINT_SIZE = 2
_IMPORT_DESCRIPTOR = struct.Struct("<5I")
_DELAY_IMPORT_DESCRIPTOR = struct.Struct("<8I")
_ALPHANUMERICS = (string.ascii_letters + string.digits).encode()
_FUNCTION_NAME_CHARACTERS = _ALPHANUMERICS + b"._?@$()<>"
_LIBRARY_NAME_CHARACTERS = _ALPHANUMERICS + b"!#$%&'()-@^_`{}~+,.;=[]:\\/"

type _Thunks = tuple[int, ...]


class Library(NamedTuple):
    """An entry of the import table or the delay import table.

    Attributes:
        name: The library's file name.
        functions: Each function's name, or `ORDINAL` followed by its ordinal.
        thunks: For each function, the address of its hint and name, or its ordinal.
        entry: The bytes of the import descriptor.
        name_address: The address of `name`.
        table: The bytes of the thunk table.
        has_lookup: Whether it has an import lookup table.
    """

    name: bytes
    functions: list[bytes]
    thunks: _Thunks
    entry: range
    name_address: int
    table: range
    has_lookup: bool = True


def parse_imports(address_space: AddressSpace) -> list[Library]:
    """Parse the import table. A damaged table never raises an error.

    Args:
        address_space: The PE.

    Returns:
        Each library that has a name and a function, in the table's order.
    """
    libraries = []
    thunk_budget = _MAX_THUNK_COUNT + 1
    empty_library_count = 0
    thunk_size = address_space.headers.bits // 8
    for span, end_address, fields in _iter_descriptors(address_space, "import", _IMPORT_DESCRIPTOR):
        lookup_address, _, _, name_address, iat_address = fields
        max_count = thunk_budget
        first_table_address = min(lookup_address, iat_address)
        if first_table_address < end_address:
            # A table that precedes its descriptor cannot extend past that descriptor.
            max_count = min(max_count, (end_address - first_table_address - 1) // thunk_size + 1)
        table, thunks = _parse_thunks(address_space, lookup_address, max_count)
        if not thunks:
            table, thunks = _parse_thunks(address_space, iat_address, max_count)
        table_count = 2 - (lookup_address, iat_address).count(0)
        thunk_budget -= (len(thunks) + 1) * table_count
        if empty_library_count > _MAX_EMPTY_LIBRARY_COUNT:
            break
        functions, thunks = _parse_functions(address_space, thunks)
        if not functions:
            empty_library_count += 1
            continue
        name = _read_library_name(address_space, name_address)
        if name:
            libraries.append(
                Library(name, functions, thunks, span, name_address, table, lookup_address != 0)
            )
    return libraries


def parse_delay_imports(address_space: AddressSpace) -> list[Library]:
    """Parse the delay import table. A damaged table never raises an error.

    Args:
        address_space: The PE.

    Returns:
        The libraries that are loaded on their first call, up to the first invalid one.
    """
    libraries = []
    thunk_budget = _MAX_THUNK_COUNT
    descriptors = _iter_descriptors(address_space, "delay_import", _DELAY_IMPORT_DESCRIPTOR)
    for span, _, fields in descriptors:
        attributes, name_address, _, _, lookup_address, *_ = fields
        # Visual C++ 6 wrote absolute addresses, and left this bit clear.
        base = 0 if attributes & 1 else address_space.headers.fields["image_base"]
        table, thunks = _parse_thunks(
            address_space, max(lookup_address - base, 0), thunk_budget, base
        )
        functions, thunks = _parse_functions(address_space, thunks)
        name = _read_library_name(address_space, max(name_address - base, 0))
        if not functions or not name:
            break
        thunk_budget -= len(thunks)
        libraries.append(Library(name, functions, thunks, span, name_address - base, table))
    return libraries


def count_exports(address_space: AddressSpace) -> int:
    """Count the exported names, and the exported functions that have no name.

    Args:
        address_space: The PE.

    Returns:
        The count, up to `MAX_EXPORT_COUNT`. It is 0 if the export directory is invalid.
    """
    address = address_space.headers.directories["export"].address
    if not address:
        return 0
    directory = address_space.read_address(address, EXPORT_DIRECTORY_SIZE)
    if len(directory) < EXPORT_DIRECTORY_SIZE:
        return 0
    function_count, name_count, functions_address, _, ordinals_address = struct.unpack_from(
        "<5I", directory, 20
    )
    table = address_space.read_address(
        functions_address, 4 * min(function_count, 4 * MAX_EXPORT_COUNT)
    )
    function_addresses = np.frombuffer(table, "<u4", len(table) // 4)
    table = address_space.read_address(ordinals_address, 2 * min(name_count, MAX_EXPORT_COUNT))
    named_ordinals = np.frombuffer(table, "<u2", len(table) // 2)
    name_counts = np.bincount(named_ordinals)
    if len(name_counts) > function_count:
        return 0
    alias_count = len(named_ordinals) - np.count_nonzero(name_counts)
    return min(int(np.count_nonzero(function_addresses) + alias_count), MAX_EXPORT_COUNT)


def _iter_descriptors(
    address_space: AddressSpace, directory_name: str, descriptor: struct.Struct
) -> Iterator[tuple[range, int, tuple[int, ...]]]:
    """Yield the bytes, end address and fields of each descriptor before the null one."""
    address = address_space.headers.directories[directory_name].address
    if not address:
        return
    for _ in range(_MAX_LIBRARY_COUNT):
        span = address_space.locate(address, descriptor.size)
        if len(span) < descriptor.size:
            return
        fields = descriptor.unpack(address_space.read(span.start, descriptor.size))
        if not any(fields):
            return
        address += descriptor.size
        yield span, address, fields


def _parse_thunks(
    address_space: AddressSpace, address: int, max_count: int, base: int = 0
) -> tuple[range, _Thunks]:
    """Return a thunk table's bytes, and its entries relative to `base`. An invalid one is empty."""
    if not address or max_count <= 0:
        return range(0), ()
    bits = address_space.headers.bits
    thunk_size = bits // 8
    span, table = _read_thunk_table(address_space, address, max_count, thunk_size)
    code = "Q" if bits == 64 else "I"
    thunks = struct.unpack(f"<{len(table) // thunk_size}{code}", table)
    ordinal_flag = 1 << (bits - 1)
    has_ordinals = not table[thunk_size - 1 :: thunk_size].isascii()
    if has_ordinals and any(thunk & 0x7FFF0000 for thunk in thunks if thunk >= ordinal_flag):
        return range(0), ()
    if base:
        thunks = tuple(thunk if thunk >= ordinal_flag else max(thunk - base, 0) for thunk in thunks)
    return span[: thunk_size * (len(thunks) + 1)], thunks


def _read_thunk_table(
    address_space: AddressSpace, address: int, max_count: int, thunk_size: int
) -> tuple[range, bytes]:
    """Return the offsets read, and the entries before the null one. It must be in the section."""
    null_thunk = bytes(thunk_size)
    for count in (_TYPICAL_MAX_THUNK_COUNT, max_count):
        span = address_space.locate(address, thunk_size * min(count, max_count))
        table = address_space.read(span.start, len(span) & -thunk_size)
        end = table.find(null_thunk)
        while end > 0 and end % thunk_size:
            end = table.find(null_thunk, end + -end % thunk_size)
        if end >= 0:
            return span, table[:end]
        if len(table) == thunk_size * max_count:
            return span, table
        if len(table) < thunk_size * count:
            break
    return range(0), b""


def _parse_functions(address_space: AddressSpace, thunks: _Thunks) -> tuple[list[bytes], _Thunks]:
    """Return the functions that have a valid name or an ordinal, and their thunks."""
    if not thunks:
        return [], ()
    ordinal_flag = 1 << (address_space.headers.bits - 1)
    names = _read_name_block(address_space, thunks, ordinal_flag)
    if names:
        return names, thunks
    valid_thunks = []
    for thunk in thunks:
        if thunk >= ordinal_flag:
            ordinal = thunk & 0xFFFF
            name = b"%b%d" % (ORDINAL_PREFIX, ordinal) if ordinal else b""
        elif thunk >= address_space.end and not address_space.find_mapping(thunk):
            return [], ()
        else:
            name = _read_string(address_space, thunk + _HINT_SIZE)
            if name.translate(None, _FUNCTION_NAME_CHARACTERS):
                continue
        if name:
            names.append(name)
            valid_thunks.append(thunk)
    return names, tuple(valid_thunks)


def _read_name_block(
    address_space: AddressSpace, thunks: _Thunks, ordinal_flag: int
) -> list[bytes]:
    """Return all names with one read if they are valid and close together, otherwise none."""
    first_address = min(thunks)
    last_address = max(thunks)
    distance = last_address - first_address
    if distance >= _MAX_NAME_BLOCK_SIZE or last_address >= ordinal_flag:
        return []
    span = address_space.locate(first_address, distance + _MAX_NAME_LENGTH)
    if len(span) <= distance + _HINT_SIZE:
        return []
    block = address_space.read(span.start, len(span)) + b"\0"
    find = block.find
    base = first_address - _HINT_SIZE
    names = [block[thunk - base : find(0, thunk - base)] for thunk in thunks]
    if not all(names) or b"".join(names).translate(None, _FUNCTION_NAME_CHARACTERS):
        return []
    return names


def _read_library_name(address_space: AddressSpace, address: int) -> bytes:
    name = _read_string(address_space, address)
    return b"*invalid*" if name.translate(None, _LIBRARY_NAME_CHARACTERS) else name


def _read_string(address_space: AddressSpace, address: int) -> bytes:
    return address_space.read_address(address, _MAX_NAME_LENGTH).partition(b"\0")[0]
