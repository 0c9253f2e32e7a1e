"""Statistics that tell names that people chose from generated ones."""

import string
from collections.abc import Sequence

from malsight.features.feature import Feature, Scale

_LETTERS = string.ascii_letters.encode()
_PRINTABLE = bytes(range(32, 127))
_MAX_SHORT_LENGTH = 2


def define_name_features(prefix: str, subject: str) -> list[Feature]:
    """Define the features whose values `compute_name_statistics` returns.

    Args:
        prefix: The start of each feature's name, such as `type`.
        subject: The names in words, such as `its .NET type names`.

    Returns:
        The features.
    """
    return [
        Feature(f"{prefix}_short", Scale.FRACTION, f"{{}} of {subject} have one or two characters"),
        Feature(f"{prefix}_garbled", Scale.FRACTION, f"{{}} of {subject} are not printable ASCII"),
        Feature(
            f"{prefix}_length",
            Scale.COUNT,
            f"{subject} have {{}} {{character|characters}} on average",
        ),
        Feature(f"{prefix}_vowels", Scale.FRACTION, f"{{}} of the letters of {subject} are vowels"),
        Feature(
            f"{prefix}_capitals", Scale.FRACTION, f"{{}} of the letters of {subject} are capitals"
        ),
        Feature(
            f"{prefix}_digits", Scale.FRACTION, f"{{}} of the characters of {subject} are digits"
        ),
    ]


def compute_name_statistics(names: Sequence[bytes]) -> list[float]:
    """Compute the values of `define_name_features`.

    Args:
        names: The names, in UTF-8.

    Returns:
        One value for each feature. All are 0 if there is no name.
    """
    text = b"".join(names)
    name_count = len(names) or 1
    letter_count = _count_characters(text, _LETTERS) or 1
    return [
        sum(1 for name in names if len(name) <= _MAX_SHORT_LENGTH) / name_count,
        sum(1 for name in names if name.translate(None, _PRINTABLE)) / name_count,
        len(text) / name_count,
        _count_characters(text, b"aeiouAEIOU") / letter_count,
        _count_characters(text, string.ascii_uppercase.encode()) / letter_count,
        _count_characters(text, string.digits.encode()) / (len(text) or 1),
    ]


def _count_characters(text: bytes, characters: bytes) -> int:
    return len(text) - len(text.translate(None, characters))
