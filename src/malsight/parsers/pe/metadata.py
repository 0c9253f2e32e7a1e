"""The metadata of a PE that a file and an EMBER2024 record both provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from malsight.parsers.pe.headers import Directory, get_pe_kind

DOS_FIELDS = (
    "e_cblp", "e_cp", "e_crlc", "e_cparhdr", "e_minalloc", "e_maxalloc", "e_ss", "e_sp", "e_csum",
    "e_ip", "e_cs", "e_lfarlc", "e_ovno",
)  # fmt: skip


class SectionMetadata(NamedTuple):
    """An entry of the section table, with a lower-case name and without its offset or address."""

    name: str
    raw_size: int
    virtual_size: int
    flags: int


class PEMetadata(ABC):
    """The metadata of a PE, as EMBER2024's extractor computes it with pefile.

    Attributes:
        fields: The header fields, with the names of `PEHeaders.fields`.
        directories: The declared data directories, by name.
        clr_directory: The directory of the .NET header. A record has only the declared one.
        pe_offset: The offset of the PE signature.
    """

    fields: Mapping[str, int]
    directories: Mapping[str, Directory]
    clr_directory: Directory
    pe_offset: int

    @property
    def kind(self) -> str:
        """`.NET`, `64-bit` or `32-bit`."""
        return get_pe_kind(self.fields, self.clr_directory)

    @property
    def header_fields(self) -> Mapping[str, int]:
        """`fields`, and the size of the `certificate`."""
        return {**self.fields, "certificate": self.directories["certificate"].size}

    @property
    @abstractmethod
    def dos_values(self) -> Sequence[int]:
        """The values of `DOS_FIELDS`."""

    @property
    @abstractmethod
    def sections(self) -> Sequence[SectionMetadata]:
        """The sections, in the order of their addresses."""

    @property
    @abstractmethod
    def section_entropies(self) -> Sequence[float]:
        """The exact entropy of each of `sections`, in bits."""

    @property
    @abstractmethod
    def imports(self) -> Mapping[bytes, Sequence[bytes]]:
        """The functions of each library. If a library is listed twice, its last entry counts."""

    @property
    @abstractmethod
    def export_count(self) -> int:
        """The number of exports."""

    @property
    @abstractmethod
    def rich_values(self) -> Sequence[int]:
        """The Rich header: each tool's identifier, followed by its number of object files."""
