"""The decisions that take precedence over the model.

In order of precedence: the deny list and the EICAR test file, the allow list and allowed signers,
rules and alerts, then the model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from malsight.containers.source import Source
from malsight.errors import MalsightError, Parameter
from malsight.io.files import iterate_paths
from malsight.result import ALERT_FLAGS, CONTENT_FLAGS, Findings, Flag, Result, VerdictOverride
from malsight.samples import Sample
from malsight.scanning.hash_lists import EICAR_REASON, HashSet, ListFiles, is_eicar
from malsight.scanning.rules import RuleSet, compile_rules
from malsight.scanning.signers import AllowedSigners
from malsight.text import format_list

type Names = str | Iterable[str]

_EICAR = VerdictOverride("malicious", "denied", EICAR_REASON)
_DENIED = VerdictOverride("malicious", "denied", "its hash is on the deny list")
_ALLOWED = VerdictOverride("allowed", "allowed", "its hash is on the allow list")
_ALLOWED_BY_ANCESTOR = VerdictOverride(
    "allowed", "allowed", "it is in a file whose hash is on the allow list"
)
_ALLOWED_BY_ANCESTOR_SIGNER = VerdictOverride(
    "allowed", "allowed", "it is in the signed bytes of a program from an allowed signer"
)


class Ancestry(NamedTuple):
    """What a member may inherit from the files that hold it.

    Attributes:
        hashes: The SHA-256 of each of those files.
        has_allowed_signer: Whether an allowed signer's signature of one of them covers it.
    """

    hashes: Sequence[str | None] = ()
    has_allowed_signer: bool = False


@dataclass(frozen=True)
class Policy:
    """What decides a scan's verdicts, apart from its model.

    Attributes:
        allow_list: The hashes of files that are `allowed`, with all of their members.
        deny_list: The hashes of files that are `malicious`.
        signers: The signers whose programs are `allowed`, with the members in the signed bytes.
        rules: The rules whose matches are `malicious`.
        alerts: The flags that make a result `malicious`.
    """

    allow_list: HashSet = field(default_factory=HashSet)
    deny_list: HashSet = field(default_factory=HashSet)
    signers: AllowedSigners | None = None
    rules: RuleSet | None = None
    alerts: tuple[Flag, ...] = ()

    @property
    def needs_ancestors(self) -> bool:
        """Whether a decision can depend on the files that hold a member."""
        return len(self.allow_list) > 0 or self.signers is not None

    def evaluate_sample(self, sample: Sample, ancestry: Ancestry) -> VerdictOverride | None:
        """Apply the lists and the allowed signers to a sample.

        Args:
            sample: The sample.
            ancestry: What it may inherit.

        Returns:
            The decision, or None if none of them applies.
        """
        if self.is_denied(sample):
            return _EICAR if is_eicar(sample) else _DENIED
        override = self.evaluate_hash(sample.compute_sha256(), ancestry)
        if override or not self.signers:
            return override
        signer = self.signers.find_signer(sample)
        if signer is None:
            return None
        return VerdictOverride("allowed", "allowed", f"it is validly signed by {signer}", signer)

    def evaluate_source(
        self, source: Source, sha256: str | None, ancestry: Ancestry
    ) -> VerdictOverride | None:
        """Apply the lists to a file that has no sample, such as an archive.

        Args:
            source: Its bytes, which are read only if the deny list has MD5 or SHA-1 hashes.
            sha256: Its hash, or None if it is not to be hashed.
            ancestry: What it may inherit.

        Returns:
            The decision, or None if no list applies.
        """
        if sha256 and self.deny_list.weak_algorithms:
            with source.suspend_coverage():
                if self.deny_list.has_weak_hash(source.read_chunks(range(source.size))):
                    return _DENIED
        return self.evaluate_hash(sha256, ancestry)

    def evaluate_hash(self, sha256: str | None, ancestry: Ancestry) -> VerdictOverride | None:
        """Apply the lists to a file whose bytes are not available.

        Args:
            sha256: Its hash, or None if it has none.
            ancestry: What it may inherit.

        Returns:
            The decision, or None if no list applies.
        """
        if sha256 in self.deny_list:
            return _DENIED
        if sha256 in self.allow_list:
            return _ALLOWED
        for ancestor_hash in ancestry.hashes:
            if ancestor_hash in self.allow_list and ancestor_hash not in self.deny_list:
                return _ALLOWED_BY_ANCESTOR
        return _ALLOWED_BY_ANCESTOR_SIGNER if ancestry.has_allowed_signer else None

    def is_denied(self, sample: Sample) -> bool:
        """Test whether a sample is `malicious` whatever else applies to it.

        Args:
            sample: The sample.

        Returns:
            True if it is on the deny list, or is the EICAR test file.
        """
        if is_eicar(sample):
            return True
        if not len(self.deny_list):
            return False
        if sample.compute_sha256() in self.deny_list:
            return True
        return bool(sample.data) and self.deny_list.has_weak_hash([sample.data])


def load_policy(
    allow: ListFiles, deny: ListFiles, allow_signer: Names, rules: ListFiles, alert: Names
) -> Policy:
    """Read the lists and compile the rules of a scan.

    Args:
        allow: The allow lists.
        deny: The deny lists.
        allow_signer: The names of the allowed signers.
        rules: The rule files and directories.
        alert: The flags that make a result `malicious`.

    Returns:
        The policy.

    Raises:
        MalsightError: A flag is unknown, or a list or a rule is invalid.
    """
    alerts = tuple(map(_parse_alert_flag, list_names(alert)))
    signer_names = list_names(allow_signer)
    rule_paths = list(iterate_paths(rules))
    return Policy(
        HashSet(allow),
        HashSet(deny, accepts_weak_hashes=True),
        AllowedSigners(signer_names) if signer_names else None,
        compile_rules(rule_paths) if rule_paths else None,
        alerts,
    )


def list_names(names: Names) -> list[str]:
    """Convert a parameter that takes one name or several.

    Args:
        names: A name, or an iterable of names.

    Returns:
        The names.
    """
    return [names] if isinstance(names, str) else list(names)


def apply_findings(result: Result, findings: Findings | None) -> Result:
    """Complete a result with what a scan found without the model, and apply the policy.

    Args:
        result: The result of the model, or of an error.
        findings: The findings, or None outside a scan.

    Returns:
        The result with their fields, and with the verdict of the policy. It keeps its score.
    """
    if findings is None:
        return result
    flags = [*result.flags, *findings.flags]
    matches = list(findings.matches)
    result = replace(result, flags=flags, file_format=findings.file_format, matches=matches)
    if override := findings.override or _evaluate_rules_and_alerts(findings, flags):
        result = _apply_override(result, override)
    elif findings.rule_error and result.verdict != "malicious":
        reason = _join_reasons(findings.rule_error, result.reason)
        result = replace(result, verdict="error", reason=reason)
    if not findings.flags:
        return result
    descriptions = [CONTENT_FLAGS[flag] for flag in findings.flags]
    return replace(result, reason=_join_reasons(*descriptions, result.reason))


def _parse_alert_flag(name: str) -> Flag:
    for flag in ALERT_FLAGS:
        if flag == name:
            return flag
    raise MalsightError(Parameter("alert"), f" '{name}' is not one of {', '.join(ALERT_FLAGS)}")


def _evaluate_rules_and_alerts(findings: Findings, flags: list[Flag]) -> VerdictOverride | None:
    reasons = []
    if findings.matches:
        reasons.append(f"it matches {format_list(findings.matches)}")
    if alerted_flags := [flag for flag in flags if flag in findings.alerts]:
        reasons.append(f"an alert on {format_list(alerted_flags)}")
    return VerdictOverride("malicious", None, "; ".join(reasons)) if reasons else None


def _apply_override(result: Result, override: VerdictOverride) -> Result:
    flags = result.flags
    if override.flag:
        flags = [*(flag for flag in flags if flag != "unopened"), override.flag]
    keeps_reason = result.score is not None or result.verdict == "error" or "unopened" in flags
    reason = _join_reasons(override.reason, result.reason if keeps_reason else None)
    if override.verdict != "malicious" or result.verdict != "malicious":
        result = replace(result, family=None, family_score=None)
    return replace(result, verdict=override.verdict, reason=reason, flags=flags)


def _join_reasons(*reasons: str | None) -> str:
    return "; ".join(filter(None, reasons))
