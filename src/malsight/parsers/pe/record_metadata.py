"""The metadata of a PE file in an EMBER2024 record."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, TypedDict, override

from msgspec import Meta, Raw, Struct

from malsight.parsers.pe.headers import DIRECTORIES, Directory
from malsight.parsers.pe.imports import MAX_EXPORT_COUNT, ORDINAL_PREFIX
from malsight.parsers.pe.metadata import DOS_FIELDS, PEMetadata, SectionMetadata

# msgspec reads these aliases at run time.
Unsigned = Annotated[int, Meta(ge=0)]
UInt32 = Annotated[int, Meta(ge=0, lt=1 << 32)]

_IRREGULAR_KEYS = {
    "major_os_version": "major_operating_system_version",
    "minor_os_version": "minor_operating_system_version",
    "entry_point": "address_of_entrypoint",
    "number_of_directories": "number_of_rvas_and_sizes",
}
# The key in a record of each numeric field of the optional header.
_OPTIONAL_HEADER_KEYS = {
    name: _IRREGULAR_KEYS.get(name, name.replace("size_of", "sizeof"))
    for name in (
        "magic", "major_image_version", "minor_image_version", "major_linker_version",
        "minor_linker_version", "major_subsystem_version", "minor_subsystem_version",
        "size_of_code", "size_of_headers", "size_of_image", "size_of_initialized_data",
        "size_of_uninitialized_data", "size_of_stack_reserve", "size_of_stack_commit",
        "size_of_heap_reserve", "size_of_heap_commit", "base_of_code", "image_base",
        "section_alignment", "checksum", *_IRREGULAR_KEYS,
    )
}  # fmt: skip
_MACHINES = {
    "UNKNOWN": 0, "I386": 0x14C, "AMD64": 0x8664, "IA64": 0x200, "ARM": 0x1C0, "THUMB": 0x1C2,
    "ARMNT": 0x1C4, "ARM64": 0xAA64,
}  # fmt: skip
_OTHER_MACHINE = 1
_SUBSYSTEMS = {
    "NATIVE": 1, "WINDOWS_GUI": 2, "WINDOWS_CUI": 3, "OS2_CUI": 5, "POSIX_CUI": 7,
    "NATIVE_WINDOWS": 8, "WINDOWS_CE_GUI": 9, "EFI_APPLICATION": 10, "EFI_BOOT_SERVICE_DRIVER": 11,
    "EFI_RUNTIME_DRIVER": 12, "EFI_ROM": 13, "XBOX": 14, "WINDOWS_BOOT_APPLICATION": 16,
}  # fmt: skip
_FILE_FLAG_BITS = {
    "RELOCS_STRIPPED": 0, "EXECUTABLE_IMAGE": 1, "LINE_NUMS_STRIPPED": 2, "LOCAL_SYMS_STRIPPED": 3,
    "LARGE_ADDRESS_AWARE": 5, "BYTES_REVERSED_LO": 7, "32BIT_MACHINE": 8, "DEBUG_STRIPPED": 9,
    "DLL": 13,
}  # fmt: skip
_DLL_FLAG_BITS = {
    "HIGH_ENTROPY_VA": 5, "DYNAMIC_BASE": 6, "NX_COMPAT": 8, "NO_SEH": 10, "GUARD_CF": 14,
    "TERMINAL_SERVER_AWARE": 15,
}  # fmt: skip
_SECTION_FLAG_BITS = {
    "CNT_CODE": 5, "CNT_INITIALIZED_DATA": 6, "MEM_SHARED": 28, "MEM_EXECUTE": 29,
    "MEM_READ": 30, "MEM_WRITE": 31,
}  # fmt: skip

_OptionalHeader = TypedDict(  # type: ignore[misc]
    "_OptionalHeader",
    dict.fromkeys(_OPTIONAL_HEADER_KEYS.values(), Unsigned)
    | {"subsystem": str, "dll_characteristics": list[str]},
)
_DosHeader = TypedDict(  # type: ignore[misc]
    "_DosHeader", dict.fromkeys((*DOS_FIELDS, "e_lfanew"), UInt32)
)


class _CoffHeader(Struct, gc=False):
    timestamp: UInt32
    machine: str
    number_of_sections: UInt32
    number_of_symbols: UInt32
    characteristics: list[str]


class _HeaderFields(Struct, gc=False):
    coff: _CoffHeader | None = None
    optional: _OptionalHeader | None = None
    dos: _DosHeader | None = None


class _SectionEntry(Struct, gc=False):
    name: str
    size: UInt32
    entropy: Annotated[float, Meta(ge=0, le=8.001)]
    vsize: UInt32
    props: list[str]


class _SectionFields(Struct, gc=False):
    sections: list[_SectionEntry] = []


class _DirectoryEntry(Struct, gc=False):
    name: str = ""
    size: UInt32 = 0
    virtual_address: UInt32 = 0


class PERecordFields(Struct, gc=False):
    """The fields of a record that describe a PE. They are empty for other file types."""

    header: _HeaderFields
    section: _SectionFields
    imports: dict[str, list[str]]
    exports: list[Raw]
    datadirectories: list[_DirectoryEntry]
    richheader: list[UInt32]


class PERecordMetadata(PEMetadata):
    """The metadata of a PE, converted from a record's names to malsight's."""

    def __init__(
        self, record: PERecordFields, fields: Mapping[str, int], dos_header: Mapping[str, int]
    ) -> None:
        self._record = record
        self._dos_header = dos_header
        self.fields = fields
        self.pe_offset = dos_header["e_lfanew"]
        entries = [
            Directory(entry.virtual_address, entry.size)
            for entry in record.datadirectories
            if entry.name
        ]
        entries += [Directory(0, 0)] * len(DIRECTORIES)
        self.directories = dict(zip(DIRECTORIES, entries, strict=False))
        self.clr_directory = self.directories["clr"]

    @property
    @override
    def dos_values(self) -> Sequence[int]:
        return [self._dos_header[name] for name in DOS_FIELDS]

    @cached_property
    @override
    def sections(self) -> Sequence[SectionMetadata]:
        return [
            SectionMetadata(
                entry.name, entry.size, entry.vsize, _encode_flags(entry.props, _SECTION_FLAG_BITS)
            )
            for entry in self._record.section.sections
        ]

    @property
    @override
    def section_entropies(self) -> Sequence[float]:
        return [entry.entropy for entry in self._record.section.sections]

    @cached_property
    @override
    def imports(self) -> Mapping[bytes, Sequence[bytes]]:
        imports = {}
        for library, functions in self._record.imports.items():
            name = library.encode()
            joined_functions = (
                "\0".join(functions).encode().replace(name + b":ordinal", ORDINAL_PREFIX)
            )
            imports[name] = joined_functions.split(b"\0") if joined_functions else []
        return imports

    @property
    @override
    def export_count(self) -> int:
        return min(len(self._record.exports), MAX_EXPORT_COUNT)

    @property
    @override
    def rich_values(self) -> Sequence[int]:
        return self._record.richheader


def parse_pe_record(record: PERecordFields) -> PERecordMetadata | None:
    """Convert the PE fields of a record.

    Args:
        record: A decoded record.

    Returns:
        The metadata, or None if the record lacks one of the headers.
    """
    header = record.header
    if not (header.coff and header.optional and header.dos):
        return None
    return PERecordMetadata(record, _convert_fields(header.coff, header.optional), header.dos)


def _convert_fields(coff: _CoffHeader, optional: Mapping[str, Any]) -> dict[str, int]:
    machine = coff.machine.removeprefix("IMAGE_FILE_MACHINE_")
    subsystem = optional["subsystem"].removeprefix("IMAGE_SUBSYSTEM_")
    return {name: optional[key] for name, key in _OPTIONAL_HEADER_KEYS.items()} | {
        "timestamp": coff.timestamp,
        "number_of_sections": coff.number_of_sections,
        "number_of_symbols": coff.number_of_symbols,
        "machine": _MACHINES.get(machine, _OTHER_MACHINE),
        "subsystem": _SUBSYSTEMS.get(subsystem, 0),
        "characteristics": _encode_flags(coff.characteristics, _FILE_FLAG_BITS),
        "dll_characteristics": _encode_flags(optional["dll_characteristics"], _DLL_FLAG_BITS),
    }


def _encode_flags(names: Sequence[str], bits_by_name: Mapping[str, int]) -> int:
    return sum([1 << bits_by_name[name] for name in bits_by_name.keys() & names])
