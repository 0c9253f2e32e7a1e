"""One array of a fixed shape and dtype for each item, on disk so that memory use is constant."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike, NDArray

from malsight.arrays import Ints
from malsight.datasets.corpus import Corpus, RenderedAtlases
from malsight.datasets.sample_batch import NO_REPORT
from malsight.datasets.store import compute_store_key
from malsight.datasets.workspace import Workspace
from malsight.errors import MalsightError
from malsight.images import Renderer
from malsight.images.atlas import AtlasRenderer
from malsight.images.atlas3 import Atlas3Renderer
from malsight.progress import track_progress
from malsight.recipes.renderers import FeaturesSettings
from malsight.samples import Sample

# Stored keys contain these names.
_IMAGE_NAMESPACE = "pictures"
FEATURE_NAMESPACE = "features"


class RenderedArrays(Protocol):
    """A renderer's output for each item of a corpus."""

    shape: tuple[int, ...]

    def read_batch(self, rows: Iterable[int]) -> NDArray[Any]:
        """Return the arrays of the items `rows`, stacked, in the renderer's dtype."""


class ArrayCache:
    """A file of fixed-size records, one for each item of a corpus.

    Records are XORed with a fixed key stream, since some images are a sample's own bytes. That
    keeps malware off the disk, and virus scanners from deleting the cache. It is not encryption.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> None:
        self.path = path
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.record_size = math.prod(shape) * self.dtype.itemsize
        self._key_stream = np.random.default_rng(0).integers(1, 256, self.record_size, np.uint8)

    def fill(
        self,
        compute_array: Callable[[int], NDArray[Any]],
        item_count: int,
        workspace: Workspace,
        description: str,
        on_record: Callable[[int, bytes], None] = lambda item, record: None,
    ) -> Self:
        """Write the records that are missing, which after a killed run are only the last ones.

        Args:
            compute_array: Returns the array of an item. It runs in the workers.
            item_count: The number of records in the complete file.
            workspace: The source of the workers.
            description: A plural noun for the arrays, for progress and errors.
            on_record: Receives each new item and its masked record.

        Returns:
            This cache.

        Raises:
            MalsightError: The disk is too full, or the file is not writable.
        """

        def compute_record(item: int) -> bytes:
            # The worker masks it, since a cluster may spill results to disk.
            array = np.ascontiguousarray(compute_array(item), self.dtype)
            return bytes((array.ravel().view(np.uint8) ^ self._key_stream).data)

        lock_path = self.path.with_name(f"lock-{self.path.name}")  # a node's tasks share the file
        try:
            with FileLock(lock_path, mode=0o600):
                file_size = self.path.stat().st_size if self.path.exists() else 0
                missing_items = range(file_size // self.record_size, item_count)
                workspace.require_disk_space(
                    len(missing_items) * self.record_size, f"the {description}"
                )
                self.path.touch(0o600)
                records = workspace.workers.map(compute_record, missing_items)
                records = track_progress(records, f"Making {description}", len(missing_items))
                with self.path.open("r+b") as file:
                    file.seek(missing_items.start * self.record_size)
                    for item, record in enumerate(records, missing_items.start):
                        file.write(record)
                        on_record(item, record)
        except OSError as error:
            raise MalsightError(f"cannot write {self.path}: ", error) from error
        return self

    def read_batch(self, rows: Iterable[int]) -> NDArray[Any]:
        """Read some items.

        Args:
            rows: The items' indices.

        Returns:
            Their arrays, stacked.

        Raises:
            MalsightError: The file was truncated.
        """
        rows = list(rows)
        records = np.empty((len(rows), self.record_size), np.uint8)
        with self.path.open("rb") as file:
            for record, row in zip(records, rows, strict=True):
                file.seek(int(row) * self.record_size)
                if file.readinto(record.data) != self.record_size:
                    raise MalsightError(f"{self.path} was truncated during the run")
        records ^= self._key_stream
        return records.view(self.dtype).reshape(len(rows), *self.shape)

    def decode_record(self, record: bytes) -> NDArray[Any]:
        """Return the array in a masked `record`."""
        unmasked: NDArray[Any] = np.frombuffer(record, np.uint8) ^ self._key_stream
        return unmasked.view(self.dtype).reshape(self.shape)


class _PreloadedArrays:
    """Arrays that were computed during loading, with the values that a renderer hides removed."""

    def __init__(self, corpus: Corpus, arrays: NDArray[Any], renderer: Renderer) -> None:
        self.shape = renderer.shape
        self._arrays = arrays.reshape(len(arrays), *renderer.shape)
        self._renderer = renderer
        self._slots: Ints = corpus.item_slots

    def read_batch(self, rows: Iterable[int]) -> NDArray[Any]:
        items = rows if isinstance(rows, np.ndarray) else np.fromiter(rows, np.intp)
        return self._renderer.apply_mask(self._arrays[self._slots[items]])


class _PreloadedAtlases:
    """The atlases from loading, as a renderer of their version or an earlier one draws them."""

    def __init__(self, corpus: Corpus, atlases: RenderedAtlases, renderer: AtlasRenderer) -> None:
        self.shape: tuple[int, ...] = renderer.shape
        self._atlases = atlases
        self._renderer = renderer
        self._slots = corpus.item_slots

    def read_batch(self, rows: Iterable[int]) -> NDArray[Any]:
        items = rows if isinstance(rows, np.ndarray) else np.fromiter(rows, np.intp)
        slots = self._slots[items]
        images = np.ascontiguousarray(self._atlases.images[slots, :, : self.shape[1]])
        if isinstance(self._renderer, Atlas3Renderer):
            self._renderer.draw_tokens(images, map(self._atlases.get_tokens, slots))
        return self._renderer.apply_mask(images)


def get_preloaded_arrays(corpus: Corpus, renderer: Renderer) -> RenderedArrays | None:
    """Get a renderer's output without reading any sample again.

    Args:
        corpus: The samples.
        renderer: A fitted renderer.

    Returns:
        The arrays, or None if they were not computed when the corpus was loaded.
    """
    settings = renderer.settings
    if isinstance(renderer, AtlasRenderer) and corpus.atlases:
        is_covered = corpus.atlases.images.shape[2] >= renderer.shape[1]
        return _PreloadedAtlases(corpus, corpus.atlases, renderer) if is_covered else None
    if isinstance(settings, FeaturesSettings) and settings.extractors in corpus.feature_arrays:
        return _PreloadedArrays(corpus, corpus.feature_arrays[settings.extractors], renderer)
    return None


def build_item_cache(
    workspace: Workspace,
    corpus: Corpus,
    compute_array: Callable[[Sample], NDArray[Any]],
    *,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    namespace: str,
    key: object,
) -> ArrayCache:
    """Compute an array for each item once in a run or, with a store, once for all runs.

    Args:
        workspace: The directory and the workers to use.
        corpus: The items. Those without bytes get zeros.
        compute_array: Returns the array of a sample.
        shape: The shape of each array.
        dtype: The type in which arrays are kept.
        namespace: The kind of the arrays, for the store's keys and the file's name.
        key: Everything else that the arrays depend on. It must determine `shape` and `dtype`.

    Returns:
        The filled cache.

    Raises:
        MalsightError: The disk is too full, or a sample can no longer be read.
    """
    store = corpus.store
    has_bytes = np.append(corpus.has_bytes, corpus.has_bytes[corpus.members.owners])
    cache = ArrayCache(workspace.get_path(namespace, corpus.key, key), shape, dtype)

    def compute_item_key(item: int) -> bytes:
        report_checksum = int(corpus.report_checksums[item]) if item < len(corpus) else NO_REPORT
        return compute_store_key(namespace, key, corpus.get_digest(item), report_checksum)

    def load_record(item: int) -> bytes | None:
        record = store.get(compute_item_key(item)) if store else None
        return record if record and len(record) == cache.record_size else None

    def load_or_compute_array(item: int) -> NDArray[Any]:
        if not has_bytes[item]:
            return np.zeros(shape, dtype)
        if record := load_record(item):
            return cache.decode_record(record)
        return compute_array(corpus.read_sample(item))

    def save_record(item: int, record: bytes) -> None:
        if store and has_bytes[item] and load_record(item) is None:
            store.put(compute_item_key(item), record)

    description = "images" if namespace == _IMAGE_NAMESPACE else namespace
    cache.fill(load_or_compute_array, corpus.item_count, workspace, description, save_record)
    if store:
        store.flush()
    return cache


def render_corpus(workspace: Workspace, corpus: Corpus, renderer: Renderer) -> RenderedArrays:
    """Render each item once.

    Args:
        workspace: The directory and the workers to use.
        corpus: The items.
        renderer: A fitted renderer.

    Returns:
        The arrays, in the renderer's dtype.

    Raises:
        MalsightError: The disk is too full, or a sample can no longer be read.
    """
    if preloaded_arrays := get_preloaded_arrays(corpus, renderer):
        return preloaded_arrays
    return build_item_cache(
        workspace,
        corpus,
        renderer.render,
        shape=renderer.shape,
        dtype=renderer.dtype,
        namespace=_IMAGE_NAMESPACE,
        key=renderer.settings,
    )
