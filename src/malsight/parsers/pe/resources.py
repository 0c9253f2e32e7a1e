"""Parses a PE's resource tree and its version information."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from malsight.parsers.pe.address_space import AddressSpace

NAMED = 0
"""Represents every resource type that has a name instead of a number."""
BITMAP = 2
RAW_DATA = 10
ICON_GROUP = 14
VERSION = 16
HTML = 23
MANIFEST = 24
DATA_RESOURCE_TYPES = frozenset((NAMED, BITMAP, RAW_DATA, VERSION, HTML, MANIFEST))
"""The types that can hold a payload or describe the program."""
RESOURCE_TYPE_NAMES = {
    NAMED: "custom resource",
    1: "cursor",
    BITMAP: "bitmap",
    3: "icon",
    4: "menu",
    5: "dialog",
    6: "string table",
    RAW_DATA: "raw data resource",
    11: "message table",
    ICON_GROUP: "icon group",
    VERSION: "version resource",
    HTML: "HTML resource",
    MANIFEST: "manifest",
}

_HIGH_BIT = 1 << 31  # marks an entry's name as a string, and its link as a subdirectory
_DIRECTORY_HEADER_SIZE = 16
_DATA_ENTRY_SIZE = 16
_MAX_TYPE_COUNT = 32
_MAX_TREE_SIZE = 1 << 22
_MAX_VERSION_INFO_SIZE = 4096
_VERSION_STRING = re.compile("\x01([A-Za-z]{4,20})\0{1,2}([^\0]*)")
_STRING_TABLE_KEY = "StringFileInfo"


class Resource(NamedTuple):
    """A leaf of the resource tree. Resources sort by size.

    Attributes:
        size: The size of its data.
        address: The address of its data.
        type: Its type's number, or `NAMED`.
        entry: The offset of its data entry from the start of the tree.
    """

    size: int
    address: int
    type: int
    entry: int


class Resources(NamedTuple):
    """The part of the resource tree that was parsed.

    Attributes:
        counts: The number of resources of each type.
        items: The leaves that were read.
        size: The number of bytes from the start of the tree to the last that was read.
    """

    counts: dict[int, int]
    items: list[Resource]
    size: int


class VersionInfo(NamedTuple):
    """A version resource.

    Attributes:
        strings: Its strings that are not empty, by keys such as `CompanyName`.
        span: Its bytes in the file.
    """

    strings: dict[str, str]
    span: range


class _ResourceTree:
    """Bounds-checked reads of a resource tree. `parsed_size` is the end of the farthest read."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.parsed_size = 0

    def read_directory(self, link: int, max_count: int) -> tuple[int, tuple[int, ...]]:
        """Return a directory's entry count, and the name and link of its first entries in turn."""
        data = self._data
        offset = link - _HIGH_BIT
        entries_offset = offset + _DIRECTORY_HEADER_SIZE
        if offset < 0 or entries_offset > len(data):
            return 0, ()
        entry_count = sum(struct.unpack_from("<HH", data, offset + 12))
        read_count = min(entry_count, max_count, (len(data) - entries_offset) // 8)
        self.parsed_size = max(self.parsed_size, entries_offset + 8 * read_count)
        return entry_count, struct.unpack_from(f"<{2 * read_count}I", data, entries_offset)

    def iter_leaves(self, link: int, resource_type: int, max_count: int) -> Iterator[Resource]:
        """Yield the leaves of a directory of languages."""
        _, entries = self.read_directory(link, max_count)
        for offset in entries[1::2]:
            if offset + _DATA_ENTRY_SIZE <= len(self._data):
                address, size = struct.unpack_from("<II", self._data, offset)
                self.parsed_size = max(self.parsed_size, offset + _DATA_ENTRY_SIZE)
                yield Resource(size, address, resource_type, offset)


def parse_resources(
    address_space: AddressSpace,
    max_count: int,
    max_count_per_type: int,
    types: frozenset[int] | None,
) -> Resources:
    """Parse the resource tree. A damaged tree never raises an error.

    Args:
        address_space: The PE.
        max_count: The number of items after which no more resources are read.
        max_count_per_type: The largest number of resources to read of each type.
        types: The types to read, each in its first language. None reads all, in every language.

    Returns:
        The counts of all types, and the items of `types`.
    """
    address = address_space.headers.directories["resource"].address
    if not address:
        return Resources({}, [], 0)
    tree = _ResourceTree(
        address_space.read_address(address, min(4096 + 256 * max_count, _MAX_TREE_SIZE))
    )
    max_language_count = 1 if types else max_count_per_type
    counts: dict[int, int] = {}
    items: list[Resource] = []
    _, type_entries = tree.read_directory(_HIGH_BIT, _MAX_TYPE_COUNT if types else max_count)
    for name, type_link in zip(type_entries[::2], type_entries[1::2], strict=True):
        resource_type = NAMED if name >= _HIGH_BIT else name
        is_selected = types is None or resource_type in types
        count, entries = tree.read_directory(type_link, max_count_per_type if is_selected else 0)
        counts[resource_type] = counts.get(resource_type, 0) + count
        for link in entries[1::2]:
            if len(items) >= max_count:
                break
            items += tree.iter_leaves(link, resource_type, max_language_count)
    return Resources(counts, items, tree.parsed_size)


def parse_version_info(address_space: AddressSpace, resources: Resources) -> VersionInfo:
    """Parse the first version resource.

    Args:
        address_space: The PE.
        resources: Its resources.

    Returns:
        The version information, which is empty if there is no such resource.
    """
    for resource in resources.items:
        if resource.type == VERSION:
            size = min(resource.size, _MAX_VERSION_INFO_SIZE)
            span = address_space.locate(resource.address, size)
            text = address_space.read(span.start, len(span) & -2).decode("utf-16-le", "replace")
            return VersionInfo(_parse_version_strings(text), span)
    return VersionInfo({}, range(0))


def _parse_version_strings(text: str) -> dict[str, str]:
    table_offset = text.find(_STRING_TABLE_KEY)
    if table_offset < 0:
        return {}
    strings = {}
    for match in _VERSION_STRING.finditer(text, table_offset + len(_STRING_TABLE_KEY) + 1):
        key, value = match.groups()
        # After an empty value, the pattern matches the next entry's length field instead.
        entry_start = match.start() - 2
        entry_length = ord(text[entry_start]) // 2
        value_length = entry_length - (match.start(2) - entry_start)
        if key not in ("VarFileInfo", "Translation") and value_length > 0:
            strings[key] = value[:value_length].strip()
    return {key: value for key, value in strings.items() if value}
