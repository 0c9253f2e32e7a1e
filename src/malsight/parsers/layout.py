"""The questions about a file's structure that other packages ask, whatever its type."""

from malsight.parsers.regions import FileRegion
from malsight.parsers.truncation import Truncation


class FileLayout:
    """The layout of a file whose format is not parsed. A parsed format has a subclass.

    Attributes:
        data: The file.
    """

    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data

    @property
    def header_span(self) -> range:
        """The bytes of the headers."""
        return range(0)

    @property
    def entry_point_span(self) -> range:
        """The bytes of the header field that holds the entry point."""
        return range(0)

    @property
    def executable_spans(self) -> list[range]:
        """The bytes of each executable section."""
        return []

    @property
    def overlay_offset(self) -> int:
        """The offset after the headers and the last section. It may lie past the file's end."""
        return len(self.data)

    @property
    def x86_bits(self) -> int | None:
        """32 or 64 if `executable_spans` hold x86 machine code, otherwise None."""
        return None

    @property
    def packer(self) -> str | None:
        """The name of the known packer that produced the file, if any."""
        return None

    def find_truncation(self, length: int, unpadded_length: int) -> Truncation | None:
        """Compare the file's length with what its headers declare.

        Args:
            length: The number of bytes to count as present.
            unpadded_length: The file's length without trailing zeros.

        Returns:
            What is missing, or None if nothing is.
        """
        return None

    def list_regions(self) -> list[FileRegion]:
        """Divide the file into named regions.

        Returns:
            Consecutive regions that cover every byte once.
        """
        return [FileRegion("content", 0, len(self.data))]

    def list_header_fields(self) -> list[FileRegion]:
        """Locate the fields of the headers.

        Returns:
            A region for each field.
        """
        return []

    def disarm(self) -> bytearray | None:
        """Normalize the header fields that publishers overwrite so that a sample cannot run.

        Returns:
            A copy that is the same for the original and the disarmed file, or None if the format
            has no such fields.
        """
        return None
