"""The interface of a feature extractor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from malsight.features.feature import Feature
from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.file_type import FILE_TYPES, FileType
from malsight.samples import Sample

MISSING = math.nan
"""The value of a feature that a sample does not have."""
ALL_FILE_TYPES = frozenset(FILE_TYPES)
NON_PE_FILE_TYPES = ALL_FILE_TYPES - {"pe"}


class Evidence(NamedTuple):
    """The parts of a file that a feature's value was computed from.

    Attributes:
        spans: Byte ranges of the file, the most relevant first.
        names: The functions, sections or strings that the feature counts.
    """

    spans: Sequence[range] = ()
    names: Sequence[str] = ()


class FeatureExtractor(ABC):
    """Computes a fixed list of features. Use it through a `FeatureSet`.

    Stored models depend on the values, so a released version never changes them.

    Attributes:
        name: The prefix of its features' full names, such as `imports` in `imports.inject`.
        version: Increased whenever a value or the list of features changes.
        file_types: The types of sample that it takes. For other types every value is missing.
        features: The features, in the order of their values.
        supports_records: Whether an EMBER2024 record gives the same values as its file.
        only_for_families: Whether training refuses it if the data has a benign class.
        disarming_features: The names of the features that disarming a program changes.
    """

    name: str
    version: int
    file_types: frozenset[FileType]
    features: Sequence[Feature]
    supports_records: bool = False
    only_for_families: bool = False
    disarming_features: tuple[str, ...] = ()

    @abstractmethod
    def extract_values(self, sample: Sample) -> Sequence[float]:
        """Compute the features of a sample. Damaged content must not raise an error.

        Args:
            sample: A sample of one of `file_types`.

        Returns:
            One value for each feature, with `MISSING` where there is none, or an empty sequence
            if all are missing.
        """

    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        """Find the bytes behind each feature. Only explanations call this, so it may be slow.

        Args:
            sample: A sample of one of `file_types` that has bytes, so never a record.

        Returns:
            One item for each feature, or an empty sequence if there is no evidence. By default,
            the evidence of every feature is the whole file.
        """
        return [Evidence([range(len(sample.unpadded))])] * len(self.features)


def get_file_metadata(sample: Sample) -> FileMetadata:
    """Return the metadata that is parsed from a sample's bytes.

    Args:
        sample: A sample that is not a record.

    Returns:
        Its `FileMetadata`.
    """
    metadata = sample.metadata
    assert isinstance(metadata, FileMetadata)
    return metadata
