"""The tiles of the section table, and of the bytes in code, data and other files."""

import math
import re
from bisect import bisect
from collections.abc import Iterator, Sequence

import numpy as np

from malsight.images.legacy.atlas1.view import (
    WINDOW_SIZE,
    Patch,
    SampledRegion,
    SampleView,
    encode_magnitude,
)

_USUAL_NAMES = re.compile(
    rb"\.(text|textbss|itext|[rienpxs]?data|rodata|sxdata|didata?|rsrc|reloc|bss|tls|CRT|gfids"
    rb"|00cfg|eh_fram|orpc|buildid|symtab|debug)|CODE|DATA|BSS|INIT|PAGE|_RDATA|/\d+"
)
_PLAIN_NAME = re.compile(rb"[./]?\w+")
_LEVELS = (32, 96, 144, 176, 202, 221, 235)  # 1 to 7.35 bits; above lie packed bytes
_PACKED = 230
# Frequent x86 opcodes and operands, whose mix tells compiled code from packed or odd code.
_CODE_BYTES = np.frombuffer(
    bytes.fromhex("cc 90 e8 e9 eb 8b 89 55 c3 0f 83 85 74 75 50 6a 68 33 24 45 8d c7 81 04"),
    np.uint8,
)
_CLASSES = np.array([0, 1, 32, 97, 123, 128, 255])  # where each class of bytes begins
_CODE, _INITIALIZED = 0x20, 0x40


def draw_sections(view: SampleView) -> Iterator[Patch]:
    """Draw the section table's anomalies, and the share of bytes at each entropy."""
    headers = view.headers
    table = view.sections
    if not headers or not table:
        return
    fields = headers.fields
    table_spans = [headers.section_table]
    section_alignment = max(fields["section_alignment"], 1)
    file_alignment = max(fields["file_alignment"], 1)
    end = max(section.address + section.virtual_size for section in table)
    # Packers and hand-made files leave the header's sums at odds with the table.
    sums = {
        "size_of_code": sum([s.raw_size for s in table if s.characteristics & _CODE]),
        "size_of_initialized_data": sum(
            [s.raw_size for s in table if s.characteristics & _INITIALIZED]
        ),
        "size_of_image": -(-end // section_alignment) * section_alignment,
    }
    for name, computed_size in sums.items():
        yield (
            (encode_magnitude(abs(fields[name] - computed_size)),),
            (*table_spans, headers.spans[name]),
        )
    traits = [
        (
            s.is_executable and s.is_writable,
            s.is_executable,
            s.is_writable,
            not s.raw_size,
            s.raw_size % file_alignment != 0,
            not _USUAL_NAMES.fullmatch(s.name),
            not _PLAIN_NAME.fullmatch(s.name),
            s.name.startswith(b"UPX"),
            s.virtual_size % 0x1000 == 0,
        )
        for s in table
    ]
    *counts, rounded = map(sum, zip(*traits, strict=True))
    code = sum([section.raw_size for section in table if section.is_executable])
    shares = 255 * rounded // len(table), 255 * code // view.total_size
    yield [*(16 * n for n in counts), *shares, encode_magnitude(view.total_size)], table_spans
    growth = encode_magnitude(16 * fields["size_of_image"] / view.total_size)
    yield (growth,), (*table_spans, headers.spans["size_of_image"])
    for directory in ("import", "resource", "tls", "import_address"):
        index = view.find_directory_section(directory)
        access = (
            0 if index is None else 1 + 2 * table[index].is_executable + table[index].is_writable
        )
        yield (60 * access, 0 if index is None else 16 * (len(table) - index)), table_spans
    slack = range(headers.section_table.stop, fields["size_of_headers"])[:512]
    yield (encode_magnitude(len(slack) - view.read(slack.start, len(slack)).count(0)),), (slack,)

    filled = [region for region in view.regions if region.size]
    levels = [region.entropy for region in filled] or [0]
    mean = sum([region.entropy * region.size for region in filled]) // view.total_size
    spans = [span for region in filled for span in region.spans]
    yield [max(levels), min(levels), mean, *_draw_profile(filled)], spans


def draw_code(view: SampleView) -> Iterator[Patch]:
    """Draw the largest code section's texture and opcodes, and the entropy of all code."""
    if view.code is not None:
        region = view.regions[view.code]
        opcode_pixels = _encode_fractions(region.counts[_CODE_BYTES].tolist(), region)
        yield [*draw_texture(region, view.total_size), *opcode_pixels], region.spans
        executable_regions = [
            r for r, s in zip(view.regions, view.sections, strict=True) if s.is_executable
        ]
        yield (
            _draw_profile(executable_regions),
            [span for region in executable_regions for span in region.spans],
        )


def draw_data(view: SampleView) -> Iterator[Patch]:
    """Draw the largest section of data, then the largest that can be written."""
    for index in (view.data, view.variables):
        if index is not None:
            yield draw_texture(view.regions[index], view.total_size), view.regions[index].spans


def draw_generic(view: SampleView) -> Iterator[Patch]:
    """Draw the byte counts, texture and entropy curve of a file that is not a PE."""
    if view.headers is not None:
        return
    region = view.regions[0]
    if region.size:
        yield (
            [4 * pixel for pixel in _encode_fractions(region.counts.tolist(), region)],
            region.spans,
        )
        yield [*draw_texture(region, region.size), *_draw_profile([region])], region.spans
        for tenth in range(10):
            index = tenth * (len(region.spans) - 1) // 9
            yield (region.window_entropies[index],), (region.spans[index],)


def draw_texture(region: SampledRegion, total_size: int) -> list[int]:
    """Return twelve pixels: the region's fraction of the file, entropies and byte classes."""
    windows = region.window_entropies or [0]
    packed = 255 * sum([level > _PACKED for level in windows]) // len(windows)
    classes = _encode_fractions(np.add.reduceat(region.counts, _CLASSES).tolist(), region)
    return [
        255 * region.size // total_size,
        region.entropy,
        max(windows),
        min(windows),
        packed,
        *classes,
    ]


def _draw_profile(regions: Sequence[SampledRegion]) -> list[int]:
    """Return ten pixels: the fraction of bytes in each entropy bin, and the size of two bins."""
    sizes = [0] * (len(_LEVELS) + 1)
    for region in regions:
        for level in region.window_entropies:
            sizes[bisect(_LEVELS, level)] += region.size // len(region.spans)
    total_size = max(sum(sizes), 1)
    return [
        *(255 * size // total_size for size in sizes),
        encode_magnitude(sizes[-1]),
        encode_magnitude(sum(sizes[3:6])),
    ]


def _encode_fractions(counts: list[int], region: SampledRegion) -> list[int]:
    """Return fractions on a square-root scale, which keeps small ones apart."""
    total_size = max(len(region.spans), 1) * WINDOW_SIZE
    return [math.isqrt(255 * 255 * count // total_size) for count in counts]
