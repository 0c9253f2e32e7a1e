"""Normalizes a column of names, such as labels or families."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from malsight.text import format_count, format_list

_PLACEHOLDER = re.compile(
    r"#?n/?a|<na>|n\.a\.?|na[nt]|none|null|nil|\\n|unknown|unlabell?ed|unclassified|undefined"
    r"|[-\u2013\u2014?.]+|#(value!|ref!|name\?)|singleton(:.*)?",
    re.IGNORECASE,
)
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)[.,]0+")
_MAX_EXAMPLES = 5


def is_placeholder(cell: str) -> bool:
    """Return whether `cell` is a marker for a missing value, such as `n/a` or `#REF!`."""
    return _PLACEHOLDER.fullmatch(cell) is not None


def canonicalize_name(name: str) -> str:
    """Return the key that all spellings of `name` share. `0.0` is `0`, but `007` is not `7`."""
    words = unicodedata.normalize("NFKC", name).split()
    return _strip_zero_fraction(" ".join(words)).casefold()


def merge_spellings(cells: Iterable[str]) -> dict[str, str]:
    """Choose one spelling for names that have the same canonical form.

    Args:
        cells: A column's cells, with repetitions.

    Returns:
        The most frequent spelling of each distinct cell.
    """
    cell_counts = Counter(cells)
    spellings = defaultdict[str, Counter[str]](Counter)
    for cell, cell_count in cell_counts.items():
        spellings[canonicalize_name(cell)][_strip_zero_fraction(cell)] += cell_count
    return {cell: spellings[canonicalize_name(cell)].most_common(1)[0][0] for cell in cell_counts}


def normalize_column(column: str, cells: list[str], notes: list[str]) -> list[str]:
    """Blank a column's placeholders, and merge its spellings.

    Args:
        column: The column's name, for the notes.
        cells: The column's cells.
        notes: Receives a count of the cells that changed.

    Returns:
        The normalized cells.
    """
    cell_counts = Counter(cells)
    placeholders = [cell for cell in cell_counts if is_placeholder(cell)]
    if placeholders:
        rows = format_count(sum(cell_counts.pop(cell) for cell in placeholders), "row")
        examples = format_list(placeholders, _MAX_EXAMPLES)
        notes.append(f"no {column} in {rows}, which give only {examples}")
    spellings = merge_spellings(cell_counts.elements())
    notes += describe_merged_spellings(column, cell_counts, spellings)
    return [spellings.get(cell, "") for cell in cells]


def describe_merged_spellings(
    column: str, cell_counts: Counter[str], spellings: Mapping[str, str]
) -> list[str]:
    """Describe the cells that were merged with another spelling.

    Args:
        column: The column's name.
        cell_counts: The number of rows that have each cell.
        spellings: The spelling that replaces each cell.

    Returns:
        One note, or none if no cell was merged.
    """
    variant_counts = Counter(spellings.values())
    merged_cells = [
        cell
        for cell in cell_counts
        if spellings[cell] != cell and variant_counts[spellings[cell]] > 1
    ]
    if not merged_cells:
        return []
    rows = format_count(sum(cell_counts[cell] for cell in merged_cells), "row")
    examples = format_list((f"{cell} as {spellings[cell]}" for cell in merged_cells), _MAX_EXAMPLES)
    return [f"the {column} of {rows} is merged with another spelling: {examples}"]


def _strip_zero_fraction(name: str) -> str:
    match = _INTEGRAL_DECIMAL.fullmatch(name)
    return match[1] if match else name
