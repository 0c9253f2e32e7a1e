"""The interface of a container format: how to detect it, and how to extract its members."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from malsight.containers.budget import ExtractionBudget
from malsight.containers.member_names import NameTable
from malsight.containers.source import HEAD_SIZE, Source
from malsight.errors import ExcludedError, SampleError, build_oversize_error

type Detector = Callable[[bytes, Source], object]
"""Returns a true value if a file has a format, given its first KiB and its source."""

type MemberLister = Callable[[Source, ContainerFormat, None, ExtractionContext], Iterator[Member]]


class Member(NamedTuple):
    """A file in a container, or the reason why it cannot be read.

    Attributes:
        name: The unique name, or None for an error of the whole container.
        content: The bytes, a source that reads them in place, or the error.
        is_incidental: Whether it gets a result only if it is a program or a container.
        is_attachment: Whether a mail presents it as a file, so that a scan always reports it.
        is_unsigned: Whether it lies outside the signed bytes of a program with a trusted signer.
    """

    name: str | None
    content: bytes | Source | SampleError
    is_incidental: bool = False
    is_attachment: bool = False
    is_unsigned: bool = False


@dataclass
class ExtractionContext:
    """The settings and the state of the extraction of one container.

    Attributes:
        name: The container's own name, from which a nameless member's is derived.
        budget: The limits that all containers of the outermost file share.
        passwords: The passwords to try, in order.
        is_incidental: Whether the container was found in a file that has its own result.
        excluding: Returns the patterns that exclude a member name.
        only: If set, members with other names need not be extracted.
        path_length: The length of the container's path, excluding the outermost file's.
        list_members: Extracts and searches a container whose members count as this one's, such
            as the tar in a gzip.
        on_member_start: Called with a member's name just before it is decompressed, so that a
            timeout or a crash can be attributed to it.
        is_reserved: Returns whether a name is unavailable, as when a real file has that path.
        names: The member names that have been assigned.
    """

    name: str
    budget: ExtractionBudget
    passwords: Sequence[str]
    is_incidental: bool = False
    find_exclusions: Callable[[str], list[str]] = lambda name: []
    requested_names: Sequence[str] | None = None
    path_length: int = 0
    list_members: MemberLister | None = None
    on_member_start: Callable[[str], None] = lambda name: None
    is_reserved: Callable[[str], bool] = lambda name: False
    names: NameTable = field(default_factory=NameTable)

    def assign_name(self, name: str) -> str:
        """Assign a member's name, such that its path identifies no other member.

        Args:
            name: The stored name, or an empty string for a nameless member.

        Returns:
            The assigned name.
        """
        name = name or self.name.rpartition(".")[0] or self.name
        return self.names.assign_name(name, self.path_length, self.is_reserved)

    def reserve_names(self, names: Iterable[str]) -> None:
        """Record the names of a cached listing, so that no carved member is given one of them.

        Args:
            names: The names that an earlier extraction assigned.
        """
        if (
            self.requested_names is None
        ):  # an archive is not searched when single members are requested
            for name in names:
                self.names.reserve_name(name)

    def get_exclusion_error(self, name: str) -> ExcludedError | None:
        """Check a member against the exclusion patterns.

        Args:
            name: The member's assigned name.

        Returns:
            The error that replaces the member, or None if it is not excluded.
        """
        patterns = self.find_exclusions(name)
        return ExcludedError(*patterns) if patterns else None

    def get_skip_reason(self, name: str, size: int) -> SampleError | None:
        """Check a member against the exclusion patterns and the size limit.

        Args:
            name: The member's assigned name.
            size: Its declared size, in bytes.

        Returns:
            The error that replaces the member, or None if it is to be extracted.
        """
        if exclusion := self.get_exclusion_error(name):
            return exclusion
        if size > self.budget.max_size:
            return build_oversize_error(self.budget.max_size)
        return None


class CarvingSignature(NamedTuple):
    """How to carve a format from other data.

    Attributes:
        magic: The byte strings to search for.
        offset: The offset of the magic bytes in a file of the format.
        measure: Returns the size of the file at the start of a source, or None if its first
            header is invalid.
        repeats: Whether the magic bytes also occur in the format's own later headers.
        find_start: For magic bytes at a variable offset: given the source, their offset and the
            lowest permitted start, returns the start of the file or None.
    """

    magic: tuple[bytes, ...]
    offset: int
    measure: Callable[[Source, ExtractionContext], int | None]
    is_repeated: bool = False
    find_start: Callable[[Source, int, int], int | None] | None = None


class ContainerFormat(NamedTuple):
    """A file format that holds other files.

    Attributes:
        name: The format's name.
        detect: Recognizes the format.
        members: Yields each member under a unique name, and raises `SampleError` for damage to
            the whole container.
        is_archive: Whether its members replace it. Any other container has its own result.
        signature: How to carve the format, if it is searched for at any offset.
        refusal: For a format that is recognized but not opened, the reason in its result.
    """

    name: str
    detect: Detector
    extract_members: Callable[[Source, ExtractionContext], Iterator[Member]]
    is_archive: bool = True
    signature: CarvingSignature | None = None
    unopened_reason: str | None = None


def create_magic_detector(*magic: bytes, offset: int = 0) -> Callable[[bytes, Source], bool]:
    """Create a detector for magic bytes at a fixed offset.

    Args:
        magic: The alternative byte strings.
        offset: Their offset in the file.

    Returns:
        The detector.
    """
    max_length = max(map(len, magic))
    if offset + max_length <= HEAD_SIZE:
        return lambda head, _: head.startswith(magic, offset)
    return lambda _, source: (
        offset < source.size and source.read(offset, max_length).startswith(magic)
    )


def create_pattern_detector(pattern: bytes) -> Detector:
    """Create a detector for a regular expression at the start of a file.

    Args:
        pattern: The expression, in which `.` matches any byte. It is compiled on first use.

    Returns:
        The detector.
    """
    compile_pattern = cache(partial(re.compile, pattern, re.DOTALL))
    return lambda head, _: compile_pattern().match(head)
