"""Assigns member names such that every path identifies exactly one member."""

from collections.abc import Callable

MAX_PATH_LENGTH = 1024
"""The maximum length of a member's path, excluding the path of the outermost file."""

_MIN_NAME_LIMIT = 64  # the length that a name may have however long its parent's path is
_MAX_SEPARATORS = 8  # bounds the prefixes that are stored for one name
_SEPARATOR = "!"
_ESCAPED_SEPARATOR = "%21"
_ELLIPSIS = "..."


class NameTable:
    """The member names of one container.

    No name equals another, or another's prefix up to a `!`. Otherwise a member named `a.zip!b`
    would have the same path as the member `b` of its sibling `a.zip`.
    """

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._prefixes: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    def assign_name(
        self, stored_name: str, path_length: int, is_reserved: Callable[[str], bool]
    ) -> str:
        """Reserve a unique name of bounded length.

        Args:
            stored_name: The name that the container stores.
            path_length: The length of the container's own member path.
            is_reserved: Returns whether something other than a member has a name.

        Returns:
            `stored_name`, shortened, escaped or numbered only if that is necessary.
        """
        max_length = max(MAX_PATH_LENGTH - path_length - 1, _MIN_NAME_LIMIT)
        base_name = _shorten_name(stored_name, max_length)
        if _SEPARATOR in base_name and self._needs_escaping(base_name, is_reserved):
            escaped_name = base_name.replace(_SEPARATOR, _ESCAPED_SEPARATOR)
            base_name = _shorten_name(escaped_name, max_length)
        name = base_name
        while name in self._names or name in self._prefixes or is_reserved(name):
            number = self._last_numbers.get(base_name, 1) + 1
            self._last_numbers[base_name] = number
            name = f"{base_name} ({number})"
        self.reserve_name(name)
        return name

    def reserve_name(self, name: str) -> None:
        """Record a name that `assign_name` has returned, in this table or an earlier one.

        Args:
            name: The assigned name.
        """
        self._names.add(name)
        if _SEPARATOR in name:
            self._prefixes.update(_list_prefixes(name))

    def _needs_escaping(self, name: str, is_reserved: Callable[[str], bool]) -> bool:
        if name.count(_SEPARATOR) > _MAX_SEPARATORS:
            return True
        return any(prefix in self._names or is_reserved(prefix) for prefix in _list_prefixes(name))


def _list_prefixes(name: str) -> list[str]:
    segments = name.split(_SEPARATOR)
    return [_SEPARATOR.join(segments[:count]) for count in range(1, len(segments))]


def _shorten_name(name: str, max_length: int) -> str:
    """Remove the middle of a long name, which keeps its directory and its extension."""
    if len(name) <= max_length:
        return name
    end_length = (max_length - len(_ELLIPSIS)) // 2
    return name[:end_length] + _ELLIPSIS + name[-end_length:]
