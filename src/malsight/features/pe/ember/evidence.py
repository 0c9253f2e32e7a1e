"""The bytes and the names behind EMBER2024's PE features."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from malsight.features.extractor import Evidence
from malsight.features.hashing import find_bucket
from malsight.features.pe.ember.definitions import (
    DIRECTORY_NAMES,
    DLL_FLAGS,
    ENTRY_BUCKET_COUNT,
    EXPORT_BUCKET_COUNT,
    FILE_FLAGS,
    IMPORT_BUCKET_COUNT,
    LIBRARY_BUCKET_COUNT,
    PE_FEATURES,
    RICH_BUCKET_COUNT,
    SECTION_BUCKET_COUNT,
)
from malsight.features.pe.ember.values import list_rich_items
from malsight.parsers.pe.ember.accelerated_pe import AcceleratedPE
from malsight.parsers.pe.ember.file_fields import (
    compute_pe_fields,
    get_certificate_span,
    get_overlay_span,
    get_section_span,
    group_warnings,
    list_exports,
    list_imports,
)
from malsight.parsers.pe.ember.schema import (
    COFF_FIELDS,
    DOS_HEADER_FIELDS,
    OPTIONAL_FIELDS,
    EmberSection,
    EmberSections,
)
from malsight.parsers.pe.ember.warning_classes import WARNING_CLASSES

_RICH_HEADER_OFFSET = 0x80
_MAX_WARNING_COUNT = 8

type _Token = tuple[str, range]
"""A name as EMBER2024 hashes it, and the bytes that it stands for."""


def find_pe_evidence(pe: AcceleratedPE) -> list[Evidence]:
    """Find the evidence of `PE_FEATURES`.

    Args:
        pe: The result of `open_pe`.

    Returns:
        One item for each feature. A hashed feature names the file's tokens in its bucket.
    """
    fields, byte_counts = compute_pe_fields(pe)
    exports = [(name, _get_name_span(symbol)) for name, symbol in list_exports(pe)]
    signature = Evidence([get_certificate_span(pe)])
    warnings = group_warnings(pe, byte_counts)
    return [
        *_find_header_evidence(pe),
        *_find_section_evidence(pe, fields.section),
        *_find_import_evidence(pe),
        _merge_tokens(exports),
        *_group_by_bucket(exports, EXPORT_BUCKET_COUNT),
        *_find_directory_evidence(pe),
        *_find_rich_evidence(pe),
        *(signature for feature in PE_FEATURES if feature.name.startswith("signature.")),
        *(Evidence(names=warnings.get(name, [])[:_MAX_WARNING_COUNT]) for name in WARNING_CLASSES),
        Evidence(names=list(warnings)),
    ]


def _merge_tokens(tokens: list[_Token]) -> Evidence:
    spans = dict.fromkeys(span for _, span in tokens)
    names = dict.fromkeys(name for name, _ in tokens if name)
    return Evidence(list(spans), list(names))


def _group_by_bucket(tokens: Iterable[_Token], bucket_count: int) -> list[Evidence]:
    buckets = defaultdict[int, list[_Token]](list)
    for name, span in tokens:
        buckets[find_bucket(name, bucket_count)].append((name, span))
    return [_merge_tokens(buckets[index]) for index in range(bucket_count)]


def _get_name_span(symbol: Any) -> range:
    offset = getattr(symbol, "name_offset", None)
    return range(offset, offset + len(symbol.name)) if offset else range(0)


def _locate_field(structure: Any, name: str) -> Evidence:
    """Return the bytes of one field of a pefile structure."""
    start = structure.get_field_relative_offset(name)
    offsets = [structure.get_field_relative_offset(keys[0]) for keys in structure.__keys__]
    stop = min((offset for offset in offsets if offset > start), default=structure.sizeof())
    base = structure.get_file_offset()
    return Evidence([range(base + start, base + stop)])


def _find_header_evidence(pe: AcceleratedPE) -> list[Evidence]:
    coff = pe.FILE_HEADER
    optional = pe.OPTIONAL_HEADER
    machine = _locate_field(coff, "Machine")
    subsystem = _locate_field(optional, "Subsystem")
    return [
        *(_locate_field(coff, name) for name in COFF_FIELDS.values()),
        machine,
        subsystem,
        *(_locate_field(optional, name) for name in OPTIONAL_FIELDS.values()),
        *[_locate_field(coff, "Characteristics")] * len(FILE_FLAGS),
        *[_locate_field(optional, "DllCharacteristics")] * len(DLL_FLAGS),
        *(_locate_field(pe.DOS_HEADER, name) for name in DOS_HEADER_FIELDS),
    ]


def _find_section_evidence(pe: AcceleratedPE, fields: EmberSections) -> list[Evidence]:
    sections = list(zip(fields.sections, map(get_section_span, pe.sections), strict=True))
    tokens = [(section.name, span) for section, span in sections]
    flag_tokens = [
        (f"{section.name}:{flag}", span) for section, span in sections for flag in section.props
    ]
    entry_span = dict(tokens).get(fields.entry, range(0))
    overlay_span = get_overlay_span(pe)
    overlay = fields.overlay
    overlay_section = EmberSection("", overlay.size, overlay.entropy, 0, overlay.size_ratio, 0, [])
    regions = [*sections, (overlay_section, overlay_span)]
    subsets = [
        sections,
        [item for item in sections if not item[0].size],
        [item for item in sections if not item[0].name],
        [item for item in sections if {"MEM_READ", "MEM_EXECUTE"}.issubset(item[0].props)],
        [item for item in sections if "MEM_WRITE" in item[0].props],
        [max(regions, key=lambda item: item[0].entropy)],
        [],
        [max(regions, key=lambda item: item[0].size_ratio)],
        [],
        sorted(sections, key=lambda item: item[0].vsize_ratio)[-1:],
        [],
    ]
    return [
        *(_merge_tokens([(section.name, span) for section, span in subset]) for subset in subsets),
        *_group_by_bucket(tokens, SECTION_BUCKET_COUNT) * 3,
        *_group_by_bucket(flag_tokens, SECTION_BUCKET_COUNT),
        *_group_by_bucket([(fields.entry, entry_span)], ENTRY_BUCKET_COUNT),
        *[Evidence([overlay_span])] * 3,
    ]


def _find_import_evidence(pe: AcceleratedPE) -> list[Evidence]:
    functions = [
        (f"{library.lower()}:{name}", _get_name_span(symbol))
        for library, symbols in list_imports(pe).items()
        for name, symbol in symbols
    ]
    libraries = [
        (
            descriptor.dll.decode().lower(),
            _get_rva_span(pe, descriptor.struct.Name, len(descriptor.dll)),
        )
        for descriptor in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
    ]
    return [
        _merge_tokens(functions),
        _merge_tokens(libraries),
        *_group_by_bucket(libraries, LIBRARY_BUCKET_COUNT),
        *_group_by_bucket(functions, IMPORT_BUCKET_COUNT),
    ]


def _get_rva_span(pe: AcceleratedPE, rva: int, size: int) -> range:
    section = pe.get_section_by_rva(rva)
    offset = section.get_offset_from_rva(rva) if section else rva
    return range(offset, offset + size)


def _find_directory_evidence(pe: AcceleratedPE) -> list[Evidence]:
    entries = dict(zip(DIRECTORY_NAMES, pe.OPTIONAL_HEADER.DATA_DIRECTORY, strict=False))
    fields = [(name, field) for name in DIRECTORY_NAMES for field in ("Size", "VirtualAddress")]
    fields += [("BASERELOC", "VirtualAddress"), ("LOAD_CONFIG", "VirtualAddress")]
    return [
        _locate_field(entries[name], field) if name in entries else Evidence()
        for name, field in fields
    ]


def _find_rich_evidence(pe: AcceleratedPE) -> list[Evidence]:
    first_offset = _RICH_HEADER_OFFSET + 16
    buckets: list[list[_Token]] = [[] for _ in range(RICH_BUCKET_COUNT)]
    items = list_rich_items(pe.rich_values)
    for index, (token, _) in enumerate(items):
        product, build = divmod(int(token), 1 << 16)
        offset = first_offset + 8 * index
        buckets[find_bucket(token, RICH_BUCKET_COUNT)].append(
            (f"product {product} build {build}", range(offset, offset + 8))
        )
    whole_header = Evidence([range(first_offset, first_offset + 8 * len(items))])
    return [whole_header, *map(_merge_tokens, buckets)]
