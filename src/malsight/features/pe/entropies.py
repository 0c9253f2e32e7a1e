"""Features of the sections' exact entropies. They read every byte, unlike `texture`."""

from collections.abc import Sequence
from typing import override

from malsight.features.extractor import MISSING, Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file, get_pe_metadata
from malsight.features.pe.main_sections import find_main_sections
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.metadata import PEMetadata
from malsight.samples import Sample

_SECTION_NOUNS = {
    "code": "largest executable section",
    "data": "largest section of data",
    "variables": "largest writable section of data",
    "resources": ".rsrc section",
    "first": "first section",
    "last": "last section",
    "largest": "largest section",
}
_SIZED_SECTIONS = ("data", "variables")
_PACKED_ENTROPY_THRESHOLD = 7.2


class SectionEntropyExtractor(PEFeatureExtractor):
    """The entropy of the main sections, and its extremes and mean over all sections."""

    name = "entropies"
    version = 1
    supports_records = True
    features = (
        *(
            Feature(name, Scale.ENTROPY, f"its {noun} has an entropy of {{}} bits")
            for name, noun in _SECTION_NOUNS.items()
        ),
        *(
            Feature(
                f"{name}_size", Scale.SIZE, f"its {_SECTION_NOUNS[name]} holds {{}} {{byte|bytes}}"
            )
            for name in _SIZED_SECTIONS
        ),
        Feature("highest", Scale.ENTROPY, "the highest entropy of a section is {} bits"),
        Feature("lowest", Scale.ENTROPY, "the lowest entropy of a section is {} bits"),
        Feature("mean", Scale.ENTROPY, "the mean entropy of its sections is {} bits"),
        Feature("packed_share", Scale.FRACTION, "{} of its bytes are in sections that look packed"),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_metadata(sample)
        sizes = [section.raw_size for section in pe.sections]
        total_size = sum(sizes)
        if not total_size:
            return ()
        entropies = self._get_entropies(pe)
        indices = _select_sections(pe)
        sized_indices = [indices[name] for name in _SIZED_SECTIONS]
        stored = [(entropy, size) for entropy, size in zip(entropies, sizes, strict=True) if size]
        packed_size = sum(size for entropy, size in stored if entropy > _PACKED_ENTROPY_THRESHOLD)
        return [
            *(MISSING if index is None else entropies[index] for index in indices.values()),
            *(0 if index is None else sizes[index] for index in sized_indices),
            max(entropy for entropy, _ in stored),
            min(entropy for entropy, _ in stored),
            sum(entropy * size for entropy, size in stored) / total_size,
            packed_size / total_size,
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        stored_indices = [index for index, section in enumerate(pe.sections) if section.raw_size]
        if not stored_indices:
            return ()
        spans = [mapping.file_span for mapping in pe.address_space.mappings]

        def create_evidence(index: int | None) -> Evidence:
            if index is None:
                return Evidence()
            return Evidence([spans[index]], [pe.sections[index].name])

        indices = _select_sections(pe)
        entropies = self._get_entropies(pe)
        return [
            *map(create_evidence, indices.values()),
            *(create_evidence(indices[name]) for name in _SIZED_SECTIONS),
            create_evidence(max(stored_indices, key=entropies.__getitem__)),
            create_evidence(min(stored_indices, key=entropies.__getitem__)),
            *[Evidence(spans)] * 2,
        ]

    def _get_entropies(self, pe: PEMetadata) -> Sequence[float]:
        return pe.section_entropies


class PaddedSectionEntropyExtractor(SectionEntropyExtractor):
    """Counts bytes past the end of the file as zeros, so that trailing zeros change no value."""

    version = 2

    @override
    def _get_entropies(self, pe: PEMetadata) -> Sequence[float]:
        if isinstance(pe, PEFileMetadata):
            return pe.padded_section_entropies
        return pe.section_entropies


def _select_sections(pe: PEMetadata) -> dict[str, int | None]:
    """Return the index of each of `_SECTION_NOUNS`. The PE must have a section."""
    sizes = [section.raw_size for section in pe.sections]
    indices = [*find_main_sections(pe.sections), 0, len(sizes) - 1, sizes.index(max(sizes))]
    return dict(zip(_SECTION_NOUNS, indices, strict=True))
