"""Selects the benign set from the packages' PE files."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from benign_fetch import Package, compute_sha256
from benign_unpack import SELF_MEMBER_NAME

from malsight.parsers.pe.headers import parse_pe_headers

# No package may dominate the set. Wine contains many different programs, so its limit is higher.
_MAX_FILES_PER_PACKAGE = 80
_MAX_FILES_OVERRIDES = {"libwine:i386": 170}
_MAX_PACKED_FILES_PER_SOURCE = 10
_MAX_SIZE_TO_PACK = 3 << 20
_UPX_OPTIONS = (
    "-1",
    "-5",
    "-9",
    "--best",
    "--lzma",
    "-7 --nrv2b",
    "-7 --nrv2d",
    "-8 --compress-icons=0",
)
_NATIVE_SUBSYSTEM = 1

# The demo scans pip's launchers. Their error text also identifies renamed copies.
_LAUNCHER_NAME = re.compile(r"\b[tw](32|64|64-arm)\.exe$", re.IGNORECASE)
_LAUNCHER_TEXT = b"Fatal error in launcher"

# Cross-validation holds out whole sources, so a vendored program belongs to its upstream source.
_VENDORED_NAME_PATTERNS = {
    "distutils": rf"{re.escape(SELF_MEMBER_NAME)}|wininst.*\.exe",
    "7zip": r"7z\w*(-\w+)?\.(exe|dll|sfx)",
    "adb": r"adb(win\w+)?\.(exe|dll)",
    "elevate": r"elevate\.exe",
    "gcc": r"lib(gcc_s|stdc\+\+|gfortran|gomp|quadmath|atomic|ssp).*\.dll",
    "hdf5": r".*hdf5.*\.dll",
    "innosetup": r"unins\d+\.exe",
    "libjpeg": r"jpegtran\.exe",
    "libusb": r"libusb.*\.dll",
    "mingw-w64": r"libwinpthread.*\.dll",
    "msvc": r"(api-ms-win|ucrtbase|msvc[mpr]\d|vcruntime|vcomp|vccorlib|concrt|mfc\d).*\.dll",
    "ninja": r"ninja\.exe",
    "nircmd": r"nircmd\.exe",
    "nssm": r"nssm.*\.exe",
    "nuget": r"nuget\.exe",
    "openssl": r"(libeay32|ssleay32|libssl|libcrypto).*\.dll|openssl\.exe",
    "optipng": r"optipng\.exe",
    "rcedit": r"rcedit.*\.exe",
    "sdl": r"sdl.*\.dll",
    "setuptools": (  # its launcher, also under the names of the commands that it starts
        r"((cli|gui)(-32|-64|-arm.*)?|coverage.*|ip(cluster|controller|engine|logger|test|ython.*)"
        r"|irunner|pycolor|fs(dump|oids|refs|tail)|.*zeo.*|repozo)\.exe"
    ),
    "signtool": r"signtool\.exe",
    "swig": r"swig\.exe",
    "unzip": r"unzip\.exe",
    "zlib": r"zlib1?\.dll",
}


class ListedFile(NamedTuple):
    """A row of files.csv.

    Attributes:
        package: The file name of the package's archive.
        member: The program's path in the archive.
        sha256: The hash of the unpacked program, since packed bytes depend on the UPX version.
        upx: The options to pack the program with, or an empty string.
    """

    package: str
    member: str
    sha256: str
    upx: str = ""


class _CandidateFile(NamedTuple):
    """A program, which sorts by rank and then by hash, as a reproducible random order."""

    rank: int
    sha256: str
    package: Package
    member: str
    size: int


def get_source(package: Package, member: str) -> str:
    """Determine which project a program comes from.

    Args:
        package: The package that contains the program.
        member: The program's path in the package's archive.

    Returns:
        The upstream source of a vendored program, or else the package's source.
    """
    if package.source == "wine":  # Its own files have the names of Microsoft's.
        return package.source
    filename = re.split("[/!]", member)[-1].lower()
    for source, pattern in _VENDORED_NAME_PATTERNS.items():
        if re.fullmatch(pattern, filename):
            return source
    return package.source


def select_files(
    programs_by_package: Iterable[tuple[Package, Iterable[tuple[str, bytes]]]],
) -> tuple[list[ListedFile], list[ListedFile]]:
    """Select distinct programs, within each package's limit.

    Args:
        programs_by_package: Each package, with the member paths and bytes of its programs.

    Returns:
        The selected files, and the copies of some of them to pack with UPX.
    """
    candidates = sorted(
        _CandidateFile(_rank_program(data), compute_sha256(data), package, member, len(data))
        for package, programs in programs_by_package
        for member, data in programs
        if not _LAUNCHER_NAME.search(member) and _LAUNCHER_TEXT not in data
    )
    files_by_hash: dict[str, ListedFile] = {}
    packing_candidates = []
    file_counts: Counter[tuple[str, str]] = Counter()
    packed_counts: Counter[str] = Counter()
    for rank, sha256, package, member, size in candidates:
        package_key = (package.registry, package.name)
        max_file_count = _MAX_FILES_OVERRIDES.get(package.name, _MAX_FILES_PER_PACKAGE)
        if sha256 in files_by_hash or file_counts[package_key] >= max_file_count:
            continue
        file_counts[package_key] += 1
        file = ListedFile(package.filename, member, sha256)
        files_by_hash[sha256] = file

        source = get_source(package, member)
        random_value = int(sha256, 16)
        # Some libraries and 64-bit files are packed too, so that UPX implies no file type.
        is_eligible = (rank == 0 or random_value % 61 == 0) and size <= _MAX_SIZE_TO_PACK
        if is_eligible and packed_counts[source] < _MAX_PACKED_FILES_PER_SOURCE:
            packed_counts[source] += 1
            upx_options = _UPX_OPTIONS[random_value % len(_UPX_OPTIONS)]
            packing_candidates.append(file._replace(upx=upx_options))
    return list(files_by_hash.values()), packing_candidates


def _rank_program(data: bytes) -> int:
    """Return a rank that is lowest for the programs that most resemble the malware."""
    headers = parse_pe_headers(memoryview(data))
    if headers is None or not any(section.is_executable for section in headers.sections):
        return 6
    if headers.fields["subsystem"] == _NATIVE_SUBSYSTEM:  # Drivers are rare.
        return 1
    if headers.kind != "32-bit":
        return 5 if headers.is_dll else 4
    if not headers.is_dll:
        return 0
    return 2 if headers.fields["major_linker_version"] <= 6 else 3
