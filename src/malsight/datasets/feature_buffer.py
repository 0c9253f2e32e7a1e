"""Accumulates feature vectors, on disk once they would take much memory."""

import tempfile
from typing import IO

import numpy as np

from malsight.arrays import Floats
from malsight.datasets.sample_batch import FEATURE_DTYPE
from malsight.errors import MalsightError
from malsight.io.cache import get_cache_root

_MAX_MEMORY_BYTES = 256 << 20


class FeatureBuffer:
    """Rows of `FEATURE_DTYPE`. Its file has no name, so it vanishes even if the run is killed."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._file: IO[bytes] | None = None

    def append_rows(self, data: bytes) -> None:
        """Append complete rows.

        Args:
            data: Their values.

        Raises:
            MalsightError: The cache directory is full or not writable.
        """
        self._pending += data
        if len(self._pending) > _MAX_MEMORY_BYTES:
            self._write_pending()

    def to_array(self, row_count: int) -> Floats:
        """Finish the buffer.

        Args:
            row_count: The number of rows that were appended.

        Returns:
            The rows, which are mapped from the file if there is one.

        Raises:
            MalsightError: The cache directory is full.
        """
        if self._file is None:
            return np.frombuffer(self._pending, FEATURE_DTYPE).reshape(row_count, -1)
        self._write_pending()
        with self._file:  # the mapping has its own descriptor
            return np.asarray(np.memmap(self._file, FEATURE_DTYPE, "r")).reshape(row_count, -1)

    def _write_pending(self) -> None:
        directory = get_cache_root()
        try:
            if self._file is None:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
            self._file.write(self._pending)
            self._file.flush()
        except OSError as error:
            raise MalsightError(
                f"cannot write the feature vectors to {directory}: ", error, "; set MALSIGHT_CACHE"
            ) from error
        self._pending = bytearray()
