"""Selects the sections that represent a PE's code, data and resources."""

from collections.abc import Sequence
from typing import NamedTuple

from malsight.parsers.pe.headers import SECTION_EXECUTABLE, SECTION_WRITABLE
from malsight.parsers.pe.metadata import SectionMetadata

_CODE, _DATA, _WRITABLE_DATA, _RESOURCES = range(4)
_IGNORED_NAME_PREFIXES = (".reloc", "/")  # MinGW's debug sections start with a slash


class MainSections(NamedTuple):
    """The index of the largest section of each role, or None if none has any bytes."""

    code: int | None
    data: int | None
    writable_data: int | None
    resources: int | None


def find_main_sections(sections: Sequence[SectionMetadata]) -> MainSections:
    """Find the largest section of each role. Of equal sections, the first is taken.

    Args:
        sections: A PE's sections.

    Returns:
        Indices into `sections`.
    """
    indices: list[int | None] = [None] * 4
    sizes = [0] * 4
    for index, (name, size, _, flags) in enumerate(sections):
        for role in _get_roles(name, flags):
            if size > sizes[role]:
                indices[role] = index
                sizes[role] = size
    return MainSections._make(indices)


def _get_roles(name: str, flags: int) -> tuple[int, ...]:
    if name == ".rsrc":
        return (_RESOURCES,)
    if flags & SECTION_EXECUTABLE:
        return (_CODE,)
    if name.startswith(_IGNORED_NAME_PREFIXES):
        return ()
    return (_DATA, _WRITABLE_DATA) if flags & SECTION_WRITABLE else (_DATA,)
