"""Features of the section table."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file, get_pe_metadata
from malsight.parsers.pe.headers import (
    SECTION_CODE,
    SECTION_EXECUTABLE,
    SECTION_INITIALIZED_DATA,
    SECTION_SHARED,
    SECTION_WRITABLE,
)
from malsight.parsers.pe.metadata import PEMetadata, SectionMetadata
from malsight.parsers.pe.packers import PACKER_SECTION_NAMES
from malsight.samples import Sample

_SECTOR_SIZE = 512
_PAGE_SIZE = 4096
_LINKER_SECTION_NAME = re.compile(
    r"\.(text|textbss|itext|[rienpxs]?data|rodata|sxdata|didata?|rsrc|reloc|bss|tls|crt|gfids|00cfg"
    r"|eh_fram|orpc|buildid|symtab|debug|gehcont|voltbl|fptable|retplne)|code|data|bss|init|page"
    r"|_rdata|/\d+"
)
_WELL_FORMED_NAME = re.compile(r"[./]?\w+", re.ASCII)
# The properties that `_check_properties` tests, each as a clause after "sections".
_PROPERTIES = {
    "writable_executable": "that {is|are} both writable and executable",
    "executable": "that {is|are} executable",
    "writable": "that {is|are} writable",
    "shared": "that {is|are} shared between processes",
    "unusual_names": "with {a name|names} that linkers do not use",
    "garbled_names": "with {an empty or garbled name|empty or garbled names}",
    "upx": "with {a name|names} that UPX uses",
    "packer": "with {a name|names} that a known packer other than UPX uses",
    "empty": "with no bytes in the file",
    "empty_executable": "that {is|are} executable and {has|have} no bytes in the file",
    "unaligned": "whose size is not a multiple of 512 bytes",
    "rounded": "whose size in memory is rounded to whole pages",
    "growing": "that {is|are} over twice as large in memory as in the file",
}


class SectionTableExtractor(PEFeatureExtractor):
    """Counts of unusual sections, and the sections' sizes against what the header declares."""

    name = "sections"
    version = 1
    supports_records = True
    features = (
        *(
            Feature(name, Scale.COUNT, "has {} {section|sections} " + clause)
            for name, clause in _PROPERTIES.items()
        ),
        Feature(
            "repeated_names",
            Scale.COUNT,
            "has {} {section that repeats|sections that repeat} another's name",
        ),
        Feature("size", Scale.SIZE, "its sections hold {} {byte|bytes}"),
        Feature("code_size", Scale.SIZE, "its executable sections hold {} {byte|bytes}"),
        Feature("code_share", Scale.FRACTION, "{} of its sections' bytes are executable"),
        Feature("resource_share", Scale.FRACTION, "{} of its sections' bytes are in .rsrc"),
        Feature(
            "largest_share", Scale.FRACTION, "{} of its sections' bytes are in the largest section"
        ),
        Feature(
            "growth",
            Scale.SIZE,
            "its size in memory is {} {sixteenth|sixteenths} of its sections' size in the file",
        ),
        Feature(
            "code_gap",
            Scale.SIZE,
            "its declared size of code differs from its sections' by {} {byte|bytes}",
            "its declared size of code matches its sections",
        ),
        Feature(
            "data_gap",
            Scale.SIZE,
            "its declared size of data differs from its sections' by {} {byte|bytes}",
            "its declared size of data matches its sections",
        ),
        Feature("first_executable", Scale.FLAG, "its first section is executable"),
        Feature("first_writable", Scale.FLAG, "its first section is writable"),
        Feature("last_executable", Scale.FLAG, "its last section is executable"),
        Feature("last_writable", Scale.FLAG, "its last section is writable"),
        Feature("last_size", Scale.SIZE, "its last section holds {} {byte|bytes}"),
        Feature("last_unusual", Scale.FLAG, "its last section has a name that linkers do not use"),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_metadata(sample)
        sections = pe.sections
        if not sections:
            return ()
        results_by_property = zip(*map(_check_properties, sections), strict=True)
        first_section = sections[0]
        last_section = sections[-1]
        return [
            *[results.count(True) for results in results_by_property],
            len(sections) - len({section.name for section in sections}),
            *_compute_size_values(pe),
            first_section.flags & SECTION_EXECUTABLE != 0,
            first_section.flags & SECTION_WRITABLE != 0,
            last_section.flags & SECTION_EXECUTABLE != 0,
            last_section.flags & SECTION_WRITABLE != 0,
            last_section.raw_size,
            not _LINKER_SECTION_NAME.fullmatch(last_section.name),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        headers = pe.headers
        table = Evidence([headers.section_table])
        if not pe.sections:
            return [table] * len(self.features)
        entry_spans = [
            headers.get_section_entry_span(headers.sections.index(mapping.section))
            for mapping in pe.address_space.mappings
        ]

        def create_evidence(indices: list[int]) -> Evidence:
            names = [pe.sections[index].name for index in indices]
            return Evidence([entry_spans[index] for index in indices], names) if indices else table

        results_by_property = zip(*map(_check_properties, pe.sections), strict=True)
        sizes = [section.raw_size for section in pe.sections]
        return [
            *(
                create_evidence([index for index, is_match in enumerate(results) if is_match])
                for results in results_by_property
            ),
            *[table] * 5,
            create_evidence([sizes.index(max(sizes))]),
            *[table] * 3,
            *[create_evidence([0])] * 2,
            *[create_evidence([-1])] * 4,
        ]


def _compute_size_values(pe: PEMetadata) -> list[float]:
    """Return the values from `size` to `data_gap`."""
    executable_size = 0
    code_size = 0
    data_size = 0
    resource_size = 0
    for name, size, _, flags in pe.sections:
        if flags & SECTION_EXECUTABLE:
            executable_size += size
        if flags & SECTION_CODE:
            code_size += size
        if flags & SECTION_INITIALIZED_DATA:
            data_size += size
        if name == ".rsrc":
            resource_size += size
    sizes = [section.raw_size for section in pe.sections]
    total_size = sum(sizes) or 1
    return [
        total_size,
        executable_size,
        executable_size / total_size,
        resource_size / total_size,
        max(sizes) / total_size,
        16 * pe.fields["size_of_image"] // total_size,
        abs(pe.fields["size_of_code"] - code_size),
        abs(pe.fields["size_of_initialized_data"] - data_size),
    ]


def _check_properties(section: SectionMetadata) -> tuple[bool, ...]:
    """Return whether a section has each of `_PROPERTIES`."""
    name, raw_size, virtual_size, flags = section
    return (
        *_check_name_and_flags(name, flags),
        not raw_size,
        not raw_size and flags & SECTION_EXECUTABLE != 0,
        raw_size % _SECTOR_SIZE != 0,
        virtual_size % _PAGE_SIZE == 0,
        0 < 2 * raw_size < virtual_size - _PAGE_SIZE,
    )


@lru_cache(maxsize=4096)
def _check_name_and_flags(name: str, flags: int) -> tuple[bool, ...]:
    is_executable = bool(flags & SECTION_EXECUTABLE)
    is_writable = bool(flags & SECTION_WRITABLE)
    return (
        is_executable and is_writable,
        is_executable,
        is_writable,
        bool(flags & SECTION_SHARED),
        not _LINKER_SECTION_NAME.fullmatch(name),
        not _WELL_FORMED_NAME.fullmatch(name),
        name.startswith("upx"),
        name in PACKER_SECTION_NAMES,
    )
