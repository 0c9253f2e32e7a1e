"""Divides a label set into shards, and reads each shard in a worker, or from the store."""

import hashlib
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from malsight.datasets.labels.label_set import LabelSet
from malsight.datasets.labels.row import LabelRow
from malsight.datasets.repeated_records import RepeatedLineFinder
from malsight.datasets.sample_batch import (
    RenderRequest,
    SampleBatch,
    build_file_batch,
    build_record_batch,
)
from malsight.datasets.skipped import SkippedSample, iter_row_samples
from malsight.datasets.store import Store, compute_store_key, format_key_literal
from malsight.errors import SampleError, format_error
from malsight.io import storage
from malsight.samples import Entry, Sample
from malsight.samples.records import list_record_files, read_blocks
from malsight.version import __version__

_SHARD_BYTES = 64 << 20
_MAX_SHARDS_PER_FILE = 64
_ZIP_SIGNATURE = b"PK\3\4"


class Shard(NamedTuple):
    """One worker task: a row's file or, if that is large, a member or a subset of it."""

    row_index: int
    row: LabelRow
    member: str | None = None
    subset: tuple[int, int] = (0, 1)
    """The index and count of the subsets into which the file is divided."""

    @property
    def path(self) -> str:
        """The common prefix of its samples' paths."""
        return self.row.path if self.member is None else f"{self.row.path}!{self.member}"


class BatchMessage(NamedTuple):
    """A worker's message that carries one encoded `SampleBatch`."""

    row_index: int
    path: str
    data: bytes
    new_key: bytes | None
    """The key to store it under, or None if it came from the store."""


class ShardEndMessage(NamedTuple):
    """A worker's last message for a shard."""

    new_entry: tuple[bytes, bytes] | None = None
    """The key and value of the shard's listing, if it is to be stored."""


type ShardMessage = BatchMessage | SkippedSample | ShardEndMessage
type _ShardListing = list[tuple[bytes, bytes | str]]
"""For each sample of a shard: its path suffix, and its batch's key or the reason to skip it."""


class _PendingBatch(NamedTuple):
    """A batch that is built only if the store lacks its key."""

    path: str
    key: bytes
    build: Callable[[], SampleBatch]


def plan_shards(row_index: int, row: LabelRow, max_size: int) -> list[Shard]:
    """Divide a row's file. The result depends only on the file, so all machines agree on it.

    Args:
        row_index: The row's index in its label set.
        row: The row.
        max_size: The size limit of a sample, in bytes.

    Returns:
        At least one shard.
    """
    entry = Entry(row.path)
    has_records = row.input == "ember"
    subset_count = 1
    with suppress(SampleError, OSError):  # the worker gets the same error, and reports it
        if has_records or entry.estimate_size() >= 2 * _SHARD_BYTES:
            with entry.open(max_size) as source:
                members = list_record_files(source) if has_records else []
                if members and members != [None]:
                    return [Shard(row_index, row, member) for member in members]
                if members or source.read(0, 4) == _ZIP_SIGNATURE:
                    subset_count = max(min(source.size // _SHARD_BYTES, _MAX_SHARDS_PER_FILE), 1)
    return [Shard(row_index, row, subset=(index, subset_count)) for index in range(subset_count)]


@dataclass(frozen=True)
class ShardReader:
    """The function that workers apply to each shard.

    Attributes:
        label_set: The source of the read options. Its rows are not used.
        request: The arrays to compute.
        store: The store to take batches from, if any.
    """

    label_set: LabelSet
    request: RenderRequest
    store: Store | None

    def __call__(self, shard: Shard) -> Iterator[ShardMessage]:
        """Yield a message for each batch and each skipped sample, and then a `ShardEndMessage`."""
        listing_key = self._compute_listing_key(shard)
        shard_listing: _ShardListing = []
        is_complete = yield from self._replay_listing(shard, listing_key, shard_listing)
        if is_complete:
            yield ShardEndMessage()
            return
        for pending in islice(self._iter_pending_batches(shard), len(shard_listing), None):
            path_suffix = os.fsencode(pending.path.removeprefix(shard.path))
            if isinstance(pending, SkippedSample):
                shard_listing.append((path_suffix, pending.reason))
                yield pending
            else:
                shard_listing.append((path_suffix, pending.key))
                yield self._load_or_build_batch(shard, pending)
        # A file that gave no batch may be unreadable only temporarily.
        has_batch = any(isinstance(value, bytes) for _, value in shard_listing)
        if listing_key and has_batch:
            yield ShardEndMessage((listing_key, msgspec.msgpack.encode(shard_listing)))
        else:
            yield ShardEndMessage()

    def _replay_listing(
        self, shard: Shard, listing_key: bytes | None, shard_listing: _ShardListing
    ) -> Generator[ShardMessage, None, bool]:
        """Yield stored messages and add them to `shard_listing`; return whether none is missing."""
        if self.store is None or listing_key is None:
            return False
        stored_listing = self.store.get(listing_key)
        if stored_listing is None:
            return False
        entries = msgspec.msgpack.decode(stored_listing, type=list[tuple[bytes, object]])
        for path_suffix, value in entries:
            path = shard.path + os.fsdecode(path_suffix)
            if isinstance(value, str):
                yield SkippedSample(path, value)
            else:
                assert isinstance(value, bytes)
                data = self.store.get(value)
                if data is None:
                    return False
                yield BatchMessage(shard.row_index, path, data, None)
            shard_listing.append((path_suffix, value))
        return True

    def _load_or_build_batch(self, shard: Shard, pending: _PendingBatch) -> BatchMessage:
        data = self.store.get(pending.key) if self.store else None
        if data is not None:
            return BatchMessage(shard.row_index, pending.path, data, None)
        return BatchMessage(shard.row_index, pending.path, pending.build().encode(), pending.key)

    def _compute_listing_key(self, shard: Shard) -> bytes | None:
        """Return a key that changes when the file does, so that an unchanged file is not read."""
        row = shard.row
        if self.store is None or row.sandbox:
            return None
        try:
            file_version = storage.get_file_version(row.path)
        except OSError, ValueError:
            return None
        location = row.path if storage.is_url(row.path) else os.path.realpath(row.path)
        read_options = (
            row.input,
            self.label_set.max_size,
            format_key_literal(self.label_set.password),
            *self.request.store_key_parts,
        )
        return compute_store_key(
            "file, even if truncated" if self.label_set.allow_truncated else "file",
            __version__,
            format_key_literal((location, shard.member)),
            format_key_literal(file_version),
            shard.subset,
            read_options,
        )

    def _iter_pending_batches(self, shard: Shard) -> Iterator[_PendingBatch | SkippedSample]:
        if shard.row.input == "ember":
            return self._iter_record_blocks(shard)
        return self._iter_files(shard)

    def _iter_files(self, shard: Shard) -> Iterator[_PendingBatch | SkippedSample]:
        for sample in iter_row_samples(self.label_set, shard.row, shard.subset):
            if isinstance(sample, SkippedSample):
                yield sample
                continue
            report_checksum = None if sample.calls is None else zlib.crc32(sample.calls)
            key = compute_store_key(
                "sample",
                sample.compute_sha256(),
                (sample.type, sample.shape, report_checksum),
                *self.request.store_key_parts,
            )
            yield _PendingBatch(sample.path, key, partial(self._build_file_batch, sample))

    def _build_file_batch(self, sample: Sample) -> SampleBatch:
        reader = self.label_set.create_reader(LabelRow("", ""))
        return build_file_batch(sample, reader.extract_embedded_programs(sample), self.request)

    def _iter_record_blocks(self, shard: Shard) -> Iterator[_PendingBatch | SkippedSample]:
        subset_index, subset_count = shard.subset
        try:
            with Entry(shard.row.path).open(self.label_set.max_size) as source:
                if shard.member is None and list_record_files(source) != [None]:
                    raise SampleError("an empty archive")
                blocks = read_blocks(source, shard.member)
                repeat_finder = RepeatedLineFinder()
                for block in islice(blocks, subset_index, None, subset_count):
                    repeated_lines = repeat_finder.find_line_numbers(block)
                    digest = hashlib.sha256(block.data).hexdigest() if self.store else ""
                    key_parts: list[object] = ["records", digest, block.first_line]
                    key_parts += self.request.for_records.store_key_parts
                    if repeated_lines:  # a block without any has the key that older stores use
                        key_parts.append(repeated_lines)
                    key = compute_store_key(*key_parts)
                    build = partial(build_record_batch, block, set(repeated_lines), self.request)
                    yield _PendingBatch(shard.path, key, build)
        except SampleError as error:
            yield SkippedSample(shard.path, format_error(error))
