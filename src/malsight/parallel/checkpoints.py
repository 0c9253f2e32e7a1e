"""The last checkpoint of a worker, in shared memory, where it survives a crash of that worker.

A message through the reply pipe would wake the parent several times for each member of an archive.
"""

import mmap
import os
import pickle
import struct
import sys
from typing import IO, Any, Self

_SEQUENCE = struct.Struct("Q")
_SLOT_SIZE = 1 << 18
_BUFFER_SIZE = _SEQUENCE.size + 2 * _SLOT_SIZE


class CheckpointBuffer:
    """A sequence number and two slots, of which its parity selects the current one.

    A write fills the other slot and then increments the number, so a kill cannot tear a checkpoint.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory

    @classmethod
    def create_anonymous(cls) -> Self:
        """Create a buffer that a forked process inherits.

        Returns:
            The buffer.
        """
        return cls(mmap.mmap(-1, _BUFFER_SIZE))

    @classmethod
    def attach(cls, handle: int) -> Self:
        """Map a buffer that a spawned process can map too.

        Args:
            handle: The return value of `create_shared_handle`.

        Returns:
            The buffer.
        """
        if sys.platform == "win32":
            return cls(mmap.mmap(-1, _BUFFER_SIZE, tagname=f"malsight-{handle:x}"))
        return cls(mmap.mmap(handle, _BUFFER_SIZE))

    @property
    def sequence_number(self) -> int:
        """The number of writes so far."""
        number: int = _SEQUENCE.unpack(self._memory[: _SEQUENCE.size])[0]
        return number

    def write_checkpoint(self, checkpoint: object) -> None:
        """Replace the checkpoint.

        Args:
            checkpoint: A picklable value. One that does not fit is stored as None.
        """
        data = pickle.dumps(checkpoint)
        if len(data) > _SLOT_SIZE:
            data = pickle.dumps(None)
        number = self.sequence_number + 1
        offset = _get_slot_offset(number)
        self._memory[offset : offset + len(data)] = data
        self._memory[: _SEQUENCE.size] = _SEQUENCE.pack(number)

    def read_checkpoint(self) -> Any:
        """Read the checkpoint of a worker that has exited.

        Returns:
            The value that was written last.
        """
        offset = _get_slot_offset(self.sequence_number)
        return pickle.loads(self._memory[offset : offset + _SLOT_SIZE])

    def close(self) -> None:
        """Unmap the buffer."""
        self._memory.close()


def create_shared_handle() -> int | None:
    """Allocate a buffer for a spawned process.

    Returns:
        On Windows, a random number that names the mapping. Elsewhere, a file descriptor, which the
        caller passes to the process and then closes; or None if no file can be created, as on a
        read-only file system.
    """
    if sys.platform == "win32":
        return int.from_bytes(os.urandom(16))
    try:
        with _open_anonymous_file() as file:
            file.truncate(_BUFFER_SIZE)
            return os.dup(file.fileno())
    except OSError:
        return None


def _open_anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("malsight-checkpoint"), "r+b")
    import tempfile

    return tempfile.TemporaryFile()


def _get_slot_offset(sequence_number: int) -> int:
    return _SEQUENCE.size + sequence_number % 2 * _SLOT_SIZE
