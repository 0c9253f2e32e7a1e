"""An EMBER2024 record: the metadata of a file whose bytes are not available."""

from functools import cached_property
from typing import Annotated, override

import numpy as np
from msgspec import Meta, Raw, Struct, json

from malsight.arrays import Ints
from malsight.parsers.byte_statistics import StringStatistics
from malsight.parsers.layout import FileLayout
from malsight.parsers.metadata import SampleMetadata
from malsight.parsers.pe.record_metadata import PERecordFields, UInt32, parse_pe_record

_HISTOGRAM_DECODER = json.Decoder(Annotated[list[UInt32], Meta(min_length=256, max_length=256)])


class _GeneralFields(Struct, gc=False):
    size: Annotated[int, Meta(ge=0, lt=1 << 62)]
    is_pe: int
    start_bytes: list[Annotated[int, Meta(ge=0, le=255)]]


class _StringFields(Struct, gc=False):
    numstrings: UInt32
    printables: UInt32
    string_counts: dict[str, UInt32]


class EmberRecord(PERecordFields, gc=False):
    """The fields that malsight uses of one line of EMBER2024. `Raw` ones are decoded on use."""

    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
    general: _GeneralFields
    histogram: Raw
    byteentropy: Raw
    strings: _StringFields
    tlsh: str | None = None
    label: int | None = None
    family: str | None = None
    file_type: str | None = None
    first_submission_date: float | None = None


class RecordMetadata(SampleMetadata):
    """The metadata in a record. An invalid histogram raises `msgspec.DecodeError` on use."""

    layout = FileLayout(b"")

    def __init__(self, record: EmberRecord) -> None:
        self._record = record
        self.pe = parse_pe_record(record) if record.general.is_pe else None

    @cached_property
    @override
    def byte_counts(self) -> Ints:
        return np.array(_HISTOGRAM_DECODER.decode(self._record.histogram), np.intp)

    @cached_property
    @override
    def byte_entropy(self) -> Ints:
        return np.array(_HISTOGRAM_DECODER.decode(self._record.byteentropy), np.intp)

    @property
    @override
    def string_statistics(self) -> StringStatistics:
        strings = self._record.strings
        return StringStatistics(strings.numstrings, strings.printables, strings.string_counts)
