"""Lists everything below a local or remote directory, in a stable order."""

from collections.abc import Iterator
from typing import NamedTuple

from malsight.errors import NOT_A_FILE, NotASampleError, SampleError
from malsight.io import storage
from malsight.io.exclusions import Exclusions


class WalkedFile(NamedTuple):
    """An entry below a directory, other than a readable subdirectory."""

    path: str
    error: SampleError | None = None
    """Why it cannot be read, if its listing shows that."""
    size: int = 0
    """Its size, if a remote listing gave one."""


def walk_directory(root: str, exclusions: Exclusions | None = None) -> Iterator[WalkedFile]:
    """List a directory recursively, without following symbolic links.

    Args:
        root: The path or URL of the directory.
        exclusions: The patterns of files and subdirectories to skip.

    Yields:
        Each file, link, device and unreadable directory, depth first and sorted by name.
    """
    stack: list[str | WalkedFile] = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, WalkedFile):
            yield item
            continue
        try:
            stack += reversed(_list_children(item, root, exclusions))
        except OSError as error:
            yield WalkedFile(item, SampleError(error))


def _list_children(
    directory: str, root: str, exclusions: Exclusions | None
) -> list[str | WalkedFile]:
    """Return the files of `directory`, and the path of each subdirectory."""
    children: list[str | WalkedFile] = []
    for child in storage.list_directory(directory):
        if exclusions and exclusions.match_path(child.path, root):
            continue
        if child.is_dir(follow_symlinks=False):
            children.append(child.path)
        else:
            children.append(_describe_file(child))
    return children


def _describe_file(child: storage.DirectoryEntry) -> WalkedFile:
    if child.is_symlink():
        return WalkedFile(child.path, NotASampleError("a link inside a directory is not followed"))
    if not child.is_file():
        return WalkedFile(child.path, NotASampleError(NOT_A_FILE))
    return WalkedFile(child.path, size=getattr(child, "size", 0))
