"""Saves an explanation, and builds the document that a page displays for one sample."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from malsight.analysis.drawing import ByteGrid, encode_image, has_bytes
from malsight.analysis.explain.explanation import Explanation
from malsight.analysis.explain.explanation_image import render_explanation_png
from malsight.analysis.explain.explanation_tables import build_explanation_tables
from malsight.analysis.explain.heat_maps import draw_byte_heat_map, draw_image_heat_map
from malsight.analysis.explain.triage_tables import build_content_tables, build_finding_tables
from malsight.analysis.views import VIEWS
from malsight.arrays import Pixels
from malsight.io.files import PathLike
from malsight.io.outputs import EXPLANATION_IMAGE, get_explanation_type, write_output
from malsight.parsers.annotations import list_annotations
from malsight.reporting.images import ImageGroup, ReportImage
from malsight.reporting.pages import encode_base64, write_page
from malsight.samples import Sample

_MAX_EXCERPT_SIZE = 32  # a saved page contains only short excerpts of a program's bytes
_MAX_RANGES_PER_PIXEL = 8
_SCRIPT_NAMES = ("common.js", "highlighting.js", "heat_maps.js", "details.js", "explanation.js")


def save_explanation(explanation: Explanation, path: PathLike) -> None:
    """Write an explanation as an image or a page.

    Args:
        explanation: The value that `explain` returned.
        path: A name that ends in `.png` or `.html`.

    Raises:
        MalsightError: `path` has another suffix, is not writable, or is a file that malsight did
            not write.

    Example:
        >>> malsight.save_explanation(malsight.explain("setup.exe"), "why.html")
    """
    if get_explanation_type(path) is EXPLANATION_IMAGE:
        write_output(path, EXPLANATION_IMAGE, render_explanation_png(explanation))
        return
    result = explanation.result
    write_page(
        path,
        "explanation.html",
        f"{result.verdict.capitalize()}: {Path(result.path).name}",
        _SCRIPT_NAMES,
        caveat=explanation.caveat,
        tables=build_explanation_tables(explanation),
        views=ImageGroup("Views", _draw_views(explanation.sample)),
        page_data=build_details(explanation),
    )


def build_details(explanation: Explanation) -> dict[str, Any]:
    """Build the document that a page displays for one sample.

    Args:
        explanation: The sample's explanation.

    Returns:
        Plain data for JSON, in which images are base64 PNG.
    """
    sample = explanation.sample
    annotations = [*sample.metadata.layout.list_header_fields(), *list_annotations(sample.metadata)]
    finding_tables = build_finding_tables(explanation.sheet, explanation.result)
    content_tables = build_content_tables(
        explanation.sheet, explanation.result, explanation.identity
    )
    details = explanation.to_dict() | {
        "identity_rows": explanation.identity.format_rows(),
        "finding_tables": [table._asdict() for table in finding_tables],
        "content_tables": [table._asdict() for table in content_tables],
        "fields": [annotation._asdict() for annotation in annotations],
        "grid": ByteGrid.from_file_size(len(sample.data))._asdict(),
    }
    if explanation.method:
        details |= _build_heat_map_details(explanation)
    if has_bytes(sample):
        details["byteplot"] = _encode_pixels(draw_byte_heat_map(sample, explanation.ranges))
    return details


def _build_heat_map_details(explanation: Explanation) -> dict[str, Any]:
    return {
        "pixels": [
            asdict(feature) | {"ranges": feature.ranges[:_MAX_RANGES_PER_PIXEL]}
            for feature in explanation.all_features
        ],
        "tiles": [[name, rows.start, rows.stop] for name, rows in explanation.tile_rows.items()],
        "excerpts": _extract_excerpts(explanation),
        "picture": _encode_pixels(draw_image_heat_map(explanation)),
    }


def _extract_excerpts(explanation: Explanation) -> dict[int, str]:
    """Return the first bytes of each listed range and feature, in hexadecimal, by offset."""
    spans = [(byte_range.offset, byte_range.length) for byte_range in explanation.ranges]
    spans += [feature.ranges[0] for feature in explanation.features if feature.ranges]
    data = explanation.sample.data
    return {
        offset: data[offset : offset + min(length, _MAX_EXCERPT_SIZE)].hex()
        for offset, length in sorted(spans)
    }


def _encode_pixels(pixels: Pixels) -> str:
    return encode_base64(encode_image(Image.fromarray(pixels)))


def _draw_views(sample: Sample) -> list[ReportImage]:
    """Draw every view but the byteplot, which the details already show."""
    if not has_bytes(sample):
        return []
    images = {name: draw_view(sample) for name, draw_view in VIEWS.items() if name != "byteplot"}
    return [
        ReportImage(name, encode_image(image), image.width * 3 // 4, captioned=True)
        for name, image in images.items()
    ]
