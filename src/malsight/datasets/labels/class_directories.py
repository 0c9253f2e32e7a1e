"""Lists the files of a directory that has one subdirectory for each class."""

import os
from collections import defaultdict
from collections.abc import Iterator

from malsight.datasets.labels.row import SPLIT_PARTS, LabelRow, SplitPart
from malsight.errors import DataError
from malsight.io.storage import DirectoryEntry, is_directory, list_directory
from malsight.text import format_count, format_list

_OS_METADATA_NAMES = frozenset(
    {".ds_store", "thumbs.db", "desktop.ini", ".directory", ".gitkeep", ".gitignore"}
)
_TOOL_DIRECTORY_NAMES = ("__MACOSX", "__pycache__")


def read_class_directories(root: str, notes: list[str]) -> list[LabelRow]:
    """Label each file with the name of its class directory.

    Args:
        root: The parent of the class directories, or of `train`, `val` and `test` directories
            that contain them.
        notes: Receives a count of the entries that are skipped.

    Returns:
        One row for each file.

    Raises:
        DataError: A directory is unreadable, or has no class directories.
    """
    walker = _DirectoryWalker(root)
    rows = list(walker.iter_rows())
    notes += walker.describe_skipped()
    return rows


def list_files(root: str, notes: list[str]) -> list[str]:
    """List the files under a directory, recursively.

    Args:
        root: The directory's path or URL.
        notes: Receives a count of the entries that are skipped.

    Returns:
        The files' paths.

    Raises:
        DataError: A directory is unreadable.
    """
    walker = _DirectoryWalker(root)
    paths = list(walker.iter_files(root, {os.path.realpath(root)}))
    notes += walker.describe_skipped()
    return paths


def is_os_metadata_file(name: str) -> bool:
    """Return whether `name`, without any directory, is that of a file such as `.DS_Store`."""
    return name.lower() in _OS_METADATA_NAMES or name.startswith("._")


class _DirectoryWalker:
    """Follows symbolic links, since data sets often consist of links into one collection."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._skipped_names = defaultdict[tuple[str, str], list[str]](list)

    def iter_rows(self) -> Iterator[LabelRow]:
        """Yield a row for each file in a class directory."""
        directories = self._list_class_directories(self._root)
        parts = [SPLIT_PARTS.get(directory.name.lower()) for directory in directories]
        if "train" not in parts:
            yield from self._iter_class_rows(self._root, directories, None)
            return
        for directory, part in zip(directories, parts, strict=True):
            if part is None:
                self._skip_entry(directory, "folder", "beside train, val and test")
                continue
            if part == "val" and "test" not in parts:
                part = "test"
            class_directories = self._list_class_directories(directory.path)
            yield from self._iter_class_rows(directory.path, class_directories, part)

    def iter_files(self, directory: str, visited: set[str]) -> Iterator[str]:
        """Yield the files under `directory`, except under the real paths in `visited`."""
        files, subdirectories = self._list_entries(directory)
        for file in files:
            yield file.path
        for subdirectory in subdirectories:
            real_path = os.path.realpath(subdirectory.path)
            contains_root = os.path.realpath(self._root).startswith(
                real_path.rstrip(os.sep) + os.sep
            )
            if real_path in visited or contains_root:
                self._skip_entry(subdirectory, "folder", "which a link leads to a second time")
            else:
                visited.add(real_path)
                yield from self.iter_files(subdirectory.path, visited)

    def describe_skipped(self) -> list[str]:
        """Return a note for each reason for which entries were skipped."""
        return [
            f"{self._root}: {format_count(len(names), noun)} left out, {reason}: "
            f"{format_list(names, 3)}"
            for (noun, reason), names in self._skipped_names.items()
        ]

    def _iter_class_rows(
        self, parent: str, directories: list[DirectoryEntry], part: SplitPart | None
    ) -> Iterator[LabelRow]:
        if not directories:
            raise DataError(f"{parent} has no class directories, such as benign/ and malware/")
        # A link from one class into another must not give files a second label.
        excluded_paths = [self._root, parent, *(directory.path for directory in directories)]
        excluded_real_paths = {os.path.realpath(path) for path in excluded_paths}
        for directory in directories:
            paths = list(self.iter_files(directory.path, set(excluded_real_paths)))
            if not paths:
                self._skip_entry(directory, "class folder", "with no file")
            for path in paths:
                yield LabelRow(path, directory.name.strip(), part=part, origin=directory.path)

    def _list_class_directories(self, parent: str) -> list[DirectoryEntry]:
        files, directories = self._list_entries(parent)
        for file in files:
            self._skip_entry(file, "file", "in no class folder")
        return directories

    def _list_entries(self, directory: str) -> tuple[list[DirectoryEntry], list[DirectoryEntry]]:
        """Return the files and the subdirectories of `directory`."""
        try:
            entries = list_directory(directory)
        except OSError as error:
            raise DataError(f"cannot read {directory}: ", error) from error
        files = []
        subdirectories = []
        for entry in entries:
            is_subdirectory = is_directory(entry.path) if entry.is_symlink() else entry.is_dir()
            if not is_subdirectory and is_os_metadata_file(entry.name):
                self._skip_entry(entry, "file", "made by a desktop")
            elif not is_subdirectory:
                files.append(entry)
            elif entry.name.startswith(".") or entry.name in _TOOL_DIRECTORY_NAMES:
                self._skip_entry(entry, "folder", "hidden or made by a tool")
            else:
                subdirectories.append(entry)
        return files, subdirectories

    def _skip_entry(self, entry: DirectoryEntry, noun: str, reason: str) -> None:
        relative_path = entry.path.removeprefix(self._root).lstrip("/\\")
        self._skipped_names[noun, reason].append(relative_path)
