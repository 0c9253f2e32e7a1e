"""Features of the DOS, COFF and optional headers.

The entry point, the timestamp and the checksum's value are excluded, because they identify a
collection or the date of a build.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple, override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file, get_pe_metadata
from malsight.parsers.pe.headers import DIRECTORIES, PE_OFFSET_SPAN
from malsight.samples import Sample


class _HeaderFlag(NamedTuple):
    field: str
    bit: int
    description: str


# Each of these features has the name and the value of a header field.
_FIELD_FEATURES = (
    Feature("size_of_code", Scale.SIZE, "declares {} {byte|bytes} of code"),
    Feature("size_of_initialized_data", Scale.SIZE, "declares {} {byte|bytes} of initialised data"),
    Feature(
        "size_of_uninitialized_data", Scale.SIZE, "declares {} {byte|bytes} of uninitialised data"
    ),
    Feature("size_of_image", Scale.SIZE, "takes {} {byte|bytes} in memory"),
    Feature("size_of_headers", Scale.SIZE, "has {} {byte|bytes} of headers"),
    Feature("base_of_code", Scale.SIZE, "its code starts {} {byte|bytes} into its image"),
    Feature("image_base", Scale.ADDRESS, "prefers to load at the address {}"),
    Feature("section_alignment", Scale.SIZE, "aligns its sections in memory to {} {byte|bytes}"),
    Feature("size_of_stack_reserve", Scale.SIZE, "reserves {} {byte|bytes} of stack"),
    Feature("size_of_stack_commit", Scale.SIZE, "commits {} {byte|bytes} of stack"),
    Feature("size_of_heap_reserve", Scale.SIZE, "reserves {} {byte|bytes} of heap"),
    Feature("size_of_heap_commit", Scale.SIZE, "commits {} {byte|bytes} of heap"),
    Feature("number_of_symbols", Scale.SIZE, "declares {} COFF {symbol|symbols}"),
    Feature("subsystem", Scale.COUNT, "has subsystem {}, where 2 is a window and 3 a console"),
    Feature("number_of_sections", Scale.COUNT, "declares {} {section|sections}"),
    Feature("number_of_directories", Scale.COUNT, "declares {} data {directory|directories}"),
    Feature("major_image_version", Scale.COUNT, "has the major image version {}"),
    Feature("minor_image_version", Scale.COUNT, "has the minor image version {}"),
    Feature("major_os_version", Scale.COUNT, "asks for the major Windows version {}"),
    Feature("minor_os_version", Scale.COUNT, "asks for the minor Windows version {}"),
    Feature("major_subsystem_version", Scale.COUNT, "asks for the major subsystem version {}"),
    Feature("minor_subsystem_version", Scale.COUNT, "asks for the minor subsystem version {}"),
)
_FIELD_NAMES = [feature.name for feature in _FIELD_FEATURES]
_SUBSYSTEM_INDEX = _FIELD_NAMES.index("subsystem")
_FLAGS = {
    "relocations_stripped": _HeaderFlag("characteristics", 0, "is marked as having no relocations"),
    "line_numbers_stripped": _HeaderFlag(
        "characteristics", 2, "is marked as having no line numbers"
    ),
    "symbols_stripped": _HeaderFlag("characteristics", 3, "is marked as having no local symbols"),
    "large_addresses": _HeaderFlag("characteristics", 5, "can use addresses above 2 GiB"),
    "bytes_reversed": _HeaderFlag(
        "characteristics", 7, "has the byte-order flag that Borland's linkers set"
    ),
    "word_32": _HeaderFlag("characteristics", 8, "is marked as being for a 32-bit machine"),
    "debug_stripped": _HeaderFlag(
        "characteristics", 9, "is marked as having no debugging information"
    ),
    "dll": _HeaderFlag("characteristics", 13, "is a DLL"),
    "high_entropy_aslr": _HeaderFlag(
        "dll_characteristics", 5, "allows 64-bit address randomisation"
    ),
    "aslr": _HeaderFlag("dll_characteristics", 6, "allows address randomisation"),
    "dep": _HeaderFlag("dll_characteristics", 8, "allows data execution prevention"),
    "no_seh": _HeaderFlag("dll_characteristics", 10, "uses no structured exception handlers"),
    "cfg": _HeaderFlag("dll_characteristics", 14, "has control flow guard"),
    "terminal_server": _HeaderFlag(
        "dll_characteristics", 15, "is marked as aware of terminal servers"
    ),
    "bits_64": _HeaderFlag("magic", 9, "is 64-bit"),
}
_DIRECTORY_NOUNS = {
    "export": "an export directory",
    "import": "an import directory",
    "resource": "a resource directory",
    "exception": "an exception table",
    "certificate": "a signature",
    "relocation": "a relocation table",
    "debug": "a debug directory",
    "tls": "a TLS directory",
    "load_config": "a load configuration",
    "bound_import": "a bound import table",
    "import_address": "an import address table",
    "delay_import": "a delay import directory",
    "clr": "a .NET header",
}
_UNUSED_DIRECTORIES = [name for name in DIRECTORIES if name not in _DIRECTORY_NOUNS]
_ARM_MACHINES = (0x1C0, 0x1C2, 0x1C4, 0xAA64)
# A record stores the subsystem's name, so it cannot distinguish other values from 0.
_NAMED_SUBSYSTEMS = frozenset(range(17)) - {4, 6, 15}
_LINKER_DOS_HEADERS = (
    (0x90, 3, 0, 4, 0, 0xFFFF, 0, 0xB8, 0, 0, 0, 0x40, 0),  # Microsoft and GNU
    (0x50, 2, 0, 4, 15, 0xFFFF, 0, 0xB8, 0, 0, 0, 0x40, 26),  # Borland
    (0x78, 1, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0x40, 0),  # LLVM
    (0x80, 1, 0, 4, 16, 0xFFFF, 0, 0x140, 0, 0, 0, 0x40, 0),  # flat assembler
)
_DOS_FIELDS_SPAN = range(2, 28)


def _create_directory_feature(name: str) -> Feature:
    noun = _DIRECTORY_NOUNS[name]
    _article, _, bare_noun = noun.partition(" ")
    template = f"has {noun} of {{}} {{byte|bytes}}"
    if name == "certificate":
        template += ", which is not verified"
    return Feature(f"{name}_size", Scale.SIZE, template, f"declares no {bare_noun}")


class HeaderExtractor(PEFeatureExtractor):
    """The headers' sizes, versions and flags, and the size of each data directory."""

    name = "header"
    version = 1
    supports_records = True
    disarming_features = ("subsystem", "arm")
    features = (
        *_FIELD_FEATURES,
        *(Feature(name, Scale.FLAG, flag.description) for name, flag in _FLAGS.items()),
        *map(_create_directory_feature, _DIRECTORY_NOUNS),
        Feature(
            "unused_directories",
            Scale.COUNT,
            "fills {} data {directory that has|directories that have} no use",
        ),
        Feature("checksum", Scale.FLAG, "has a checksum"),
        Feature("arm", Scale.FLAG, "is for an Arm processor"),
        Feature("pe_offset", Scale.SIZE, "its PE header starts at offset {}"),
        Feature(
            "odd_dos_fields",
            Scale.COUNT,
            "its DOS header differs from a linker's in {} {field|fields}",
            "its DOS header is a linker's",
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_metadata(sample)
        fields = pe.fields
        directories = pe.directories
        field_values = [fields[name] for name in _FIELD_NAMES]
        if fields["subsystem"] not in _NAMED_SUBSYSTEMS:
            field_values[_SUBSYSTEM_INDEX] = 0
        used_directories = [directories[name] for name in _DIRECTORY_NOUNS]
        return [
            *field_values,
            *[fields[field] >> bit & 1 for field, bit, _ in _FLAGS.values()],
            *[size if address else 0 for address, size in used_directories],
            len([name for name in _UNUSED_DIRECTORIES if any(directories[name])]),
            fields["checksum"] != 0,
            fields["machine"] in _ARM_MACHINES,
            pe.pe_offset,
            _count_unusual_dos_fields(tuple(pe.dos_values)),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        spans = get_pe_file(sample).headers.spans
        flag_fields = [flag.field for flag in _FLAGS.values()]
        return [
            *(Evidence([spans[name]]) for name in (*_FIELD_NAMES, *flag_fields, *_DIRECTORY_NOUNS)),
            Evidence([spans[name] for name in _UNUSED_DIRECTORIES]),
            Evidence([spans["checksum"]]),
            Evidence([spans["machine"]]),
            Evidence([PE_OFFSET_SPAN]),
            Evidence([_DOS_FIELDS_SPAN]),
        ]


def _count_unusual_dos_fields(dos_values: tuple[int, ...]) -> int:
    """Return the number of fields that differ from the most similar linker's DOS header."""
    if dos_values in _LINKER_DOS_HEADERS:
        return 0
    return min(
        list(map(operator.ne, dos_values, linker_values)).count(True)
        for linker_values in _LINKER_DOS_HEADERS
    )
