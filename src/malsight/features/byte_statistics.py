"""Statistics of all the bytes of a file. A PE has none, since appended bytes would change them."""

from collections.abc import Sequence
from typing import override

from malsight.features.extractor import NON_PE_FILE_TYPES, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.parsers.byte_statistics import KEYWORDS
from malsight.samples import Sample


class ByteHistogramExtractor(FeatureExtractor):
    """The frequency of each byte value. Zero is excluded, so that padding has no effect."""

    name = "bytes"
    version = 1
    file_types = NON_PE_FILE_TYPES
    supports_records = True
    features = (
        Feature("size", Scale.SIZE, "has {} {byte that is|bytes that are} not zero"),
        *(
            Feature(f"{byte:02x}", Scale.SMALL_FRACTION, f"{{}} of its bytes are 0x{byte:02X}")
            for byte in range(1, 256)
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        counts = sample.metadata.byte_counts[1:]
        total = int(counts.sum())
        return [total, *(counts / max(total, 1)).tolist()]


class ByteEntropyExtractor(FeatureExtractor):
    """The joint histogram of local entropy and byte value."""

    name = "byte_entropy"
    version = 1
    file_types = NON_PE_FILE_TYPES
    supports_records = True
    features = tuple(
        Feature(
            f"{level:x}_{nibble:x}",
            Scale.SMALL_FRACTION,
            f"{{}} of its bytes are 0x{nibble:X}0 to 0x{nibble:X}F, "
            f"in windows with an entropy of about {level / 2} bits",
        )
        for level in range(16)
        for nibble in range(16)
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        counts = sample.metadata.byte_entropy
        return list((counts / max(int(counts.sum()), 1)).tolist())


class TextExtractor(FeatureExtractor):
    """The number and length of the printable strings, and EMBER2024's keywords in them."""

    name = "text"
    version = 1
    file_types = NON_PE_FILE_TYPES
    supports_records = True
    features = (
        Feature("strings", Scale.SIZE, "has {} {string|strings}"),
        Feature("length", Scale.COUNT, "its strings have {} {character|characters} on average"),
        Feature("share", Scale.FRACTION, "{} of its bytes are in strings"),
        *(
            Feature(name, Scale.COUNT, f"has {{}} {{string|strings}} with '{keyword}'")
            for name, keyword in KEYWORDS.items()
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        string_count, character_count, keyword_counts = sample.metadata.string_statistics
        nonzero_count = int(sample.metadata.byte_counts[1:].sum())
        return [
            string_count,
            character_count // max(string_count, 1),
            character_count / max(nonzero_count, 1),
            *(keyword_counts.get(name, 0) for name in KEYWORDS),
        ]
