"""A base class for extractors that compute each value together with its bytes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import override

from malsight.features.extractor import Evidence
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.samples import Sample

type Measurement = tuple[float, range]
"""A feature's value, and the bytes that it was computed from."""


class MeasuringExtractor(PEFeatureExtractor):
    """Derives both the values and the evidence from `iter_measurements`."""

    @abstractmethod
    def iter_measurements(self, pe: PEFileMetadata) -> Iterator[Measurement]:
        """Compute the features of a file.

        Args:
            pe: The file's metadata.

        Yields:
            One measurement for each feature in order, or nothing if all are missing.
        """

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        return [value for value, _ in self.iter_measurements(get_pe_file(sample))]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        return [Evidence([span]) for _, span in self.iter_measurements(get_pe_file(sample))]


def divide(numerator: float, denominator: float) -> float:
    """Return `numerator / denominator`, or 0 if `denominator` is 0."""
    return numerator / denominator if denominator else 0.0


def get_sections_size(pe: PEFileMetadata) -> int:
    """Return the declared size in the file of all sections, which appended bytes do not change."""
    return sum(len(mapping.file_span) for mapping in pe.address_space.mappings)
