"""What the feature extractors for PE files share."""

from malsight.features.extractor import FeatureExtractor
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.metadata import PEMetadata
from malsight.samples import Sample


class PEFeatureExtractor(FeatureExtractor):
    """An extractor that takes only PE files."""

    file_types = frozenset({"pe"})


def get_pe_metadata(sample: Sample) -> PEMetadata:
    """Return the metadata that a PE file and its record both provide.

    Args:
        sample: A file or a record of type `pe`.

    Returns:
        Its metadata.
    """
    pe = sample.metadata.pe
    assert pe is not None
    return pe


def get_pe_file(sample: Sample) -> PEFileMetadata:
    """Return the metadata that is parsed from a PE file's bytes.

    Args:
        sample: A file of type `pe`.

    Returns:
        Its metadata.
    """
    pe = sample.metadata.pe
    assert type(pe) is PEFileMetadata  # isinstance is slow for a subclass of an ABC
    return pe
