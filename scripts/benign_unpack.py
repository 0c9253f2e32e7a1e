"""Extracts the PE files of a package archive in memory, so no member's name becomes a path."""

import io
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from benign_fetch import UnavailableError

from malsight.parsers.pe.headers import parse_pe_headers

SELF_MEMBER_NAME = "."
"""The member name of an archive that is itself a program, such as a bdist_wininst installer."""

_MAX_PROGRAM_SIZE = 16 << 20
_MAX_NESTED_ARCHIVE_SIZE = 160 << 20
_MAX_DEPTH = 2
_ZIP_SUFFIXES = (".zip", ".whl", ".egg", ".jar", ".nupkg", ".conda")
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".deb")
_ARCHIVE_SUFFIXES = _ZIP_SUFFIXES + _TAR_SUFFIXES


def extract_programs(filename: str, data: bytes) -> Iterator[tuple[str, bytes]]:
    """Find the PE files in an archive and in its nested archives.

    Args:
        filename: The archive's name, whose suffix gives its format.
        data: The archive's bytes.

    Yields:
        Each PE file's member path, in which `!` enters a nested archive, and its bytes.

    Raises:
        UnavailableError: dpkg-deb is missing or failed.
    """
    if _is_program(data):
        yield SELF_MEMBER_NAME, data
    yield from _walk_archive(filename, data, depth=0)


def _is_program(data: bytes) -> bool:
    return len(data) <= _MAX_PROGRAM_SIZE and parse_pe_headers(memoryview(data)) is not None


def _walk_archive(filename: str, data: bytes, depth: int) -> Iterator[tuple[str, bytes]]:
    read_members = _read_tar_members if filename.endswith(_TAR_SUFFIXES) else _read_zip_members
    for member_name, member_data in read_members(_unwrap_debian_package(filename, data)):
        if _is_program(member_data):
            yield member_name, member_data
        elif depth < _MAX_DEPTH and member_name.endswith(_ARCHIVE_SUFFIXES):
            try:
                for nested_name, program in _walk_archive(member_name, member_data, depth + 1):
                    yield f"{member_name}!{nested_name}", program
            except tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError:
                continue  # Packages contain damaged and encrypted archives for their own tests.


def _read_zip_members(data: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if _is_within_size_limit(member.filename, member.file_size):
                yield member.filename, archive.read(member)


def _read_tar_members(data: bytes) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if not member.isfile() or not _is_within_size_limit(member.name, member.size):
                continue
            if file := archive.extractfile(member):
                yield member.name.removeprefix("./"), file.read()


def _is_within_size_limit(name: str, size: int) -> bool:
    if name.endswith(_ARCHIVE_SUFFIXES):
        return size <= _MAX_NESTED_ARCHIVE_SIZE
    return size <= _MAX_PROGRAM_SIZE


def _unwrap_debian_package(filename: str, data: bytes) -> bytes:
    """Return the tar of a Debian package. `tarfile` itself decompresses the other formats."""
    if not filename.endswith(".deb"):
        return data
    command = ["dpkg-deb", "--fsys-tarfile", "-"]
    try:
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnavailableError(error) from error
