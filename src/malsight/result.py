"""The result of a scan, which every output format and every interface renders."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

# Not `type` aliases: `get_args` and the service's schema read them at run time.
Verdict = Literal["malicious", "undetected", "allowed", "classified", "unsupported", "error"]
Flag = Literal[
    "unfamiliar",
    "truncated",
    "packed",
    "unopened",
    "partial",
    "allowed",
    "denied",
    "encrypted",
    "macro",
    "remote_template",
    "pdf_javascript",
    "pdf_launch",
    "script",
    "shortcut",
    "misleading_name",
    "invalid_signature",
]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
CONTENT_FLAGS: dict[Flag, str] = {
    "encrypted": "it is encrypted",
    "macro": "it has macros",
    "remote_template": "it loads a template or an object from a URL",
    "pdf_javascript": "it has JavaScript",
    "pdf_launch": "it has a launch action",
    "script": "Windows runs it as a script",
    "shortcut": "it is a shortcut",
    "misleading_name": "it is named like a document",
    "invalid_signature": "its signature does not match it",
}
"""The flags that a reader should see whatever the verdict is, and what a reason says of each."""
ALERT_FLAGS: tuple[Flag, ...] = (*CONTENT_FLAGS, "unopened", "packed", "truncated", "unfamiliar")


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The verdict on one sample. `undetected` does not mean safe.

    Attributes:
        path: The file's path, and after each `!` a member's name.
        sha256: The hash of its bytes.
        size: Its size in bytes.
        type: Its type, by content, such as `pe`.
        verdict: `malicious`, `undetected`, `allowed`, `classified`, `unsupported` or `error`.
        score: 1 minus the benign class's probability.
        threshold: The score above which a sample is malicious.
        family: The family, where the model is confident of one.
        family_score: That family's probability, given that the sample is malware.
        reason: For people: why there is no score, and what the flags mean.
        model: The model's name.
        parent: The hash of the file that it was found in.
        flags: For programs: fixed words, such as `truncated`.
        root_path: The path of the file that was given to the scan, which is this one or holds it.
        root_sha256: The hash of that file, or None if it was not hashed.
        depth: 0 for that file, 1 for its members, and so on.
        file_format: Its format, finer than `type`, such as `dll`, `docx` or `vbscript`.
        matches: The names of the YARA rules that match.
    """

    path: str
    sha256: str | None = None
    size: int | None = None
    type: str | None = None
    verdict: Verdict
    score: float | None = None
    threshold: float | None = None
    family: str | None = None
    family_score: float | None = None
    reason: str | None = None
    model: str
    parent: str | None = None
    flags: list[Flag] = field(default_factory=list, hash=False)
    root_path: str = ""
    root_sha256: str | None = None
    depth: int = 0
    file_format: str | None = None
    matches: list[str] = field(default_factory=list, hash=False)

    def __post_init__(self) -> None:
        if not self.root_path:  # a result without a root is its own root
            object.__setattr__(self, "root_path", self.path)
            object.__setattr__(self, "root_sha256", self.sha256)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to a dict.

        Returns:
            The fields, as `--format jsonl` prints them.
        """
        return dict(zip(FIELDS, _get_values(self), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:  # three times as fast as a frozen dataclass's default
        return _restore_result, _get_values(self)


FIELDS = tuple(result_field.name for result_field in fields(Result))
_get_values = attrgetter(*FIELDS)


def _restore_result(*values: Any) -> Result:
    return Result(**dict(zip(FIELDS, values, strict=True)))


class Provenance(NamedTuple):
    """Where a scan found a sample. Each field is the `Result` field of the same name."""

    parent: str | None = None
    root_path: str = ""
    root_sha256: str | None = None
    depth: int = 0


class VerdictOverride(NamedTuple):
    """A decision of the scan's policy, which takes precedence over the model's verdict."""

    verdict: Literal["malicious", "allowed"]
    flag: Flag | None
    reason: str
    signer: str | None = None
    """The allowed signer, if the decision rests on the file's own signature."""


class Findings(NamedTuple):
    """What a scan knows of a file without its model.

    Attributes:
        file_format: Its format, or None if it was not read.
        flags: Some of `CONTENT_FLAGS`.
        is_partly_examined: Whether it is a document that may have more flags than were found.
        matches: The names of the rules that match.
        rule_error: Why the rules did not run on it, if they did not.
        override: The decision of the hash lists or the allowed signers, if one applies.
        alerts: The flags that make its result `malicious`, unless there is an `override`.
    """

    file_format: str | None = None
    flags: tuple[Flag, ...] = ()
    is_partly_examined: bool = False
    matches: tuple[str, ...] = ()
    rule_error: str | None = None
    override: VerdictOverride | None = None
    alerts: tuple[Flag, ...] = ()

    @property
    def needs_result(self) -> bool:
        """Whether the file must have a result, whatever its type."""
        return bool(self.flags or self.is_partly_examined or self.matches or self.rule_error)
