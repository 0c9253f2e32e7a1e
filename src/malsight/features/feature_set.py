"""Runs several feature extractors, and concatenates their values."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from malsight.arrays import Floats, Ints, Mask
from malsight.errors import RecipeError
from malsight.features.extractor import MISSING, Evidence, FeatureExtractor
from malsight.features.feature import Feature
from malsight.features.registry import load_extractor
from malsight.parsers.file_metadata import FileMetadata
from malsight.parsers.file_type import FileType
from malsight.samples import Sample


@dataclass(frozen=True, slots=True)
class FeatureValue:
    """One feature of one sample.

    Attributes:
        index: The position in the feature vector, or in the flattened image.
        name: The extractor's name, a dot, and the feature's name.
        feature: The feature's definition.
        value: The value before any rounding, or NaN if it is missing.
        evidence: The bytes and the names behind the value.
    """

    index: int
    name: str
    feature: Feature
    value: float
    evidence: Evidence


class _SampleKind(NamedTuple):
    """The properties of a sample that decide which extractors take it."""

    file_type: FileType
    has_bytes: bool


class _ExtractionPlan(NamedTuple):
    """The extractors that take one `_SampleKind`, and the columns that they fill."""

    extractors: list[FeatureExtractor]
    columns: Ints


class FeatureSet:
    """An ordered list of extractors, whose values form one vector.

    Attributes:
        extractors: The extractors, in the order of their columns.
        features: The feature of each column.
        supports_records: Whether every extractor takes EMBER2024 records.
    """

    def __init__(
        self, identifiers: Iterable[str | FeatureExtractor], *, disarmed: bool = False
    ) -> None:
        """Load the extractors.

        Args:
            identifiers: Each extractor's `name:version`, or an instance that has parameters.
            disarmed: Whether the features that disarming changes are always missing.

        Raises:
            RecipeError: An extractor is unknown, or two have the same name.
        """
        self.extractors = [
            load_extractor(item) if isinstance(item, str) else item for item in identifiers
        ]
        self.features: list[Feature] = []
        self.supports_records = all(extractor.supports_records for extractor in self.extractors)
        self._columns: dict[str, range] = {}
        self._hidden_columns: list[int] = []
        self._plans: dict[_SampleKind, _ExtractionPlan] = {}
        for extractor in self.extractors:
            if extractor.name in self._columns:
                raise RecipeError(f"the feature extractor {extractor.name} is listed twice")
            start = len(self.features)
            self.features += extractor.features
            self._columns[extractor.name] = range(start, len(self.features))
            if disarmed:
                self._hidden_columns += [
                    column
                    for column, feature in enumerate(extractor.features, start)
                    if feature.name in extractor.disarming_features
                ]

    @cached_property
    def names(self) -> list[str]:
        """The full name of each column, such as `imports.inject`."""
        return [
            f"{extractor.name}.{feature.name}"
            for extractor in self.extractors
            for feature in extractor.features
        ]

    @property
    def visible_mask(self) -> Mask:
        """True for each column that `disarmed` does not hide."""
        mask = np.ones(len(self.features), bool)
        mask[self._hidden_columns] = False
        return mask

    def extract(self, sample: Sample) -> Floats:
        """Compute the feature vector of one sample.

        Args:
            sample: A file or a record, of any type.

        Returns:
            A `float32` array with one value for each of `names`. A missing value is NaN.
        """
        return np.asarray(self.extract_batch([sample])[0])

    def extract_batch(self, samples: Sequence[Sample], dtype: DTypeLike = np.float32) -> Floats:
        """Compute the feature vectors of several samples, faster than one at a time.

        Args:
            samples: Files or records, of any types.
            dtype: The type of the result. `float64` gives the values without rounding.

        Returns:
            An array with a row for each sample and a column for each of `names`.
        """
        rows_by_kind = defaultdict[_SampleKind, list[int]](list)
        for row, sample in enumerate(samples):
            rows_by_kind[_get_sample_kind(sample)].append(row)
        matrix = np.full((len(samples), len(self.features)), MISSING, dtype)
        for kind, rows in rows_by_kind.items():
            plan = self._get_plan(kind)
            group = [samples[row] for row in rows]
            matrix[np.array(rows)[:, None], plan.columns] = _run_extractors(plan, group)
        if self._hidden_columns:
            matrix[:, self._hidden_columns] = MISSING
        return matrix

    def select_extractors(self, sample: Sample) -> list[FeatureExtractor]:
        """Return the extractors that take a sample.

        Args:
            sample: A file or a record, of any type.

        Returns:
            A subset of `extractors`, in the same order.
        """
        return self._get_plan(_get_sample_kind(sample)).extractors

    def iter_values(self, sample: Sample) -> Iterator[FeatureValue]:
        """Compute a sample's features together with their evidence.

        Args:
            sample: A file or a record, of any type. A record has no evidence.

        Yields:
            Each visible feature of the extractors that take the sample, in column order.
        """
        values = self.extract_batch([sample], np.float64)[0].tolist()
        for extractor in self.select_extractors(sample):
            columns = self._columns[extractor.name]
            for column, evidence in zip(columns, _find_evidence(extractor, sample), strict=True):
                if column not in self._hidden_columns:
                    feature = self.features[column]
                    yield FeatureValue(
                        column, self.names[column], feature, values[column], evidence
                    )

    def _get_plan(self, kind: _SampleKind) -> _ExtractionPlan:
        if kind not in self._plans:
            extractors = [
                extractor
                for extractor in self.extractors
                if kind.file_type in extractor.file_types
                and (kind.has_bytes or extractor.supports_records)
            ]
            columns = [
                column for extractor in extractors for column in self._columns[extractor.name]
            ]
            self._plans[kind] = _ExtractionPlan(extractors, np.array(columns, np.intp))
        return self._plans[kind]


def _get_sample_kind(sample: Sample) -> _SampleKind:
    return _SampleKind(sample.type, isinstance(sample.metadata, FileMetadata))


def _run_extractors(plan: _ExtractionPlan, samples: list[Sample]) -> Floats:
    """Return the `float64` values of `plan.columns`, with a row for each sample."""
    rows: list[list[float]] = [[] for _ in samples]
    # Running one extractor on all samples before the next keeps its code in the CPU's caches.
    for extractor in plan.extractors:
        missing_values = [MISSING] * len(extractor.features)
        for row, sample in zip(rows, samples, strict=True):
            row += extractor.extract_values(sample) or missing_values
    # struct converts lists several times as fast as np.array, and checks their lengths.
    row_format = struct.Struct(f"{len(plan.columns)}d")
    packed_rows = b"".join([row_format.pack(*row) for row in rows])
    return np.frombuffer(packed_rows).reshape(len(rows), len(plan.columns))


def _find_evidence(extractor: FeatureExtractor, sample: Sample) -> list[Evidence]:
    """Return each feature's evidence, with its spans clipped to the sample's unpadded bytes."""
    items = extractor.find_evidence(sample) if isinstance(sample.metadata, FileMetadata) else ()
    if not items:
        return [Evidence()] * len(extractor.features)
    file_span = range(len(sample.unpadded))
    clipped_items = []
    for spans, names in items:
        clipped_spans = [file_span[span.start : span.stop] for span in spans]
        clipped_items.append(Evidence([span for span in clipped_spans if span], names))
    return clipped_items
