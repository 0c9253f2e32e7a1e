"""Features of the resources, where droppers store their payload, and the version information."""

from collections.abc import Sequence
from typing import override

import numpy as np

from malsight.features.extractor import Evidence
from malsight.features.feature import Feature, Scale
from malsight.features.pe.extractor import PEFeatureExtractor, get_pe_file
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.resources import MANIFEST, RESOURCE_TYPE_NAMES, VERSION, Resource
from malsight.parsers.window_statistics import STEPS_PER_BIT, compute_integer_entropies
from malsight.samples import Sample

_VERSION_STRING_NOUNS = {
    "CompanyName": "a company",
    "ProductName": "a product name",
    "FileDescription": "a description",
    "LegalCopyright": "a copyright",
    "OriginalFilename": "an original name",
    "InternalName": "an internal name",
    "FileVersion": "a file version",
}
_MAX_HEAD_SIZE = 2048
_NO_RESOURCE = Resource(0, 0, 0, 0)


def _create_type_feature(noun: str) -> Feature:
    name = noun.replace(" ", "_").lower() + "s"
    return Feature(name, Scale.COUNT, f"has {{}} {{{noun}|{noun}s}}")


def _create_version_string_feature(noun: str) -> Feature:
    _article, _, bare_noun = noun.partition(" ")
    return Feature(
        bare_noun.replace(" ", "_"),
        Scale.COUNT,
        f"states {noun} of {{}} {{character|characters}}",
        f"states no {bare_noun}",
    )


class ResourcesExtractor(PEFeatureExtractor):
    """The number of resources of each type, the largest one, and the version strings' lengths."""

    name = "resources"
    version = 1
    features = (
        Feature("types", Scale.COUNT, "has {} {type|types} of resource", "has no resources"),
        *map(_create_type_feature, RESOURCE_TYPE_NAMES.values()),
        Feature(
            "manifest_size", Scale.SIZE, "has a manifest of {} {byte|bytes}", "has no manifest"
        ),
        Feature(
            "largest_size",
            Scale.SIZE,
            "its largest data resource has {} {byte|bytes}",
            "has no data resource",
        ),
        Feature("largest_share", Scale.FRACTION, "its largest data resource is {} of the program"),
        Feature(
            "largest_entropy",
            Scale.ENTROPY,
            "the start of its largest data resource has an entropy of {} bits",
        ),
        Feature("largest_program", Scale.FLAG, "its largest data resource is a program"),
        Feature(
            "version_size",
            Scale.SIZE,
            "has {} {byte|bytes} of version information",
            "has no version information",
        ),
        Feature("version_texts", Scale.COUNT, "has {} version {string|strings}"),
        *map(_create_version_string_feature, _VERSION_STRING_NOUNS.values()),
        Feature(
            "claims_microsoft", Scale.FLAG, "names Microsoft as its maker, and has no signature"
        ),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        pe = get_pe_file(sample)
        counts = pe.resources.counts
        if not counts:
            return ()
        sizes = {resource.type: resource.size for resource in pe.resources.items}
        largest = _find_largest_data_resource(pe)
        head = pe.address_space.read_address(largest.address, min(largest.size, _MAX_HEAD_SIZE))
        strings = pe.version_info.strings
        names_microsoft = "microsoft" in strings.get("CompanyName", "").lower()
        return [
            len(counts),
            *[counts.get(resource_type, 0) for resource_type in RESOURCE_TYPE_NAMES],
            sizes.get(MANIFEST, 0),
            largest.size,
            min(largest.size / pe.address_space.end, 1),
            _compute_entropy(head),
            head.startswith(b"MZ"),
            sizes.get(VERSION, 0),
            len(strings),
            *[len(strings.get(key, "")) for key in _VERSION_STRING_NOUNS],
            names_microsoft and not pe.directories["certificate"].size,
        ]

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        pe = get_pe_file(sample)
        tree_span = pe.address_space.locate(pe.directories["resource"].address, pe.resources.size)
        largest = _find_largest_data_resource(pe)
        largest_span = pe.address_space.locate(largest.address, largest.size)
        strings, version_span = pe.version_info
        return [
            *[Evidence([tree_span])] * (len(RESOURCE_TYPE_NAMES) + 2),
            *[Evidence([largest_span])] * 2,
            *[Evidence([largest_span[:_MAX_HEAD_SIZE]])] * 2,
            *[Evidence([version_span])] * 2,
            *(
                Evidence([version_span], [strings[key]] if key in strings else ())
                for key in (*_VERSION_STRING_NOUNS, "CompanyName")
            ),
        ]


def _find_largest_data_resource(pe: PEFileMetadata) -> Resource:
    candidates = [item for item in pe.resources.items if item.type not in (VERSION, MANIFEST)]
    return max(candidates, default=_NO_RESOURCE)


def _compute_entropy(data: bytes) -> float:
    if not data:
        return 0
    counts = np.bincount(np.frombuffer(data, np.uint8))
    return int(compute_integer_entropies(counts[None], len(data))[0]) / STEPS_PER_BIT
