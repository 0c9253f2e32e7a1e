"""A sample: the bytes that are classified, and what is derived from them alone."""

import hashlib
from functools import partial
from typing import Any

from malsight.arrays import Pixels
from malsight.containers.upx import UnpackedProgram
from malsight.errors import SampleError
from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.file_type import FileType, detect_file_type
from malsight.parsers.metadata import SampleMetadata
from malsight.parsers.pe.authenticode import Authenticode
from malsight.parsers.pe.headers import PEHeaders, parse_pe_headers
from malsight.parsers.truncation import Truncation
from malsight.result import Findings, Provenance

_ZEROS = bytes(1 << 14)


class Sample:
    """One file, in memory.

    Attributes:
        path: The path that its result shows.
        data: Its bytes.
        size: Its size in bytes.
        unpadded: `data` without trailing zeros, from which its type and its images are derived.
        type: Its type, by content.
        headers: Its headers, if it is a PE.
        image: Its color planes, if the file is an already rendered image.
        shape: The height and width of the image or byteplot that it was decoded from.
        calls: The codes of the API calls in its sandbox report, if it has one.
        unpacked: The program inside, once extraction has found it to be packed with UPX.
        provenance: Where a scan found it.
        findings: What a scan has found in it without a model.
        trusted_size: If a scan trusts its signer, the number of leading bytes that are signed.
    """

    __slots__ = (
        "_metadata",
        "_sha256",
        "calls",
        "data",
        "findings",
        "headers",
        "image",
        "path",
        "provenance",
        "shape",
        "size",
        "trusted_size",
        "type",
        "unpacked",
        "unpadded",
    )

    def __init__(
        self,
        data: bytes | bytearray,
        path: str = "<bytes>",
        *,
        image: Pixels | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self.path = path
        self.data = data
        self.size = len(data)
        self.image = image
        self.shape = shape
        self.calls: bytes | None = None
        self.unpacked: UnpackedProgram | None = None
        self.provenance: Provenance | None = None
        self.findings: Findings | None = None
        self.trusted_size: int | None = None
        self._sha256 = ""
        self._metadata: SampleMetadata | None = None
        self.unpadded = memoryview(data)[: _find_unpadded_length(data)]
        self.headers: PEHeaders | None = parse_pe_headers(self.unpadded)
        self.type: FileType = self._detect_type()

    def __reduce__(self) -> tuple[Any, ...]:
        create = partial(Sample, image=self.image, shape=self.shape)
        slot_state = {"calls": self.calls, "provenance": self.provenance}
        return create, (self.data, self.path), (None, slot_state)

    @property
    def metadata(self) -> SampleMetadata:
        """The parsed metadata of the sample."""
        if self._metadata is None:
            self._metadata = FileMetadata(self.data, len(self.unpadded), self.headers)
        return self._metadata

    @property
    def truncation(self) -> Truncation | None:
        """What the sample lacks, if it is a PE that ends before its headers say it does."""
        if self.headers is None:
            return None
        lost_row = self.shape[1] - 1 if self.shape else 0  # many byteplots drop a partial last row
        return self.metadata.layout.find_truncation(len(self.data) + lost_row, len(self.unpadded))

    @property
    def packer(self) -> str | None:
        """The known packer of the program, unless it was unpacked."""
        if self.headers is None or self.unpacked:
            return None
        return self.metadata.layout.packer

    @property
    def signature(self) -> Authenticode | None:
        """The embedded code signatures, if the sample declares any."""
        if self.headers is None or not self.headers.directories["certificate"].size:
            return None
        metadata = self.metadata
        return (
            metadata.pe.authenticode if isinstance(metadata, FileMetadata) and metadata.pe else None
        )

    def create_variant(self, data: bytes | bytearray) -> Sample:
        """Create a variant of the sample.

        Args:
            data: The bytes of the variant.

        Returns:
            A sample of those bytes, with the same path and sandbox report.
        """
        variant = Sample(data, self.path)
        variant.calls = self.calls
        return variant

    def require_complete(self) -> None:
        """Require that the sample is complete enough to train on or to compare.

        Raises:
            SampleError: It is severely truncated.
        """
        truncation = self.truncation
        if truncation and truncation.is_severe:
            raise SampleError(str(truncation))

    def compute_sha256(self) -> str:
        """Hash the sample's bytes, once.

        Returns:
            The SHA-256 in hexadecimal, as other tools compute it.
        """
        if not self._sha256:
            self._sha256 = hashlib.sha256(self.data).hexdigest()
        return self._sha256

    def compute_content_digest(self) -> str:
        """Hash the sample's content.

        Returns:
            A SHA-256 that a file shares with its zero-padded copies and its byteplots.
        """
        if self.image is not None:
            return hashlib.sha256(self.image.tobytes()).hexdigest()
        return hashlib.sha256(self.unpadded).hexdigest()

    def _detect_type(self) -> FileType:
        if self.image is not None:
            return "picture"
        if self.headers:
            return "pe"
        return detect_file_type(self.unpadded)


def _find_unpadded_length(data: bytes | bytearray) -> int:
    """Return the length of `data` without its trailing zeros, and do not copy it."""
    end = len(data)
    while data.endswith(_ZEROS, 0, end):
        end -= len(_ZEROS)
    start = max(0, end - len(_ZEROS))
    return start + len(data[start:end].rstrip(b"\0"))
