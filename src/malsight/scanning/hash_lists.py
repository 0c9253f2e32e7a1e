"""Lists of hashes, and the built-in hash of the EICAR test file."""

import hashlib
import re
from collections.abc import Buffer, Iterable

import numpy as np

from malsight.errors import MalsightError
from malsight.io.files import PathLike, iterate_paths
from malsight.samples import Sample
from malsight.scanning.policy_files import read_policy_file

type ListFiles = PathLike | Iterable[PathLike]

EICAR_REASON = "it is the EICAR test file"
_EICAR_SHA256 = "275a021bbfb6489e54d471899f7db9d1663fc695ec2fe2a2c4538aabf651fd0f"
_EICAR_SIZES = range(68, 129)  # whitespace may follow it
_SHA256_LENGTH = 64
_WEAK_ALGORITHMS_BY_LENGTH = {32: "md5", 40: "sha1"}
_HASH = "[0-9a-fA-F]{32}(?:[0-9a-fA-F]{32}|[0-9a-fA-F]{8})?"
# Captures the first hash of a line and the rest of that line, or else a line that is invalid.
# sha256sum puts a backslash first if it has escaped the file's name.
_LINE = re.compile(rf'^[ \t\ufeff"\\]*(?:({_HASH})\b(.*)|#.*|\s*$|(.+))', re.MULTILINE)
# A hash that is a field of its own, unlike one in a file name such as `samples/HASH.exe`.
_FURTHER_HASH = re.compile(rf"""(?<=[\s,;|"']){_HASH}(?![^\s,;|"'])""")


class HashSet:
    """Hashes in one sorted array, which forked workers share and spawned ones receive quickly.

    An MD5 or a SHA-1 is padded with zeros to the length of a SHA-256.

    Attributes:
        counts: The number of hashes in each list, by its path.
        weak_algorithms: Those of `md5` and `sha1` of which the lists have a hash.
    """

    def __init__(self, files: ListFiles = (), accepts_weak_hashes: bool = False) -> None:
        """Read lists of hashes.

        Args:
            files: The lists.
            accepts_weak_hashes: Whether MD5 and SHA-1 count, although their hashes can collide.

        Raises:
            MalsightError: A list cannot be read, or has a line that does not start with a hash.
        """
        self.counts: dict[str, int] = {}
        lengths: set[int] = set()
        digests = []
        for path in iterate_paths(files):
            hashes = _read_hashes(path, accepts_weak_hashes)
            self.counts[path] = len(hashes)
            lengths.update(map(len, hashes))
            digests.append(bytes.fromhex("".join(map(_pad_hash, hashes))))
        self.weak_algorithms = [
            name for length, name in _WEAK_ALGORITHMS_BY_LENGTH.items() if length in lengths
        ]
        words = np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 4)
        self._words = words[np.argsort(words[:, 0])]
        self._first_words = self._words[:, 0].copy()

    def __len__(self) -> int:
        return len(self._first_words)

    def __contains__(self, sha256: str | None) -> bool:
        if not (sha256 and len(self._first_words)):
            return False
        words = np.frombuffer(bytes.fromhex(sha256), np.uint64)
        start = self._first_words.searchsorted(words[0], "left")
        stop = self._first_words.searchsorted(words[0], "right")
        return bool(stop > start and (self._words[start:stop] == words).all(axis=1).any())

    def has_weak_hash(self, chunks: Iterable[Buffer]) -> bool:
        """Test whether the lists have the MD5 or the SHA-1 of a file.

        Args:
            chunks: The file's bytes. Only the hashes of `weak_algorithms` are computed.

        Returns:
            True if they have either.
        """
        digests = [hashlib.new(name, usedforsecurity=False) for name in self.weak_algorithms]
        for chunk in chunks:
            for digest in digests:
                digest.update(chunk)
        return any(_pad_hash(digest.hexdigest()) in self for digest in digests)


def is_eicar(sample: Sample) -> bool:
    """Recognize the harmless file that every scanner flags, with which pipelines are tested.

    Args:
        sample: The sample.

    Returns:
        True for the EICAR test file, with or without trailing whitespace.
    """
    if len(sample.data) not in _EICAR_SIZES:
        return False
    return hashlib.sha256(sample.data.rstrip(b" \t\r\n\x1a")).hexdigest() == _EICAR_SHA256


def _pad_hash(hex_digest: str) -> str:
    return hex_digest.ljust(_SHA256_LENGTH, "0")


def _read_hashes(path: str, accepts_weak_hashes: bool) -> list[str]:
    """Return the hexadecimal hashes of one list."""
    text = read_policy_file(path, "the list")
    hashes = []
    for line in _LINE.finditer(text):
        first_hash, remainder, _ = line.groups()
        if problem := _find_line_problem(line, accepts_weak_hashes):
            line_number = text.count("\n", 0, line.end()) + 1
            raise MalsightError(f"{path}, line {line_number}: {problem}")
        if first_hash:
            hashes.append(first_hash)
        if remainder:
            hashes += _FURTHER_HASH.findall(remainder.partition("#")[0])
    if accepts_weak_hashes:
        return hashes
    return [hex_digest for hex_digest in hashes if len(hex_digest) == _SHA256_LENGTH]


def _find_line_problem(line: re.Match[str], accepts_weak_hashes: bool) -> str | None:
    first_hash, _, invalid_line = line.groups()
    if invalid_line:
        expected = "a SHA-256, a SHA-1 or an MD5" if accepts_weak_hashes else "a SHA-256"
        return f"'{invalid_line[:70]}' does not start with {expected}"
    if first_hash and len(first_hash) < _SHA256_LENGTH and not accepts_weak_hashes:
        return f"'{first_hash}' is not a SHA-256; MD5 and SHA-1 can collide, so they only deny"
    return None
