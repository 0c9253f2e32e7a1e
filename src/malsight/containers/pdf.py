"""PDF: the attachments, and every other stream of every revision."""

import re
from collections.abc import Iterator

from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    ExtractionContext,
    Member,
)
from malsight.containers.pdf_syntax import (
    PDF_MAGIC,
    DocumentStart,
    RevisionEnd,
    StreamLocation,
    has_valid_header,
    scan_structure,
)
from malsight.containers.source import HEAD_SIZE, Source, SourceSlice
from malsight.errors import ExcludedError
from malsight.parsers.file_type import is_pdf


def _extract_streams(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """List the streams of the first document. One that is joined to it is left to carving."""
    from malsight.containers.pdf_document import IntegerIndex, PdfDocument  # imports pypdf

    data = source.read_all()
    document_size = source.size
    locations = []
    for element in scan_structure(source, IntegerIndex(data).get_values):
        if isinstance(element, StreamLocation):
            locations.append(element)
            context.budget.check_capacity(len(locations))
        elif isinstance(element, DocumentStart) and _measure(
            SourceSlice(source, element.offset), context
        ):
            document_size = element.offset
            break
    _exclude_header_from_carving(source, data[: min(document_size, HEAD_SIZE)])
    if not locations:
        return
    document = PdfDocument(data[:document_size], context)
    for location in locations:
        member = document.read_stream(location)
        if isinstance(member.content, bytes):
            context.budget.record_usage(0, len(member.content))
        if isinstance(member.content, bytes | ExcludedError):
            source.mark_covered(location.data.start, location.data.stop)
        yield member


def _exclude_header_from_carving(source: Source, head: bytes) -> None:
    """Prevent carving from finding the document again, if its header is not at offset 0."""
    for magic in re.finditer(PDF_MAGIC, head):
        source.mark_covered(*magic.span())


def _measure(source: Source, context: ExtractionContext) -> int | None:
    """Return the size of the PDF that `source` starts with.

    A program that writes PDFs contains a header and templates of objects, but neither a complete
    trailer nor a stream of the declared length.
    """
    if not has_valid_header(source, 0):
        return None
    size = None
    for element in scan_structure(source):
        if isinstance(element, DocumentStart):
            break
        if isinstance(element, RevisionEnd):
            size = element.offset
        elif element.has_valid_length or _has_zlib_header(source, element):
            size = min(element.data.stop + len(b"\r\nendstream"), source.size)
        elif not element.is_terminated:
            # Many false starts must not each search the rest of the file without a limit.
            context.budget.record_usage(0, len(element.data))
    return size


def _has_zlib_header(source: Source, location: StreamLocation) -> bool:
    return source.read(location.data.start, 2) in (b"\x78\x01", b"\x78\x9c", b"\x78\xda", b"H\x89")


PDF = ContainerFormat(
    "PDF",
    lambda head, _: is_pdf(head),
    _extract_streams,
    is_archive=False,
    signature=CarvingSignature((PDF_MAGIC,), 0, _measure),
)
