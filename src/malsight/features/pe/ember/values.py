"""Converts the PE fields of a record to EMBER2024's values. All are 0 for other file types."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import astuple

from malsight.features.hashing import count_tokens, sum_signed_weights
from malsight.features.pe.ember.definitions import (
    DIRECTORY_NAMES,
    DLL_FLAGS,
    ENTRY_BUCKET_COUNT,
    EXPORT_BUCKET_COUNT,
    FILE_FLAGS,
    IMPORT_BUCKET_COUNT,
    LIBRARY_BUCKET_COUNT,
    MACHINES,
    PE_FEATURES,
    RICH_BUCKET_COUNT,
    SECTION_BUCKET_COUNT,
    SUBSYSTEMS,
)
from malsight.parsers.pe.ember.schema import (
    COFF_FIELDS,
    DOS_HEADER_FIELDS,
    OPTIONAL_FIELDS,
    EmberDirectory,
    EmberPEFields,
    EmberSections,
)
from malsight.parsers.pe.ember.warning_classes import WARNING_CLASSES

_MACHINE_CATEGORIES = {f"IMAGE_FILE_MACHINE_{name}": index for index, name in enumerate(MACHINES)}
_SUBSYSTEM_CATEGORIES = {f"IMAGE_SUBSYSTEM_{name}": index for index, name in enumerate(SUBSYSTEMS)}


def compute_pe_values(fields: EmberPEFields) -> list[float]:
    """Compute the values of `PE_FEATURES`.

    Args:
        fields: From a record, or from a file.

    Returns:
        One value for each feature.
    """
    headers = fields.header
    if not (headers.coff and headers.optional and headers.dos):
        return [0.0] * len(PE_FEATURES)
    warnings = set(fields.pefilewarnings)
    return [
        *_compute_header_values(headers.coff, headers.optional, headers.dos),
        *_compute_section_values(fields.section),
        *_compute_import_values(fields.imports),
        # EMBER2024 takes the length of the hashed vector for the number of exports.
        EXPORT_BUCKET_COUNT if fields.exports else 0,
        *sum_signed_weights([(name, 1) for name in fields.exports], EXPORT_BUCKET_COUNT),
        *_compute_directory_values(fields.datadirectories),
        len(fields.richheader) // 2,
        *sum_signed_weights(list_rich_items(fields.richheader), RICH_BUCKET_COUNT),
        *astuple(fields.authenticode),
        *[name in warnings for name in WARNING_CLASSES],
        len(fields.pefilewarnings),
    ]


def list_rich_items(values: Sequence[int]) -> list[tuple[str, int]]:
    """Pair the values of a Rich header.

    Args:
        values: Identifiers and counts, alternating.

    Returns:
        The token and the count of each tool.
    """
    return list(zip(map(str, values[::2]), values[1::2], strict=False))


def _compute_header_values(
    coff: Mapping[str, Any], optional: Mapping[str, Any], dos: Mapping[str, Any]
) -> list[float]:
    return [
        *[coff[key] for key in COFF_FIELDS],
        _MACHINE_CATEGORIES.get(coff["machine"], 0),
        _SUBSYSTEM_CATEGORIES.get(optional["subsystem"], 0),
        *[optional[key] for key in OPTIONAL_FIELDS],
        *[flag in coff["characteristics"] for flag in FILE_FLAGS],
        *[flag in optional["dll_characteristics"] for flag in DLL_FLAGS],
        *[dos[key] for key in DOS_HEADER_FIELDS],
    ]


def _compute_section_values(fields: EmberSections) -> list[float]:
    sections = fields.sections
    overlay = fields.overlay
    # EMBER2024 includes a 0 in each list, so its three minimums are always 0.
    entropies = [0, overlay.entropy, *(section.entropy for section in sections)]
    size_ratios = [0, overlay.size_ratio, *(section.size_ratio for section in sections)]
    vsize_ratios = [0, *(section.vsize_ratio for section in sections)]
    values: list[float] = [
        len(sections),
        sum(1 for section in sections if not section.size),
        sum(1 for section in sections if not section.name),
        sum(1 for section in sections if {"MEM_READ", "MEM_EXECUTE"}.issubset(section.props)),
        sum(1 for section in sections if "MEM_WRITE" in section.props),
    ]
    for numbers in (entropies, size_ratios, vsize_ratios):
        values += [max(numbers), min(numbers)]
    for items in (
        [(section.name, section.size) for section in sections],
        [(section.name, section.vsize) for section in sections],
        [(section.name, section.entropy) for section in sections],
        [(f"{section.name}:{flag}", 1) for section in sections for flag in section.props],
    ):
        values += sum_signed_weights(items, SECTION_BUCKET_COUNT)
    values += sum_signed_weights([(fields.entry, 1)], ENTRY_BUCKET_COUNT)
    return [*values, overlay.size, overlay.size_ratio, overlay.entropy]


def _compute_import_values(imports: Mapping[str, Sequence[str]]) -> list[float]:
    libraries = {library.lower() for library in imports}
    functions = []
    for library, names in imports.items():
        prefix = f"{library.lower()}:"
        functions += [prefix + name for name in names]
    return [
        len(functions),
        len(libraries),
        *count_tokens(libraries, LIBRARY_BUCKET_COUNT),
        *count_tokens(functions, IMPORT_BUCKET_COUNT),
    ]


def _compute_directory_values(entries: Sequence[EmberDirectory]) -> list[float]:
    # EMBER2024 skips the last directory that a file has.
    entries_by_name = {entry.name: entry for entry in entries[1:-1]}
    absent_entry = EmberDirectory()
    values = []
    for name in DIRECTORY_NAMES:
        entry = entries_by_name.get(name, absent_entry)
        values += [entry.size, entry.virtual_address]
    flags = entries[0] if entries else absent_entry
    return [*values, flags.has_relocs, flags.has_dynamic_relocs]
