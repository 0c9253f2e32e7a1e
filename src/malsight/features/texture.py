"""Entropy and byte classes, from windows that are spread over a byte range.

The texture describes one range. The entropy profile describes several ranges together.
"""

from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import override

import numpy as np

from malsight.features.extractor import (
    MISSING,
    NON_PE_FILE_TYPES,
    Evidence,
    FeatureExtractor,
    get_file_metadata,
)
from malsight.features.feature import Feature, Scale
from malsight.parsers.window_statistics import STEPS_PER_BIT, WINDOW_SIZE, WindowStatistics
from malsight.samples import Sample

# The entropies are in STEPS_PER_BIT. These edges run from 1 to 7.35 bits.
_ENTROPY_BIN_EDGES = (32, 96, 144, 176, 202, 221, 235)
_COMPILED_CODE_BINS = slice(3, 6)
_PACKED_ENTROPY_THRESHOLD = 230
_BYTE_CLASSES = {
    0: "zeros",
    1: "control characters",
    32: "digits, punctuation or capital letters",
    97: "lower-case letters",
    123: "0x7B to 0x7F, such as braces",
    128: "0x80 to 0xFE",
    255: "0xFF",
}
_BYTE_CLASS_STARTS = np.array(list(_BYTE_CLASSES))
_TEXTURE_FEATURE_COUNT = 5 + len(_BYTE_CLASSES)
_PROFILE_FEATURE_COUNT = len(_ENTROPY_BIN_EDGES) + 3
_POSITION_COUNT = 10


def create_texture_features(prefix: str, noun: str) -> list[Feature]:
    """Define the features that `compute_texture` returns.

    Args:
        prefix: The start of their names.
        noun: What the byte range holds, such as `code`.

    Returns:
        The features.
    """
    return [
        Feature(f"{prefix}_size", Scale.SIZE, "has {} {byte|bytes} of " + noun),
        Feature(f"{prefix}_entropy", Scale.ENTROPY, f"the entropy of its {noun} is {{}} bits"),
        *(
            Feature(
                f"{prefix}_{extreme}",
                Scale.ENTROPY,
                f"the {extreme} local entropy of its {noun} is {{}} bits",
            )
            for extreme in ("highest", "lowest")
        ),
        Feature(
            f"{prefix}_packed",
            Scale.FRACTION,
            f"{{}} of the bytes of its {noun} look packed or encrypted",
        ),
        *(
            Feature(
                f"{prefix}_from_{start}",
                Scale.SMALL_FRACTION,
                f"{{}} of the bytes of its {noun} are {description}",
            )
            for start, description in _BYTE_CLASSES.items()
        ),
    ]


def compute_texture(statistics: WindowStatistics | None) -> list[float]:
    """Compute the size, entropies and byte classes of one byte range.

    Args:
        statistics: Those of a range that is not empty, or None if the file has no such range.

    Returns:
        The values of `create_texture_features`.
    """
    if statistics is None:
        return [0, *[MISSING] * (_TEXTURE_FEATURE_COUNT - 1)]
    entropies = statistics.window_entropies
    packed_entropies = [entropy for entropy in entropies if entropy > _PACKED_ENTROPY_THRESHOLD]
    class_counts = np.add.reduceat(statistics.counts, _BYTE_CLASS_STARTS)
    return [
        statistics.size,
        statistics.entropy / STEPS_PER_BIT,
        max(entropies) / STEPS_PER_BIT,
        min(entropies) / STEPS_PER_BIT,
        len(packed_entropies) / len(entropies),
        *(class_counts / (len(entropies) * WINDOW_SIZE)).tolist(),
    ]


def find_texture_evidence(statistics: WindowStatistics | None) -> list[Evidence]:
    """Find the windows behind each value of `compute_texture`.

    Args:
        statistics: As for `compute_texture`.

    Returns:
        One window for the highest and one for the lowest entropy, and all for the other values.
    """
    if statistics is None:
        return [Evidence()] * _TEXTURE_FEATURE_COUNT
    spans = statistics.spans
    entropies = statistics.window_entropies
    return [
        *[Evidence(spans)] * 2,
        Evidence([spans[entropies.index(max(entropies))]]),
        Evidence([spans[entropies.index(min(entropies))]]),
        *[Evidence(spans)] * (_TEXTURE_FEATURE_COUNT - 4),
    ]


def create_profile_features(prefix: str, noun: str) -> list[Feature]:
    """Define the features that `compute_entropy_profile` returns.

    Args:
        prefix: The start of their names.
        noun: One byte of the ranges, such as `executable byte`.

    Returns:
        The features.
    """
    edges = [edge / STEPS_PER_BIT for edge in (0, *_ENTROPY_BIN_EDGES, 8 * STEPS_PER_BIT)]
    size_template = f"has about {{}} {{{noun} that looks|{noun}s that look}}"
    return [
        *(
            Feature(
                f"{prefix}_level_{index}",
                Scale.FRACTION,
                f"{{}} of its {noun}s have a local entropy of {low:.1f} to {high:.1f} bits",
            )
            for index, (low, high) in enumerate(pairwise(edges))
        ),
        *(
            Feature(
                f"{prefix}_{name}_size",
                Scale.SIZE,
                f"{size_template} {appearance}",
                f"has no {noun}s that look {appearance}",
            )
            for name, appearance in (("packed", "packed"), ("compiled", "like code"))
        ),
    ]


def compute_entropy_profile(ranges: Sequence[WindowStatistics]) -> list[float]:
    """Estimate how the bytes of some ranges are distributed over local entropy.

    Args:
        ranges: The statistics of each range.

    Returns:
        The values of `create_profile_features`.
    """
    bin_sizes = [0] * (len(_ENTROPY_BIN_EDGES) + 1)
    for statistics in ranges:
        size_per_window = statistics.size // max(len(statistics.starts), 1)
        for entropy in statistics.window_entropies:
            bin_sizes[bisect(_ENTROPY_BIN_EDGES, entropy)] += size_per_window
    total_size = max(sum(bin_sizes), 1)
    fractions = [size / total_size for size in bin_sizes]
    return [*fractions, bin_sizes[-1], sum(bin_sizes[_COMPILED_CODE_BINS])]


def find_profile_evidence(ranges: Sequence[WindowStatistics]) -> list[Evidence]:
    """Find the windows behind each value of `compute_entropy_profile`.

    Args:
        ranges: The statistics of each range.

    Returns:
        All their windows, for each value.
    """
    spans = [span for statistics in ranges for span in statistics.spans]
    return [Evidence(spans)] * _PROFILE_FEATURE_COUNT


def _create_position_feature(index: int) -> Feature:
    last_index = _POSITION_COUNT - 1
    endpoints = {0: "its start", last_index: "its end"}
    position = endpoints.get(index, f"{index}/{last_index} of its length")
    return Feature(f"at_{index}", Scale.ENTROPY, f"the entropy at {position} is {{}} bits")


class FileTextureExtractor(FeatureExtractor):
    """The texture and entropy profile of a whole file, and its entropy at ten positions."""

    name = "generic"
    version = 1
    file_types = NON_PE_FILE_TYPES
    features = (
        *create_texture_features("file", "content"),
        *create_profile_features("file", "byte"),
        *map(_create_position_feature, range(_POSITION_COUNT)),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        statistics = get_file_metadata(sample).window_statistics
        if not statistics.size:
            return ()
        entropies = statistics.window_entropies
        return [
            *compute_texture(statistics),
            *compute_entropy_profile([statistics]),
            *(entropies[index] / STEPS_PER_BIT for index in _select_windows(statistics)),
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        statistics = get_file_metadata(sample).window_statistics
        if not statistics.size:
            return ()
        spans = statistics.spans
        return [
            *find_texture_evidence(statistics),
            *find_profile_evidence([statistics]),
            *(Evidence([spans[index]]) for index in _select_windows(statistics)),
        ]


def _select_windows(statistics: WindowStatistics) -> list[int]:
    """Return the indices of `_POSITION_COUNT` evenly spaced windows, from the first to the last."""
    last_index = len(statistics.starts) - 1
    return [position * last_index // (_POSITION_COUNT - 1) for position in range(_POSITION_COUNT)]
