"""Raw header fields and section entropies: the features of the PE header baseline."""

from collections.abc import Sequence
from typing import override

import numpy as np

from malsight.arrays import Ints
from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.parsers.pe.headers import DIRECTORIES, Section
from malsight.samples import Sample

_FIELDS = (
    "major_linker_version", "minor_linker_version", "size_of_code", "size_of_initialized_data",
    "size_of_uninitialized_data", "section_alignment", "file_alignment", "major_os_version",
    "major_image_version", "major_subsystem_version", "size_of_image", "size_of_headers",
    "subsystem", "dll_characteristics", "size_of_stack_reserve", "size_of_heap_reserve",
    "machine", "number_of_sections",
)  # fmt: skip
_SECTION_GROUPS = ("executable", "resource", "other")


class HeaderFieldsExtractor(PEFeatureExtractor):
    """44 values of the kind that classic PE header classifiers use."""

    name = "header_fields"
    version = 1
    disarming_features = ("machine", "subsystem")
    features = (
        *(Feature(name, Scale.SIZE, f"its header field {name} is {{}}") for name in _FIELDS),
        *(
            Feature(f"{name}_size", Scale.SIZE, f"its {name} directory has {{}} {{byte|bytes}}")
            for name in DIRECTORIES
        ),
        Feature("dll", Scale.FLAG, "is a DLL"),
        Feature("relocations_stripped", Scale.FLAG, "is marked as having no relocations"),
        Feature("checksum", Scale.FLAG, "has a checksum"),
        Feature("highest_entropy", Scale.ENTROPY, "the highest entropy of a section is {} bits"),
        Feature("lowest_entropy", Scale.ENTROPY, "the lowest entropy of a section is {} bits"),
        *(
            Feature(
                f"{group}_entropy",
                Scale.ENTROPY,
                f"the entropy of its {group} sections is {{}} bits",
            )
            for group in _SECTION_GROUPS
        ),
        Feature("empty_sections", Scale.COUNT, "has {} {section|sections} with no bytes"),
        Feature(
            "writable_executable_sections",
            Scale.COUNT,
            "has {} {section that is|sections that are} both writable and executable",
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        headers = get_pe_file(sample).headers
        sections = headers.sections
        histograms = _count_section_bytes(sample, sections)
        entropies = [compute_entropy(counts) for counts in histograms if counts.any()] or [0.0]
        group_histograms = {group: np.zeros(256, np.intp) for group in _SECTION_GROUPS}
        for section, counts in zip(sections, histograms, strict=True):
            group_histograms[_get_section_group(section)] += counts
        return [
            *(headers.fields[name] for name in _FIELDS),
            *(directory.size for directory in headers.directories.values()),
            headers.is_dll,
            headers.fields["characteristics"] & 1,
            headers.fields["checksum"] != 0,
            max(entropies),
            min(entropies),
            *(compute_entropy(counts) for counts in group_histograms.values()),
            sum(1 for section in sections if not section.raw_size),
            sum(1 for section in sections if section.is_executable and section.is_writable),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        headers = get_pe_file(sample).headers
        field_names = (*_FIELDS, *DIRECTORIES, "characteristics", "characteristics", "checksum")
        sections = [section for section in headers.sections if section.span]
        histograms = _count_section_bytes(sample, sections)
        entropies = {
            section.span: compute_entropy(counts)
            for section, counts in zip(sections, histograms, strict=True)
        }
        highest = max(entropies, key=entropies.__getitem__, default=range(0))
        lowest = min(entropies, key=entropies.__getitem__, default=range(0))
        group_spans: dict[str, list[range]] = {group: [] for group in _SECTION_GROUPS}
        for section in sections:
            group_spans[_get_section_group(section)].append(section.span)
        return [
            *(Evidence([headers.spans[name]]) for name in field_names),
            Evidence([highest]),
            Evidence([lowest]),
            *(Evidence(spans) for spans in group_spans.values()),
            *[Evidence([headers.section_table])] * 2,
        ]


def _count_section_bytes(sample: Sample, sections: Sequence[Section]) -> list[Ints]:
    data = sample.unpadded
    return [compute_histogram(data[section.span.start : section.span.stop]) for section in sections]


def _get_section_group(section: Section) -> str:
    if section.is_executable:
        return "executable"
    return "resource" if section.name == b".rsrc" else "other"
