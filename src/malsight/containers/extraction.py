"""Extracts the members of any archive that 7-Zip reads, within the limits, with each password."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from malsight.containers import failures
from malsight.containers.budget import LimitError
from malsight.containers.container import ExtractionContext, Member
from malsight.containers.sevenzip.archive import ArchiveHandler, ArchiveItem, create_password_error
from malsight.containers.sevenzip.coroutine import iterate_callbacks
from malsight.containers.source import Source
from malsight.errors import NOT_A_FILE, NotASampleError, SampleError, build_oversize_error

_MAX_RESTARTS = 16  # each restart may decompress a solid archive from its start again

type _ItemResult = tuple[ArchiveItem, bytes | SampleError]


class ArchiveListing(NamedTuple):
    """An open archive, and its files by their assigned names."""

    archive: ArchiveHandler
    items: dict[str, ArchiveItem]

    @property
    def is_seekable(self) -> bool:
        """Whether one member can be extracted without decompressing others."""
        return not self.archive.is_solid

    def select_items(self, context: ExtractionContext) -> list[ArchiveItem]:
        """Return the items that `context` requests, in the archive's order."""
        if context.requested_names is None:
            return list(self.items.values())
        return sorted(self.items[name] for name in context.requested_names if name in self.items)


def open_archive(
    handler_names: Sequence[str], source: Source, context: ExtractionContext
) -> ArchiveHandler:
    """Open an archive with the first handler and the first password that succeed.

    Args:
        handler_names: 7-Zip's names for the candidate formats.
        source: The archive.
        context: Provides the passwords and the limit on members.

    Returns:
        The open archive.

    Raises:
        SampleError: If the listing is damaged, or no password decrypts it.
    """
    damage = None
    for handler_name in handler_names:
        for password in context.passwords:
            archive = ArchiveHandler(handler_name)
            is_open = archive.open(source, password, context.budget.check_capacity)
            # Some handlers report success, and flag the headers that they could not decrypt.
            is_locked = archive.needs_password and archive.damage and not len(archive)
            if is_open and not is_locked:
                return archive
            if not archive.needs_password:
                damage = damage or archive.damage
                break
        else:
            raise create_password_error()
    raise failures.create_archive_error(damage or failures.INVALID_HEADERS)


def measure_archive(
    handler_names: Sequence[str], source: Source, context: ExtractionContext
) -> int | None:
    """Find the size of the archive at the start of a source.

    Args:
        handler_names: 7-Zip's names for the candidate formats.
        source: The archive, and any data after it.
        context: Provides the passwords and the limit on members.

    Returns:
        The size, which is that of the whole source if the archive is damaged, or None if it
        cannot be opened.
    """
    try:
        archive = open_archive(handler_names, source, context)
    except LimitError:
        raise
    except SampleError:
        return None
    if archive.damage:
        return source.size if len(archive) else None
    return min(archive.extent.stop, source.size) if archive.extent else source.size


def list_archive(
    handler_names: Sequence[str],
    source: Source,
    context: ExtractionContext,
    decode_name: Callable[[str], str] = str,
) -> ArchiveListing:
    """Read an archive's listing, or return the one that is cached in the source.

    Args:
        handler_names: 7-Zip's names for the candidate formats.
        source: The archive.
        context: Assigns the members' names.
        decode_name: Converts each name that 7-Zip reports.

    Returns:
        The listing.

    Raises:
        SampleError: If the archive cannot be opened.
    """
    if isinstance(source.cached_listing, ArchiveListing):
        context.reserve_names(source.cached_listing.items)
        return source.cached_listing
    archive = open_archive(handler_names, source, context)
    context.budget.check_capacity(len(archive))
    items = {}
    for index in range(len(archive)):
        item = archive.get_item(index)
        if item.size or not item.is_directory:  # an entry marked as a directory can hold data
            name = context.assign_name(decode_name(item.name))
            items[name] = item._replace(name=name)
    listing = ArchiveListing(archive, items)
    source.cached_listing = listing
    source.extent = archive.extent
    return listing


def get_item_skip_reason(item: ArchiveItem, context: ExtractionContext) -> SampleError | None:
    """Return the error that replaces `item` if `context` does not permit its extraction."""
    skip_reason = context.get_skip_reason(item.name, item.size or 0)
    if item.is_link and not skip_reason:
        return NotASampleError(NOT_A_FILE)
    return skip_reason


def extract_items(
    archive: ArchiveHandler, items: Sequence[ArchiveItem], context: ExtractionContext
) -> Iterator[Member]:
    """Extract and verify items. Each password is tried on an encrypted one.

    Args:
        archive: The open archive.
        items: The items, in the archive's order.
        context: Provides the passwords, the exclusions and the limits.

    Yields:
        One member for each item.
    """
    pending_items = []
    for item in items:
        if skip_reason := get_item_skip_reason(item, context):
            yield Member(item.name, skip_reason)
        else:
            pending_items.append(item)
    context.budget.check_capacity(len(pending_items), sum(item.size or 0 for item in pending_items))
    first_password = archive.password
    other_passwords = (password for password in context.passwords if password != first_password)
    for password in chain([first_password], other_passwords):
        archive.password = password
        errors: dict[ArchiveItem, SampleError] = {}
        for item, content in _extract_with_restarts(archive, pending_items, context):
            if item.is_encrypted and isinstance(content, SampleError):
                errors[item] = content
            else:
                yield Member(item.name, content)
        pending_items = sorted(errors)
        if not pending_items:
            return
    for item in pending_items:
        yield Member(item.name, errors[item])


def report_damage(archive: ArchiveHandler) -> Iterator[Member]:
    """Yield the error for damage to `archive` as a whole, if there is any."""
    if damage := archive.damage:
        yield Member(None, failures.create_archive_error(damage))


def extract_archive(
    handler_names: Sequence[str], source: Source, context: ExtractionContext
) -> Iterator[Member]:
    """Extract all requested members of an archive.

    Args:
        handler_names: 7-Zip's names for the candidate formats.
        source: The archive.
        context: The extraction's settings.

    Yields:
        Each member, and then any error of the whole archive.

    Raises:
        SampleError: If the archive cannot be opened.
    """
    listing = list_archive(handler_names, source, context)
    files = [item for item in listing.select_items(context) if not item.is_directory]
    yield from extract_items(listing.archive, files, context)
    yield from report_damage(listing.archive)


class _ItemAbortedError(SampleError):
    """Aborts an extraction because of the current item alone."""


class _ItemCollector:
    """An `ItemSink` that buffers each item, and emits it once it is verified."""

    def __init__(
        self,
        archive: ArchiveHandler,
        items: dict[int, ArchiveItem],
        context: ExtractionContext,
        emit: Callable[[_ItemResult], None],
    ) -> None:
        self._archive = archive
        self._items = items
        self._context = context
        self._emit = emit
        self._buffer = io.BytesIO()

    def start_item(self, index: int) -> bool:
        """Accept the item if it was requested."""
        if index not in self._items:
            return False
        self._item = self._items[index]
        self._context.on_member_start(self._item.name)
        return True

    def write(self, data: bytes) -> None:
        """Buffer the chunk, unless the item has exceeded a limit."""
        budget = self._context.budget
        budget.record_usage(0, len(data))
        size = self._buffer.tell() + len(data)
        if size > budget.max_size:
            self._emit_item(build_oversize_error(budget.max_size))
            raise _ItemAbortedError
        # The margin is for NSIS, whose sizes may be estimates.
        if self._item.size is not None and size > 2 * self._item.size + (1 << 20):
            self._emit_item(SampleError("damaged: it unpacks to more than its declared size"))
            raise _ItemAbortedError
        self._buffer.write(data)

    def finish_item(self, status: int) -> None:
        """Verify the item, and emit it."""
        self._emit_item(self._archive.verify_item(self._item, self._buffer.getvalue(), status))

    def _emit_item(self, content: bytes | SampleError) -> None:
        self._buffer = io.BytesIO()
        self._emit((self._item, content))


def _extract_with_restarts(
    archive: ArchiveHandler, items: Sequence[ArchiveItem], context: ExtractionContext
) -> Iterator[_ItemResult]:
    """Yield a result for every item. If 7-Zip stops at one, restart it after that one."""
    pending_items = {item.item_index: item for item in items}
    failure = None
    for _ in range(_MAX_RESTARTS):
        if not pending_items:
            return
        previous_count = len(pending_items)
        try:
            yield from _extract_pending_items(archive, pending_items, context)
        except LimitError:
            raise
        except SampleError as error:
            failure = error
        if len(pending_items) == previous_count:  # 7-Zip stopped before it reported the item
            item = pending_items.pop(next(iter(pending_items)))
            yield item, failure or archive.verify_item(item, b"", None)
    for item in pending_items.values():
        yield item, failure or SampleError("not reached, after too many damaged members")


def _extract_pending_items(
    archive: ArchiveHandler, pending_items: dict[int, ArchiveItem], context: ExtractionContext
) -> Iterator[_ItemResult]:
    """Run one extraction, and remove each item that it reports from `pending_items`."""

    def run_extraction(emit: Callable[[_ItemResult], None]) -> None:
        archive.extract(list(pending_items), _ItemCollector(archive, pending_items, context, emit))

    try:
        with closing(iterate_callbacks(run_extraction)) as results:
            for item, content in results:
                del pending_items[item.item_index]
                yield item, content
    except _ItemAbortedError:
        return
    except MemoryError as error:
        raise SampleError("it needs more memory than there is") from error
