"""Features of the linker version and the Rich header."""

from collections.abc import Sequence
from typing import override

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file, get_pe_metadata
from malsight.parsers.pe.file_metadata import RICH_HEADER_OFFSET
from malsight.samples import Sample

_TOOL_GROUP_COUNT = 24
_TOOLS_PER_GROUP = 12


def _create_tool_group_feature(group_index: int) -> Feature:
    first_tool = _TOOLS_PER_GROUP * group_index
    is_last = group_index == _TOOL_GROUP_COUNT - 1
    range_end = "and above" if is_last else f"to {first_tool + _TOOLS_PER_GROUP - 1}"
    return Feature(
        f"rich_tools_{first_tool}",
        Scale.COUNT,
        f"its Rich header counts {{}} {{object|objects}} from tools {first_tool} {range_end}",
    )


class ToolchainExtractor(PEFeatureExtractor):
    """The linker's version, and the number of object files from each range of Microsoft's tools."""

    name = "toolchain"
    version = 1
    supports_records = True
    features = (
        Feature("major_linker_version", Scale.BYTE, "has the major linker version {}"),
        Feature("minor_linker_version", Scale.BYTE, "has the minor linker version {}"),
        Feature(
            "rich_entries",
            Scale.COUNT,
            "its Rich header lists {} {tool|tools}",
            "has no Rich header entries",
        ),
        Feature("rich_objects", Scale.COUNT, "its Rich header counts {} {object|objects}"),
        *map(_create_tool_group_feature, range(_TOOL_GROUP_COUNT)),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_metadata(sample)
        rich_values = pe.rich_values
        object_counts = [0] * _TOOL_GROUP_COUNT
        for identifier, object_count in zip(rich_values[::2], rich_values[1::2], strict=False):
            tool = identifier >> 16
            object_counts[min(tool // _TOOLS_PER_GROUP, _TOOL_GROUP_COUNT - 1)] += object_count
        return [
            pe.fields["major_linker_version"],
            pe.fields["minor_linker_version"],
            len(rich_values) // 2,
            sum(object_counts),
            *object_counts,
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        rich_header = Evidence([range(RICH_HEADER_OFFSET, pe.pe_offset)])
        return [
            Evidence([pe.headers.spans["major_linker_version"]]),
            Evidence([pe.headers.spans["minor_linker_version"]]),
            *[rich_header] * (2 + _TOOL_GROUP_COUNT),
        ]
