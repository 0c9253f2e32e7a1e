"""Lists all that a file holds: its container's members, and what a search of the rest finds."""

from collections.abc import Iterable, Iterator

from malsight.containers.budget import LimitError
from malsight.containers.carving import CarvedFile, Payload, carve_files
from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.nsis import NSIS, verify_installer
from malsight.containers.pyinstaller import verify_bootloader
from malsight.containers.registry import detect_container
from malsight.containers.source import Source, SourceSlice
from malsight.containers.stored_files import extract_stored_files
from malsight.containers.streams import ZLIB
from malsight.containers.text import MIN_FILE_SIZE
from malsight.containers.text.regions import TextRegion, find_text_regions
from malsight.errors import (
    ExcludedError,
    OversizeError,
    SampleError,
    UnopenedError,
    build_oversize_error,
)
from malsight.parsers.pe.headers import PEHeaders

_CERTIFICATE_ALIGNMENT = 8


def extract_members(
    source: Source,
    container: ContainerFormat | None,
    host: PEHeaders | None,
    context: ExtractionContext,
) -> Iterator[Member]:
    """List a file's direct members.

    Args:
        source: The file.
        container: Its container format, if it has one.
        host: Its headers, if it is a PE.
        context: The limits, the passwords and the names in use.

    Yields:
        Every member, and an error for whatever cannot be read.

    Raises:
        LimitError: The budget is exhausted.
    """
    context.list_members = extract_members
    has_skipped_members = False
    for member in (
        _convert_exceptions(container.extract_members(source, context)) if container else ()
    ):
        if isinstance(member.content, ExcludedError | OversizeError | UnopenedError):
            has_skipped_members = True
        yield member
    gaps = source.pop_gaps()
    if container and container.unopened_reason:
        yield Member(None, UnopenedError(container.unopened_reason))
    elif container and container.is_archive and has_skipped_members:
        gaps = _get_spans_outside_extent(source)  # the search would find those members again
    # A layer of a disk image is searched with the image.
    if not source.outer and (context.requested_names is None or not container):
        yield from _convert_exceptions(_GapSearch(source, container, host, context).search(gaps))


def _convert_exceptions(members: Iterator[Member]) -> Iterator[Member]:
    """Yield `members`, and then any exception but a `LimitError` as an error of the whole file."""
    try:
        yield from members
    except LimitError:
        raise
    except SampleError as error:
        yield Member(None, error)
    except MemoryError:
        yield Member(None, SampleError("it needs more memory than there is"))
    except Exception as error:  # each library fails in its own way
        yield Member(None, SampleError("damaged: ", error))


class _GapSearch:
    """Searches the bytes of one file that no member of its container accounts for."""

    def __init__(
        self,
        source: Source,
        container: ContainerFormat | None,
        host: PEHeaders | None,
        context: ExtractionContext,
    ) -> None:
        self._source = source
        self._container = container
        self._host = host
        self._context = context
        self._extracted_spans: list[range] = []
        self._reported_formats: set[str] = set()

    def search(self, gaps: list[range]) -> Iterator[Member]:
        """Yield the files in `gaps`: the carved ones, trailing data, and then the encoded ones."""
        yield from self._carve_files(gaps)
        if self._container and self._container.is_archive:
            yield from self._extract_surrounding_data()
        excluded_spans = self._extracted_spans
        if self._host:
            excluded_spans = [*excluded_spans, *_get_image_spans(self._host)]
        for gap in _subtract_spans(gaps, excluded_spans):
            if len(gap) >= MIN_FILE_SIZE:
                for region in find_text_regions(self._source, gap):
                    yield from self._decode_text(region)

    def _carve_files(self, gaps: list[range]) -> Iterator[Member]:
        host = self._host
        signature = self._container.signature if self._container else None
        repeating_container = self._container if signature and signature.is_repeated else None
        overlay = _find_overlay_container(self._source, host) if host else None
        installer_span = None
        has_payload = False
        for carved in carve_files(self._source, gaps, self._context, host, repeating_container):
            if overlay and carved.span.stop > overlay.start:
                if carved.span.start > overlay.start:
                    break
                overlay = None
            if isinstance(carved, Payload):
                has_payload = True
                yield from self._extract_payload(carved)
                continue
            if host and carved.container is NSIS and carved.span.start >= host.sections_end:
                installer_span = installer_span or carved.span
            yield from self._extract_carved_file(carved)
        if overlay:
            yield self._extract_span(overlay, incidental=True)
        elif host and not has_payload:
            yield from self._verify_stub(host, installer_span)

    def _verify_stub(self, host: PEHeaders, installer_span: range | None) -> Iterator[Member]:
        reason = verify_installer(self._source, host, installer_span)
        reason = reason or verify_bootloader(self._source, host)
        if reason:
            yield Member(self._create_name(host.sections_end), SampleError(reason))

    def _extract_carved_file(self, carved: CarvedFile) -> Iterator[Member]:
        span, container = carved
        if not (container and container.unopened_reason):
            yield self._extract_span(span, incidental=True)
        elif container.name not in self._reported_formats:
            self._reported_formats.add(container.name)
            yield Member(self._create_name(span.start), UnopenedError(container.unopened_reason))

    def _extract_payload(self, payload: Payload) -> Iterator[Member]:
        for file in payload.files:
            if file.span.stop <= self._source.size:
                self._extracted_spans.append(file.span)
        with self._source.suspend_coverage():
            yield from extract_stored_files(self._source, payload.files, self._context)
        if payload.damage:
            yield Member(self._create_name(payload.span.start), payload.damage)

    def _extract_surrounding_data(self) -> Iterator[Member]:
        """Yield the data around an archive. It may be another, too damaged to recognize."""
        outside_spans = _get_spans_outside_extent(self._source)
        for span in _subtract_spans(outside_spans, self._extracted_spans):
            if any(chunk.count(0) < len(chunk) for chunk in self._source.read_chunks(span)):
                yield self._extract_span(span, incidental=self._context.is_incidental)

    def _decode_text(self, region: TextRegion) -> Iterator[Member]:
        from malsight.containers.text.search import find_encoded_files  # compiles many patterns

        budget = self._context.budget
        if len(region.span) > budget.max_size:
            yield Member(
                self._create_name(region.span.start), build_oversize_error(budget.max_size)
            )
            return
        data = self._source.read(region.span.start, len(region.span))
        for offset, content in find_encoded_files(data, region):
            name = self._create_name(offset)
            if isinstance(content, bytes):
                budget.record_usage(0, len(content))
            yield Member(
                name, self._context.get_exclusion_error(name) or content, is_incidental=True
            )

    def _extract_span(self, span: range, incidental: bool) -> Member:
        self._extracted_spans.append(span)
        name = self._create_name(span.start)
        if skip_reason := self._context.get_skip_reason(name, len(span)):
            return Member(name, skip_reason)
        self._context.budget.record_usage(0, len(span))
        return Member(name, self._source.read(span.start, len(span)), incidental)

    def _create_name(self, offset: int) -> str:
        return self._context.assign_name(f"0x{offset:X}")


def _find_overlay_container(source: Source, host: PEHeaders) -> range | None:
    """Return a program's overlay, if it starts like a container, however damaged."""
    start = host.sections_end
    certificate_distance = host.directories["certificate"].address - start
    if start >= source.size or 0 <= certificate_distance < _CERTIFICATE_ALIGNMENT:
        return None
    container = detect_container(SourceSlice(source, start))
    # Many programs keep their data in bare zlib streams.
    if container is None or container is ZLIB:
        return None
    # Carving finds the exact end of a document that has a signature.
    if container.signature and not container.is_archive:
        return None
    return range(start, source.size)


def _get_image_spans(host: PEHeaders) -> list[range]:
    """Return a program's own bytes, which are not searched for text: that would slow all scans."""
    certificate = host.directories["certificate"]
    certificate_span = range(certificate.address, certificate.address + certificate.size)
    return [range(host.sections_end), certificate_span]


def _get_spans_outside_extent(source: Source) -> list[range]:
    """Return the bytes before and after those that the container declares as its own."""
    return _subtract_spans([range(source.size)], [source.extent]) if source.extent else []


def _subtract_spans(spans: Iterable[range], excluded_spans: Iterable[range]) -> list[range]:
    """Return the parts of the ascending, disjoint `spans` that are in no excluded span."""
    pending = sorted(filter(None, excluded_spans), key=lambda span: span.start, reverse=True)
    remainders = []
    start = 0
    for span in spans:
        start = max(start, span.start)
        while pending and pending[-1].start < span.stop:
            excluded = pending.pop()
            remainders.append(range(start, excluded.start))
            start = max(start, excluded.stop)
        remainders.append(range(start, span.stop))
    return [remainder for remainder in remainders if remainder]
