"""Resolves a path such as `a.zip!dir/b.exe` to that one member.

The rows of a data set refer to the same few archives repeatedly, in any order, so each process
caches the listings of the archives that it opened most recently.
"""

import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from malsight.containers.container import ContainerFormat
from malsight.containers.source import FileSource, MemorySource, Source
from malsight.errors import SampleError
from malsight.io import storage
from malsight.samples.input_formats import InputFormat
from malsight.samples.recursive_extraction import FileNode, RecursiveExtractor

_MAX_CACHED_ARCHIVES = 64
_MAX_CACHED_MEMBER_BYTES = 512 << 20  # of one container
_MAX_CACHED_BYTES = 1 << 30
_MAX_HASHED_SIZE = 1 << 30  # one member of a larger archive does not justify reading all of it

type _MemberContent = bytes | Source | SampleError


@dataclass
class _CachedContainer:
    """A container that a path has led through.

    Attributes:
        file: The container's file.
        container: Its format, if it has one.
        member_format: The input format of its members.
        members: The cached members, by name.
        children: The members that have been opened as containers, by name.
        lookup_count: The number of lookups so far.
        is_preloaded: Whether as many members as fit have been cached.
    """

    file: FileNode
    container: ContainerFormat | None
    member_format: InputFormat
    members: dict[str, _MemberContent] = field(default_factory=dict)
    children: dict[str, _CachedContainer] = field(default_factory=dict)
    lookup_count: int = 0
    is_preloaded: bool = False

    def measure_memory(self) -> int:
        """Return the bytes that this container and its children hold."""
        size = sum(len(content) for content in self.members.values() if isinstance(content, bytes))
        if isinstance(self.file.source, MemorySource):
            size += self.file.source.size
        return size + sum(child.measure_memory() for child in self.children.values())


_lock = threading.Lock()
_cache: OrderedDict[object, _CachedContainer] = OrderedDict()


def _reset_cache() -> None:
    global _lock, _cache
    _lock = threading.Lock()
    _cache = OrderedDict()


if hasattr(os, "register_at_fork"):  # another thread may hold the lock
    os.register_at_fork(after_in_child=_reset_cache)


def find_member(
    path: str, input_format: InputFormat, extractor: RecursiveExtractor, hash_parent: bool
) -> tuple[FileNode, InputFormat]:
    """Extract the member that a path names.

    Args:
        path: The path of a file, and after each `!` a member's name.
        input_format: The input format of that file, or of its members if it is an archive.
        extractor: The limits and the passwords.
        hash_parent: Whether to set the hash of the member's parent.

    Returns:
        The member, and its input format.

    Raises:
        SampleError: The member does not exist, or cannot be read.
    """
    # The longest first: no member has the path of an existing file.
    file_path = next(filter(storage.is_file, reversed(_list_prefixes(path))), None)
    if file_path is None:
        raise SampleError("No such file or directory")
    try:
        with _lock, storage.open_file(file_path) as (stream, size):
            source = FileSource(stream, size or 0)
            extractor.budget.scale_output_limit(source.size)
            cached = _open_cached_file(file_path, source, input_format, extractor)
            if isinstance(cached.file.source, FileSource):
                cached.file.source.file = stream
            return _resolve_path(cached, path[len(file_path) + 1 :], extractor, hash_parent)
    except OSError as error:
        raise SampleError(error) from error


def _list_prefixes(path: str) -> list[str]:
    """Return each part of `path` that precedes a `!`, the shortest first."""
    return [path[:index] for index, character in enumerate(path) if character == "!"]


def _open_cached_file(
    path: str, source: Source, input_format: InputFormat, extractor: RecursiveExtractor
) -> _CachedContainer:
    key = (
        path,
        storage.get_file_version(path),
        input_format,
        extractor.budget.max_size,
        *extractor.passwords,
    )
    cached = _cache.pop(key, None)
    if cached is None:
        cached = _open_container(FileNode(path, source), input_format, extractor)
        _evict_containers()
    _cache[key] = cached
    return cached


def _open_container(
    file: FileNode, input_format: InputFormat, extractor: RecursiveExtractor
) -> _CachedContainer:
    container = extractor.detect_container(file)
    if container and container.is_archive:
        return _CachedContainer(file, container, input_format)
    extractor.load_sample(file, input_format)
    return _CachedContainer(file, extractor.detect_container(file), "file")


def _resolve_path(
    cached: _CachedContainer, inner_path: str, extractor: RecursiveExtractor, hash_parent: bool
) -> tuple[FileNode, InputFormat]:
    # A name may contain "!" itself. A container has at most one of these names.
    prefixes = _list_prefixes(inner_path)
    name = next((prefix for prefix in prefixes if prefix in cached.children), None)
    if name is None:
        name, content = _read_member(cached, [inner_path, *prefixes], extractor)
        if isinstance(content, SampleError):
            raise content
        child = cached.file.create_child(name, content)
        if name == inner_path:
            if child.source.outer:  # a layer of a disk, which is unreadable once the disk is closed
                extractor.load_sample(child, "file")
            if hash_parent:
                _hash_container(cached.file)
            return child, cached.member_format
        _evict_containers()
        cached.children[name] = _open_container(child, cached.member_format, extractor)
    remainder = inner_path[len(name) + 1 :]
    return _resolve_path(cached.children[name], remainder, extractor, hash_parent)


def _hash_container(file: FileNode) -> None:
    if file.source.size <= _MAX_HASHED_SIZE:
        list(file.compute_hash())
    elif file.sha256 is None:
        file.sha256 = ""


def _read_member(
    cached: _CachedContainer, names: list[str], extractor: RecursiveExtractor
) -> tuple[str, _MemberContent]:
    """Read the member that has one of `names`, alone unless every lookup would cost a full pass."""
    cached.lookup_count += 1
    for name in names:
        if name in cached.members:
            return name, cached.members[name]
    is_seekable = getattr(cached.file.source.cached_listing, "is_seekable", False)
    errors = [SampleError(f"no such member in {cached.file.path}")]
    member = None
    if is_seekable or cached.is_preloaded or cached.lookup_count == 1:
        member = _search_members(cached, names, extractor, errors, only=names)
    if member is None:
        member = _search_members(cached, names, extractor, errors, only=None)
        cached.is_preloaded = True
        _evict_containers()
    if member is None:
        raise errors[-1]
    return member


def _search_members(
    cached: _CachedContainer,
    names: list[str],
    extractor: RecursiveExtractor,
    errors: list[SampleError],
    only: list[str] | None,
) -> tuple[str, _MemberContent] | None:
    """Make one pass over a container, and append its own errors to `errors`.

    The first pass over all members also caches as many as fit.
    """
    file = cached.file
    host = file.sample.headers if file.sample else None
    free_bytes = _MAX_CACHED_MEMBER_BYTES if only is None and not cached.is_preloaded else 0
    match = None
    for name, content, *_ in extractor.list_members(file, cached.container, host, only=only):
        if name is None:
            if isinstance(content, SampleError):
                errors.append(content)
            continue
        free_bytes -= len(content) if isinstance(content, bytes) else 1
        if free_bytes >= 0:
            cached.members[name] = content
        if name in names:
            match = name, content
        if match and free_bytes < 0:
            break
    return match


def _evict_containers() -> None:
    """Drop the least recently used containers until the cache is within its limits."""
    sizes = [cached.measure_memory() for cached in _cache.values()]
    while len(sizes) > 1 and (len(sizes) >= _MAX_CACHED_ARCHIVES or sum(sizes) > _MAX_CACHED_BYTES):
        _cache.popitem(last=False)
        del sizes[0]
    if sizes and sizes[0] > _MAX_CACHED_BYTES:
        next(iter(_cache.values())).children.clear()
