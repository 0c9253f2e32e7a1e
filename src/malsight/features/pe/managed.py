"""Features of a .NET assembly's names and string literals."""

import re
from collections.abc import Iterator
from typing import override

from malsight.features.feature import Feature, Scale
from malsight.features.name_statistics import compute_name_statistics, define_name_features
from malsight.features.pe.measurement import (
    Measurement,
    MeasuringExtractor,
    divide,
    get_sections_size,
)
from malsight.features.pe.provenance import resembles_product
from malsight.parsers.pe.dotnet import Assembly
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.managed_content import ManagedContent

_FRAMEWORK_PREFIXES = (
    b"System", b"mscorlib", b"netstandard", b"Microsoft.V", b"Microsoft.CS", b"Presentation",
    b"WindowsBase", b"Accessibility",
)  # fmt: skip
_BASE64_RUN = rb"(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{40,}"
_MAX_LITERALS_SIZE = 1 << 18
_METHOD_TABLE = 0x06


class ManagedExtractor(MeasuringExtractor):
    """Signs of obfuscation, and of a program that needs none of its vendor's libraries."""

    name = "managed"
    version = 1
    features = (
        *define_name_features("type", "its .NET type names"),
        *define_name_features("method", "its .NET method names"),
        *define_name_features("assembly", "its .NET assembly names"),
        Feature("namespaces", Scale.COUNT, "has {} top-level .NET {namespace|namespaces}"),
        Feature("name_is_namespace", Scale.FLAG, "its assembly is named after a namespace"),
        Feature("name_in_product", Scale.FLAG, "its assembly's name resembles its product's"),
        Feature("libraries", Scale.COUNT, "uses {} {assembly|assemblies} besides the framework's"),
        Feature("visual_basic", Scale.FLAG, "uses the Visual Basic .NET runtime"),
        Feature("literals_share", Scale.FRACTION, "{} of it is .NET string literals"),
        Feature("base64_share", Scale.FRACTION, "{} of its .NET string literals look like base64"),
        Feature(
            "longest_base64", Scale.SIZE, "its longest base64 literal has {} {character|characters}"
        ),
        Feature("nonzero_share", Scale.FRACTION, "{} of the bytes of its literals are not zero"),
        Feature("space_share", Scale.SMALL_FRACTION, "{} of its literals' characters are spaces"),
        Feature("literals_each", Scale.SIZE, "has {} {byte|bytes} of literals per method"),
        Feature("code_each", Scale.SIZE, "has {} {byte|bytes} of code and data per method"),
    )

    @override
    def iter_measurements(self, pe: PEFileMetadata) -> Iterator[Measurement]:
        if not (pe.assembly and pe.managed_content):
            return
        for value in _iter_name_values(pe, pe.managed_content):
            yield value, pe.managed_content.strings_span
        yield from _iter_literal_measurements(pe, pe.assembly)


def _iter_name_values(pe: PEFileMetadata, content: ManagedContent) -> Iterator[float]:
    def list_texts(kind: str) -> list[bytes]:
        return [name.text for name in content.list_names(kind)]

    yield from compute_name_statistics(list_texts("type")[1:])  # the first is `<Module>`
    yield from compute_name_statistics(list_texts("method"))
    assembly_names = list_texts("assembly")[:1]
    yield from compute_name_statistics(assembly_names)
    assembly_name = b"".join(assembly_names).lower()
    namespaces = {name.partition(b".")[0].lower() for name in list_texts("namespace")} - {b""}
    yield len(namespaces)
    yield assembly_name.partition(b".")[0] in namespaces
    yield resembles_product(assembly_name.decode(errors="replace"), pe.version_info.strings)
    references = list_texts("referenced_assembly")
    yield sum(1 for name in references if not name.startswith(_FRAMEWORK_PREFIXES))
    yield b"Microsoft.VisualBasic" in references


def _iter_literal_measurements(pe: PEFileMetadata, assembly: Assembly) -> Iterator[Measurement]:
    heap_span = assembly.find_stream(b"#US")
    span = heap_span[:_MAX_LITERALS_SIZE]
    text = pe.address_space.read(span.start, len(span)).replace(b"\0", b"")
    run_lengths = [len(run) for run in re.findall(_BASE64_RUN, text)]
    sections_size = get_sections_size(pe)
    yield divide(len(heap_span), sections_size), heap_span
    yield divide(sum(run_lengths), len(text)), span
    yield max(run_lengths, default=0), span
    yield divide(len(text), len(span)), span
    yield divide(text.count(b" "), len(text)), span

    method_count = assembly.row_counts.get(_METHOD_TABLE, 0)
    yield divide(len(heap_span), method_count), heap_span
    mapping = pe.address_space.find_mapping(pe.clr_directory.address)
    code_span = mapping.file_span if mapping else range(0)
    metadata_size = sum(len(stream_span) for _, stream_span in assembly.streams)
    code_size = max(len(code_span) - metadata_size - assembly.resources_size, 0)
    yield divide(code_size, method_count), code_span
