"""Features of the locations in which a loader keeps an encrypted payload."""

from collections.abc import Iterator, Sequence
from typing import override

from malsight.features.extractor import MISSING
from malsight.features.feature import Feature, Scale
from malsight.features.pe.measurement import (
    Measurement,
    MeasuringExtractor,
    divide,
    get_sections_size,
)
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.managed_content import ManagedContent
from malsight.parsers.pe.resources import parse_resources

_MAX_RESOURCE_COUNT = 128
_MAX_RESOURCE_COUNT_PER_TYPE = 32
_MAX_MEASURED_COUNT = 8
_MIN_PAYLOAD_SIZE = 2048
_WINDOW_SIZE = 8192
_MIN_RANDOM_ENTROPY = 7.2
_MEDIA_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")
_ICON = 3
_BITMAP_TYPE_NAME = b"System.Drawing.Bitmap"

_MANAGED_FEATURES = (
    Feature("managed_size", Scale.SIZE, "has {} {byte|bytes} of random-looking .NET resources"),
    Feature("managed_share", Scale.FRACTION, "{} of it is random-looking .NET resources"),
    Feature("largest_share", Scale.FRACTION, "{} of it is one .NET resource"),
    Feature("largest_entropy", Scale.ENTROPY, "its largest .NET resource has an entropy of {}"),
    Feature("largest_bitmap", Scale.FLAG, "its largest .NET resource holds a bitmap"),
    Feature("array_size", Scale.SIZE, "its largest constant .NET array has {} {byte|bytes}"),
)


class PayloadsExtractor(MeasuringExtractor):
    """The largest native and managed resources, and .NET's constant arrays."""

    name = "payloads"
    version = 1
    features = (
        Feature("native_size", Scale.SIZE, "has {} {byte|bytes} of random-looking resources"),
        Feature("native_share", Scale.FRACTION, "{} of it is random-looking resources"),
        Feature("icons_size", Scale.SIZE, "has {} {byte|bytes} of icons"),
        *_MANAGED_FEATURES,
    )

    @override
    def iter_measurements(self, pe: PEFileMetadata) -> Iterator[Measurement]:
        address_space = pe.address_space
        resources = parse_resources(
            address_space, _MAX_RESOURCE_COUNT, _MAX_RESOURCE_COUNT_PER_TYPE, None
        ).items
        spans = [address_space.locate(resource.address, resource.size) for resource in resources]
        yield from _measure_random_spans(pe, spans)
        icons = [span for span, item in zip(spans, resources, strict=True) if item.type == _ICON]
        yield sum(map(len, icons)), max(icons, key=len, default=range(0))
        if pe.managed_content:
            yield from _measure_managed_payloads(pe, pe.managed_content)
        else:
            yield from [(MISSING, range(0))] * len(_MANAGED_FEATURES)


def _measure_managed_payloads(pe: PEFileMetadata, content: ManagedContent) -> Iterator[Measurement]:
    spans = list(content.iter_resources())
    yield from _measure_random_spans(pe, spans)
    largest = max(spans, key=len, default=range(0))
    yield min(divide(len(largest), get_sections_size(pe)), 1), largest
    yield _compute_middle_entropy(pe, largest), largest
    head = largest[:_WINDOW_SIZE]
    yield _BITMAP_TYPE_NAME in pe.address_space.read(head.start, len(head)), head
    yield content.get_largest_layout_size(), range(0)


def _measure_random_spans(pe: PEFileMetadata, spans: Sequence[range]) -> Iterator[Measurement]:
    """Yield the size and the share of the large spans that are random, and no media files."""
    random_spans = [
        span
        for span in sorted(spans, key=len, reverse=True)[:_MAX_MEASURED_COUNT]
        if len(span) >= _MIN_PAYLOAD_SIZE
        and not pe.address_space.read(span.start, 4).startswith(_MEDIA_MAGIC)
        and _compute_middle_entropy(pe, span) > _MIN_RANDOM_ENTROPY
    ]
    size = sum(map(len, random_spans))
    largest = random_spans[0] if random_spans else range(0)
    yield size, largest
    yield min(divide(size, get_sections_size(pe)), 1), largest


def _compute_middle_entropy(pe: PEFileMetadata, span: range) -> float:
    window = span[max(len(span) - _WINDOW_SIZE, 0) // 2 :][:_WINDOW_SIZE]
    if not window:
        return 0.0
    return compute_entropy(
        compute_histogram(memoryview(pe.address_space.read(window.start, len(window))))
    )
