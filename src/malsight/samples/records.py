"""Streams EMBER2024's records from JSON Lines files, loose or in zips."""

import io
import re
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import msgspec

from malsight.containers.source import Source
from malsight.errors import NotASampleError, Parameter, SampleError
from malsight.parsers.ember_record import EmberRecord, RecordMetadata
from malsight.parsers.file_type import FileType, detect_file_type
from malsight.samples.sample import Sample

RECORD_FILE_SUFFIXES = (".jsonl", ".json", ".ndjson")
_BLOCK_SIZE = 4 << 20
_MAX_LINE_LENGTH = 64 << 20
_FILE_TYPES: dict[str | None, FileType] = {"ELF": "elf", "PDF": "pdf", "APK": "archive"}
_PE_TYPES = ("Win32", "Win64", "Dot_Net", ".NET")
_TLSH = re.compile("(?:T1)?([0-9A-F]{70})")
_DECODER = msgspec.json.Decoder(EmberRecord)


class RecordSample(Sample):
    """A record, as a sample that has metadata and no bytes.

    Attributes:
        line: Its JSON text.
        record: The fields that every feature extractor for records needs.
    """

    __slots__ = ("line", "record")

    def __init__(self, line: bytes, path: str) -> None:
        """Parse one line of a JSON Lines file.

        Raises:
            SampleError: The line is not a record that can be rendered.
        """
        super().__init__(b"", path)
        try:
            record = _DECODER.decode(line)
            metadata = RecordMetadata(record)
            if not metadata.is_pe:
                _ = metadata.byte_counts, metadata.byte_entropy  # which validates them
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise SampleError("not an EMBER2024 record: ", error) from error
        self.record = record
        self.size = record.general.size
        self.type = "pe" if metadata.is_pe else _detect_other_type(record)
        self._metadata = metadata
        self.line = line
        self._sha256 = record.sha256.lower()

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordSample, (self.line, self.path)

    def compute_content_digest(self) -> str:
        """Return the SHA-256 that the record states."""
        return self._sha256

    @property
    def tlsh(self) -> str:
        """The file's TLSH, or an empty string if the record has none."""
        match = _TLSH.fullmatch((self.record.tlsh or "").upper())
        return f"T1{match[1]}" if match else ""


class RecordBlock(NamedTuple):
    """Consecutive complete lines of a file."""

    first_line: int
    data: bytes

    def parse_records(
        self, path: str, skipped_lines: Container[int] = ()
    ) -> Iterator[tuple[str, RecordSample | SampleError]]:
        """Parse each line that is not blank.

        Args:
            path: The path of the file.
            skipped_lines: The numbers of further lines to skip.

        Yields:
            The path of the line, which is `path`, `!` and its number, and its record or error.
        """
        for number, line in enumerate(self.data.split(b"\n"), self.first_line):
            if not line or line.isspace() or number in skipped_lines:
                continue
            line_path = f"{path}!{number}"
            try:
                yield line_path, RecordSample(line, line_path)
            except SampleError as error:
                yield line_path, error


def list_record_files(source: Source) -> list[str | None]:
    """List the JSON Lines files of a source.

    Args:
        source: A JSON Lines file, or a zip of them.

    Returns:
        The names of the zip's members, or only None if the source is not a zip.

    Raises:
        SampleError: The zip is damaged, or has duplicate names.
    """
    if source.read(0, 2) != b"PK":
        return [None]
    with _convert_zip_errors(), zipfile.ZipFile(_SourceStream(source)) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if len(set(names)) < len(names):
        raise SampleError("two members of the zip have one name")
    return [name for name in names if not name.startswith("__MACOSX/")]


def read_blocks(source: Source, member: str | None) -> Iterator[RecordBlock]:
    """Read a JSON Lines file, a few MiB at a time.

    Args:
        source: The file, or a zip that holds it.
        member: Its name in the zip, or None.

    Yields:
        Each block of lines.

    Raises:
        SampleError: The file is damaged, or does not hold EMBER2024's records.
    """
    with _convert_zip_errors(), _open_record_file(source, member) as stream:
        line_number = 1
        while data := stream.read(_BLOCK_SIZE):
            line_end = stream.readline(_MAX_LINE_LENGTH)
            data += line_end
            if line_number == 1:
                data = data.removeprefix(b"\xef\xbb\xbf")
                _check_first_line(data.lstrip().partition(b"\n")[0])
            if len(line_end) == _MAX_LINE_LENGTH:
                raise SampleError(f"a line is longer than the limit of {_MAX_LINE_LENGTH:,} bytes")
            yield RecordBlock(line_number, data)
            line_number += data.count(b"\n")


def _detect_other_type(record: EmberRecord) -> FileType:
    """Return the type of a record that has no PE features."""
    start = bytes(record.general.start_bytes)
    if record.file_type in _PE_TYPES or start.startswith(b"MZ"):
        raise NotASampleError("a PE that EMBER2024's extractor could not parse")
    if record.file_type in _FILE_TYPES:
        return _FILE_TYPES[record.file_type]
    return "pdf" if start == b"%PDF" else detect_file_type(memoryview(start))


def _check_first_line(line: bytes) -> None:
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise SampleError("JSON Lines must be UTF-8, and this is UTF-16")
    if not line.startswith(b"{") or line.rstrip() == b"{":
        raise NotASampleError(
            "not JSON Lines, or a zip of them (", Parameter("input", "ember"), ")"
        )
    if b'"byteentropy"' in line and b'"richheader"' not in line and b'"vsize"' in line:
        raise SampleError("records of EMBER 2017 or 2018, whose features are not EMBER2024's")


def _open_record_file(source: Source, member: str | None) -> IO[bytes]:
    stream = io.BufferedReader(_SourceStream(source), 1 << 20)
    return stream if member is None else zipfile.ZipFile(stream).open(member)


@contextmanager
def _convert_zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        raise SampleError("the zip is damaged, truncated or encrypted: ", error) from error


class _SourceStream(io.RawIOBase):
    """A source as a file object."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._source.size}
        self._offset = max(origins[whence] + offset, 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
