"""Collects what needs no model: a file's format, its flags and the rules that match it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from malsight.containers.source import MemorySource, Source
from malsight.errors import SampleError, build_oversize_error, format_message
from malsight.inspection import find_flags, identify_file_format
from malsight.result import CONTENT_FLAGS, Findings
from malsight.samples import Sample
from malsight.scanning.rules import RuleSet

_MAX_INSPECTED_ZIP_SIZE = 64 << 20
_ARCHIVE_HEAD_SIZE = 1 << 20


@dataclass(frozen=True)
class Inspector:
    """Inspects files. Its findings have no decision of the policy.

    Attributes:
        rules: The rules to run, if there are any.
        passwords: The passwords to try on a document.
        max_size: The size of the largest file that may be read into memory, in bytes.
    """

    rules: RuleSet | None
    passwords: Sequence[str]
    max_size: int

    def inspect_sample(self, sample: Sample, name: str, may_be_container: bool = True) -> Findings:
        """Inspect a file that is in memory.

        Args:
            sample: The sample.
            name: The last component of its name.
            may_be_container: False if it is known to have no container format.

        Returns:
            The findings.
        """
        data = bytes(sample.data)
        file_format = identify_file_format(data, name, may_be_container)
        flags = find_flags(data, name, file_format, self.passwords)
        if sample.signature and sample.signature.is_invalid:
            flags.append("invalid_signature")
        return self._run_rules(data, _build_findings(file_format, flags))

    def inspect_archive(self, source: Source, name: str) -> Findings:
        """Inspect the bytes of an archive itself.

        Args:
            source: The archive.
            name: The last component of its name.

        Returns:
            The findings.
        """
        with source.suspend_coverage():
            data = source.read(0, self._get_read_size(source))
        file_format = identify_file_format(data, name)
        if len(data) == source.size:
            flags = find_flags(data, name, file_format)
            return self._run_rules(data, _build_findings(file_format, flags))
        findings = inspect_name(name)._replace(file_format=file_format)
        if self.rules:
            return _add_rule_error(findings, build_oversize_error(self.max_size))
        return findings

    def _get_read_size(self, source: Source) -> int:
        """Return the size of the whole archive if it is needed, and otherwise that of its head."""
        if isinstance(source, MemorySource) or (self.rules and source.size <= self.max_size):
            return source.size
        # Office opens some zips that are not recognized as documents.
        if source.size <= _MAX_INSPECTED_ZIP_SIZE and source.read(0, 2) == b"PK":
            return min(source.size, self.max_size)
        return min(_ARCHIVE_HEAD_SIZE, self.max_size)

    def _run_rules(self, data: bytes, findings: Findings) -> Findings:
        if self.rules is None:
            return findings
        try:
            return findings._replace(matches=self.rules.find_matches(data))
        except SampleError as error:
            return _add_rule_error(findings, error)


def inspect_name(name: str) -> Findings:
    """Inspect a member that cannot be read.

    Args:
        name: The last component of its name.

    Returns:
        The format and the flags that follow from the name alone.
    """
    file_format = identify_file_format(b"", name)
    return _build_findings(file_format, find_flags(b"", name, file_format))


def _build_findings(file_format: str, flag_names: Collection[str]) -> Findings:
    if not flag_names:
        return Findings(file_format)
    flags = tuple(flag for flag in CONTENT_FLAGS if flag in flag_names)
    return Findings(file_format, flags, is_partly_examined="unopened" in flag_names)


def _add_rule_error(findings: Findings, error: SampleError) -> Findings:
    return findings._replace(rule_error=format_message("the rules did not run on it: ", error))
