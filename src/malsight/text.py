"""Formatting of names and numbers for messages, and escaping of untrusted text."""

from collections.abc import Iterable


def escape_unprintable(text: str) -> str:
    """Escape control characters, direction marks and bytes that are not UTF-8.

    Args:
        text: Untrusted text, such as a file name.

    Returns:
        Text that is safe to print on a terminal.
    """
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()


def parse_pairs(texts: Iterable[str]) -> dict[str, str]:
    """Parse texts of the form `key=value`.

    Args:
        texts: The texts. One without `=` has an empty value.

    Returns:
        The value of each key, both without surrounding whitespace.
    """
    pairs = {}
    for text in texts:
        key, _, value = text.partition("=")
        pairs[key.strip()] = value.strip()
    return pairs


def find_closest_match(word: str, candidates: Iterable[str]) -> str:
    """Find the valid name that a mistyped one most resembles.

    Args:
        word: The mistyped name.
        candidates: The valid names, at least one.

    Returns:
        The closest candidate.
    """
    from difflib import get_close_matches

    return get_close_matches(word, list(candidates), n=1, cutoff=0)[0]


def format_list(names: Iterable[str], max_count: int = 12) -> str:
    """Join names with commas, and abbreviate a long list.

    Args:
        names: The names.
        max_count: The maximum number of names to show.

    Returns:
        Text such as `a, b and 3 more`.
    """
    names = list(names)
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def format_count(number: int, noun: str) -> str:
    """Format a number with its noun.

    Args:
        number: The count.
        noun: A singular noun whose plural ends in `s`.

    Returns:
        Text such as `1 file` or `1,200 files`.
    """
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def format_percent(rate: float) -> str:
    """Format a fraction as a percentage.

    Args:
        rate: The fraction.

    Returns:
        The percentage, with three significant digits.
    """
    return f"{100 * rate:.3g}%"
