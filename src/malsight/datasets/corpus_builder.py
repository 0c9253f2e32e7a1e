"""Concatenates sample batches, and joins them with their label rows into a `Corpus`."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from malsight.arrays import Floats, Ints, Mask, Texts
from malsight.datasets.corpus import Corpus, EmbeddedPrograms, RenderedAtlases
from malsight.datasets.feature_buffer import FeatureBuffer
from malsight.datasets.labels.label_set import LabelSet
from malsight.datasets.labels.metadata import MetadataTable, find_hashes_in_path
from malsight.datasets.labels.names import normalize_column
from malsight.datasets.sample_batch import (
    FILE_ROLE,
    NO_LABEL,
    ROW_DTYPE,
    TOKEN_DTYPE,
    UNPACKED_ROLE,
    ExtractorIds,
    SampleBatch,
    create_complete_atlas,
)
from malsight.datasets.skipped import SkippedSample, report_skipped_samples
from malsight.datasets.store import Store
from malsight.errors import DataError
from malsight.progress import log_warning
from malsight.text import format_count

_STRING_DTYPE = np.dtypes.StringDType()


class CorpusBuilder:
    """Accumulates batches in flat buffers, which the corpus then uses without a copy.

    A slot is the position of a batch's row in these buffers. Slots include embedded programs and
    samples that the corpus drops.
    """

    def __init__(self, feature_sets: Iterable[ExtractorIds] = (), atlas_version: int = 0) -> None:
        """Create an empty builder for batches with `feature_sets`, in order, and that atlas."""
        self.skipped: list[SkippedSample] = []
        self._ignored_counts = Counter[str]()
        self._rows = bytearray()
        self._atlas_version = atlas_version
        self._atlases = bytearray()
        self._tokens = FeatureBuffer()  # a hash has the size of a feature
        self._token_counts: list[int] = []
        self._features = {extractors: FeatureBuffer() for extractors in feature_sets}
        self._label_rows: list[int] = []
        self._paths: list[str] = []
        self._families: list[str] = []
        self._interned_families: dict[str, str] = {}
        self._sources_by_slot: dict[int, str] = {}

    def add_batch(
        self, row_index: int, path: str, batch: SampleBatch, sources: Iterable[str] = ()
    ) -> None:
        """Append a batch.

        Args:
            row_index: The index of the label row that the batch was read from.
            path: The prefix of the batch's paths.
            batch: The batch.
            sources: A source for each of its rows, which overrides the label row's.
        """
        self._sources_by_slot.update(enumerate(sources, len(self._paths)))
        self._rows += batch.rows
        if self._atlas_version and batch.path_suffixes:
            self._add_atlases(batch)
        for buffer, values in zip(self._features.values(), batch.features, strict=True):
            buffer.append_rows(values)
        self._label_rows += [row_index] * len(batch.path_suffixes)
        self._paths += [path + suffix for suffix in batch.path_suffixes]
        self._families += [
            self._interned_families.setdefault(family, family) for family in batch.families
        ]
        for suffix, reason in batch.invalid_lines:
            self.skipped.append(SkippedSample(path + suffix, reason))
        self._ignored_counts.update(batch.ignored_counts)

    def has_benign_sample(self, label_set: LabelSet, file_type: str) -> bool:
        """Return whether a file of `file_type` was added from a benign row of `label_set`."""
        table = np.frombuffer(self._rows, ROW_DTYPE)
        is_benign_row = np.array([row.label == label_set.benign for row in label_set.rows])
        has_type = (table["type"] == file_type.encode()) & (table["role"] == FILE_ROLE)
        return bool((is_benign_row[self._label_rows] & has_type).any())

    def build(self, label_set: LabelSet, store: Store | None = None) -> Corpus:
        """Build the corpus, and log whatever it omits.

        Args:
            label_set: The rows that the batches were read from.
            store: The store in which the corpus's caches keep their arrays.

        Returns:
            The labeled samples of the requested types.

        Raises:
            DataError: Most samples are unreadable, none is usable, or none has metadata.
        """
        table = np.frombuffer(self._rows, ROW_DTYPE)
        label_rows = np.array(self._label_rows, np.intp)
        labels = _resolve_labels(label_set, label_rows, table["label"])
        types = _decode_categories(table["type"])
        digests = _format_hex(table["digest"])
        paths = np.array(self._paths, object)
        is_file = table["role"] == FILE_ROLE

        notes = self._log_ignored_records(is_file & (labels == ""))
        is_extra = np.array([row.part == "extra" for row in label_set.rows])[label_rows]
        is_other_type = np.zeros(len(table), bool)
        if label_set.types:
            is_other_type = is_file & ~np.isin(types, label_set.types)
        is_kept = is_file & ~is_other_type & (labels != "")
        is_kept &= ~_find_duplicate_extras(digests, is_file, is_extra)
        skipped = report_skipped_samples(
            label_set,
            usable_count=int((is_kept & ~is_extra).sum()),
            other_type_count=int((is_other_type & ~is_extra).sum()),
            skipped=self.skipped,
        )

        slots = np.flatnonzero(is_kept)
        label_rows = label_rows[slots]
        fingerprints = table["fingerprint"].astype(_STRING_DTYPE)
        corpus = Corpus(
            label_set=label_set,
            notes=label_set.notes + notes,
            skipped=skipped,
            label_rows=label_rows,
            paths=paths[slots],
            labels=labels[slots],
            families=self._resolve_families(label_set, label_rows, slots),
            declared_groups=_broadcast_column(label_set, "group", label_rows),
            sources=self._resolve_sources(label_set, label_rows, slots),
            dates=_resolve_dates(label_set, label_rows, table["date"][slots]),
            parts=_broadcast_column(label_set, "part", label_rows),
            digests=digests[slots],
            fingerprints=fingerprints[slots],
            types=types[slots],
            pe_kinds=_decode_categories(table["pe_kind"][slots]),
            report_checksums=table["calls"][slots],
            sizes=table["size"][slots],
            image_shapes=table["shape"][slots],
            header_fields=table["fields"][slots],
            is_record=np.array([row.input == "ember" for row in label_set.rows])[label_rows],
            is_builtin=np.array([row.is_builtin for row in label_set.rows])[label_rows],
            slots=slots,
            members=_collect_embedded_programs(
                table["role"], is_kept, paths, digests, fingerprints, types
            ),
            atlases=self._get_atlases(),
            feature_arrays=self._get_feature_arrays(),
            store=store,
        )
        self._complete_families_and_dates(corpus, table)
        return corpus

    def _log_ignored_records(self, is_unlabeled: Mask) -> list[str]:
        counts = self._ignored_counts + Counter({"not labelled": int(is_unlabeled.sum())})
        notes = [
            f"{format_count(total, 'record')} left out: {reason}"
            for reason, total in counts.items()
        ]
        for message in notes:
            log_warning(message)
        return notes

    def _resolve_families(self, label_set: LabelSet, label_rows: Ints, slots: Ints) -> Texts:
        """Return the label row's family, or else the record's."""
        families = _broadcast_column(label_set, "family", label_rows)
        return np.where(families != "", families, np.array(self._families, object)[slots])

    def _resolve_sources(self, label_set: LabelSet, label_rows: Ints, slots: Ints) -> Texts:
        sources = _broadcast_column(label_set, "source", label_rows)
        for index in np.flatnonzero(np.isin(slots, list(self._sources_by_slot))):
            sources[index] = self._sources_by_slot[int(slots[index])]
        return sources

    def _complete_families_and_dates(self, corpus: Corpus, table: np.ndarray) -> None:
        """Join the metadata table, and normalize the families that no label file gave."""
        metadata = corpus.label_set.metadata
        notes = [] if metadata is None else _join_metadata(corpus, metadata, table)
        corpus.families[corpus.labels == corpus.benign] = ""
        if metadata is not None or any(self._interned_families):
            corpus.families[:] = normalize_column("family", corpus.families.tolist(), notes)
        for message in notes:
            log_warning(message)
        corpus.notes.extend(notes)

    def _add_atlases(self, batch: SampleBatch) -> None:
        """Append a batch's atlases and tokens. A later version only adds rows to an earlier one."""
        row_count = len(batch.path_suffixes)
        pixel_count = create_complete_atlas(self._atlas_version).pixel_mask.size
        images = np.frombuffer(batch.atlases, np.uint8).reshape(row_count, -1)[:, :pixel_count]
        if images.shape[1] < pixel_count:
            images = np.pad(images, ((0, 0), (0, pixel_count - images.shape[1])))
        self._atlases += images.tobytes()
        for tokens in batch.tokens or [b""] * row_count:
            self._tokens.append_rows(tokens)
            self._token_counts.append(len(tokens) // TOKEN_DTYPE.itemsize)

    def _get_atlases(self) -> RenderedAtlases | None:
        if not self._atlases:
            return None
        shape = create_complete_atlas(self._atlas_version).shape
        return RenderedAtlases(
            np.frombuffer(self._atlases, np.uint8).reshape(-1, *shape),
            self._tokens.to_array(1)[0].view(TOKEN_DTYPE),
            np.cumsum([0, *self._token_counts]),
        )

    def _get_feature_arrays(self) -> dict[ExtractorIds, Floats]:
        return {
            extractors: buffer.to_array(len(self._paths))
            for extractors, buffer in self._features.items()
        }


def _broadcast_column(label_set: LabelSet, name: str, label_rows: Ints) -> Texts:
    """Return the attribute `name` of each sample's label row. A missing value is empty."""
    values = np.array([getattr(row, name) or "" for row in label_set.rows], object)
    return np.asarray(values[label_rows])


def _resolve_labels(label_set: LabelSet, label_rows: Ints, record_labels: np.ndarray) -> Texts:
    """Return each slot's class, or an empty string."""
    # NO_LABEL is -1, so as an index it selects the last column.
    classes = [
        [label_set.get_label(row, record_label) or "" for record_label in (0, 1, NO_LABEL)]
        for row in label_set.rows
    ]
    return np.asarray(np.array(classes, object)[label_rows, record_labels])


def _resolve_dates(label_set: LabelSet, label_rows: Ints, record_dates: np.ndarray) -> np.ndarray:
    """Return the label row's date, or else the record's."""
    dates = np.array([row.date for row in label_set.rows], "datetime64[D]")[label_rows]
    return np.where(np.isnat(dates), record_dates, dates)


def _find_duplicate_extras(digests: Texts, is_file: Mask, is_extra: Mask) -> Mask:
    """Find the automatically added programs that the user's own data contains too."""
    is_duplicate = np.zeros(len(digests), bool)
    if is_extra.any():
        user_digests = set(digests[is_file & ~is_extra].tolist())
        is_duplicate[is_extra] = [digest in user_digests for digest in digests[is_extra].tolist()]
    return is_duplicate


def _collect_embedded_programs(
    roles: np.ndarray,
    is_kept: Mask,
    paths: Texts,
    digests: Texts,
    fingerprints: Texts,
    types: Texts,
) -> EmbeddedPrograms:
    """Collect the programs inside the kept samples. Each argument has one entry for each slot."""
    is_file = roles == FILE_ROLE
    owner_slots = np.maximum.accumulate(np.where(is_file, np.arange(len(roles)), 0))
    slots = np.flatnonzero(~is_file & is_kept[owner_slots])
    rows_by_slot = is_kept.cumsum() - 1
    return EmbeddedPrograms(
        owners=rows_by_slot[owner_slots[slots]],
        paths=paths[slots],
        digests=digests[slots],
        fingerprints=fingerprints[slots],
        types=types[slots],
        is_unpacked=roles[slots] == UNPACKED_ROLE,
        slots=slots,
    )


def _join_metadata(corpus: Corpus, metadata: MetadataTable, table: np.ndarray) -> list[str]:
    """Fill in missing families and dates, and return a note on malware that has no metadata."""
    rows = np.flatnonzero(~corpus.is_builtin)
    slots = corpus.slots[rows]
    hash_columns = [_format_hex(table[name][slots]).tolist() for name in ("sha256", "sha1", "md5")]
    sample_hashes = [
        [*content_hashes, *find_hashes_in_path(path)]
        for path, *content_hashes in zip(corpus.paths[rows], *hash_columns, strict=True)
    ]
    matches = metadata.look_up_samples(sample_hashes)
    if not any(matches):
        raise DataError(
            f"{metadata.path} has the hash of no sample, neither of its content nor in its name"
        )
    unmatched_paths = []
    for row, match in zip(rows, matches, strict=True):
        if match is not None:
            corpus.families[row] = corpus.families[row] or match.family
            if np.isnat(corpus.dates[row]):
                corpus.dates[row] = match.date
        elif corpus.labels[row] != corpus.benign:
            unmatched_paths.append(corpus.paths[row])
    if not unmatched_paths:
        return []
    samples = format_count(len(unmatched_paths), "sample")
    return [f"{metadata.path} has no row for {samples}, such as {unmatched_paths[0]}"]


def _decode_categories(column: np.ndarray) -> Texts:
    """Decode a byte-string column with few distinct values, which share one object each."""
    values, indices = np.unique(column, return_inverse=True)
    return np.asarray(np.array([value.decode() for value in values.tolist()], object)[indices])


def _format_hex(column: np.ndarray) -> np.ndarray:
    hex_digits = column.tobytes().hex().encode()
    return np.frombuffer(hex_digits, f"S{2 * column.itemsize}").astype(_STRING_DTYPE)
