"""What the tiles share: safe reads, addresses, and byte counts of windows spread over the file."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from malsight.arrays import Ints
from malsight.images.grid import read_drawn_bytes
from malsight.parsers.entropy import compute_row_histograms
from malsight.parsers.pe.headers import Section
from malsight.samples import Sample

type Patch = tuple[Sequence[int], Sequence[range]]
"""Neighbouring pixels, and the bytes that they show. Values above 255 are drawn as 255."""

WINDOW_SIZE = 512
_MAX_SECTIONS = 16
_WINDOWS, _CODE_WINDOWS, _GENERIC_WINDOWS = 8, 24, 64
_COUNTS = np.arange(_GENERIC_WINDOWS * WINDOW_SIZE + 1)
# n log n in whole numbers, so that every machine draws the same.
_N_LOG_N = np.rint(32 * _COUNTS * np.log2(np.maximum(_COUNTS, 1))).astype(np.intp)


def encode_magnitude(number: float) -> int:
    """Convert a size to a pixel: eight steps for each doubling."""
    return int(8 * math.log2(1 + number))


def compute_pixel_entropies(counts: Ints) -> Ints:
    """Convert each row of byte counts to its entropy as a pixel: 32 steps for each bit."""
    totals = counts.sum(axis=1)
    return np.asarray(
        (_N_LOG_N.take(totals) - _N_LOG_N.take(counts).sum(axis=1)) // np.maximum(totals, 1)
    )


def get_declared_span(section: Section) -> range:
    """Return a section's offsets, whether or not the file has lost its trailing zeros."""
    if not section.raw_offset:
        return range(0)
    return range(section.raw_offset, section.raw_offset + section.raw_size)


class SampledRegion(NamedTuple):
    """Byte statistics of a section, or of a whole file, from evenly spaced windows."""

    size: int
    spans: list[range]
    counts: Ints
    entropy: int
    window_entropies: list[int]


class SampleView:
    """A sample as the tiles read it, with its main sections picked out."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.headers = sample.headers
        self.sections = self.headers.sections[:_MAX_SECTIONS] if self.headers else ()
        self.total_size = max(sum(section.raw_size for section in self.sections), 1)
        self._entry_point_span = self.headers.spans["entry_point"] if self.headers else range(0)

        def find_largest(indices: list[int]) -> int | None:
            return max(indices, key=lambda index: self.sections[index].raw_size, default=None)

        filled = [(index, s) for index, s in enumerate(self.sections) if get_declared_span(s)]
        self.code = find_largest([index for index, section in filled if section.is_executable])
        self.resources = self.find_directory_section("resource")
        # Names with a slash are MinGW's debug sections.
        self.data_sections = [
            index
            for index, s in filled
            if not (
                s.is_executable or index == self.resources or s.name.startswith((b".reloc", b"/"))
            )
        ]
        self.data = find_largest(self.data_sections)
        self.variables = find_largest(
            [p for p in self.data_sections if self.sections[p].is_writable]
        )

    def read(self, start: int, size: int) -> bytes:
        """Return bytes as `read_drawn_bytes` gives them."""
        if start < self._entry_point_span.stop and start + size > self._entry_point_span.start:
            return read_drawn_bytes(self.sample, start, start + size).tobytes()
        return bytes(self.sample.data[start : start + size]).ljust(size, b"\0")

    def convert_address(self, address: int) -> int | None:
        """Return the file offset of an address in the headers or a section's bytes."""
        for section in self.sections:
            if 0 <= address - section.address < section.raw_size:
                return section.raw_offset + address - section.address
        return address if self.headers and 0 < address < self.headers.span.stop else None

    def find_directory_section(self, directory: str) -> int | None:
        """Return the index of the section that holds a data directory."""
        address = self.headers.directories[directory].address if self.headers else 0
        for index, section in enumerate(self.sections if address else ()):
            if 0 <= address - section.address < max(section.virtual_size, section.raw_size):
                return index
        return None

    def _read_windows(self, windows: list[range]) -> bytes:
        """Return the bytes of evenly spaced windows, each padded to the full length."""
        data = self.sample.data
        if len(windows) > 1 and len(windows[-1]) == WINDOW_SIZE:
            first = windows[0].start
            step = windows[1].start - first
            if self._entry_point_span.stop <= first and windows[-1].stop <= len(
                data
            ):  # one strided copy
                return np.ndarray(
                    (len(windows), WINDOW_SIZE), np.uint8, data, first, (step, 1)
                ).tobytes()
        return b"".join([self.read(s.start, len(s)).ljust(WINDOW_SIZE, b"\0") for s in windows])

    @cached_property
    def regions(self) -> list[SampledRegion]:
        """One for each section or, in a file that is not a PE, one for all of it."""
        if self.headers:
            region_spans = [get_declared_span(section) for section in self.sections]
            max_count = [
                _CODE_WINDOWS if p == self.code else _WINDOWS for p in range(len(region_spans))
            ]
        else:
            region_spans = [range(len(self.sample.unpadded))]
            max_count = [_GENERIC_WINDOWS]
        spans = list(map(_choose_windows, region_spans, max_count))
        data = b"".join(map(self._read_windows, spans))
        windows = np.frombuffer(data, np.uint8).reshape(-1, WINDOW_SIZE)
        counts = compute_row_histograms(windows)
        sums = np.zeros((len(spans), 256), np.intp)
        row_slices = []
        first = 0
        for region_counts, window_spans in zip(sums, spans, strict=True):
            row_slices.append(slice(first, first + len(window_spans)))
            first += len(window_spans)
            counts[row_slices[-1]].sum(axis=0, out=region_counts)
        window_entropies = compute_pixel_entropies(counts).tolist()
        region_entropies = compute_pixel_entropies(sums).tolist()
        return [
            SampledRegion(
                len(region_span),
                spans[n],
                sums[n],
                region_entropies[n],
                window_entropies[row_slices[n]],
            )
            for n, region_span in enumerate(region_spans)
        ]


def _choose_windows(region_span: range, max_count: int) -> list[range]:
    if len(region_span) <= max_count * WINDOW_SIZE:
        return [
            region_span[start : start + WINDOW_SIZE]
            for start in range(0, len(region_span), WINDOW_SIZE)
        ]
    step = (len(region_span) - WINDOW_SIZE) // (max_count - 1)
    return [
        range(offset, offset + WINDOW_SIZE)
        for offset in range(region_span.start, region_span.start + max_count * step, step)
    ]
