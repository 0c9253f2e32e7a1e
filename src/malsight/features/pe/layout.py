"""Features of how the sections and the data directories are laid out."""

from collections.abc import Sequence
from itertools import pairwise
from typing import override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.samples import Sample

_DIRECTORY_NOUNS = {
    "import": "import directory",
    "resource": "resource directory",
    "tls": "TLS directory",
    "import_address": "import address table",
}
_MAX_SLACK_SIZE = 512


def _create_directory_features(name: str) -> list[Feature]:
    noun = _DIRECTORY_NOUNS[name]
    return [
        Feature(f"{name}_executable", Scale.FLAG, f"its {noun} is in an executable section"),
        Feature(f"{name}_writable", Scale.FLAG, f"its {noun} is in a writable section"),
        Feature(
            f"{name}_place",
            Scale.COUNT,
            f"its {noun} is in section {{}} from the end",
            f"has no {noun} in any section",
        ),
    ]


class LayoutExtractor(PEFeatureExtractor):
    """Alignments, gaps, and the sections that contain the main data directories."""

    name = "layout"
    version = 1
    features = (
        Feature("file_alignment", Scale.SIZE, "aligns its sections in the file to {} {byte|bytes}"),
        Feature(
            "image_gap",
            Scale.SIZE,
            "its declared size in memory differs from its sections' by {} {byte|bytes}",
            "its declared size in memory matches its sections",
        ),
        Feature("header_slack", Scale.SIZE, "has {} {byte|bytes} of data after its section table"),
        Feature(
            "misaligned",
            Scale.COUNT,
            "has {} {section that violates|sections that violate} its file alignment",
        ),
        Feature("as_in_memory", Scale.FRACTION, "{} of its sections lie in the file as in memory"),
        Feature(
            "gaps", Scale.COUNT, "has {} {gap or overlap|gaps or overlaps} between its sections"
        ),
        *(feature for name in _DIRECTORY_NOUNS for feature in _create_directory_features(name)),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_file(sample)
        sections = [mapping.section for mapping in pe.address_space.mappings]
        if not sections:
            return ()
        section_alignment = pe.fields["section_alignment"] or 1
        file_alignment = pe.fields["file_alignment"] or 1
        image_end = max([section.address + section.virtual_size for section in sections])
        aligned_image_end = image_end + -image_end % section_alignment
        slack_span = _get_slack_span(pe)
        slack = pe.address_space.read(slack_span.start, len(slack_span))

        stored_sections = [section for section in sections if section.raw_size]
        misaligned_count = 0
        identity_mapped_count = 0
        for section in stored_sections:
            if section.raw_offset % file_alignment or section.raw_size % file_alignment:
                misaligned_count += 1
            if section.raw_offset == section.address:
                identity_mapped_count += 1
        gap_count = 0
        for section, next_section in pairwise(stored_sections):
            if section.raw_offset + section.raw_size != next_section.raw_offset:
                gap_count += 1

        values: list[float] = [
            pe.fields["file_alignment"],
            abs(pe.fields["size_of_image"] - aligned_image_end),
            len(slack) - slack.count(0),
            misaligned_count,
            identity_mapped_count / (len(stored_sections) or 1),
            gap_count,
        ]
        for name in _DIRECTORY_NOUNS:
            values += _locate_directory(pe, name)
        return values

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        spans = pe.headers.spans
        table = pe.headers.section_table
        evidence = [
            Evidence([spans["file_alignment"]]),
            Evidence([spans["size_of_image"], table]),
            Evidence([_get_slack_span(pe)]),
            *[Evidence([table])] * 3,
        ]
        for name in _DIRECTORY_NOUNS:
            evidence += [Evidence([spans[name], table])] * 3
        return evidence


def _get_slack_span(pe: PEFileMetadata) -> range:
    """Return the first bytes of the headers that follow the section table."""
    return range(pe.headers.section_table.stop, pe.fields["size_of_headers"])[:_MAX_SLACK_SIZE]


def _locate_directory(pe: PEFileMetadata, name: str) -> tuple[float, float, float]:
    """Return the values of `_create_directory_features`."""
    address = pe.directories[name].address
    mapping = pe.address_space.find_mapping(address) if address else None
    if mapping is None:
        return 0, 0, 0
    mappings = pe.address_space.mappings
    position_from_end = len(mappings) - mappings.index(mapping)
    return mapping.section.is_executable, mapping.section.is_writable, position_from_end
