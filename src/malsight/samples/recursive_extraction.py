"""Extracts every sample from a file, recursively, through containers of any format."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from malsight.containers import upx
from malsight.containers.budget import MAX_DEPTH, ExtractionBudget, LimitError
from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.embedded_pe import PE_MAGIC
from malsight.containers.members import extract_members
from malsight.containers.passwords import MAX_MAIL_PASSWORDS, PasswordList
from malsight.containers.registry import detect_container
from malsight.containers.source import MemorySource, Source
from malsight.errors import NotASampleError, SampleError, UnopenedError, build_oversize_error
from malsight.parsers.file_type import PROGRAM_FILE_TYPES
from malsight.parsers.pe.headers import PEHeaders
from malsight.samples.input_formats import InputFormat, decode_sample
from malsight.samples.recovery import ProgressTracker
from malsight.samples.sample import Sample

_HASH_SEGMENT_SIZE = 1 << 30


class FileNode:
    """A node in the tree of a scanned file and its members.

    Attributes:
        path: The path that results show, with `!` before each member's name.
        source: The file's bytes.
        parent: The file that contains this one, or None for the root.
        name: The last component of the file's name.
        depth: 0 for the root, 1 for its members, and so on.
        root_path_length: The length of the root's path.
        is_attachment: Whether it is an attachment of a mail.
        mail_passwords: The words of a mail to try on its attachments, once one needs them.
        sample: The decoded sample, once it is loaded.
        sha256: Set by `compute_hash`. It is empty for a file that is not to be hashed.
    """

    __slots__ = (
        "depth",
        "is_attachment",
        "mail_passwords",
        "name",
        "parent",
        "path",
        "root_path_length",
        "sample",
        "sha256",
        "source",
    )

    def __init__(
        self, path: str, source: Source, parent: FileNode | None = None, name: str = ""
    ) -> None:
        self.path = path
        self.source = source
        self.parent = parent
        self.name = (name or path).replace("\\", "/").rpartition("/")[2]
        self.depth: int = parent.depth + 1 if parent else 0
        self.root_path_length: int = parent.root_path_length if parent else len(path)
        self.is_attachment = False
        self.mail_passwords: list[str] | None = None
        self.sample: Sample | None = None
        self.sha256: str | None = None

    def create_child(self, name: str, content: bytes | Source) -> FileNode:
        """Create the node for a member of this file.

        Args:
            name: The member's unique name.
            content: The member's bytes.

        Returns:
            The new node.
        """
        source = MemorySource(content) if isinstance(content, bytes) else content
        return FileNode(f"{self.path}!{name}", source, self, name)

    def create_unsigned_view(self) -> FileNode:
        """Create the parent of the members that this program's signature does not cover.

        Returns:
            A node with the same path and hash, and with no sample to inherit trust from.
        """
        view = copy.copy(self)
        view.sha256 = self.sample.compute_sha256() if self.sample else None
        view.sample = None
        return view

    def compute_hash(self) -> Iterator[None]:
        """Set `sha256`. A layer of a disk image gets the hash of the disk image.

        Yields:
            None after each GiB, so that the caller can report progress.
        """
        if self.sha256 is not None:
            return
        if self.sample:
            self.sha256 = self.sample.compute_sha256()
        elif self.source.outer and self.parent:
            yield from self.parent.compute_hash()
            self.sha256 = self.parent.sha256
        else:
            digest = hashlib.sha256()
            offsets = range(self.source.size)
            for start in offsets[::_HASH_SEGMENT_SIZE]:
                if start:
                    yield None
                for chunk in self.source.read_chunks(offsets[start : start + _HASH_SEGMENT_SIZE]):
                    digest.update(chunk)
            self.sha256 = digest.hexdigest()


class ExtractionResult(NamedTuple):
    """The sample at a path, or the error that prevented reading it."""

    path: str
    sample: Sample | SampleError
    parent: FileNode | None = None


class AbandonedFile(NamedTuple):
    """A file that is not processed, because it has hung or crashed an earlier worker."""

    file: FileNode
    error: SampleError


type ExtractionEvent = ExtractionResult | FileNode | AbandonedFile
"""A sample or an error, the start of an archive's members, or an abandoned file."""


@dataclass
class RecursiveExtractor:
    """Extracts one file and all of its members, under one budget.

    Attributes:
        budget: The limits on what the file may unpack to.
        passwords: The passwords to try, in order.
        find_exclusions: Maps a container's path and a member's name to the matching patterns.
        embedded: Whether to search inside samples too, and not only inside archives.
        is_selected: Selects loaded incidental files that are neither programs nor containers.
        is_local: Whether the root is a local file, whose members' paths other files may have.
        tracker: Reports the progress to a pool, and skips what has failed in earlier attempts.
    """

    budget: ExtractionBudget
    passwords: Sequence[str]
    find_exclusions: Callable[[str, str], list[str]] | None = None
    embedded: bool = True
    is_selected: Callable[[FileNode], bool] = lambda file: False
    is_local: bool = False
    tracker: ProgressTracker | None = None

    def extract_samples(
        self, file: FileNode, input_format: InputFormat, incidental: bool = False
    ) -> Iterator[ExtractionEvent]:
        """Extract the samples of `file`, depth first.

        Args:
            file: The file to extract.
            input_format: How the file's bytes encode a sample.
            incidental: Whether `file` is itself a sample only if it is a program or a container.

        Yields:
            Each sample and error. An archive's node precedes those of its members.

        Raises:
            LimitError: The budget is exhausted.
        """
        earlier_error = self.tracker.get_file_error(file.path) if self.tracker else None
        if earlier_error:
            yield AbandonedFile(file, earlier_error)
            return
        try:
            container = self.detect_container(file)
            if container and container.is_archive:
                yield file
                yield from self._extract_members(file, container, None, input_format, incidental)
                return
            if file.source.outer and not self._load_disk_layer(file):
                return
            sample = self.load_sample(file, input_format)
        except LimitError:
            raise
        except SampleError as error:
            yield ExtractionResult(file.path, error, file.parent)
            return
        if input_format in ("byteplot", "hexdump"):
            container = self.detect_container(file)
            if container and container.is_archive:
                yield from self.extract_samples(file, "file", incidental)
                return
        yield from self._extract_sample(file, sample, container, input_format, incidental)

    def detect_container(self, file: FileNode) -> ContainerFormat | None:
        """Detect the container format of a file.

        Args:
            file: The file to test.

        Returns:
            The format, or None if there is none. A PE has none: it is searched instead.
        """
        with file.source.suspend_coverage():
            head = file.source.read(0, 64)
            pe_offset = int.from_bytes(head[0x3C:], "little")
            if head.startswith(b"MZ") and file.source.read(pe_offset, 4) == PE_MAGIC:
                return None
        return detect_container(file.source)

    def load_sample(self, file: FileNode, input_format: InputFormat) -> Sample:
        """Decode a file's sample, and replace the file's source with the sample's bytes.

        Args:
            file: The file to read.
            input_format: How the file's bytes encode a sample.

        Returns:
            The sample.

        Raises:
            SampleError: The file exceeds `max_size`, or cannot be read or decoded.
        """
        if file.source.size > self.budget.max_size:
            raise build_oversize_error(self.budget.max_size)
        file.sample = decode_sample(
            input_format, file.source.read_all(), file.path, self.budget.max_size
        )
        if getattr(file.source, "data", None) is not file.sample.data:
            file.source = MemorySource(bytes(file.sample.data))
        return file.sample

    def list_members(
        self,
        file: FileNode,
        container: ContainerFormat | None,
        host: PEHeaders | None,
        incidental: bool = False,
        only: Sequence[str] | None = None,
    ) -> Iterator[Member]:
        """List the direct members of a file.

        Args:
            file: The containing file.
            container: Its container format, if it has one.
            host: Its headers, if it is a PE.
            incidental: Whether it was found in a file that has its own result.
            only: If not None, members with other names may be omitted.

        Yields:
            Each member, with its content or an error.

        Raises:
            LimitError: The budget is exhausted.
        """
        context = self._create_context(file, incidental, only)
        trusted_size = file.sample.trusted_size if file.sample else None
        source = file.source
        if trusted_size is not None:  # so that no parser takes a trusted member from unsigned bytes
            source = MemorySource(source.read(0, trusted_size))
        unpacked = self._unpack_upx(file.sample) if file.sample else None
        if unpacked:
            self.budget.record_usage(0, len(unpacked.program))
            source.mark_covered(unpacked.span.start, unpacked.span.stop)
            name = context.assign_name(upx.MEMBER_NAME)
            yield Member(name, context.get_exclusion_error(name) or unpacked.program)
        yield from extract_members(source, container, host, context)
        if trusted_size is not None:
            file.source.mark_covered(0, trusted_size)
            for member in extract_members(file.source, None, None, context):
                yield member._replace(is_unsigned=True)

    def _extract_sample(
        self,
        file: FileNode,
        sample: Sample,
        container: ContainerFormat | None,
        input_format: InputFormat,
        incidental: bool,
    ) -> Iterator[ExtractionEvent]:
        """Yield the sample of a file that is not an archive, and the files embedded in it."""
        if self.embedded:
            self._unpack_upx(sample)
        if (
            not incidental
            or container
            or sample.type in PROGRAM_FILE_TYPES
            or self.is_selected(file)
        ):
            yield ExtractionResult(file.path, sample, file.parent)
        if self.embedded and input_format != "picture":
            yield from self._extract_members(file, container, sample.headers, "file", incidental)

    def _create_context(
        self, file: FileNode, incidental: bool, only: Sequence[str] | None
    ) -> ExtractionContext:
        passwords = self.passwords
        if file.parent:
            passwords = PasswordList(passwords, partial(self._guess_passwords, file))
        context = ExtractionContext(
            file.name, self.budget, passwords, incidental, requested_names=only
        )
        context.path_length = len(file.path) - file.root_path_length
        context.find_exclusions = partial(self._find_member_exclusions, file.path)
        if self.is_local:
            context.is_reserved = lambda name: os.path.lexists(f"{file.path}!{name}")
        if self.tracker:
            context.on_member_start = partial(self.tracker.report_decompression, file.path)
        return context

    def _guess_passwords(self, file: FileNode) -> list[str]:
        """Return words of the mails that contain `file`, those of the innermost one first."""
        from malsight.containers.mail_passwords import list_mail_passwords

        guesses: list[str] = []
        ancestor = file.parent
        while ancestor:
            if ancestor.sample and ancestor.mail_passwords is None:
                container = self.detect_container(ancestor)
                ancestor.mail_passwords = list_mail_passwords(ancestor.source.read_all(), container)
            guesses += ancestor.mail_passwords or []
            ancestor = ancestor.parent
        return guesses[:MAX_MAIL_PASSWORDS]

    def _find_member_exclusions(self, container_path: str, name: str) -> list[str]:
        if self.tracker and self.tracker.has_failed_decompression(container_path, name):
            return [name]  # the tracker replaces the exclusion with the member's error
        if self.find_exclusions:
            return self.find_exclusions(container_path, name)
        return []

    def _unpack_upx(self, sample: Sample) -> upx.UnpackedProgram | None:
        if sample.headers and not sample.unpacked:
            sample.unpacked = upx.unpack_program(sample.data, sample.headers, self.budget.max_size)
        return sample.unpacked

    def _extract_members(
        self,
        file: FileNode,
        container: ContainerFormat | None,
        host: PEHeaders | None,
        input_format: InputFormat,
        incidental: bool,
    ) -> Iterator[ExtractionEvent]:
        is_archive = bool(container and container.is_archive)
        has_results = False
        members = self.list_members(file, container, host, incidental)
        if self.tracker:
            members = self.tracker.track_members(file.path, members)
        for name, content, is_incidental, is_attachment, is_unsigned in members:
            if file.depth >= MAX_DEPTH:
                reason = f"nested deeper than the limit of {MAX_DEPTH} containers"
                yield ExtractionResult(file.path, SampleError(reason), file.parent)
                return
            if not is_incidental:
                self.budget.record_usage(1, 0)
            parent = file.create_unsigned_view() if is_unsigned else file
            if isinstance(content, SampleError):
                has_results = True
                yield _build_error_result(parent, name, content)
                continue
            assert name is not None
            child = parent.create_child(name, content)
            child.is_attachment = is_attachment
            del content  # `load_sample` may replace the child's source, which frees these bytes
            for result in self.extract_samples(
                child, input_format, is_incidental or not is_archive
            ):
                has_results = has_results or not isinstance(result, FileNode)
                yield result
        if is_archive and not has_results and not incidental:
            yield ExtractionResult(file.path, NotASampleError("an empty archive"), file.parent)

    def _load_disk_layer(self, file: FileNode) -> bool:
        """Read a disk or partition with no known file system. Return False if it is all zeros."""
        if file.source.size > self.budget.max_size:
            raise UnopenedError("a partition with no known file system is not opened")
        self.budget.record_usage(0, file.source.size)
        data = file.source.read_all()
        file.source = MemorySource(data)
        return data.count(0) < len(data)


def _build_error_result(
    file: FileNode, member_name: str | None, error: SampleError
) -> ExtractionResult:
    """Attribute `error` to a member of `file`, or to `file` itself if `member_name` is None."""
    if member_name is None:
        return ExtractionResult(file.path, error, file.parent)
    return ExtractionResult(f"{file.path}!{member_name}", error, file)
