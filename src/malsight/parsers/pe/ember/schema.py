"""The PE fields of an EMBER2024 record. Each is empty for a file that is not a PE."""

from typing import Annotated, TypedDict

from msgspec import Meta, Struct

# msgspec reads these aliases at run time. The bounds keep each value finite as a float32.
Number = Annotated[float, Meta(ge=-(2.0**65), le=2.0**65)]
UInt32 = Annotated[int, Meta(ge=0, lt=1 << 32)]

COFF_FIELDS = {
    "timestamp": "TimeDateStamp",
    "number_of_sections": "NumberOfSections",
    "number_of_symbols": "NumberOfSymbols",
    "sizeof_optional_header": "SizeOfOptionalHeader",
    "pointer_to_symbol_table": "PointerToSymbolTable",
}
"""Maps a record's key to the specification's name, in the order of the feature vector."""
OPTIONAL_FIELDS = {
    "major_image_version": "MajorImageVersion",
    "minor_image_version": "MinorImageVersion",
    "major_linker_version": "MajorLinkerVersion",
    "minor_linker_version": "MinorLinkerVersion",
    "major_operating_system_version": "MajorOperatingSystemVersion",
    "minor_operating_system_version": "MinorOperatingSystemVersion",
    "major_subsystem_version": "MajorSubsystemVersion",
    "minor_subsystem_version": "MinorSubsystemVersion",
    "sizeof_code": "SizeOfCode",
    "sizeof_headers": "SizeOfHeaders",
    "sizeof_image": "SizeOfImage",
    "sizeof_initialized_data": "SizeOfInitializedData",
    "sizeof_uninitialized_data": "SizeOfUninitializedData",
    "sizeof_stack_reserve": "SizeOfStackReserve",
    "sizeof_stack_commit": "SizeOfStackCommit",
    "sizeof_heap_reserve": "SizeOfHeapReserve",
    "sizeof_heap_commit": "SizeOfHeapCommit",
    "address_of_entrypoint": "AddressOfEntryPoint",
    "base_of_code": "BaseOfCode",
    "image_base": "ImageBase",
    "section_alignment": "SectionAlignment",
    "checksum": "CheckSum",
    "number_of_rvas_and_sizes": "NumberOfRvaAndSizes",
}
"""The same for the optional header."""
DOS_HEADER_FIELDS = (
    "e_magic", "e_cblp", "e_cp", "e_crlc", "e_cparhdr", "e_minalloc", "e_maxalloc", "e_ss", "e_sp",
    "e_csum", "e_ip", "e_cs", "e_lfarlc", "e_ovno", "e_oemid", "e_oeminfo", "e_lfanew",
)  # fmt: skip

_CoffHeader = TypedDict(  # type: ignore[misc]
    "_CoffHeader",
    dict.fromkeys(COFF_FIELDS, Number) | {"machine": str, "characteristics": list[str]},
)
_OptionalHeader = TypedDict(  # type: ignore[misc]
    "_OptionalHeader",
    dict.fromkeys(OPTIONAL_FIELDS, Number) | {"subsystem": str, "dll_characteristics": list[str]},
)
_DosHeader = TypedDict("_DosHeader", dict.fromkeys(DOS_HEADER_FIELDS, Number))  # type: ignore[misc]


class EmberHeaders(Struct, gc=False):
    """The three headers, each by the keys of a record."""

    coff: _CoffHeader | None = None
    optional: _OptionalHeader | None = None
    dos: _DosHeader | None = None


class EmberSection(Struct, gc=False):
    """One section. `name` is in lower case, and `props` names its flags."""

    name: str
    size: Number
    entropy: Number
    vsize: Number
    size_ratio: Number
    vsize_ratio: Number
    props: list[str]


class EmberOverlay(Struct, frozen=True, gc=False):
    """The bytes after the last section or directory. They include the certificate table."""

    size: Number = 0
    size_ratio: Number = 0
    entropy: Number = 0


class EmberSections(Struct, gc=False):
    """The sections in the order of their addresses, and the name of the entry point's section."""

    entry: str = ""
    sections: list[EmberSection] = []
    overlay: EmberOverlay = EmberOverlay()


class EmberDirectory(Struct, gc=False):
    """A data directory. The first item of a list has only the two flags instead."""

    name: str = ""
    size: Number = 0
    virtual_address: Number = 0
    has_relocs: Number = 0
    has_dynamic_relocs: Number = 0


class EmberSignatures(Struct, gc=False):
    """A summary of the Authenticode signatures, in the order of the feature vector."""

    num_certs: Number = 0
    self_signed: Number = 0
    empty_program_name: Number = 0
    no_countersigner: Number = 0
    parse_error: Number = 0
    chain_max_depth: Number = 0
    latest_signing_time: Number = 0
    signing_time_diff: Number = 0


class EmberPEFields(Struct, gc=False):
    """All the PE fields of a record."""

    header: EmberHeaders
    section: EmberSections
    imports: dict[str, list[str]]
    exports: list[str]
    datadirectories: list[EmberDirectory]
    richheader: list[UInt32]
    authenticode: EmberSignatures
    pefilewarnings: list[str]
