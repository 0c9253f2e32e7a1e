"""Defines container formats in terms of 7-Zip's handlers, which are loaded on first use."""

from collections.abc import Iterator, Sequence
from functools import partial

from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    Detector,
    ExtractionContext,
    Member,
)
from malsight.containers.source import HEAD_SIZE, Source


def create_7zip_format(
    name: str,
    handler_names: Sequence[str],
    detect: Detector,
    signature: CarvingSignature | None = None,
) -> ContainerFormat:
    """Define an archive format that needs nothing but 7-Zip's handler.

    Args:
        name: The format's name.
        handler_names: 7-Zip's names for the handlers to try.
        detect: Recognizes the format at the start of a file.
        signature: How to carve it from other data.

    Returns:
        The format.
    """
    return ContainerFormat(
        name, detect, partial(extract_with_7zip, handler_names), signature=signature
    )


def create_7zip_signature(
    handler_names: Sequence[str], magic: bytes, has_valid_header: Detector, offset: int = 0
) -> CarvingSignature:
    """Define how to carve an archive format that 7-Zip reads.

    Args:
        handler_names: 7-Zip's names for the handlers to try.
        magic: The bytes to search for.
        has_valid_header: Validates the first header. A candidate that passes and then fails to
            open is a damaged archive, and gets an error.
        offset: The offset of `magic` in the archive.

    Returns:
        The signature.
    """

    def measure_candidate(source: Source, context: ExtractionContext) -> int | None:
        if not has_valid_header(source.read(0, HEAD_SIZE), source):
            return None
        from malsight.containers.extraction import measure_archive

        return measure_archive(handler_names, source, context) or source.size

    return CarvingSignature((magic,), offset, measure_candidate)


def extract_with_7zip(
    handler_names: Sequence[str], source: Source, context: ExtractionContext
) -> Iterator[Member]:
    """Import `extraction`, which a scan of plain programs does not need, and extract an archive.

    Args:
        handler_names: 7-Zip's names for the handlers to try.
        source: The archive.
        context: The extraction's settings.

    Yields:
        Each member, and then any error of the whole archive.

    Raises:
        SampleError: If the archive cannot be opened.
    """
    from malsight.containers.extraction import extract_archive

    yield from extract_archive(handler_names, source, context)
