"""Finds the programs and containers at any offset of a file."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from malsight.containers.budget import MAX_SIGNATURES, ExtractionBudget, LimitError
from malsight.containers.container import ContainerFormat, ExtractionContext
from malsight.containers.embedded_pe import PE_MAGIC, ProgramLocator
from malsight.containers.registry import CONTAINER_FORMATS, PAYLOAD_FORMATS
from malsight.containers.source import MemorySource, Source, SourceSlice
from malsight.containers.stored_files import PayloadFormat, StoredFile
from malsight.errors import SampleError
from malsight.parsers.pe.headers import PEHeaders

_WINDOW_SIZE = 2 << 20
_WINDOW_OVERLAP = 64  # at least the length of the longest magic
_MAX_LOOKAHEAD = 1 << 16  # signatures

type _SignatureFormat = ContainerFormat | PayloadFormat | None


class CarvedFile(NamedTuple):
    """A file inside another: its byte range, and its format unless it is a PE."""

    span: range
    container: ContainerFormat | None


class Payload(NamedTuple):
    """The files of a `PayloadFormat`, and any damage to their table.

    Attributes:
        span: The range from the first file, or the magic bytes if they precede it, to their end.
        files: The entries of the table.
        damage: The error that ended the table.
    """

    span: range
    files: list[StoredFile]
    damage: SampleError | None


def carve_files(
    source: Source,
    gaps: Iterable[range],
    context: ExtractionContext,
    host: PEHeaders | None,
    own_format: ContainerFormat | None,
) -> Iterator[CarvedFile | Payload]:
    """Search byte ranges for files whose first header is valid.

    Args:
        source: The file to search.
        gaps: The byte ranges to search, in ascending order.
        context: Provides the passwords and the limits.
        host: The source's own headers, if it is a PE.
        own_format: The format whose signatures within the source's extent are its own headers.

    Yields:
        Each file that starts in a gap, and each payload. Files nested in one are left to its own
        extraction.

    Raises:
        SampleError: If there are more than `MAX_SIGNATURES` false signatures.
    """
    carver = _Carver(source, context, host)
    own_headers = source.extent or range(0)
    false_signature_count = 0
    for gap in gaps:
        carver.skip_to(gap.start)
        for position, offset, signature_format in _sort_signatures(source, gap):
            carver.advance_to(position)
            if carver.is_claimed(offset) or (host and offset == host.offset):
                continue
            if own_format and signature_format is own_format and offset in own_headers:
                continue
            if carved := carver.carve_signature(offset, signature_format):
                yield carved
                continue
            false_signature_count += 1
            if false_signature_count > MAX_SIGNATURES:
                raise SampleError(f"more false signatures than the limit of {MAX_SIGNATURES:,}")


class _Carver:
    """Validates signatures in order, and tracks the bytes that the carved files claim."""

    def __init__(self, source: Source, context: ExtractionContext, host: PEHeaders | None) -> None:
        self._source = source
        self._context = context
        self._host = host
        self._locator = ProgramLocator(source, host)
        self._min_start = 0
        self._payload_ranges: list[tuple[int, int]] = []  # a heap of those not yet reached

    def skip_to(self, offset: int) -> None:
        """Carve no file that starts before `offset`."""
        self._min_start = max(self._min_start, offset)

    def advance_to(self, offset: int) -> None:
        """Skip the files of payloads that start at or before `offset`."""
        while self._payload_ranges and self._payload_ranges[0][0] <= offset:
            self.skip_to(heapq.heappop(self._payload_ranges)[1])

    def is_claimed(self, offset: int) -> bool:
        """Return whether `offset` precedes the end of a file that was carved."""
        return offset < self._min_start

    def carve_signature(
        self, offset: int, signature_format: _SignatureFormat
    ) -> CarvedFile | Payload | None:
        """Return what the magic bytes at `offset` belong to, or None if they are false."""
        source = self._source
        if isinstance(signature_format, PayloadFormat):
            payload = _list_payload(source, offset, signature_format, self._context.budget)
            for file in payload.files:
                if file.span.stop <= source.size:
                    heapq.heappush(self._payload_ranges, (file.span.start, file.span.stop))
            return payload if payload.files or payload.damage else None
        if signature_format is None:
            span = self._locator.locate_program(offset, max(self._min_start, 1))
        else:
            # Offset 0 is the file itself, unless that is also a program, as an ISO can be.
            min_start = self._min_start if self._host else max(self._min_start, 1)
            span = _locate_container(source, offset, signature_format, min_start, self._context)
        if not span:
            return None
        self.skip_to(span.stop)
        return CarvedFile(span, signature_format)


def _list_payload(
    source: Source, magic_offset: int, payload_format: PayloadFormat, budget: ExtractionBudget
) -> Payload:
    files = []
    damage = None
    try:
        for file in payload_format.list_files(source, magic_offset, budget):
            files.append(file)
            budget.check_capacity(len(files))
    except LimitError:
        raise
    except SampleError as error:
        damage = error
    start = min([magic_offset, *(file.span.start for file in files)])
    return Payload(range(start, magic_offset + len(payload_format.magic)), files, damage)


def _locate_container(
    source: Source,
    magic_offset: int,
    container: ContainerFormat,
    min_start: int,
    context: ExtractionContext,
) -> range | None:
    signature = container.signature
    assert signature is not None
    if signature.find_start:
        start = signature.find_start(source, magic_offset, min_start)
    else:
        start = magic_offset - signature.offset
    if start is None or start < min_start:
        return None
    size = signature.measure(SourceSlice(source, start), context)
    return range(start, start + size) if size else None


def _sort_signatures(source: Source, gap: range) -> Iterator[tuple[int, int, _SignatureFormat]]:
    """Yield the position, the offset and the format of each signature in `gap`, by position.

    The position of a signature that follows its files is that of the first one, so that it
    precedes the signatures within them. That of any other is its offset.
    """
    signatures = _find_signatures(source, gap)
    while batch := list(islice(signatures, _MAX_LOOKAHEAD)):
        positioned = []
        for offset, signature_format in batch:
            position = offset
            if isinstance(signature_format, PayloadFormat) and signature_format.find_start:
                position = signature_format.find_start(source, offset)
            positioned.append((position, offset, signature_format))
        yield from sorted(positioned, key=lambda signature: (signature[0], -signature[1]))


def _find_signatures(source: Source, gap: range) -> Iterator[tuple[int, _SignatureFormat]]:
    """Yield the offset and the format of each magic in `gap`. The format of a PE is None."""
    automaton, formats = _build_automaton()
    for start in gap[::_WINDOW_SIZE]:
        size = min(_WINDOW_SIZE + _WINDOW_OVERLAP, gap.stop - start)
        if isinstance(source, MemorySource):
            window: bytes | memoryview = memoryview(source.data)[start : start + size]
        else:
            window = source.read(start, size)
        for pattern_index, offset, _ in automaton.find_matches_as_indexes(window):
            if offset < _WINDOW_SIZE:
                yield start + offset, formats[pattern_index]


@cache
def _build_automaton() -> tuple[BytesAhoCorasick, list[_SignatureFormat]]:
    """Return the automaton, and the format of each pattern. Up to 64 patterns it uses SIMD."""
    formats: dict[bytes, _SignatureFormat] = {PE_MAGIC: None}
    formats |= {payload_format.magic: payload_format for payload_format in PAYLOAD_FORMATS}
    for container in CONTAINER_FORMATS:
        if container.signature:
            formats |= dict.fromkeys(container.signature.magic, container)
    return BytesAhoCorasick(list(formats), MatchKind.LeftmostFirst), list(formats.values())
