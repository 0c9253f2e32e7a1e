"""Saves extracted members: to a directory, or to an encrypted zip."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from malsight.errors import MalsightError
from malsight.io.outputs import require_local_output
from malsight.samples.reader import DEFAULT_PASSWORD

MANIFEST_NAME = "manifest.jsonl"
_FILE_MODE = 0o600

type FileWriter = Callable[[str, bytes], None]
"""Saves a file, given its name and its content."""


@contextmanager
def open_member_output(path: str) -> Iterator[FileWriter]:
    """Create the output of `extract`. Nothing that exists is replaced.

    Args:
        path: A new or empty directory, or a new file whose name ends in `.zip`.

    Yields:
        The function that saves a file in it.

    Raises:
        MalsightError: The output exists, or cannot be written.
    """
    target = require_local_output(path)
    open_target = _open_zip if target.suffix.lower() == ".zip" else _open_directory
    try:
        with open_target(target) as write_file:
            yield write_file
    except OSError as error:
        raise MalsightError(f"cannot write {path}: ", error) from error


def write_standard_output(data: bytes) -> None:
    """Write a member to standard output.

    Args:
        data: Its content.

    Raises:
        MalsightError: Standard output is a terminal, which would interpret the member's bytes.
    """
    if sys.stdout.isatty():
        raise MalsightError("standard output is a terminal; redirect it to a file or a pipe")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@contextmanager
def _open_directory(directory: Path) -> Iterator[FileWriter]:
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise OSError("it is not empty")
    yield partial(_write_new_file, directory)


def _write_new_file(directory: Path, name: str, data: bytes) -> None:
    with _create_file(directory / name) as file:
        file.write(data)


@contextmanager
def _open_zip(path: Path) -> Iterator[FileWriter]:
    import pyzipper

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        _create_file(path) as file,
        pyzipper.AESZipFile(
            file, "w", pyzipper.ZIP_DEFLATED, encryption=pyzipper.WZ_AES
        ) as archive,
    ):
        archive.setpassword(DEFAULT_PASSWORD.encode())
        yield archive.writestr  # which records the mode 0o600


@contextmanager
def _create_file(path: Path) -> Iterator[BinaryIO]:
    """Create a private file, and remove it unless it is written completely."""
    file = open(path, "xb", opener=partial(os.open, mode=_FILE_MODE))  # noqa: SIM115
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise
