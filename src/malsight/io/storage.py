"""Access to files on this machine, or under a URL that fsspec supports, such as s3://."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from malsight.errors import MalsightError, format_error

_URL = re.compile(r"[a-z][a-z0-9+.-]+://")
_ENTRY_TYPES = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}  # as fsspec names them


@dataclass(frozen=True)
class RemoteDirEntry:
    """An entry of a remote directory, with the methods of `os.DirEntry`."""

    name: str
    path: str
    entry_type: str
    size: int

    def is_dir(self, follow_symlinks: bool = True) -> bool:
        """Return whether the entry is a directory."""
        return self.entry_type == "directory"

    def is_file(self) -> bool:
        """Return whether the entry is a regular file."""
        return self.entry_type == "file"

    def is_symlink(self) -> bool:
        """Return whether the entry is a symbolic link."""
        return self.entry_type == "link"


type DirectoryEntry = os.DirEntry[str] | RemoteDirEntry


def is_url(path: object) -> bool:
    """Test whether a path is a URL.

    Args:
        path: A path of any type.

    Returns:
        True for a string that starts with a scheme, such as `s3://`.
    """
    return isinstance(path, str) and _URL.match(path) is not None


def is_directory(path: str) -> bool:
    """Test whether a path is a directory.

    Args:
        path: A path or a URL.

    Returns:
        True for a directory. False for anything else, and if the path cannot be examined.
    """
    return _get_entry_type(path) == "directory"


def is_file(path: str) -> bool:
    """Test whether a path is a regular file.

    Args:
        path: A path or a URL.

    Returns:
        True for a regular file. False for anything else, and if the path cannot be examined.
    """
    return _get_entry_type(path) == "file"


def list_directory(directory: str) -> list[DirectoryEntry]:
    """List a directory.

    Args:
        directory: A path or a URL.

    Returns:
        Its entries, sorted by name.

    Raises:
        OSError: The directory cannot be read.
    """
    entries: list[DirectoryEntry]
    if is_url(directory):
        entries = _list_remote_directory(directory)
    else:
        with os.scandir(directory) as iterator:
            entries = list(iterator)
    return sorted(entries, key=lambda entry: entry.name)


def resolve_relative_path(file: str, path: str) -> str:
    """Resolve a path that a file mentions, relative to that file's directory.

    Args:
        file: The path or URL of the file.
        path: The path or URL that it mentions.

    Returns:
        The resolved path or URL.
    """
    if is_url(path):
        return path
    if not is_url(file) or path.startswith("/"):
        return str(Path(file).parent / path)
    scheme, _, location = file.partition("://")
    joined = os.path.normpath(Path(location).parent / path).replace(os.sep, "/")
    return f"{scheme}://{joined}"


@contextmanager
def open_file(path: str, wait: bool = False) -> Iterator[tuple[BinaryIO, int | None]]:
    """Open a file for reading.

    Args:
        path: A path or a URL.
        wait: Whether opening may block, as reading a pipe requires.

    Yields:
        The file, and its size or None if it is not a regular file.

    Raises:
        OSError: The file cannot be opened.
    """
    if is_url(path):
        with _open_filesystem(path) as filesystem, filesystem.open(path, "rb") as file:
            if file.size is None:  # so no size limit could be enforced
                raise OSError("the server does not give its size")
            yield file, file.size
    else:
        with open(path, "rb", buffering=0, opener=None if wait else _open_nonblocking) as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else None
            yield file, size


def get_file_version(path: str) -> object:
    """Return a value that changes whenever a file does.

    Args:
        path: A path or a URL.

    Returns:
        A hashable value.

    Raises:
        OSError: The file cannot be examined.
    """
    if is_url(path):
        with _open_filesystem(path) as filesystem:
            return filesystem.ukey(path)
    status = Path(path).stat()
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _get_entry_type(path: str) -> str | None:
    try:
        if not is_url(path):
            return _ENTRY_TYPES.get(stat.S_IFMT(Path(path).stat().st_mode))
        with _open_filesystem(path) as filesystem:
            return str(filesystem.info(path)["type"])
    except OSError, ValueError:
        return None


def _list_remote_directory(directory: str) -> list[DirectoryEntry]:
    with _open_filesystem(directory) as filesystem:
        records = filesystem.ls(directory, detail=True)
        own_key = filesystem._strip_protocol(directory).rstrip("/")
    entries: dict[tuple[str, str], DirectoryEntry] = {}
    for record in records:
        key = record["name"].rstrip("/")
        if key == own_key:  # object stores mark a directory with an empty object of its name
            continue
        name = key.rpartition("/")[2]
        path = f"{directory.removesuffix('/')}/{name}"
        entry_type = "link" if record.get("islink") else record["type"]
        size = record.get("size") or 0
        entries[key, record["type"]] = RemoteDirEntry(name, path, entry_type, size)
    return list(entries.values())


@contextmanager
def _open_filesystem(url: str) -> Iterator[Any]:
    """Yield the file system of a URL, and convert its errors to `OSError`.

    Only the scheme selects it: `fsspec.open` would interpret a `::` or `*` in a sample's name.
    """
    try:
        import fsspec

        scheme = url.partition("://")[0]
        options = {"use_listings_cache": False}
        if scheme == "s3" and not _has_aws_credentials():
            options["anon"] = True  # a public bucket takes unsigned requests
        yield fsspec.filesystem(scheme, **options)
    except MalsightError:
        raise
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, "No such file or directory") from error
    except ImportError as error:
        message = "URLs need fsspec and a package for the scheme: for s3://, install malsight[s3]"
        raise OSError(message) from error
    except Exception as error:  # each store's client raises its own exception types
        raise OSError(format_error(error)) from error


@cache
def _has_aws_credentials() -> bool:
    from botocore.session import Session

    return Session().get_credentials() is not None


def _open_nonblocking(path: str, flags: int) -> int:
    # Opening a FIFO would otherwise wait for a writer.
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
