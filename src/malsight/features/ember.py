"""EMBER2024's feature vector (Joyce et al., 2025), which its published models take."""

from collections.abc import Sequence
from typing import Annotated, override

import msgspec
import numpy as np

from malsight.arrays import Ints
from malsight.errors import SampleError
from malsight.features.byte_statistics import ByteEntropyExtractor
from malsight.features.extractor import ALL_FILE_TYPES, Evidence, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.features.pe.ember.definitions import PE_FEATURES
from malsight.features.pe.ember.evidence import find_pe_evidence
from malsight.features.pe.ember.values import compute_pe_values
from malsight.parsers.byte_statistics import compute_byte_entropy_histogram
from malsight.parsers.ember_strings import (
    PATTERN_DESCRIPTIONS,
    PRINTABLE_BYTES,
    compute_ember_strings,
    find_pattern_spans,
)
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.parsers.pe.ember.file_fields import compute_pe_fields, open_pe
from malsight.parsers.pe.ember.schema import EmberPEFields, Number, UInt32
from malsight.samples import Sample
from malsight.samples.records import RecordSample

_START_BYTE_COUNT = 4
_MAX_EVIDENCE_STRINGS = 8
_MAX_EVIDENCE_LENGTH = 80

_GENERAL_FEATURES = (
    Feature("general.size", Scale.SIZE, "has {} {byte|bytes}"),
    Feature("general.entropy", Scale.ENTROPY, "has an entropy of {} bits"),
    Feature("general.is_pe", Scale.FLAG, "pefile can parse it as a PE"),
    *(
        Feature(f"general.byte_{index}", Scale.ADDRESS, f"its byte at offset {index} is {{}}")
        for index in range(_START_BYTE_COUNT)
    ),
)
_DISTRIBUTION_FEATURES = (
    *(
        Feature(f"bytes.{byte:02x}", Scale.SMALL_FRACTION, f"{{}} of its bytes are 0x{byte:02X}")
        for byte in range(256)
    ),
    *(
        feature._replace(name=f"byte_entropy.{feature.name}")
        for feature in ByteEntropyExtractor.features
    ),
    Feature("strings.count", Scale.SIZE, "has {} {string|strings}"),
    Feature("strings.length", Scale.COUNT, "its strings have {} {character|characters} on average"),
    Feature("strings.characters", Scale.SIZE, "has {} {character|characters} in strings"),
    *(
        Feature(
            f"strings.character_{byte:02x}",
            Scale.SMALL_FRACTION,
            f"{{}} of the characters in its strings are 0x{byte:02X}",
        )
        for byte in PRINTABLE_BYTES
    ),
    Feature("strings.entropy", Scale.ENTROPY, "its strings have an entropy of {} bits"),
)
_PATTERN_FEATURES = tuple(
    Feature(f"patterns.{key}", Scale.COUNT, f"has {{}} {{string|strings}} with {description}")
    for key, description in PATTERN_DESCRIPTIONS.items()
)


# msgspec reads these aliases at run time.
_StartBytes = Annotated[list[UInt32], msgspec.Meta(min_length=4, max_length=4)]
_Histogram = Annotated[list[UInt32], msgspec.Meta(min_length=256, max_length=256)]
_CharacterCounts = Annotated[list[Number], msgspec.Meta(min_length=96, max_length=96)]


class _RecordGeneral(msgspec.Struct, gc=False):
    size: Number
    entropy: Number
    is_pe: Number
    start_bytes: _StartBytes


class _RecordStrings(msgspec.Struct, gc=False):
    numstrings: UInt32
    avlength: Number
    printables: UInt32
    printabledist: _CharacterCounts
    entropy: Number
    string_counts: dict[str, UInt32]


class _CompleteRecord(EmberPEFields, gc=False):
    general: _RecordGeneral
    histogram: _Histogram
    byteentropy: _Histogram
    strings: _RecordStrings


_RECORD_DECODER = msgspec.json.Decoder(_CompleteRecord)


class EmberExtractor(FeatureExtractor):
    """The 2,568 values of the publisher's extractor, `thrember`, in its order.

    They cover the whole file, including its overlay and any padding. None is ever missing: the
    PE features of another type of file are 0.
    """

    name = "ember"
    version = 1
    file_types = ALL_FILE_TYPES
    supports_records = True
    features = (*_GENERAL_FEATURES, *_DISTRIBUTION_FEATURES, *_PATTERN_FEATURES, *PE_FEATURES)
    # pefile parses the exception directory, and so warns about it, only for two machine types.
    disarming_features = (
        "header.machine",
        "header.subsystem",
        "warnings.count",
        *(feature.name for feature in PE_FEATURES if "unwind" in feature.name),
    )

    @override
    def extract_values(self, sample: Sample) -> Sequence[float]:
        if isinstance(sample, RecordSample):
            return _compute_record_values(sample.line)
        return _compute_file_values(bytes(sample.data))

    @override
    def find_evidence(self, sample: Sample) -> Sequence[Evidence]:
        data = bytes(sample.data)
        whole_file = Evidence([range(len(data))])
        pattern_spans = find_pattern_spans(data, _MAX_EVIDENCE_STRINGS)
        with open_pe(data) as pe:
            pe_evidence = find_pe_evidence(pe) if pe else [Evidence()] * len(PE_FEATURES)
        return [
            *[whole_file] * (len(_GENERAL_FEATURES) - _START_BYTE_COUNT),
            *(Evidence([range(offset, offset + 1)]) for offset in range(_START_BYTE_COUNT)),
            *[whole_file] * len(_DISTRIBUTION_FEATURES),
            *(_quote_strings(data, pattern_spans.get(key, [])) for key in PATTERN_DESCRIPTIONS),
            *pe_evidence,
        ]


def _quote_strings(data: bytes, spans: list[range]) -> Evidence:
    texts = [data[span.start : span.stop][:_MAX_EVIDENCE_LENGTH].decode() for span in spans]
    return Evidence(spans, list(dict.fromkeys(texts)))


def _compute_file_values(data: bytes) -> list[float]:
    with open_pe(data) as pe:
        if pe:
            pe_fields, byte_counts = compute_pe_fields(pe)
            pe_values = compute_pe_values(pe_fields)
        else:
            byte_counts = compute_histogram(memoryview(data))
            pe_values = [0.0] * len(PE_FEATURES)
    start_bytes = list(data[:_START_BYTE_COUNT].ljust(_START_BYTE_COUNT, b"\0"))
    general = _RecordGeneral(len(data), compute_entropy(byte_counts), pe is not None, start_bytes)
    string_count, character_counts, pattern_counts = compute_ember_strings(data)
    character_count = int(character_counts.sum())
    strings = _RecordStrings(
        numstrings=string_count,
        avlength=character_count / max(string_count, 1),
        printables=character_count,
        printabledist=character_counts.tolist(),
        entropy=_compute_character_entropy(character_counts),
        string_counts=pattern_counts,
    )
    byte_entropy = compute_byte_entropy_histogram(data)
    return _compute_common_values(general, byte_counts, byte_entropy, strings) + pe_values


def _compute_record_values(line: bytes) -> list[float]:
    try:
        record = _RECORD_DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SampleError("not a complete EMBER2024 record: ", error) from error
    common_values = _compute_common_values(
        record.general, record.histogram, record.byteentropy, record.strings
    )
    return common_values + compute_pe_values(record)


def _compute_common_values(
    general: _RecordGeneral,
    byte_counts: Ints | list[int],
    byte_entropy: Ints | list[int],
    strings: _RecordStrings,
) -> list[float]:
    """Return the values that precede `PE_FEATURES`."""
    character_count = max(strings.printables, 1)
    return [
        general.size,
        general.entropy,
        general.is_pe,
        *general.start_bytes,
        *_normalize_histogram(byte_counts),
        *_normalize_histogram(byte_entropy),
        strings.numstrings,
        strings.avlength,
        strings.printables,
        *[count / character_count for count in strings.printabledist],
        strings.entropy,
        *[strings.string_counts.get(key, 0) for key in PATTERN_DESCRIPTIONS],
    ]


def _normalize_histogram(counts: Ints | list[int]) -> list[float]:
    """Divide by the total in float32, as EMBER2024 does."""
    rounded_counts = np.array(counts, np.float32)
    fractions: list[float] = (
        rounded_counts / np.maximum(rounded_counts.sum(), np.float32(1))
    ).tolist()
    return fractions


def _compute_character_entropy(counts: Ints) -> float:
    """Round each count to float32 first, as EMBER2024 does. That changes counts above 2**24."""
    probabilities = counts[counts > 0].astype(np.float32) / counts.sum()
    return float(np.sum(-probabilities * np.log2(probabilities)))
