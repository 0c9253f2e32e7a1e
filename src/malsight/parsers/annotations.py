"""Describes a file's offsets in the terms of its format. Only PE files are supported."""

from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.metadata import SampleMetadata
from malsight.parsers.pe.annotations import list_layout_offsets, list_named_spans
from malsight.parsers.regions import FileRegion


def list_annotations(metadata: SampleMetadata) -> list[FileRegion]:
    """List the named structures in a file, such as imports and resources.

    Args:
        metadata: The file's metadata.

    Returns:
        The structures, which may overlap. The list is empty for an unsupported format.
    """
    if not isinstance(metadata, FileMetadata) or not metadata.pe:
        return []
    libraries = [*metadata.pe.libraries, *metadata.pe.delayed_libraries]
    named_spans = list_named_spans(metadata.pe.address_space, libraries)
    return [FileRegion(name, span.start, span.stop) for name, span in named_spans]


def list_structural_offsets(metadata: SampleMetadata) -> list[int]:
    """List the bytes that cannot change without changing the file's type or layout.

    Args:
        metadata: The file's metadata.

    Returns:
        The file offsets of those bytes. The list is empty for an unsupported format.
    """
    if not isinstance(metadata, FileMetadata) or not metadata.pe:
        return []
    return list_layout_offsets(metadata.pe.headers)
