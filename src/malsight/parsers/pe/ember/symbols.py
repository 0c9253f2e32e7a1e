"""Regular import and export tables, read with the results that pefile gives."""

import re
import struct
from collections import Counter
from dataclasses import dataclass

import pefile

from malsight.parsers.pe.ember.section_reader import SectionReader, require_regular

_IMPORT_NAMES = re.compile(rb"[\w.?@$()<>]*")
_EXPORT_NAMES = re.compile(rb"[^\x00-\x20\x7f-\xff;=]*")
_HINT_SIZE = 2
_MAX_ORDINAL = 0xFFFF
_MAX_ADDRESS_SPREAD = 128 << 20
_MAX_REPEATED_THUNKS = 14
_MAX_REPEATED_ADDRESSES = 120
_EXPORT_DIRECTORY_WORD_COUNT = 10


@dataclass(slots=True)
class PESymbol:
    """An imported or exported function, with the attribute names of pefile's own classes."""

    name: bytes | None
    name_offset: int | None = None
    ordinal: int | None = None


def read_thunks(reader: SectionReader, rva: int, code: str, max_length: int) -> list[int]:
    """Read an import lookup table or an import address table.

    Args:
        reader: The file.
        rva: The table's address.
        code: The `struct` format character of a thunk: `I` or `Q`.
        max_length: The size in bytes at which pefile reports that the table is out of bounds.

    Returns:
        The thunks before the terminator.

    Raises:
        IrregularLayoutError: pefile might warn about the table, or discard it.
    """
    size = struct.calcsize(code)
    offset, end_offset = reader.locate_rva(rva, size)
    max_count = min((end_offset - offset) // size, pefile.MAX_IMPORT_SYMBOLS)
    table = memoryview(reader.data)[offset : offset + max_count * size]
    thunks = []
    for (thunk,) in struct.iter_unpack(f"<{code}", table):
        if not thunk:
            break
        thunks.append(thunk)
    require_regular(0 < len(thunks) < max_count and len(thunks) * size < max_length)
    ordinal_flag = 1 << (8 * size - 1)
    require_regular(max(thunks) <= ordinal_flag + _MAX_ORDINAL and ordinal_flag not in thunks)
    addresses = [thunk for thunk in thunks if thunk < ordinal_flag]
    if addresses:
        require_regular(max(addresses) - min(addresses) <= _MAX_ADDRESS_SPREAD)
        require_regular(len(addresses) - len(set(addresses)) <= _MAX_REPEATED_THUNKS)
        table_end = rva + len(thunks) * size
        require_regular(not any(rva <= address <= table_end for address in addresses))
    return thunks


def read_imported_symbols(reader: SectionReader, thunks: list[int], code: str) -> list[PESymbol]:
    """Read the functions that are imported from one library.

    Args:
        reader: The file.
        thunks: The result of `read_thunks`.
        code: The `struct` format character of a thunk.

    Returns:
        One symbol for each thunk.

    Raises:
        IrregularLayoutError: A name is unreadable, or pefile rejects one of its characters.
    """
    ordinal_flag = 1 << (8 * struct.calcsize(code) - 1)
    symbols = [
        PESymbol(None, None, thunk - ordinal_flag)
        if thunk > ordinal_flag
        else PESymbol(*reader.read_name(thunk + _HINT_SIZE, pefile.MAX_IMPORT_NAME_LENGTH))
        for thunk in thunks
    ]
    # pefile also reads each hint, which fails only outside both the sections and the file.
    for thunk in thunks:
        if len(reader.data) <= thunk < ordinal_flag:
            reader.locate_rva(thunk)
    require_regular(_IMPORT_NAMES.fullmatch(b"".join([symbol.name or b"" for symbol in symbols])))
    return symbols


def read_exported_symbols(reader: SectionReader, rva: int, size: int) -> list[PESymbol]:
    """Read an export directory.

    Args:
        reader: The file.
        rva: The directory's address.
        size: The directory's size.

    Returns:
        The named functions, and then those that have only an ordinal.

    Raises:
        IrregularLayoutError: pefile might warn about the directory, or truncate it.
    """
    fields = reader.read_integers(rva, _EXPORT_DIRECTORY_WORD_COUNT)
    base, function_count, name_count, functions_rva, names_rva, indices_rva = fields[4:]
    require_regular(max(function_count, name_count) <= pefile.MAX_SYMBOL_EXPORT_COUNT)
    addresses = _read_export_array(reader, functions_rva, function_count, "I")
    name_rvas = _read_export_array(reader, names_rva, name_count, "I")
    indices = _read_export_array(reader, indices_rva, name_count, "H")
    require_regular(max(indices, default=-1) < function_count)
    for address in addresses:
        if rva <= address < rva + size:
            reader.locate_rva(address)  # pefile skips a forwarder that it cannot locate
    symbols = [
        PESymbol(*reader.read_name(name_rva, pefile.MAX_SYMBOL_NAME_LENGTH))
        for name_rva, index in zip(name_rvas, indices, strict=True)
        if addresses[index]
    ]
    names = {symbol.name or b"" for symbol in symbols}
    require_regular(len(names) == len(symbols) and _EXPORT_NAMES.fullmatch(b"".join(names)))
    unnamed_indices = sorted(set(range(function_count)).difference(indices))
    unnamed_indices = [index for index in unnamed_indices if addresses[index]]
    address_counts = Counter(addresses[index] for index in unnamed_indices)
    require_regular(max(address_counts.values(), default=0) <= _MAX_REPEATED_ADDRESSES)
    return symbols + [PESymbol(None, None, base + index) for index in unnamed_indices]


def _read_export_array(reader: SectionReader, rva: int, count: int, code: str) -> tuple[int, ...]:
    if not count and not rva:
        return ()
    return reader.read_integers(rva, count, code)
