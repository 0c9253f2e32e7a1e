"""The metadata of a PE file. Each part is parsed on first use."""

import struct
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, override

from malsight.arrays import Ints
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.parsers.pe.address_space import AddressSpace
from malsight.parsers.pe.authenticode import Authenticode
from malsight.parsers.pe.dotnet import Assembly, parse_assembly
from malsight.parsers.pe.headers import PEHeaders
from malsight.parsers.pe.imports import Library, count_exports, parse_delay_imports, parse_imports
from malsight.parsers.pe.metadata import DOS_FIELDS, PEMetadata, SectionMetadata
from malsight.parsers.pe.resources import (
    DATA_RESOURCE_TYPES,
    MANIFEST,
    Resources,
    VersionInfo,
    parse_resources,
    parse_version_info,
)
from malsight.parsers.pe.section_statistics import compute_section_statistics
from malsight.parsers.window_statistics import WindowStatistics

if TYPE_CHECKING:
    from malsight.parsers.pe.managed_content import ManagedContent

RICH_HEADER_OFFSET = 0x80
_MAX_RICH_HEADER_END = 4096
_DOS_HEADER = struct.Struct(f"<2x{len(DOS_FIELDS)}H")
_MAX_MANIFEST_SIZE = 4096
_MAX_RESOURCE_COUNT = 48
_MAX_RESOURCE_COUNT_PER_TYPE = 12


class PEFileMetadata(PEMetadata):
    """The metadata of a record, and what only the file's bytes provide.

    Attributes:
        data: The file.
        headers: Its headers.
        address_space: Reads the file by relative virtual address.
    """

    def __init__(self, data: bytes | bytearray, headers: PEHeaders) -> None:
        self.data = data
        self.headers = headers
        self.address_space = AddressSpace(data, headers)
        self.fields = headers.fields
        self.directories = headers.directories
        self.clr_directory = headers.clr_directory
        self.pe_offset = headers.offset

    @property
    @override
    def dos_values(self) -> Sequence[int]:
        return _DOS_HEADER.unpack(self.address_space.read(0, _DOS_HEADER.size))

    @cached_property
    @override
    def sections(self) -> Sequence[SectionMetadata]:
        sections = []
        for mapping in self.address_space.mappings:
            section = mapping.section
            name = section.name.strip(b"\0").decode(errors="ignore").lower()
            sections.append(
                SectionMetadata(
                    name, section.raw_size, section.virtual_size, section.characteristics
                )
            )
        return sections

    @cached_property
    @override
    def section_entropies(self) -> Sequence[float]:
        return [compute_entropy(counts) for counts, _ in self._section_histograms]

    @cached_property
    def padded_section_entropies(self) -> Sequence[float]:
        """`section_entropies`, with the bytes past the end of the file counted as zeros."""
        entropies = []
        for counts, missing_size in self._section_histograms:
            padded_counts = counts.copy()
            padded_counts[0] += missing_size
            entropies.append(compute_entropy(padded_counts))
        return entropies

    @cached_property
    def _section_histograms(self) -> list[tuple[Ints, int]]:
        """Each section's byte counts, and the number of its bytes that the file lacks."""
        file_span = range(len(self.data))
        histograms = []
        for mapping in self.address_space.mappings:
            span = mapping.file_span[: mapping.section.raw_size]
            content = self.address_space.get_view(file_span[span.start : span.stop])
            histograms.append((compute_histogram(content), len(span) - len(content)))
        return histograms

    @cached_property
    def section_statistics(self) -> list[WindowStatistics]:
        """The statistics of windows in each of the first `MAX_SAMPLED_SECTIONS` of `sections`."""
        return compute_section_statistics(self.address_space)

    @cached_property
    def libraries(self) -> list[Library]:
        """Every entry of the import table."""
        return parse_imports(self.address_space)

    @cached_property
    def delayed_libraries(self) -> list[Library]:
        """Every entry of the delay import table."""
        return parse_delay_imports(self.address_space)

    @cached_property
    @override
    def imports(self) -> Mapping[bytes, Sequence[bytes]]:
        return {library.name: library.functions for library in self.libraries}

    @property
    @override
    def export_count(self) -> int:
        return count_exports(self.address_space)

    @property
    @override
    def rich_values(self) -> Sequence[int]:
        stub_size = max(min(self.pe_offset, _MAX_RICH_HEADER_END) - RICH_HEADER_OFFSET, 0)
        stub = self.address_space.read(RICH_HEADER_OFFSET, stub_size + 28)
        marker_offset = stub.find(b"Rich", 0, -4)
        if marker_offset < 0 or marker_offset % 4:
            return ()
        *words, _marker, key = struct.unpack_from(f"<{marker_offset // 4 + 2}I", stub)
        return [word ^ key for word in words[4:]]

    @cached_property
    def resources(self) -> Resources:
        """The number of resources of each type, and the first items of `DATA_RESOURCE_TYPES`."""
        return parse_resources(
            self.address_space,
            _MAX_RESOURCE_COUNT,
            _MAX_RESOURCE_COUNT_PER_TYPE,
            DATA_RESOURCE_TYPES,
        )

    @cached_property
    def version_info(self) -> VersionInfo:
        """The first version resource."""
        return parse_version_info(self.address_space, self.resources)

    @cached_property
    def assembly(self) -> Assembly | None:
        """The .NET metadata, as the runtime finds it."""
        return parse_assembly(self.address_space)

    @property
    def declared_assembly(self) -> Assembly | None:
        """`assembly`, unless `NumberOfRvaAndSizes` hides it, as it does from pefile."""
        return self.assembly if self.directories["clr"].address else None

    @cached_property
    def managed_content(self) -> ManagedContent | None:
        """The names and resources of `assembly`."""
        if not self.assembly:
            return None
        from malsight.parsers.pe.managed_content import ManagedContent

        return ManagedContent(self.address_space, self.assembly)

    @cached_property
    def authenticode(self) -> Authenticode:
        """The embedded signatures."""
        return Authenticode(self.data, self.headers)

    @property
    def manifest_span(self) -> range:
        """The first 4 KiB of the first manifest, or an empty range if there is none."""
        for resource in self.resources.items:
            if resource.type == MANIFEST:
                size = min(resource.size, _MAX_MANIFEST_SIZE)
                return self.address_space.locate(resource.address, size)
        return range(0)
