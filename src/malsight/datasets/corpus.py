"""The usable samples of a data set, as columns. Later steps refer to them by row index."""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from malsight.arrays import Floats, Ints, Mask, Pixels, Texts
from malsight.datasets.groups import find_groups, merge_groups, merge_groups_by_value
from malsight.datasets.labels.label_set import LabelSet
from malsight.datasets.sample_batch import NO_REPORT, ExtractorIds
from malsight.datasets.skipped import SkippedSample, log_skipped_samples
from malsight.datasets.store import Store
from malsight.errors import DataError, SampleError
from malsight.features.pe.audit_fields import AUDITED_FILE_TYPE, is_disarmed_header
from malsight.samples import Entry, Sample, SampleReader


class EmbeddedPrograms(NamedTuple):
    """The programs inside a corpus's samples, as columns, in the order of those samples."""

    owners: Ints
    """The row of the sample that contains each program."""
    paths: Texts
    digests: Texts
    fingerprints: Texts
    types: Texts
    is_unpacked: Mask
    """Whether the program is the unpacked form of its owner."""
    slots: Ints


class RenderedAtlases(NamedTuple):
    """The atlas in each slot, with every tile that the sample supports."""

    images: Pixels
    tokens: np.ndarray
    """The token hashes of all slots, concatenated."""
    token_offsets: Ints
    """The index in `tokens` at which each slot starts, and then the length of `tokens`."""

    def get_tokens(self, slot: int) -> np.ndarray:
        """Return the distinct token hashes in `slot`, ascending."""
        return self.tokens[self.token_offsets[slot] : self.token_offsets[slot + 1]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Corpus:
    """Each array has one entry for each sample. Missing text is empty.

    An item is the index of a sample or, from `len(corpus)` on, of one of the `members`.
    """

    label_set: LabelSet
    notes: list[str]
    """Counts of what was dropped or merged during loading."""
    skipped: list[SkippedSample]
    label_rows: Ints
    """The index of the sample's row in `label_set`. An archive's members share one."""
    paths: Texts
    labels: Texts
    families: Texts
    declared_groups: Texts
    """The label file's `group` column."""
    sources: Texts
    dates: np.ndarray
    parts: Texts
    """The user's own split: `train`, `val`, `test` or `challenge`; or `extra`, for a built-in
    program that was added automatically."""
    digests: Texts
    """The SHA-256 of the bytes without trailing zeros."""
    fingerprints: Texts
    types: Texts
    pe_kinds: Texts
    report_checksums: Ints
    """The CRC-32 of the calls in the sandbox report, or `NO_REPORT`."""
    sizes: Ints
    image_shapes: np.ndarray
    """The height and width of the image that the sample was decoded from, or zeros."""
    header_fields: np.ndarray
    """The values of `AUDIT_FIELDS`."""
    is_record: Mask
    is_builtin: Mask
    slots: Ints
    """The sample's index in `atlases` and `feature_arrays`."""
    members: EmbeddedPrograms
    atlases: RenderedAtlases | None = None
    feature_arrays: Mapping[ExtractorIds, Floats] = field(default_factory=dict)
    """For each feature set that was extracted during loading, the vector in each slot."""
    store: Store | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def benign(self) -> str | None:
        """The benign class, if there is one."""
        return self.label_set.benign

    @property
    def item_count(self) -> int:
        """The number of samples and embedded programs."""
        return len(self) + len(self.members.owners)

    @cached_property
    def item_slots(self) -> Ints:
        """The slot of each item."""
        return np.append(self.slots, self.members.slots)

    @cached_property
    def content_groups(self) -> Ints:
        """Each sample's group of near-duplicates. Unpacked programs link their owners too."""
        members = self.members
        groups = find_groups(
            self.digests.tolist() + members.digests[members.is_unpacked].tolist(),
            self.fingerprints.tolist() + members.fingerprints[members.is_unpacked].tolist(),
        )
        owner_groups = groups[members.owners[members.is_unpacked]]
        return merge_groups(groups, groups[len(self) :], owner_groups)[: len(self)]

    @cached_property
    def groups(self) -> Ints:
        """Each sample's group, by content and by the label file's `group` column."""
        return merge_groups_by_value(self.content_groups, self.declared_groups.tolist())

    @cached_property
    def key(self) -> str:
        """A hash that changes with any sample's bytes or labels, and with the samples' order."""
        digest = hashlib.sha256(ascii(self.benign).encode())
        for column in self._get_columns().values():
            is_text = column.dtype.kind in "OT"
            digest.update(ascii(column.tolist()).encode() if is_text else column.tobytes())
        digest.update(ascii(self.members.digests.tolist()).encode())
        if self.is_record.any():  # a record's hash does not cover its features
            for array in (*(self.atlases or ()), *self.feature_arrays.values()):
                digest.update(str(zlib.crc32(array.data)).encode())
        return digest.hexdigest()

    @cached_property
    def has_bytes(self) -> Mask:
        """Whether each sample can be read again."""
        return np.asarray(~(self.is_record | self.is_builtin))

    @property
    def has_header_fields(self) -> Mask:
        """Whether each sample is of the type that `header_fields` describes."""
        return np.asarray(self.types == AUDITED_FILE_TYPE)

    @cached_property
    def is_disarmed(self) -> Mask:
        """Whether each sample's publisher zeroed header fields so that it cannot run."""
        return self.has_header_fields & is_disarmed_header(self.header_fields)

    def select_training_items(self, rows: Ints) -> tuple[Ints, Ints]:
        """Select the items to train on: samples, and their unpacked forms.

        Other embedded programs do not inherit a label, since a dropper may contain a benign DLL.

        Args:
            rows: The samples.

        Returns:
            The items, and the row that each belongs to.
        """
        return self._select_items(rows, self.members.is_unpacked)

    def select_scanned_items(self, rows: Ints, types: Sequence[str]) -> tuple[Ints, Ints]:
        """Select the items that a scan would score: samples, and their embedded programs.

        Args:
            rows: The samples.
            types: The file types of the embedded programs to include.

        Returns:
            The items, and the row that each belongs to.
        """
        return self._select_items(rows, np.isin(self.members.types, types))

    def get_digest(self, item: int) -> str:
        """Return the SHA-256 of `item`'s bytes without trailing zeros."""
        if item < len(self):
            return str(self.digests[item])
        return str(self.members.digests[item - len(self)])

    def read_sample(self, item: int) -> Sample:
        """Read an item again.

        Args:
            item: The index of a sample or of an embedded program.

        Returns:
            The item with its bytes.

        Raises:
            DataError: The item has no bytes, or its file has changed or is unreadable.
        """
        row = item if item < len(self) else self.members.owners[item - len(self)]
        path = self.paths[row]
        if not self.has_bytes[row]:
            raise DataError(f"this needs the bytes of {path}, which the data set does not hold")
        label_row = self.label_set.rows[self.label_rows[row]]
        if self.report_checksums[row] == NO_REPORT:
            label_row = replace(label_row, sandbox="")
        reader = self.label_set.create_reader(label_row)
        try:
            owner = reader.read(Entry(path))
        except SampleError as error:
            raise DataError(f"{path} can no longer be read: ", error) from error
        candidates = [owner] if item == row else self._extract_embedded_programs(reader, owner)
        for candidate in candidates:
            if candidate.compute_content_digest() == self.get_digest(item):
                return candidate
        raise DataError(f"{path} changed during the run")

    def read_samples(self, items: Iterable[int]) -> Iterator[Sample]:
        """Read `items` again lazily, as `read_sample` does."""
        return map(self.read_sample, items)

    def get_fingerprints_by_digest(self, rows: Ints) -> dict[str, str]:
        """Return the fingerprint of each of `rows` by its digest, as in a `.digests` file."""
        return dict(zip(self.digests[rows], self.fingerprints[rows], strict=True))

    def drop_rows(self, reasons: Mapping[int, str]) -> Corpus:
        """Drop some samples, and log them.

        Args:
            reasons: The reason for dropping each row.

        Returns:
            A corpus of the other samples, whose `skipped` includes the dropped ones.

        Raises:
            DataError: No sample remains.
        """
        if not reasons:
            return self
        dropped = [SkippedSample(self.paths[row], reason) for row, reason in reasons.items()]
        log_skipped_samples(dropped)
        if len(reasons) == len(self):
            first = dropped[0]
            raise DataError(f"no sample is left; the first, {first.path}: {first.reason}")
        is_kept = np.ones(len(self), bool)
        is_kept[list(reasons)] = False
        columns: dict[str, Any] = {
            name: column[is_kept] for name, column in self._get_columns().items()
        }
        is_member_kept = is_kept[self.members.owners]
        members = EmbeddedPrograms._make(column[is_member_kept] for column in self.members)
        new_rows = is_kept.cumsum() - 1
        members = members._replace(owners=new_rows[members.owners])
        return replace(self, skipped=self.skipped + dropped, members=members, **columns)

    def find_learnable_types(self, rows: Ints) -> list[str]:
        """Find the file types that occur in several classes. Any other type reveals its class.

        Args:
            rows: The training samples.

        Returns:
            The shared types that the benign class has. Without a benign class, all shared types
            and each class's most frequent type.
        """
        pair_counts = Counter(zip(self.labels[rows], self.types[rows], strict=True))
        type_counts = defaultdict[str, Counter[str]](Counter)
        for (label, file_type), sample_count in pair_counts.items():
            type_counts[label][file_type] = sample_count
        class_counts = Counter(file_type for _, file_type in pair_counts)
        shared_types = {file_type for file_type, total in class_counts.items() if total > 1}
        if self.benign is not None:
            return sorted(shared_types & type_counts[self.benign].keys())
        dominant_types = {counts.most_common(1)[0][0] for counts in type_counts.values()}
        return sorted(shared_types | dominant_types)

    def _select_items(self, rows: Ints, is_member_selected: Mask) -> tuple[Ints, Ints]:
        members = np.flatnonzero(is_member_selected & np.isin(self.members.owners, rows))
        return np.append(rows, len(self) + members), np.append(rows, self.members.owners[members])

    @cached_property
    def _last_extraction(self) -> dict[str, list[Sample]]:
        """The programs of the last owner by its path, since they are requested consecutively."""
        return {}

    def _extract_embedded_programs(self, reader: SampleReader, owner: Sample) -> list[Sample]:
        programs = self._last_extraction.get(owner.path)
        if programs is None:
            programs = reader.extract_embedded_programs(owner)
            self._last_extraction.clear()
            self._last_extraction[owner.path] = programs
        return programs

    def _get_columns(self) -> dict[str, np.ndarray]:
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
