"""Matches the `exclude` patterns against files and the members of archives."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable
from fnmatch import translate
from typing import NamedTuple

from malsight.io.storage import is_url
from malsight.progress import log_warning


class _ExclusionPattern(NamedTuple):
    text: str
    relative: re.Pattern[str]
    absolute: re.Pattern[str] | None
    """None for a pattern without a separator, which also matches a bare name."""

    def matches(self, name: str | None, paths: list[str], absolute_paths: list[str]) -> bool:
        """Test the spellings of one path. `name` is None for a path that the user named."""
        if self.absolute is None:
            return name is not None and any(map(self.relative.match, [name, *paths]))
        if any(map(self.relative.match, paths)):
            return True
        return any(map(self.absolute.match, absolute_paths))


class Exclusions:
    """A set of glob patterns, which records those that have matched.

    Attributes:
        matched_patterns: The patterns that have excluded something so far.
    """

    def __init__(self, patterns: str | Iterable[str] = ()) -> None:
        texts = dict.fromkeys([patterns] if isinstance(patterns, str) else patterns)
        self._patterns = [_compile_pattern(text) for text in texts]
        self.matched_patterns: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match_path(self, path: str, root: str | None) -> list[str]:
        """Match a file or a directory.

        Args:
            path: Its path or URL.
            root: The named directory that it was found in. A path that was itself named has none,
                and only a pattern with a separator matches it.

        Returns:
            The patterns that match.
        """
        name = None if root is None else _normalize_path(path).rpartition("/")[2]
        return self._find_matches(path, root, name)

    def match_member(self, container_path: str, root: str | None, name: str) -> list[str]:
        """Match a member of a container, and each directory in the member's name.

        Args:
            container_path: The path of the container.
            root: The named directory that the outermost file was found in, if any.
            name: The name of the member.

        Returns:
            The patterns that match.
        """
        components = _normalize_path(name.replace("\\", "/")).split("/")
        patterns = []
        for length, component in enumerate(components, 1):
            inner_path = "/".join(components[:length])
            path = f"{container_path}!{inner_path}"
            patterns += self._find_matches(path, root, component, inner_path)
        return patterns

    def warn_about_unmatched_patterns(self) -> None:
        """Log a warning for each pattern that excluded nothing."""
        for pattern in self._patterns:
            if pattern.text not in self.matched_patterns:
                log_warning(
                    f"the pattern '{pattern.text}' excluded nothing in any directory or archive"
                )

    def _find_matches(
        self, path: str, root: str | None, name: str | None, inner_path: str | None = None
    ) -> list[str]:
        path_below_root = _use_forward_slashes(path.removeprefix(root or "")).lstrip("/")
        paths = [_use_forward_slashes(path), _normalize_path(path)]
        if root is not None:
            paths.append(path_below_root)
        if inner_path is not None:
            paths.append(inner_path)
        absolute_paths = []
        if not is_url(path):
            absolute_paths.append(_normalize_path(os.path.abspath(path)))  # noqa: PTH100
            if root:
                absolute_paths.append(
                    _normalize_path(f"{os.path.realpath(root)}/{path_below_root}")
                )
        matches = [
            pattern.text
            for pattern in self._patterns
            if pattern.matches(name, paths, absolute_paths)
        ]
        self.matched_patterns.update(matches)
        return matches


def _compile_pattern(text: str) -> _ExclusionPattern:
    pattern = _use_forward_slashes(text).rstrip("/") or "/"
    normalized = _normalize_path(pattern)
    relative = _compile_globs(normalized, glob.escape(normalized), pattern)
    if "/" not in pattern:
        return _ExclusionPattern(text, relative, None)
    expanded = os.path.expanduser(pattern)  # noqa: PTH111
    anchored = os.path.join(glob.escape(os.getcwd()), expanded)  # noqa: PTH109, PTH118
    resolved = glob.escape(os.path.realpath(expanded))
    absolute = _compile_globs(_normalize_path(anchored), _normalize_path(resolved))
    return _ExclusionPattern(text, relative, absolute)


def _compile_globs(*globs: str) -> re.Pattern[str]:
    flags = re.IGNORECASE if os.name == "nt" else re.NOFLAG
    return re.compile("|".join(map(translate, globs)), flags)


def _use_forward_slashes(path: str) -> str:
    return path.replace(os.sep, "/")


def _normalize_path(path: str) -> str:
    return posixpath.normpath(_use_forward_slashes(path))
