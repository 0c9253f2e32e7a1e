"""The scanner behind every interface: the command line, Python and the service."""

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import IO, Any, Self, Unpack

from malsight.errors import MalsightError, ModelError, Parameter, SampleError
from malsight.io.exclusions import Exclusions
from malsight.io.files import PathLike
from malsight.models import ModelSources, load_router
from malsight.parallel import Job, Pool, check_jobs, count_cores, open_workers
from malsight.result import Flag, Result
from malsight.samples import DEFAULT_TIMEOUT_SECONDS, Entry, ReadOptions, SampleSource, list_entries
from malsight.scanning.aggregation import ArchiveIdentity, aggregate_results
from malsight.scanning.classification import build_error_result
from malsight.scanning.entry_reading import ExcludedMember, MemberContent
from malsight.scanning.hash_lists import ListFiles
from malsight.scanning.log import ResultLog
from malsight.scanning.mail_tracking import MailTracker
from malsight.scanning.policy import Names, load_policy
from malsight.scanning.tree import ResultNode, build_result_tree
from malsight.scanning.worker import Action, ScanRequest, ScanSettings, ScanWorker, resume_request


class Scanner:
    """A model, limits, lists, and workers that stay until it is closed. Threads may share it.

    Files are parsed only in the workers. A file or member that crashes a worker or times out gets
    an `error`, the worker is replaced, and the scan continues with the next member.

    Args:
        model: A model, its file, `ember2024` or an `hf://` URL; or a list of those, of which the
            first that supports a sample's type scores it. By default, the built-in one.
        fpr: The false-positive rate, as a fraction. By default, the model's own.
        jobs: The maximum number of worker processes. By default, one for each core.
        timeout: The maximum number of seconds for one sample.
        request_timeout: The maximum number of seconds for one `submit` or `scan`, with all of the
            file's members. After it, the file gets an `error` beside the results so far. By
            default, there is no limit.
        device: Where a network runs: `cpu`, `cuda` or `cuda:N`.
        ray: The address of a Ray cluster, on which `scan_many` then runs.
        allow: Files that list the SHA-256 hashes of files that are `allowed`.
        deny: Files that list the SHA-256, SHA-1 or MD5 hashes of files that are `malicious`.
        allow_signer: The subjects whose validly signed programs are `allowed`.
        rules: Files and directories of YARA rules. A file that matches one is `malicious`.
        alert: The flags that make a result `malicious`.
        log: A file to append each result to.
        fork: Whether workers may be forked, which is quicker. With False, each is a new
            interpreter, as it always is off Linux.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Raises:
        MalsightError: A parameter is invalid, or the model, a list, a rule or the log cannot be
            loaded.

    Example:
        >>> with malsight.Scanner(timeout=10) as scanner:
        ...     futures = [scanner.submit(sample) for sample in ("setup.exe", b"text")]
        ...     [future.result().verdict for future in futures]
        ['undetected', 'unsupported']
    """

    def __init__(
        self,
        model: ModelSources = None,
        *,
        fpr: float | None = None,
        jobs: int | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        request_timeout: float | None = None,
        device: str | None = None,
        ray: str | None = None,
        allow: ListFiles = (),
        deny: ListFiles = (),
        allow_signer: Names = (),
        rules: ListFiles = (),
        alert: Names = (),
        log: PathLike | None = None,
        fork: bool = True,
        **options: Unpack[ReadOptions],
    ) -> None:
        self.model = load_router(model, device=device)
        if ray is not None and not self.model.is_fork_safe:
            raise ModelError(
                Parameter("ray"), " scans on the nodes' processors; leave out ", Parameter("device")
            )
        _check_timeout("timeout", timeout)
        _check_timeout("request_timeout", request_timeout)
        check_jobs(jobs, ray)
        self.timeout = timeout
        reader = self.model.create_reader(**options)
        self.settings = ScanSettings(reader, self.model.compute_thresholds(fpr))
        self._request_timeout = request_timeout
        self._ray = ray
        self._options = options
        self._log = None if log is None else ResultLog(log)
        self._policy = load_policy(allow, deny, allow_signer, rules, alert)
        self._check_rule_input(self.settings.reader.input)
        self._job = Job[ScanRequest, Any](
            ScanWorker(self.model, self.settings, self._policy),
            partial(_build_error_outcome, self.model.name),
            _estimate_request_size,
            timeout=timeout,
            fork=fork and self.model.is_fork_safe,
            resume=resume_request,
        )
        self._pool = Pool(self._job, jobs or count_cores())
        self._finalizer = weakref.finalize(self, self._pool.close)

    @property
    def allow_counts(self) -> dict[str, int]:
        """The number of hashes in each `allow` file, by its path."""
        return self._policy.allow_list.counts

    @property
    def deny_counts(self) -> dict[str, int]:
        """The number of hashes in each `deny` file, by its path."""
        return self._policy.deny_list.counts

    @property
    def alerts(self) -> tuple[Flag, ...]:
        """The flags that make a result `malicious`."""
        return self._policy.alerts

    def __repr__(self) -> str:
        return f"<Scanner with {self.model.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start all workers now, not when they are first needed, and keep them ready."""
        self._pool.start()

    def close(self) -> None:
        """Stop the workers. Unfinished futures raise `MalsightError`."""
        self._finalizer()

    def submit(
        self,
        sample: SampleSource,
        *,
        name: str | None = None,
        fpr: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> Future[Result]:
        """Start to scan a file.

        Args:
            sample: The file's path, or its bytes.
            name: The `path` that the result of bytes gets.
            fpr: A false-positive rate for this file alone.
            **options: `input`, `sandbox`, `max_size` or `password` for this file alone.

        Returns:
            A future for the worst of the file's result and its members'. Cancelling it stops the
            scan.

        Example:
            >>> malsight.Scanner().submit(b"text", name="notes.txt").result().path
            'notes.txt'
        """
        request = self._build_request(sample, name, fpr, options)
        return self._submit_scan(request, aggregate_results)

    def submit_all(
        self,
        sample: SampleSource | Entry,
        *,
        name: str | None = None,
        fpr: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> Future[ResultNode]:
        """Start to scan a file, and keep the result of each member.

        Args:
            sample: The file's path, its bytes or its entry.
            name: The `path` that the result of bytes gets.
            fpr: A false-positive rate for this file alone.
            **options: `input`, `sandbox`, `max_size` or `password` for this file alone.

        Returns:
            A future for the tree of results. Cancelling it stops the scan.
        """
        request = self._build_request(sample, name, fpr, options)
        return self._submit_scan(request, build_result_tree)

    def scan(
        self, sample: SampleSource, *, fpr: float | None = None, **options: Unpack[ReadOptions]
    ) -> Result:
        """Scan a file, and wait for its one result.

        Args:
            sample: The file's path, or its bytes.
            fpr: A false-positive rate for this file alone.
            **options: `input`, `sandbox`, `max_size` or `password` for this file alone.

        Returns:
            The worst of the file's result and its members', under the file's own path and hash.

        Example:
            >>> malsight.Scanner().scan("setup.exe").type
            'pe'
        """
        return wait_for_result(self.submit(sample, fpr=fpr, **options))

    def scan_many(
        self, paths: PathLike | Iterable[PathLike], *, exclude: Iterable[str] = ()
    ) -> Iterator[Result]:
        """Scan files and directories.

        Args:
            paths: Files and directories.
            exclude: Glob patterns for names and paths to skip.

        Returns:
            An iterator over the result of each file and of each member, in a stable order.

        Example:
            >>> len(list(malsight.Scanner().scan_many("downloads", exclude=["*.dll"])))
            1
        """
        exclusions = Exclusions(exclude)
        return self.scan_entries(list_entries(paths, exclusions), exclusions)

    def scan_stream(self, stream: IO[bytes]) -> Iterator[Result]:
        """Scan the one file that a stream holds.

        Args:
            stream: A binary file object, which is read to its end.

        Returns:
            An iterator over the results of the file, under the path `-`, and of its members.

        Example:
            >>> import io
            >>> [result.size for result in malsight.Scanner().scan_stream(io.BytesIO(b"text"))]
            [4]
        """
        return self.scan_entries([self.buffer_stream(Entry("-"), stream)], Exclusions())

    def scan_entries(self, entries: Iterable[Entry], exclusions: Exclusions) -> Generator[Result]:
        """Scan entries that the caller has listed.

        Args:
            entries: The entries.
            exclusions: The patterns under which they were listed, which apply to members too.

        Yields:
            The result of each entry and of each of its members, in order.
        """
        settings = None
        if exclusions:
            reader = replace(self.settings.reader, exclusions=exclusions)
            settings = self.settings._replace(reader=reader)
        requests = (ScanRequest(self.buffer_stream(entry), settings) for entry in entries)
        mail_tracker = MailTracker()
        for outcome in self._process_requests(requests):
            if self._log:
                self._log.append_outcomes([outcome], mail_tracker)
            if isinstance(outcome, Result):
                yield outcome
            elif isinstance(outcome, ExcludedMember):
                exclusions.matched_patterns.update(outcome.patterns)
        exclusions.warn_about_unmatched_patterns()

    def extract_entries(self, entries: Iterable[Entry]) -> Generator[Result | MemberContent]:
        """Scan entries, and keep the bytes of their members.

        Args:
            entries: The entries.

        Yields:
            Each result, and before that of a member which could be read, its content.

        Raises:
            MalsightError: The scanner's `input` is not `file`.
        """
        if self.settings.reader.input != "file":
            raise MalsightError("members are extracted only with ", Parameter("input", "file"))
        requests = (
            ScanRequest(self.buffer_stream(entry), includes_content=True) for entry in entries
        )
        for outcome in self._process_requests(requests):
            if isinstance(outcome, Result | MemberContent):
                yield outcome

    def run(
        self,
        action: Action,
        sample: SampleSource,
        *,
        name: str | None = None,
        fpr: float | None = None,
        **options: Unpack[ReadOptions],
    ) -> Future[Any]:
        """Start to run a function on a file in a worker, under the limits of a scan.

        Args:
            action: The function. It may be called again if a member hangs or crashes the worker.
            sample: The file's path, or its bytes.
            name: The `path` that the result of bytes gets.
            fpr: A false-positive rate for this file alone.
            **options: `input`, `sandbox`, `max_size` or `password` for this file alone.

        Returns:
            A future for the function's return value. It raises `SampleError` after a timeout or
            a crash.
        """
        request = self._build_request(sample, name, fpr, options)._replace(action=action)
        return self._submit_request(request, _get_action_outcome)

    def buffer_stream(self, entry: Entry, stream: IO[bytes] | None = None) -> Entry:
        """Read a pipe into memory, under this scanner's limits.

        Args:
            entry: An entry, which may name a pipe.
            stream: An open stream to read instead of the entry's path.

        Returns:
            An entry that a worker can read.
        """
        return entry.buffer_stream(self.settings.reader.max_size, self.timeout, stream)

    def _check_rule_input(self, input_format: str) -> None:
        if self._policy.rules and input_format in ("ember", "picture"):
            raise MalsightError(
                Parameter("rules"),
                " needs the bytes of files, which ",
                Parameter("input", input_format),
                " does not have",
            )

    def _submit_scan[Value](
        self, request: ScanRequest, aggregate: Callable[[str, list[Any]], Value]
    ) -> Future[Value]:
        combine = partial(_log_and_aggregate, self._log, aggregate, request.entry.path)
        return self._submit_request(request, combine)

    def _submit_request[Value](
        self, request: ScanRequest, combine: Callable[[list[Any]], Value]
    ) -> Future[Value]:
        future = self._pool.submit(request, combine, self._request_timeout)
        future.add_done_callback(lambda _: self)  # so that the workers outlive their last future
        return future

    def _process_requests(self, requests: Iterable[ScanRequest]) -> Iterator[object]:
        if self._ray is None:
            yield from self._pool.map(requests)
        else:
            with open_workers(self._ray) as cluster:
                yield from cluster.run(self._job, requests)

    def _build_request(
        self,
        sample: SampleSource | Entry,
        name: str | None,
        fpr: float | None,
        options: ReadOptions,
    ) -> ScanRequest:
        reader, thresholds = self.settings
        if options:
            reader = self.model.create_reader(**(self._options | options))
            self._check_rule_input(reader.input)
        if fpr is not None:
            thresholds = self.model.compute_thresholds(fpr)
        settings = ScanSettings(reader, thresholds)
        entry = sample if isinstance(sample, Entry) else Entry.from_source(sample, name)
        entry = entry.buffer_stream(reader.max_size, self.timeout)
        return ScanRequest(entry, None if settings == self.settings else settings)


def wait_for_result[Value](future: Future[Value]) -> Value:
    """Wait for a future. If the wait is interrupted, the work is cancelled.

    Args:
        future: A future of a `Scanner`.

    Returns:
        Its result.
    """
    try:
        return future.result()
    finally:
        future.cancel()


def _check_timeout(name: str, seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise MalsightError(Parameter(name), f" must be above 0 seconds, not {seconds:g}")


def _log_and_aggregate[Value](
    log: ResultLog | None,
    aggregate: Callable[[str, list[Any]], Value],
    path: str,
    outcomes: list[Any],
) -> Value:
    """Log the results of one request, and aggregate them."""
    _fill_root_hash(outcomes)
    if log:
        log.append_outcomes(outcomes, MailTracker())
    return aggregate(path, outcomes)


def _fill_root_hash(outcomes: list[Any]) -> None:
    """Add the root's hash to a final error that was built outside the worker, which knew it."""
    last = outcomes[-1]
    if not isinstance(last, Result) or last.root_sha256:
        return
    for outcome in outcomes:
        if isinstance(outcome, ArchiveIdentity | Result):
            sha256 = outcome.sha256 if isinstance(outcome, ArchiveIdentity) else outcome.root_sha256
            outcomes[-1] = replace(last, root_sha256=sha256)
            return


def _estimate_request_size(request: ScanRequest) -> int:
    return request.entry.estimate_size()


def _build_error_outcome(
    model_name: str, request: ScanRequest, error: SampleError
) -> Result | SampleError:
    if request.action:
        return error
    return build_error_result(model_name, request.entry.path, error)


def _get_action_outcome(outcomes: list[Any]) -> Any:
    if isinstance(outcomes[0], SampleError):
        raise outcomes[0]
    return outcomes[0]
