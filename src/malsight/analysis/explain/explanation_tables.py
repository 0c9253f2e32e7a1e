"""Formats an explanation as tables."""

from malsight.analysis.explain.explanation import Explanation
from malsight.analysis.explain.feature_effects import FeatureEffect
from malsight.analysis.explain.range_effects import RangeEffect
from malsight.analysis.explain.triage_tables import (
    build_content_tables,
    build_finding_tables,
    format_result_rows,
)
from malsight.parsers.identity import FileIdentity
from malsight.reporting.tables import Table


def build_explanation_tables(explanation: Explanation) -> list[Table]:
    """Build the tables of an explanation.

    Args:
        explanation: The explanation.

    Returns:
        The sheet's findings; with a score, the features for and against malware and the byte
        ranges; then the identity, the sections and the sheet's content.
    """
    result = explanation.result
    identity = explanation.identity
    tables = build_finding_tables(explanation.sheet, result)
    if explanation.method:
        tables += _build_effect_tables(explanation)
    tables.append(Table("Identity", ("", ""), format_result_rows(result) + identity.format_rows()))
    # A table of its own, since the file chooses these keys and could name one "Signer".
    if version_rows := list(identity.version_info.items()):
        tables.append(Table("Version information, as the file claims", ("", ""), version_rows))
    if identity.sections:
        tables.append(_build_section_table(identity))
    return tables + build_content_tables(explanation.sheet, result, identity)


def _build_effect_tables(explanation: Explanation) -> list[Table]:
    tables = []
    positive_features = [feature for feature in explanation.features if feature.effect > 0]
    if positive_features:
        tables.append(_build_feature_table("For malware", positive_features))
    negative_features = [feature for feature in explanation.features if feature.effect < 0]
    if negative_features:
        tables.append(_build_feature_table("Against", negative_features))
    return [*tables, build_range_table(explanation.ranges)]


def build_range_table(ranges: list[RangeEffect]) -> Table:
    """Build the table of byte ranges.

    Args:
        ranges: The ranges that raised the score.

    Returns:
        The table. If `ranges` is empty, its title says so.
    """
    header = ("Offset", "Bytes", "Effect", "Place", "Entropy", "Strings")
    if not ranges:
        return Table("No single range of bytes raised the score", header, [])
    title = "What raised the score: the log-odds that it loses when a range is zeroed"
    return Table(title, header, [_format_range_row(byte_range) for byte_range in ranges])


def _format_range_row(byte_range: RangeEffect) -> tuple[str, ...]:
    location = byte_range.place
    if byte_range.holds:
        location += f": {byte_range.holds}"
    return (
        f"0x{byte_range.offset:08X}",
        f"{byte_range.length:,}",
        f"{byte_range.effect:.2f}",
        location,
        f"{byte_range.entropy:.1f}",
        " | ".join(byte_range.strings),
    )


def _build_feature_table(title: str, features: list[FeatureEffect]) -> Table:
    rows = [(f"{feature.effect:+.2f}", feature.text, feature.typical_text) for feature in features]
    return Table(title, ("Effect", "The file", "Typical benign"), rows)


def _build_section_table(identity: FileIdentity) -> Table:
    rows = [
        (
            section.name,
            f"{section.raw_size:,}",
            f"{section.virtual_size:,}",
            f"{section.entropy:.2f}",
            section.access,
        )
        for section in identity.sections
    ]
    return Table("Sections", ("Name", "In the file", "In memory", "Entropy", "Access"), rows)
