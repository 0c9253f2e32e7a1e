"""Computes the PE fields of an EMBER2024 record from a file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pefile

from malsight.arrays import Ints
from malsight.parsers.entropy import compute_entropies, compute_histogram
from malsight.parsers.pe.ember.accelerated_pe import AcceleratedPE
from malsight.parsers.pe.ember.schema import (
    COFF_FIELDS,
    DOS_HEADER_FIELDS,
    OPTIONAL_FIELDS,
    EmberDirectory,
    EmberHeaders,
    EmberOverlay,
    EmberPEFields,
    EmberSection,
    EmberSections,
    EmberSignatures,
)
from malsight.parsers.pe.ember.warning_classes import classify_warnings

_EXECUTABLE_FLAG = 0x20000000
_CERTIFICATE_DIRECTORY_INDEX = 4
_CERTIFICATE_HEADER = struct.Struct("<IHH")  # length, revision and type
_CERTIFICATE_REVISION = 0x200
_PKCS_SIGNED_DATA = 2
_MAX_ZERO_FRACTION = 0.5
_MAX_BYTE_FRACTION = 0.15


@contextmanager
def open_pe(data: bytes) -> Iterator[AcceleratedPE | None]:
    """Parse a file as EMBER2024 does. pefile decides whether it is a PE.

    Args:
        data: The whole file.

    Yields:
        The parsed file, or None if it is not a PE.
    """
    pe = None
    if data.startswith(b"MZ"):
        with suppress(Exception):  # pefile raises errors of many types for damaged headers
            pe = AcceleratedPE(data)
    try:
        yield pe
    finally:
        if pe is not None:
            pe.close()


def compute_pe_fields(pe: AcceleratedPE) -> tuple[EmberPEFields, Ints]:
    """Compute the PE fields of a record.

    Args:
        pe: The result of `open_pe`.

    Returns:
        The fields, and the whole file's byte histogram, which is a by-product.
    """
    spans = [*map(get_section_span, pe.sections), get_overlay_span(pe), range(len(pe.__data__))]
    counts = _count_span_bytes(pe.__data__, spans)
    fields = EmberPEFields(
        _convert_headers(pe),
        _convert_sections(pe, compute_entropies(counts[:-1]).tolist(), len(spans[-2])),
        {library: [name for name, _ in symbols] for library, symbols in list_imports(pe).items()},
        [name for name, _ in list_exports(pe)],
        _convert_directories(pe),
        pe.rich_values,
        _summarize_certificate_table(pe),
        sorted(group_warnings(pe, counts[-1])),
    )
    return fields, counts[-1]


def get_section_span(section: Any) -> range:
    """Return the file offsets that pefile takes as a section's data.

    Args:
        section: One of pefile's sections.

    Returns:
        A range within the file.
    """
    start = section.get_PointerToRawData_adj()
    return range(len(section.pe.__data__))[start : start + section.SizeOfRawData]


def get_overlay_span(pe: AcceleratedPE) -> range:
    """Return the file offsets that pefile takes as the overlay.

    Args:
        pe: The result of `open_pe`.

    Returns:
        A range within the file, which is empty if there is no overlay.
    """
    start = pe.get_overlay_data_start_offset()
    return range(0) if start is None else range(start, len(pe.__data__))


def get_certificate_span(pe: AcceleratedPE) -> range:
    """Return the file offsets of the certificate table, if signify would read it.

    Args:
        pe: The result of `open_pe`.

    Returns:
        A range within the file, which is empty if the table is absent or out of bounds.
    """
    directories = pe.OPTIONAL_HEADER.DATA_DIRECTORY
    if pe.PE_TYPE is None or len(directories) <= _CERTIFICATE_DIRECTORY_INDEX:
        return range(0)
    entry = directories[_CERTIFICATE_DIRECTORY_INDEX]
    header_end = pe.OPTIONAL_HEADER.get_file_offset() + pe.FILE_HEADER.SizeOfOptionalHeader
    span = range(entry.VirtualAddress, entry.VirtualAddress + entry.Size)
    is_declared = entry.get_file_offset() + entry.sizeof() <= header_end
    if is_declared and header_end <= span.start and span.stop <= len(pe.__data__):
        return span
    return range(0)


def list_imports(pe: AcceleratedPE) -> dict[str, list[tuple[str, Any]]]:
    """List the imports. A library that is listed twice keeps only its last functions.

    Args:
        pe: The result of `open_pe`.

    Returns:
        For each library, each function's name in a record, with pefile's symbol.
    """
    imports = {}
    for descriptor in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ()):
        library = descriptor.dll.decode()
        imports[library] = _convert_symbols(descriptor.imports, f"{library}:")
    return imports


def list_exports(pe: AcceleratedPE) -> list[tuple[str, Any]]:
    """List the exports.

    Args:
        pe: The result of `open_pe`.

    Returns:
        Each function's name in a record, with pefile's symbol.
    """
    directory = getattr(pe, "DIRECTORY_ENTRY_EXPORT", None)
    return _convert_symbols(directory.symbols, "") if directory else []


def group_warnings(pe: AcceleratedPE, byte_counts: Ints) -> dict[str, list[str]]:
    """Group the warnings that a full parse with pefile gives.

    Args:
        pe: The result of `open_pe`.
        byte_counts: The whole file's byte histogram.

    Returns:
        The warnings by their class in a record.
    """
    fractions = byte_counts / len(pe.__data__)
    is_frequent = fractions > _MAX_BYTE_FRACTION
    is_frequent[0] = fractions[0] > _MAX_ZERO_FRACTION
    byte_warnings = [
        f"Byte 0x{byte:02x} makes up {fractions[byte]:.1%} of the file"
        for byte in np.flatnonzero(is_frequent)
    ]
    return classify_warnings([*byte_warnings, *pe.get_warnings()])


def _convert_symbols(symbols: list[Any], ordinal_prefix: str) -> list[tuple[str, Any]]:
    return [
        (
            symbol.name.decode() if symbol.name else f"{ordinal_prefix}ordinal{symbol.ordinal}",
            symbol,
        )
        for symbol in symbols
    ]


def _count_span_bytes(data: bytes, spans: list[range]) -> Ints:
    """Return each span's histogram, and count each byte once however many spans overlap."""
    offsets = sorted({0, *(span.start for span in spans), *(span.stop for span in spans)})
    prefix_counts = {0: np.zeros(256, np.intp)}
    for start, stop in pairwise(offsets):
        prefix_counts[stop] = prefix_counts[start] + compute_histogram(memoryview(data)[start:stop])
    return np.array([prefix_counts[span.stop] - prefix_counts[span.start] for span in spans])


def _list_flags(value: int, flags: list[tuple[str, int]], prefix: str) -> list[str]:
    """Return the name of each flag that shares any bit with `value`, as pefile does."""
    return [name.removeprefix(prefix) for name, mask in flags if value & mask]


def _convert_headers(pe: AcceleratedPE) -> EmberHeaders:
    coff: Any = {key: getattr(pe.FILE_HEADER, name) for key, name in COFF_FIELDS.items()}
    coff["machine"] = pefile.MACHINE_TYPE.get(pe.FILE_HEADER.Machine, "")
    coff["characteristics"] = _list_flags(
        pe.FILE_HEADER.Characteristics, pefile.image_characteristics, "IMAGE_FILE_"
    )
    header = pe.OPTIONAL_HEADER
    optional: Any = {key: getattr(header, name) for key, name in OPTIONAL_FIELDS.items()}
    optional["subsystem"] = pefile.SUBSYSTEM_TYPE.get(header.Subsystem, "")
    optional["dll_characteristics"] = _list_flags(
        header.DllCharacteristics, pefile.dll_characteristics, "IMAGE_DLLCHARACTERISTICS_"
    )
    dos: Any = {name: getattr(pe.DOS_HEADER, name) for name in DOS_HEADER_FIELDS}
    return EmberHeaders(coff, optional, dos)


def _convert_sections(
    pe: AcceleratedPE, span_entropies: list[float], overlay_size: int
) -> EmberSections:
    file_size = len(pe.__data__)
    sections = [
        EmberSection(
            name=_decode_section_name(section),
            size=section.SizeOfRawData,
            entropy=entropy,
            vsize=section.Misc_VirtualSize,
            size_ratio=section.SizeOfRawData / file_size,
            vsize_ratio=section.SizeOfRawData / max(section.Misc_VirtualSize, 1),
            props=_list_flags(
                section.Characteristics, pefile.section_characteristics, "IMAGE_SCN_"
            ),
        )
        for section, entropy in zip(pe.sections, span_entropies[:-1], strict=True)
    ]
    overlay = EmberOverlay(overlay_size, overlay_size / file_size, span_entropies[-1])
    return EmberSections(_find_entry_section_name(pe), sections, overlay)


def _decode_section_name(section: Any) -> str:
    return str(section.Name.strip(b"\0").decode(errors="ignore").lower())


def _find_entry_section_name(pe: AcceleratedPE) -> str:
    """Name the last section with the entry point, or else the first named executable one."""
    entry_point = pe.OPTIONAL_HEADER.AddressOfEntryPoint
    candidates = [section for section in pe.sections if section.contains_rva(entry_point)][-1:]
    candidates += [section for section in pe.sections if section.Characteristics & _EXECUTABLE_FLAG]
    return next(filter(None, map(_decode_section_name, candidates)), "")


def _convert_directories(pe: AcceleratedPE) -> list[EmberDirectory]:
    flags = EmberDirectory(has_relocs=pe.has_relocs(), has_dynamic_relocs=pe.has_dynamic_relocs())
    entries = [
        EmberDirectory(
            entry.name.removeprefix("IMAGE_DIRECTORY_ENTRY_"), entry.Size, entry.VirtualAddress
        )
        for entry in pe.OPTIONAL_HEADER.DATA_DIRECTORY
    ]
    return [flags, *entries]


def _summarize_certificate_table(pe: AcceleratedPE) -> EmberSignatures:
    span = get_certificate_span(pe)
    if not span:
        return EmberSignatures()
    from malsight.parsers.pe.ember.signatures import summarize_signatures  # slow to import

    envelopes = _iter_envelopes(pe.__data__[span.start : span.stop])
    return summarize_signatures(envelopes, pe.FILE_HEADER.TimeDateStamp)


def _iter_envelopes(table: bytes) -> Iterator[bytes]:
    """Yield each signature in a certificate table, up to the first invalid entry header."""
    offset = 0
    while offset + _CERTIFICATE_HEADER.size <= len(table):
        length, revision, entry_type = _CERTIFICATE_HEADER.unpack_from(table, offset)
        is_in_bounds = _CERTIFICATE_HEADER.size < length <= len(table) - offset
        if not is_in_bounds or revision != _CERTIFICATE_REVISION:
            return
        if entry_type == _PKCS_SIGNED_DATA:
            yield table[offset + _CERTIFICATE_HEADER.size : offset + length]
        offset += length + -length % 8
