"""The metadata of a file, which is parsed on first use."""

from functools import cached_property
from typing import override

from malsight.arrays import Ints
from malsight.parsers.byte_statistics import (
    StringStatistics,
    compute_byte_entropy_histogram,
    compute_string_statistics,
)
from malsight.parsers.entropy import compute_histogram
from malsight.parsers.layout import FileLayout
from malsight.parsers.metadata import SampleMetadata
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.headers import PEHeaders
from malsight.parsers.pe.layout import PELayout
from malsight.parsers.window_statistics import WindowStatistics, compute_file_statistics


class FileMetadata(SampleMetadata):
    """The metadata of a record, and what only the file's bytes provide.

    Attributes:
        data: The file.
        size: Its length without trailing zeros.
    """

    pe: PEFileMetadata | None

    def __init__(self, data: bytes | bytearray, size: int, headers: PEHeaders | None) -> None:
        self.data = data
        self.size = size
        if headers:
            self.layout = PELayout(data, headers)
            self.pe = PEFileMetadata(data, headers)
        else:
            self.layout = FileLayout(data)
            self.pe = None

    @cached_property
    def window_statistics(self) -> WindowStatistics:
        """The statistics of windows that are spread over the whole file."""
        return compute_file_statistics(self.data, self.size)

    @cached_property
    @override
    def byte_counts(self) -> Ints:
        return compute_histogram(memoryview(self.data))

    @property
    @override
    def byte_entropy(self) -> Ints:
        return compute_byte_entropy_histogram(self.data)

    @cached_property
    @override
    def string_statistics(self) -> StringStatistics:
        return compute_string_statistics(self.data)
