"""How much of a file is missing from its end."""

from typing import NamedTuple

_MAX_TOLERATED_FRACTION = 0.1


class Truncation(NamedTuple):
    """The bytes that a program's headers declare and its file lacks.

    Attributes:
        missing_fraction: The missing fraction of its sections' bytes. It is 0 if only a
            certificate is truncated, and 1 if no byte of a section is left.
    """

    missing_fraction: float

    @property
    def is_severe(self) -> bool:
        """Whether so much is missing that a low score is meaningless."""
        return self.missing_fraction > _MAX_TOLERATED_FRACTION

    @property
    def is_total(self) -> bool:
        """Whether there is nothing to score."""
        return self.missing_fraction == 1

    def __str__(self) -> str:
        if self.is_total:
            return "truncated: it has none of its sections' bytes"
        if not self.missing_fraction:
            return "truncated: its certificate is cut off"
        percent = min(max(round(100 * self.missing_fraction), 1), 99)
        return f"truncated: it lacks {percent}% of its sections' bytes"
