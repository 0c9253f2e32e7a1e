"""Reads one entry for a scan: records where each sample was found, and applies the policy."""

import hashlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from malsight.errors import (
    EncryptedError,
    ExcludedError,
    NotASampleError,
    SampleError,
    UnopenedError,
    build_oversize_error,
)
from malsight.parallel import report_checkpoint
from malsight.parsers.mail_headers import parse_mail_headers
from malsight.result import Findings, Provenance, Result, VerdictOverride
from malsight.samples import Entry, Sample, SampleReader
from malsight.samples.recovery import ProgressTracker
from malsight.samples.recursive_extraction import (
    AbandonedFile,
    ExtractionEvent,
    ExtractionResult,
    FileNode,
)
from malsight.scanning.aggregation import ARCHIVE_REASON, ArchiveIdentity
from malsight.scanning.classification import build_error_result
from malsight.scanning.findings import Inspector, inspect_name
from malsight.scanning.mail_tracking import MailIdentity
from malsight.scanning.policy import Ancestry, Policy, apply_findings


class ExcludedMember(NamedTuple):
    """Stands for a member that these patterns excluded."""

    patterns: tuple[str, ...]


class MemberContent(NamedTuple):
    """The bytes of a member, for `extract`."""

    path: str
    sha256: str
    data: bytes


type ScanOutcome = Result | MailIdentity | MemberContent | ExcludedMember | ArchiveIdentity | None
"""None only restarts the timeout, as while a very large archive is hashed."""


class _OpenFile(NamedTuple):
    """A file whose members are being extracted, and which may still get an error."""

    path: str
    provenance: Provenance
    identity: ArchiveIdentity | None
    """None unless the file is an archive."""
    file_format: str | None
    is_allowed: bool


class EntryReader:
    """Converts the extraction of one entry to samples and to outcomes that need no model."""

    def __init__(
        self,
        reader: SampleReader,
        entry: Entry,
        policy: Policy,
        model_name: str,
        includes_content: bool = False,
    ) -> None:
        self._includes_content = includes_content
        self._reader = reader
        self._entry = entry
        self._policy = policy
        self._model_name = model_name
        self._inspector = Inspector(policy.rules, reader.list_passwords(), reader.max_size)
        self._root_sha256: str | None = None
        self._open_files: dict[int, _OpenFile] = {}  # by depth

    def read_samples(self) -> Iterator[Sample | ScanOutcome]:
        """Read the entry. No exception is raised: each becomes a result.

        Yields:
            Each sample, with its provenance and findings set, and each other outcome.
        """
        entry = self._entry
        events = self._reader.extract_entry(
            entry,
            hash_parent=True,
            is_selected=self._is_selected,
            tracker=ProgressTracker(report_checkpoint, entry.recovery),
        )
        try:
            for event in events:
                yield from self._process_event(event)
        except Exception as error:
            provenance = Provenance(None, entry.path, self._root_sha256)
            yield build_error_result(self._model_name, entry.path, error, provenance)

    def _process_event(self, event: ExtractionEvent) -> Iterator[Sample | ScanOutcome]:
        if isinstance(event, FileNode):
            return self._process_archive(event)
        if isinstance(event, AbandonedFile):
            return self._process_abandoned_file(event.file, event.error)
        if isinstance(event.sample, Sample):
            return self._process_sample(event.sample, event.parent)
        return self._process_error(event, event.sample)

    def _is_selected(self, file: FileNode) -> bool:
        """Decide whether an embedded file that is not a program or a container gets a result."""
        assert file.sample
        findings = self._inspect_sample(file.sample, file.parent, may_be_container=False)
        return file.is_attachment or findings.needs_result or self._policy.is_denied(file.sample)

    def _inspect_sample(
        self, sample: Sample, parent: FileNode | None, may_be_container: bool = True
    ) -> Findings:
        if sample.findings is None:
            name = self._get_file_name(sample.path, parent)
            sample.findings = self._inspector.inspect_sample(sample, name, may_be_container)
        return sample.findings

    def _process_sample(
        self, sample: Sample, parent: FileNode | None
    ) -> Iterator[Sample | ScanOutcome]:
        ancestry = yield from self._trace_ancestry(parent)
        # Hashed now, while its bytes are still in the processor's cache.
        provenance = self._build_provenance(sample.path, sample.compute_sha256(), parent)
        sample.provenance = provenance
        override = self._policy.evaluate_sample(sample, ancestry)
        if override and override.signer and sample.signature:
            sample.trusted_size = sample.signature.table_span.start
        findings = self._inspect_sample(sample, parent)
        self._record_open_file(sample.path, provenance, None, findings.file_format, override)
        if not self._is_reported(sample.path):
            if self._includes_content and parent:
                yield MemberContent(sample.path, sample.compute_sha256(), bytes(sample.data))
            if findings.file_format == "eml":
                yield MailIdentity(sample.path, self._entry.path, parse_mail_headers(sample.data))
            sample.findings = self._add_policy(findings, override)
            yield sample
            yield from self._report_unexamined_content(sample.path, parent, findings)

    def _process_archive(self, archive: FileNode) -> Iterator[ScanOutcome]:
        """Yield the identity of a root archive, and a result for one that needs its own."""
        ancestry = yield from self._trace_ancestry(archive.parent)
        yield from archive.compute_hash()
        provenance = self._build_provenance(archive.path, archive.sha256, archive.parent)
        findings = Findings()
        override = None
        if archive.source.outer is None:  # a layer of a disk image is examined with its disk
            name = self._get_file_name(archive.path, archive.parent)
            findings = self._inspector.inspect_archive(archive.source, name)
            override = self._policy.evaluate_source(archive.source, archive.sha256, Ancestry())
        file_format = findings.file_format
        identity = ArchiveIdentity(
            archive.sha256, archive.source.size, provenance.parent, file_format
        )
        self._record_open_file(archive.path, provenance, identity, file_format, override)
        if self._is_reported(archive.path):
            return
        if provenance.depth == 0:
            yield identity
        is_named_member = self._includes_content and archive.parent and not provenance.depth
        if override or archive.is_attachment or is_named_member or findings.needs_result:
            if self._includes_content and archive.parent:
                yield self._read_archive_content(archive, provenance)
            error = NotASampleError(ARCHIVE_REASON)
            result = build_error_result(self._model_name, archive.path, error, provenance)
            override = override or self._policy.evaluate_hash(None, ancestry)
            findings = self._add_policy(findings, override)
            yield apply_findings(_add_identity(result, identity), findings)
            yield from self._report_unexamined_content(archive.path, archive.parent, findings)

    def _report_unexamined_content(
        self, path: str, parent: FileNode | None, findings: Findings
    ) -> Iterator[ScanOutcome]:
        if findings.is_partly_examined:
            error = UnopenedError("its active content could not be examined")
            yield from self._process_error(ExtractionResult(path, error, parent), error)

    def _read_archive_content(self, archive: FileNode, provenance: Provenance) -> ScanOutcome:
        if archive.source.size > self._reader.max_size:
            error = build_oversize_error(self._reader.max_size)
            return build_error_result(self._model_name, archive.path, error, provenance)
        with archive.source.suspend_coverage():
            data = archive.source.read_all()
        # Hashed again, since a layer of a disk image has the hash of its disk.
        return MemberContent(archive.path, hashlib.sha256(data).hexdigest(), data)

    def _process_error(self, event: ExtractionResult, error: SampleError) -> Iterator[ScanOutcome]:
        ancestry = yield from self._trace_ancestry(event.parent)
        if isinstance(error, ExcludedError):
            yield ExcludedMember(error.args)
            return
        provenance = self._build_provenance(event.path, None, event.parent)
        identity = None
        findings = Findings()
        open_file = self._open_files.get(provenance.depth)
        if open_file and open_file.path == event.path:
            if open_file.is_allowed:
                return
            provenance = open_file.provenance
            identity = open_file.identity
            findings = Findings(open_file.file_format)
        elif event.parent and not isinstance(error, NotASampleError):
            findings = inspect_name(self._get_file_name(event.path, event.parent))
        result = build_error_result(self._model_name, event.path, error, provenance)
        if identity:
            result = _add_identity(result, identity)
        if isinstance(error, EncryptedError):
            findings = findings._replace(flags=("encrypted", *findings.flags))
        override = self._policy.evaluate_hash(None, ancestry)
        yield apply_findings(result, self._add_policy(findings, override))

    def _process_abandoned_file(self, file: FileNode, error: SampleError) -> Iterator[ScanOutcome]:
        """Yield the error of a file that is only hashed, so that the lists still apply to it."""
        ancestry = yield from self._trace_ancestry(file.parent)
        size = None
        if self._reader.input == "file":  # in another format, the sample's hash is not the file's
            yield from file.compute_hash()
            size = file.source.size
        provenance = self._build_provenance(file.path, file.sha256, file.parent)
        result = build_error_result(self._model_name, file.path, error, provenance)
        result = replace(result, sha256=file.sha256, size=size)
        override = self._policy.evaluate_source(file.source, file.sha256, ancestry)
        findings = inspect_name(self._get_file_name(file.path, file.parent))
        yield apply_findings(result, self._add_policy(findings, override))

    def _get_file_name(self, path: str, parent: FileNode | None) -> str:
        """Return the last component of a file's name, or "" if the name is not the sample's."""
        if self._reader.input != "file":
            return ""
        name = path[len(parent.path) + 1 :] if parent else path
        return name.replace("\\", "/").rpartition("/")[2]

    def _add_policy(self, findings: Findings, override: VerdictOverride | None) -> Findings:
        return findings._replace(override=override, alerts=self._policy.alerts)

    def _trace_ancestry(self, parent: FileNode | None) -> Generator[None, None, Ancestry]:
        """Hash the parent and, if the policy needs them, all ancestors."""
        hashes = []
        has_allowed_signer = False
        ancestor = parent
        while ancestor:
            yield from ancestor.compute_hash()
            hashes.append(ancestor.sha256)
            if not self._policy.needs_ancestors:
                break
            if ancestor.sample and ancestor.sample.trusted_size is not None:
                has_allowed_signer = True
            ancestor = ancestor.parent
        return Ancestry(hashes, has_allowed_signer)

    def _build_provenance(
        self, path: str, sha256: str | None, parent: FileNode | None
    ) -> Provenance:
        """Locate a file in the entry. The root's hash is kept for its members."""
        root_path = self._entry.path
        if path == root_path and sha256:
            self._root_sha256 = sha256
        parent_sha256 = parent.sha256 if parent else None
        depth = _compute_depth(path, parent, root_path)
        return Provenance(parent_sha256 or None, root_path, self._root_sha256, depth)

    def _record_open_file(
        self,
        path: str,
        provenance: Provenance,
        identity: ArchiveIdentity | None,
        file_format: str | None,
        override: VerdictOverride | None,
    ) -> None:
        # A signer vouches for no error of the whole file: its unsigned bytes may be the cause.
        is_allowed = override is not None and override.verdict == "allowed" and not override.signer
        open_file = _OpenFile(path, provenance, identity, file_format, is_allowed)
        self._open_files[provenance.depth] = open_file

    def _is_reported(self, path: str) -> bool:
        recovery = self._entry.recovery
        return recovery is not None and recovery.is_reported(path)


def _compute_depth(path: str, parent: FileNode | None, root_path: str) -> int:
    """Count the containers between a file and the root, which may itself be a member."""
    if path == root_path:
        return 0
    if parent is None:  # an EMBER2024 record, `ROOT!LINE` or `ROOT!MEMBER!LINE`, or that member
        container_path, _, line_number = path.rpartition("!")
        return 2 if line_number.isdecimal() and container_path != root_path else 1
    depth = 1
    while parent.path != root_path and parent.parent:
        parent = parent.parent
        depth += 1
    return depth


def _add_identity(result: Result, identity: ArchiveIdentity) -> Result:
    return replace(
        result,
        sha256=identity.sha256,
        size=identity.size,
        type=identity.type,
        reason=result.reason or None,
    )
