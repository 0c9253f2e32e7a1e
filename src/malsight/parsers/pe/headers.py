"""Parses the headers of a Windows PE file, after Microsoft's "PE Format" specification.

Stored models depend on these values, so they must not change with another parser's version.
Bytes past the end of the file read as zero: a file that is truncated, or has lost its trailing
zeros, has the same headers as its padded form.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

PE_OFFSET_SPAN = range(0x3C, 0x40)
"""The bytes of the DOS header's field `e_lfanew`."""
SECTION_CODE = 0x20
SECTION_INITIALIZED_DATA = 0x40
SECTION_SHARED = 0x10000000
SECTION_EXECUTABLE = 0x20000000 | SECTION_CODE
SECTION_WRITABLE = 0x80000000

DIRECTORIES = (
    "export", "import", "resource", "exception", "certificate", "relocation", "debug",
    "architecture", "global_pointer", "tls", "load_config", "bound_import", "import_address",
    "delay_import", "clr", "reserved",
)  # fmt: skip

# The name and struct code of each field from the signature on. W has the size of an address.
_PE32_FIELDS = {
    "signature": "I", "machine": "H", "number_of_sections": "H", "timestamp": "I",
    "symbol_table": "I", "number_of_symbols": "I", "size_of_optional_header": "H",
    "characteristics": "H", "magic": "H", "major_linker_version": "B",
    "minor_linker_version": "B", "size_of_code": "I", "size_of_initialized_data": "I",
    "size_of_uninitialized_data": "I", "entry_point": "I", "base_of_code": "I",
    "base_of_data": "I", "image_base": "W", "section_alignment": "I", "file_alignment": "I",
    "major_os_version": "H", "minor_os_version": "H", "major_image_version": "H",
    "minor_image_version": "H", "major_subsystem_version": "H", "minor_subsystem_version": "H",
    "win32_version": "I", "size_of_image": "I", "size_of_headers": "I", "checksum": "I",
    "subsystem": "H", "dll_characteristics": "H", "size_of_stack_reserve": "W",
    "size_of_stack_commit": "W", "size_of_heap_reserve": "W", "size_of_heap_commit": "W",
    "loader_flags": "I", "number_of_directories": "I",
}  # fmt: skip
_PE32_PLUS_FIELDS = {name: code for name, code in _PE32_FIELDS.items() if name != "base_of_data"}
_PE32_HEADER = struct.Struct("<" + "".join(_PE32_FIELDS.values()).replace("W", "I"))
_PE32_PLUS_HEADER = struct.Struct("<" + "".join(_PE32_PLUS_FIELDS.values()).replace("W", "Q"))
_PE32_PLUS_MAGIC = 0x20B
_OPTIONAL_HEADER_OFFSET = 24  # from the signature
_DIRECTORY_ENTRY = struct.Struct("<II")
_SECTION_ENTRY = struct.Struct("<8sIIII12xI")
_MAX_SECTION_COUNT = 96  # the specification's limit, which also bounds the work on a hostile file
_FILE_DLL = 0x2000
_CLR_INDEX = DIRECTORIES.index("clr")


class Directory(NamedTuple):
    """An entry of the data directory table."""

    address: int
    size: int


class Section(NamedTuple):
    """An entry of the section table. `span` holds those of its bytes that the file has."""

    name: bytes
    virtual_size: int
    address: int
    raw_size: int
    raw_offset: int
    characteristics: int
    span: range

    @property
    def is_executable(self) -> bool:
        """Whether it is marked as executable, or as containing code."""
        return bool(self.characteristics & SECTION_EXECUTABLE)

    @property
    def is_writable(self) -> bool:
        """Whether it is marked as writable."""
        return bool(self.characteristics & SECTION_WRITABLE)


@dataclass(frozen=True, slots=True)
class PEHeaders:
    """The decoded headers of a PE file.

    Attributes:
        offset: The offset of the PE signature.
        fields: The fields of the COFF header and the optional header, by name.
        directories: The data directories by name. Those past `NumberOfRvaAndSizes` are zero.
        sections: The section table's entries, in its order.
        section_table: The bytes of the section table.
        span: The bytes of all the headers.
        clr_directory: The directory of the .NET header. The .NET runtime ignores
            `NumberOfRvaAndSizes`, so this can be set where `directories["clr"]` is zero.
    """

    offset: int
    fields: dict[str, int]
    directories: dict[str, Directory]
    sections: tuple[Section, ...]
    section_table: range
    span: range
    clr_directory: Directory

    @property
    def bits(self) -> int:
        """The size of an address: 32 or 64."""
        return 64 if self.fields["magic"] == _PE32_PLUS_MAGIC else 32

    @property
    def is_dll(self) -> bool:
        """Whether the file is marked as a DLL."""
        return bool(self.fields["characteristics"] & _FILE_DLL)

    @property
    def kind(self) -> str:
        """`.NET`, `64-bit` or `32-bit`."""
        return get_pe_kind(self.fields, self.clr_directory)

    @property
    def sections_end(self) -> int:
        """The declared end of the last section, or else the end of the headers."""
        section_ends = [
            section.raw_offset + section.raw_size
            for section in self.sections
            if section.raw_offset and section.raw_size
        ]
        return max([self.span.stop, *section_ends])

    @property
    def spans(self) -> dict[str, range]:
        """The bytes of each of `fields` and `directories`, by name."""
        return _compute_field_spans(self.offset, self.fields["magic"] == _PE32_PLUS_MAGIC)

    def get_section_entry_span(self, index: int) -> range:
        """Return the bytes of one entry of the section table.

        Args:
            index: The entry's index in `sections`.

        Returns:
            Its 40 bytes.
        """
        return self.section_table[index * _SECTION_ENTRY.size :][: _SECTION_ENTRY.size]


def get_pe_kind(fields: Mapping[str, int], clr_directory: Directory) -> str:
    """Classify a PE. Programs of different kinds have few features in common.

    Args:
        fields: Its header fields.
        clr_directory: The directory of its .NET header.

    Returns:
        `.NET`, `64-bit` or `32-bit`.
    """
    if clr_directory.address:
        return ".NET"
    return "64-bit" if fields["magic"] == _PE32_PLUS_MAGIC else "32-bit"


def parse_pe_headers(data: memoryview) -> PEHeaders | None:
    """Parse a file's PE headers. Damaged headers never raise an error.

    Args:
        data: The file.

    Returns:
        The headers, or None if the file is not a PE.
    """
    offset = int.from_bytes(data[PE_OFFSET_SPAN.start : PE_OFFSET_SPAN.stop], "little")
    if bytes(data[:2]) != b"MZ" or _read_padded(data, offset, 4) != b"PE\0\0":
        return None
    optional_header_offset = offset + _OPTIONAL_HEADER_OFFSET
    magic = int.from_bytes(_read_padded(data, optional_header_offset, 2), "little")
    field_names = _PE32_PLUS_FIELDS if magic == _PE32_PLUS_MAGIC else _PE32_FIELDS
    header = _PE32_PLUS_HEADER if magic == _PE32_PLUS_MAGIC else _PE32_HEADER
    values = header.unpack(_read_padded(data, offset, header.size))
    fields = dict(zip(field_names, values, strict=True))

    table_start = optional_header_offset + fields["size_of_optional_header"]
    section_count = min(fields["number_of_sections"], _MAX_SECTION_COUNT)
    section_table = range(table_start, table_start + _SECTION_ENTRY.size * section_count)
    sections = _parse_sections(data, section_table)

    directories_offset = offset + header.size
    directories = _parse_directories(data, directories_offset, fields["number_of_directories"])
    clr_directory = directories["clr"]
    if fields["number_of_directories"] <= _CLR_INDEX:
        clr_directory = _find_undeclared_clr_directory(data, directories_offset, sections)

    content_start = min(
        (section.span.start for section in sections if section.span), default=len(data)
    )
    headers_end = max(section_table.stop, min(fields["size_of_headers"], content_start))
    span = range(min(headers_end, len(data)))
    return PEHeaders(offset, fields, directories, sections, section_table, span, clr_directory)


def _parse_directories(data: memoryview, offset: int, declared_count: int) -> dict[str, Directory]:
    declared_size = _DIRECTORY_ENTRY.size * min(declared_count, len(DIRECTORIES))
    table = _read_padded(data, offset, declared_size)
    table = table.ljust(_DIRECTORY_ENTRY.size * len(DIRECTORIES), b"\0")
    entries = map(Directory._make, _DIRECTORY_ENTRY.iter_unpack(table))
    return dict(zip(DIRECTORIES, entries, strict=True))


def _parse_sections(data: memoryview, table: range) -> tuple[Section, ...]:
    length = len(data)
    sections = []
    entries = _SECTION_ENTRY.iter_unpack(_read_padded(data, table.start, len(table)))
    for name, virtual_size, address, size, offset, flags in entries:
        span = range(min(offset, length), min(offset + size, length)) if offset else range(0)
        sections.append(
            Section(name.rstrip(b"\0"), virtual_size, address, size, offset, flags, span)
        )
    return tuple(sections)


def _find_undeclared_clr_directory(
    data: memoryview, directories_offset: int, sections: tuple[Section, ...]
) -> Directory:
    """Return the CLR entry past `NumberOfRvaAndSizes`, if it leads to .NET metadata.

    Packers keep code or the section table in those bytes, so a nonzero entry proves nothing.
    """
    directory = _parse_directories(data, directories_offset, len(DIRECTORIES))["clr"]
    metadata_address = int.from_bytes(_read_dword(data, sections, directory.address + 8), "little")
    if directory.address and _read_dword(data, sections, metadata_address) == b"BSJB":
        return directory
    return Directory(0, 0)


def _read_dword(data: memoryview, sections: tuple[Section, ...], address: int) -> bytes:
    """Return the four bytes at a relative virtual address, or none if no section stores them."""
    for section in sections:
        if 0 <= address - section.address < section.raw_size:
            return _read_padded(data, section.raw_offset + address - section.address, 4)
    return b""


def _read_padded(data: memoryview, offset: int, size: int) -> bytes:
    return bytes(data[offset : offset + size]).ljust(size, b"\0")


@lru_cache(maxsize=256)  # most programs have their headers at one of a few offsets
def _compute_field_spans(offset: int, is_pe32_plus: bool) -> dict[str, range]:
    fields = _PE32_PLUS_FIELDS if is_pe32_plus else _PE32_FIELDS
    address_code = "Q" if is_pe32_plus else "I"
    spans = {}
    for name, code in (fields | dict.fromkeys(DIRECTORIES, "Q")).items():
        size = struct.calcsize(code.replace("W", address_code))
        spans[name] = range(offset, offset + size)
        offset += size
    return spans
