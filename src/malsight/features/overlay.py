"""Statistics of a program's overlay, for models that only name families."""

from collections.abc import Sequence
from typing import override

from malsight.features.extractor import Evidence, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.samples import Sample


class OverlayExtractor(FeatureExtractor):
    """The file's size, and its overlay's size, entropy and histogram, without trailing zeros."""

    name = "overlay"
    version = 1
    file_types = frozenset({"pe"})
    only_for_families = True
    features = (
        Feature("file_size", Scale.SIZE, "has {} {byte|bytes}"),
        Feature("size", Scale.SIZE, "its overlay has {} {byte|bytes}"),
        Feature("entropy", Scale.ENTROPY, "its overlay has an entropy of {}"),
        *(
            Feature(f"{byte:02x}", Scale.SMALL_FRACTION, f"{{}} of its overlay is 0x{byte:02X}")
            for byte in range(256)
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        overlay = sample.unpadded[sample.metadata.layout.overlay_offset :]
        counts = compute_histogram(overlay)
        frequencies = counts / max(len(overlay), 1)
        return [len(sample.unpadded), len(overlay), compute_entropy(counts), *frequencies.tolist()]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        length = len(sample.unpadded)
        overlay_evidence = Evidence([range(sample.metadata.layout.overlay_offset, length)])
        return [Evidence([range(length)]), *[overlay_evidence] * (len(self.features) - 1)]
