"""Atomic writes and locks: a kill, a full disk or a second process leaves the old file intact."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from malsight.errors import MalsightError
from malsight.progress import log_warning

type PathLike = str | os.PathLike[str]

_LOCK_GRACE_SECONDS = 5  # in which an empty temporary file may not have been locked yet
_TEMPORARY_FILE_GLOB = f".malsight-{'[0-9a-f]' * 12}.part"


def iterate_paths(paths: PathLike | Iterable[PathLike]) -> Iterator[str]:
    """Convert a parameter that takes one path or many.

    Args:
        paths: A path, or an iterable of paths.

    Returns:
        An iterator over the paths, as strings.
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return (os.fspath(path) for path in paths)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the name `path` only once it is completely written.

    This replaces any existing file. For a name that a user chose, use `outputs.open_output`.

    Args:
        path: The final path. Missing directories are created.

    Yields:
        The temporary file.

    Raises:
        MalsightError: The file cannot be written.
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".malsight-{os.urandom(6).hex()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            with suppress(OSError):  # a file system without locks
                _mark_in_use(file)
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            temporary.replace(target)
    except OSError as error:
        raise MalsightError(f"cannot write {os.fspath(path)}: ", error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_file(path: PathLike, data: bytes) -> None:
    """Write a file atomically.

    Args:
        path: The file to create or replace.
        data: Its content.

    Raises:
        MalsightError: The file cannot be written, and is unchanged.
    """
    with write_atomically(path) as file:
        file.write(data)


def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files that killed runs left, but none that is in use.

    Args:
        directory: The directory to clean.
    """
    for path in directory.glob(_TEMPORARY_FILE_GLOB):
        with suppress(OSError):
            status = path.lstat()
            is_new = not status.st_size and time.time() - status.st_mtime <= _LOCK_GRACE_SECONDS
            if path.is_file() and not is_new:
                with path.open("r+b") as file:
                    _mark_in_use(file)
                path.unlink()


@contextmanager
def hold_lock(path: Path, wait_message: str) -> Iterator[None]:
    """Hold a lock file within the context, and wait for it if another process holds it.

    Args:
        path: The lock file.
        wait_message: The warning to log before waiting.

    Raises:
        MalsightError: The lock file cannot be created.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log_warning(wait_message)
            lock.acquire()
    except OSError as error:
        raise MalsightError(f"cannot lock {path}: ", error) from error
    try:
        yield
    finally:
        # Deleted while it is held, which a waiting process notices. On Windows, filelock does it.
        if sys.platform != "win32":
            path.unlink(missing_ok=True)
        lock.release()


def _mark_in_use(file: BinaryIO) -> None:
    """Lock `file`, or raise `OSError` if it is locked. Windows protects open files itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
