"""One labeled path."""

import datetime
from dataclasses import dataclass, field
from typing import Literal

from malsight.samples import InputFormat

BUILTIN_PATH = "builtin"
"""The path of the row that represents the built-in benign programs."""
RECORD_MALWARE_LABEL = "malware"
"""The class of an EMBER2024 record whose label is 1."""

type SplitPart = Literal["train", "val", "test", "challenge", "extra"]
SPLIT_PARTS: dict[str, SplitPart] = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test", "challenge": "challenge",
}  # fmt: skip
"""The accepted spellings of each part."""


@dataclass(frozen=True, slots=True)
class LabelRow:
    """A row of a label file, or a file in a class directory. Missing text is empty."""

    path: str
    label: str
    """Empty for a file of records, which contain their own labels."""
    family: str = ""
    group: str = ""
    source: str = ""
    date: datetime.date | None = None
    input: InputFormat | None = None
    sandbox: str = ""
    part: SplitPart | None = None
    """The user's own split, from directory names or a `part` column."""
    is_builtin: bool = False
    origin: str = field(default="", compare=False, repr=False)
    """The label file or class directory that defines the row."""
    line_number: int = field(default=0, compare=False, repr=False)

    @property
    def location(self) -> str:
        """The file and line that define the row, for error messages."""
        if self.line_number:
            return f"{self.origin}, row {self.line_number}"
        return self.origin
