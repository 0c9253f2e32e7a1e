"""The metadata that a file and an EMBER2024 record both provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from malsight.arrays import Ints
from malsight.parsers.byte_statistics import StringStatistics
from malsight.parsers.layout import FileLayout
from malsight.parsers.pe.metadata import PEMetadata


class SampleMetadata(ABC):
    """The input of feature extractors. Each value is as EMBER2024's extractor computes it.

    Attributes:
        layout: The file's structure. A record has no bytes, so its layout is empty.
        pe: The metadata of a PE file, or None for any other type.
    """

    layout: FileLayout
    pe: PEMetadata | None

    @property
    def is_pe(self) -> bool:
        """Whether the file is a PE."""
        return self.pe is not None

    @property
    def program_kind(self) -> str:
        """The kind of program: `.NET`, `64-bit` or `32-bit`. Empty if its headers are unparsed."""
        return self.pe.kind if self.pe else ""

    @property
    def header_fields(self) -> Mapping[str, int]:
        """The header's fields by name, and the size of the `certificate`. Empty if unparsed."""
        return self.pe.header_fields if self.pe else {}

    @property
    @abstractmethod
    def byte_counts(self) -> Ints:
        """The byte histogram of the whole file."""

    @property
    @abstractmethod
    def byte_entropy(self) -> Ints:
        """The result of `compute_byte_entropy_histogram` for the whole file."""

    @property
    @abstractmethod
    def string_statistics(self) -> StringStatistics:
        """The statistics of the whole file's strings."""
