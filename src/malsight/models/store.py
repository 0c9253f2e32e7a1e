"""Read the zip that holds a model or an index, as untrusted input."""

import copy
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from malsight.errors import NOT_A_FILE, MalsightError, ModelError
from malsight.io.files import PathLike

_MIN_UNCOMPRESSED_LIMIT = 256 << 20
_MAX_COMPRESSION_RATIO = 100
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class _FormatHeader(msgspec.Struct):
    format: int


class ZipStore:
    """The members of a model's or an index's zip, with a limit on their total size."""

    def __init__(self, file: IO[bytes], file_kind: str) -> None:
        """Open the zip.

        Args:
            file: A seekable binary file.
            file_kind: `model` or `index`, for error messages.

        Raises:
            ModelError: If it is too large uncompressed, or uses another compression method.
        """
        file_size = file.seek(0, io.SEEK_END)
        size_limit = max(_MIN_UNCOMPRESSED_LIMIT, _MAX_COMPRESSION_RATIO * file_size)
        self._zip = zipfile.ZipFile(file)
        self._file_kind = file_kind
        members = self._zip.infolist()
        if sum(member.file_size for member in members) > size_limit:
            raise ModelError(f"it would unpack to more than {size_limit:,} bytes")
        if any(member.compress_type not in _COMPRESSION_METHODS for member in members):
            raise ModelError("a member is neither stored nor deflated")
        self._names = {member.filename for member in members}
        self._prefix = ""

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._names

    def open_directory(self, prefix: str) -> ZipStore:
        """Select the members under a directory.

        Args:
            prefix: The directory's name, with a final slash.

        Returns:
            A store whose names are relative to it.
        """
        directory = copy.copy(self)
        directory._prefix = self._prefix + prefix
        return directory

    def read(self, name: str) -> bytes:
        """Read a member.

        Args:
            name: The member's name.

        Returns:
            Its bytes.
        """
        info = self._zip.getinfo(self._prefix + name)
        with self._zip.open(info) as file:
            # An unbounded read would inflate everything before it checks the size.
            return file.read(info.file_size)

    def read_array(self, name: str) -> NDArray[Any]:
        """Read an array.

        Args:
            name: The member's name, without `.npy`.

        Returns:
            The array.

        Raises:
            ValueError: If the member is a pickle, or its size does not match its shape.
        """
        with self._zip.open(f"{self._prefix}{name}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # reading to the end also checks the CRC
                raise ValueError(f"{name} is longer than its shape")
        return array

    def require_format(self, name: str, newest_format: int) -> int:
        """Check the file's format number.

        Args:
            name: The JSON member that has the key `format`.
            newest_format: The highest number that this release can read.

        Returns:
            The file's format number.

        Raises:
            ModelError: If the member is absent, or the format is newer.
        """
        if name not in self:
            # In a truncated index, zipfile finds the end record of the nested model instead.
            raise ModelError(
                f"not a malsight {self._file_kind} file, or cut short: it has no {name}"
            )
        number = msgspec.json.decode(self.read(name), type=_FormatHeader).format
        if number > newest_format:
            raise ModelError(
                f"its format, {number}, is newer than {newest_format}; upgrade malsight"
            )
        return number


@contextmanager
def open_store(path: PathLike, file_kind: str) -> Iterator[ZipStore]:
    """Open a model or an index.

    Args:
        path: The file.
        file_kind: `model` or `index`, for error messages.

    Yields:
        Its members.

    Raises:
        ModelError: For any exception in the block, with a message that names the file.
    """
    with open_stored_file(path, file_kind) as file:
        yield ZipStore(file, file_kind)


@contextmanager
def open_stored_file(path: PathLike, file_kind: str) -> Iterator[IO[bytes]]:
    """Open the file of a model or an index, whatever its format.

    Args:
        path: The file.
        file_kind: `model` or `index`, for error messages.

    Yields:
        The open file.

    Raises:
        ModelError: For any exception in the block, with a message that names the file.
    """
    prefix = f"{file_kind} {path}: "
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise ModelError(NOT_A_FILE)
        with Path(path).open("rb") as file:
            yield file
    except zipfile.BadZipFile as error:
        message = f"not a malsight {file_kind} file, or cut short or damaged"
        raise ModelError(prefix, message) from error
    except (MalsightError, OSError) as error:
        raise ModelError(prefix, error) from error
    except Exception as error:  # the errors of zlib, msgspec and NumPy have no common base class
        raise ModelError(prefix, "damaged: ", error) from error
