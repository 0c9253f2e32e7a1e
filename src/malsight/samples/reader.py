"""Converts an entry to the samples that it holds: itself, and its members."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, Unpack

from malsight.containers.budget import ExtractionBudget
from malsight.errors import MalsightError, Parameter, SampleError
from malsight.io import storage
from malsight.io.exclusions import Exclusions
from malsight.io.files import PathLike
from malsight.parallel import Job, Workers, build_batch_function
from malsight.parsers.file_type import PROGRAM_FILE_TYPES
from malsight.samples.entry import Entry
from malsight.samples.input_formats import INPUT_FORMATS, InputFormat, decode_sample
from malsight.samples.recovery import ProgressTracker
from malsight.samples.recursive_extraction import (
    ExtractionEvent,
    ExtractionResult,
    FileNode,
    RecursiveExtractor,
)
from malsight.samples.sample import Sample
from malsight.samples.sandbox_reports import SandboxReports, open_reports

DEFAULT_MAX_SIZE = 2 << 30
DEFAULT_TIMEOUT_SECONDS = 60.0
DEFAULT_PASSWORD = "infected"

type Passwords = str | Sequence[str] | None


class ReadOptions(TypedDict, total=False):
    """How to read files. Each key is the command-line option of the same name."""

    input: InputFormat
    sandbox: PathLike | None
    max_size: int
    password: Passwords


@dataclass(frozen=True, slots=True)
class SampleReader:
    """The settings by which files become samples.

    Attributes:
        input: The input format of the files, or of the members of archives.
        max_size: The size of the largest sample, in bytes.
        password: The passwords to try on archives, before the default one.
        reports: The sandbox reports to attach to the samples.
        exclusions: The patterns of members to skip.
        embedded: Whether to extract the programs inside a sample, and not only archives' members.
        shard: The index of the shard of an archive's members to read, and the number of shards.
            The other members count as excluded.
    """

    input: InputFormat = "file"
    max_size: int = DEFAULT_MAX_SIZE
    password: Passwords = None
    reports: SandboxReports | None = None
    exclusions: Exclusions | None = None
    embedded: bool = True
    shard: tuple[int, int] = (0, 1)

    def __post_init__(self) -> None:
        if self.input not in INPUT_FORMATS:
            raise MalsightError(
                Parameter("input"), f" '{self.input}' is not one of {', '.join(INPUT_FORMATS)}"
            )

    def extract_entry(
        self,
        entry: Entry,
        hash_parent: bool = False,
        is_selected: Callable[[FileNode], bool] | None = None,
        tracker: ProgressTracker | None = None,
    ) -> Iterator[ExtractionEvent]:
        """Extract an entry recursively.

        Args:
            entry: The entry. Its path may name a member, as `a.zip!dir/b.exe` does.
            hash_parent: Whether to hash the parent of such a member.
            is_selected: Selects embedded files that are neither programs nor containers.
            tracker: Reports the progress to a pool, and skips what has failed before.

        Yields:
            At least one sample or error and, before an archive's members, that archive.
        """
        extractor = RecursiveExtractor(
            ExtractionBudget(self.max_size),
            self.list_passwords(),
            embedded=self.embedded,
            is_local=entry.data is None and not storage.is_url(entry.path),
            tracker=tracker,
        )
        if is_selected:
            extractor.is_selected = is_selected
        try:
            if self.input == "ember":
                yield from self._extract_records(entry)
            elif _is_member_path(entry):
                from malsight.samples.lookup import find_member

                file, input_format = find_member(entry.path, self.input, extractor, hash_parent)
                yield from self._extract_file(extractor, entry, file, input_format)
            else:
                with entry.open(self.max_size) as source:
                    extractor.budget.scale_output_limit(source.size)
                    file = FileNode(entry.path, source)
                    yield from self._extract_file(extractor, entry, file, self.input)
        except SampleError as error:
            yield ExtractionResult(entry.path, error)

    def extract_samples(self, entry: Entry) -> Iterator[ExtractionResult]:
        """Extract the samples of an entry.

        Args:
            entry: The entry.

        Returns:
            An iterator over at least one sample or error.
        """
        return (event for event in self.extract_entry(entry) if isinstance(event, ExtractionResult))

    def read(self, entry: Entry) -> Sample:
        """Read one sample.

        Args:
            entry: A file, a member, or an archive that has one member.

        Returns:
            The sample.

        Raises:
            SampleError: The entry cannot be read, or is an archive of several files.
        """
        results = self.extract_samples(entry)
        path, sample, _ = next(results)
        if path != entry.path and any(not other.path.startswith(f"{path}!") for other in results):
            raise SampleError(f"an archive of several files; name one, such as {path}")
        if isinstance(sample, SampleError):
            raise sample
        return sample

    def extract_embedded_programs(self, sample: Sample) -> list[Sample]:
        """Extract the programs that a scan would find in a sample.

        Args:
            sample: The sample.

        Returns:
            Its embedded programs at any depth, except severely truncated ones.
        """
        if sample.image is not None or not sample.data:
            return []
        reader = SampleReader("file", self.max_size, self.password)
        programs = []
        for path, member, _ in reader.extract_samples(Entry(sample.path, data=bytes(sample.data))):
            if path == sample.path or not isinstance(member, Sample):
                continue
            truncation = member.truncation
            if member.type in PROGRAM_FILE_TYPES and not (truncation and truncation.is_severe):
                programs.append(member)
        return programs

    def apply[Value](
        self, function: Callable[[Sample], Value], entry: Entry
    ) -> Iterator[tuple[str, Value | SampleError]]:
        """Call a function on each sample of an entry.

        Args:
            function: The function, which may raise `SampleError`.
            entry: The entry.

        Yields:
            Each sample's path, with the function's return value or the error.
        """
        for path, sample, _ in self.extract_samples(entry):
            try:
                yield path, sample if isinstance(sample, SampleError) else function(sample)
            except SampleError as error:
                yield path, error

    def map[Value](
        self,
        function: Callable[[Sample], Value],
        entries: Iterable[Entry],
        workers: Workers,
        fork: bool = True,
    ) -> Iterator[tuple[str, Value | SampleError]]:
        """Call a function on each sample of many entries, in worker processes.

        Args:
            function: The function, which may raise `SampleError`.
            entries: The entries.
            workers: The workers.
            fork: Whether they may be forked.

        Returns:
            An iterator over each sample's path, with the function's return value or the error.
        """
        job = Job[Entry, tuple[str, Value | SampleError]](
            build_batch_function(partial(self.apply, function)),
            lambda entry, error: (entry.path, error),
            Entry.estimate_size,
            fork=fork,
        )
        return workers.run(
            job, (entry.buffer_stream(self.max_size, DEFAULT_TIMEOUT_SECONDS) for entry in entries)
        )

    def decode(self, data: bytes, path: str) -> Sample:
        """Decode one file, without extracting members.

        Args:
            data: Its bytes.
            path: Its path.

        Returns:
            Its sample, with its sandbox report if there is one.

        Raises:
            SampleError: The file has another input format, or its report is invalid.
        """
        sample = decode_sample(self.input, data, path, self.max_size)
        if self.reports:
            sample.calls = self.reports.read_calls(sample)
        return sample

    def list_passwords(self) -> list[str]:
        """List the passwords to try.

        Returns:
            The distinct values of `password`, and then the default one.
        """
        passwords = [self.password] if isinstance(self.password, str) else self.password or ()
        return list(dict.fromkeys([*filter(None, passwords), DEFAULT_PASSWORD]))

    def _extract_records(self, entry: Entry) -> Iterator[ExtractionResult]:
        from malsight.samples.record_extraction import extract_records

        requested_path = entry.path
        while _is_member_path(entry):
            entry = Entry(entry.path.rpartition("!")[0])
        return extract_records(entry, requested_path, self.max_size, self.exclusions)

    def _extract_file(
        self, extractor: RecursiveExtractor, entry: Entry, file: FileNode, input_format: InputFormat
    ) -> Iterator[ExtractionEvent]:
        extractor.find_exclusions = partial(self._find_exclusions, entry)
        for event in extractor.extract_samples(file, input_format):
            if self.reports and isinstance(event, ExtractionResult):
                yield _attach_report(event, self.reports)
            else:
                yield event

    def _find_exclusions(self, entry: Entry, container_path: str, name: str) -> list[str]:
        if self.exclusions:
            return self.exclusions.match_member(container_path, entry.root, name)
        shard_index, shard_count = self.shard
        if shard_count == 1 or container_path != entry.path:
            return []
        if zlib.crc32(ascii(name).encode()) % shard_count == shard_index:
            return []
        return ["another shard"]


def create_reader(**options: Unpack[ReadOptions]) -> SampleReader:
    """Create the reader for the options of a command.

    Args:
        **options: `input`, `sandbox`, `max_size` and `password`.

    Returns:
        The reader.

    Raises:
        MalsightError: `input` is unknown, or `sandbox` does not exist.
    """
    reports = open_reports(options.pop("sandbox", None))
    return SampleReader(**options, reports=reports)  # type: ignore[misc]  # `sandbox` was removed


def _attach_report(result: ExtractionResult, reports: SandboxReports) -> ExtractionResult:
    if isinstance(result.sample, Sample):
        try:
            result.sample.calls = reports.read_calls(result.sample)
        except SampleError as error:
            return result._replace(sample=error)
    return result


def _is_member_path(entry: Entry) -> bool:
    if "!" not in entry.path or entry.data is not None or entry.error:
        return False
    return not (os.path.lexists(entry.path) or storage.is_file(entry.path))
