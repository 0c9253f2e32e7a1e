"""Features of .NET metadata."""

from collections.abc import Sequence
from typing import override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.dotnet import Assembly
from malsight.samples import Sample

_FLAG_FEATURES_BY_BIT = {
    0: Feature("il_only", Scale.FLAG, "holds only .NET code"),
    1: Feature("needs_32", Scale.FLAG, "is a .NET program for 32 bits only"),
    3: Feature("strong_name", Scale.FLAG, "has a .NET strong name"),
}
# Each metadata table's feature name and noun, by the table's number.
_TABLES = {
    0x01: ("referenced_types", "referenced .NET {type|types}"),
    0x02: ("types", ".NET {type|types}"),
    0x04: ("fields", ".NET {field|fields}"),
    0x06: ("methods", ".NET {method|methods}"),
    0x08: ("parameters", ".NET {parameter|parameters}"),
    0x0A: ("referenced_members", "referenced .NET {member|members}"),
    0x0C: ("attributes", ".NET {attribute|attributes}"),
    0x17: ("properties", ".NET {property|properties}"),
    0x1A: ("native_modules", ".NET {reference|references} to a native module"),
    0x1C: ("native_imports", ".NET {import|imports} of a native function"),
    0x1D: ("fields_with_stored_data", ".NET {field|fields} with stored data"),
    0x23: ("referenced_assemblies", "referenced .NET {assembly|assemblies}"),
    0x28: ("resources", ".NET {resource|resources}"),
    0x29: ("nested_types", "nested .NET {type|types}"),
    0x2A: ("generic_parameters", "generic .NET {parameter|parameters}"),
}
_SIZE_FEATURES_BY_STREAM = {
    b"#Strings": Feature("names_size", Scale.SIZE, "has {} {byte|bytes} of .NET names"),
    b"#US": Feature("literals_size", Scale.SIZE, "has {} {byte|bytes} of .NET string literals"),
    b"#Blob": Feature("signatures_size", Scale.SIZE, "has {} {byte|bytes} of .NET signatures"),
}
_STANDARD_STREAMS = frozenset((*_SIZE_FEATURES_BY_STREAM, b"#~", b"#GUID"))
_MAX_NAMES_SIZE = 1 << 14
_PRINTABLE_OR_ZERO = bytes([0, *range(32, 127)])


class DotNetExtractor(PEFeatureExtractor):
    """An assembly's flags, table sizes and streams.

    Version 1 reads only a declared CLR directory, so it misses an assembly that
    `NumberOfRvaAndSizes` hides.
    """

    name = "dotnet"
    version = 1
    features = (
        *_FLAG_FEATURES_BY_BIT.values(),
        Feature("resources_size", Scale.SIZE, "has {} {byte|bytes} of .NET resources"),
        Feature("odd_streams", Scale.COUNT, "has {} unusual or repeated .NET {stream|streams}"),
        *(Feature(name, Scale.SIZE, "has {} " + noun) for name, noun in _TABLES.values()),
        *_SIZE_FEATURES_BY_STREAM.values(),
        Feature(
            "name_length",
            Scale.COUNT,
            "its .NET names have {} {character|characters} on average",
            "has no .NET names",
        ),
        Feature(
            "garbled_share",
            Scale.SMALL_FRACTION,
            "{} of the characters of its .NET names are not printable ASCII",
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_file(sample)
        assembly = pe.declared_assembly
        if not assembly:
            return ()
        stream_names = [name for name, _ in assembly.streams]
        names_span = _get_names_span(assembly)
        names = pe.address_space.read(names_span.start, len(names_span))
        return [
            *[assembly.flags >> bit & 1 for bit in _FLAG_FEATURES_BY_BIT],
            assembly.resources_size,
            len(stream_names) - len(_STANDARD_STREAMS.intersection(stream_names)),
            *[assembly.row_counts.get(table, 0) for table in _TABLES],
            *[len(assembly.find_stream(name)) for name in _SIZE_FEATURES_BY_STREAM],
            len(names) // (names.count(0) or 1),
            len(names.translate(None, _PRINTABLE_OR_ZERO)) / (len(names) or 1),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        assembly = get_pe_file(sample).declared_assembly
        if not assembly:
            return ()
        root = Evidence([assembly.root_span])
        return [
            *[Evidence([assembly.header_span])] * (len(_FLAG_FEATURES_BY_BIT) + 1),
            root,
            *[Evidence([assembly.row_counts_span])] * len(_TABLES),
            *[root] * len(_SIZE_FEATURES_BY_STREAM),
            *[Evidence([_get_names_span(assembly)])] * 2,
        ]


def _get_names_span(assembly: Assembly) -> range:
    return assembly.find_stream(b"#Strings")[:_MAX_NAMES_SIZE]
