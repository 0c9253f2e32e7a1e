"""A wrapper around 7-Zip's IInArchive."""

import ctypes
import re
import stat
from collections.abc import Callable, Sequence
from ctypes import byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p, c_wchar_p
from typing import Any, NamedTuple

from malsight.containers import failures
from malsight.containers.sevenzip import com
from malsight.containers.sevenzip.callbacks import ExtractCallback, InStream, ItemSink, OpenCallback
from malsight.containers.sevenzip.library import Variant
from malsight.containers.source import Source
from malsight.errors import EncryptedError, Parameter, SampleError, UnopenedError

# NOperationResult in IArchive.h.
STATUS_OK = 0
STATUS_UNSUPPORTED_METHOD = 1
STATUS_DATA_ERROR = 2
STATUS_CRC_ERROR = 3
STATUS_UNAVAILABLE = 4
STATUS_UNEXPECTED_END = 5
STATUS_DATA_AFTER_END = 6
STATUS_HEADERS_ERROR = 8
STATUS_WRONG_PASSWORD = 9

# Virtual table slots: of IInArchive, of IInStream, and of an interface that has one method.
_OPEN, _GET_ITEM_COUNT, _GET_ITEM_PROPERTY, _EXTRACT, _GET_ARCHIVE_PROPERTY = 3, 5, 6, 7, 8
_READ, _SEEK = 3, 4
_ONLY_METHOD = 3

# Property IDs, from PropID.h.
_PATH, _IS_DIRECTORY, _SIZE, _PACKED_SIZE, _ATTRIBUTES, _SOLID, _ENCRYPTED = 3, 6, 7, 8, 9, 13, 15
_SPLIT_BEFORE, _SPLIT_AFTER, _CRC, _METHOD, _POSITION, _OFFSET = 16, 17, 19, 22, 29, 36
_PHYSICAL_SIZE, _POSIX_MODE, _ERROR, _ERROR_FLAGS, _HARD_LINK, _COPY_LINK = 44, 53, 55, 71, 90, 95

_REASONS_BY_ERROR_FLAGS = {
    1 << 5: failures.TRUNCATED,
    1 << 3: failures.SPLIT_MEMBER,
    1 << 1 | 1 << 2: failures.INVALID_HEADERS,
    1 << 7 | 1 << 8: "it uses a feature that 7-Zip does not support",
    1 << 9 | 1 << 10: "its data is corrupt",
}
_REASONS_BY_STATUS = {
    STATUS_UNSUPPORTED_METHOD: "compressed by a method that 7-Zip does not support, or damaged",
    STATUS_CRC_ERROR: failures.CHECKSUM_MISMATCH,
    STATUS_UNAVAILABLE: f"{failures.TRUNCATED}, or {failures.SPLIT_MEMBER}",
    STATUS_UNEXPECTED_END: failures.TRUNCATED,
    STATUS_HEADERS_ERROR: "damaged: its header is invalid",
}
# Registered methods for which 7-Zip has no decoder, by a pattern of its description of them.
_UNSUPPORTED_METHODS = {
    "(?i)4F71101|zstd": "Zstandard",
    "(?i)4F71102|brotli": "Brotli",
    "(?i)4F71104|lz4": "LZ4",
    "4F7110[56]": "LZ5 or Lizard",
    "(?i)reduce|mp3|jpeg|wavpack": "a rare zip method",
    "-lh[1-3]-": "an early LZH method",
}
_MAX_LINK_SIZE = 255
_ESCAPED_BYTE = re.compile("[\uef80-\uefff]")  # how 7-Zip represents a byte that is not UTF-8


class ArchiveItem(NamedTuple):
    """An entry in an archive's listing. `size` is None if the archive does not declare it."""

    item_index: int
    name: str
    size: int | None
    is_directory: bool
    is_link: bool
    is_encrypted: bool


class ItemStorage(NamedTuple):
    """Where and how a zip stores an item, or a disk stores a partition."""

    offset: int
    packed_size: int
    method: str
    crc: int | None


def create_password_error() -> SampleError:
    """Return the error for data that no password decrypts."""
    return EncryptedError("a wrong password, or damaged (", Parameter("password"), ")")


def create_status_error(status: int | None) -> SampleError:
    """Return the error for 7-Zip's `status` of an item, or for None if it reported none."""
    return SampleError(_REASONS_BY_STATUS.get(status or STATUS_DATA_ERROR, failures.CORRUPT_DATA))


class ArchiveHandler:
    """7-Zip's reader for one format. Only one thread may use it at a time.

    Attributes:
        handler_name: 7-Zip's name for the format, in lower case.
        password: The password for the next extraction.
        needs_password: Whether the listing is encrypted.
    """

    def __init__(self, handler_name: str) -> None:
        self._handle = com.ComObject.create_handler(handler_name)
        self._in_stream: InStream | None = None
        self.handler_name = handler_name
        self.password = ""
        self.needs_password = False
        # The workers provide the parallelism, and each further thread would need its own buffers.
        if properties := self._handle.query_interface(com.IID_SET_PROPERTIES):
            name = c_wchar_p("mt")
            thread_count = Variant.from_uint32(1)
            properties.call_method(_ONLY_METHOD, byref(name), byref(thread_count), c_uint32(1))

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._handle.release()  # before the stream that it references is freed

    def __len__(self) -> int:
        item_count = c_uint32()
        self._handle.call_method(_GET_ITEM_COUNT, byref(item_count))
        return item_count.value

    def open(
        self,
        source: Source,
        password: str = "",
        check_item_count: Callable[[int], None] | None = None,
    ) -> bool:
        """Read the archive's listing.

        Args:
            source: The archive.
            password: The password for an encrypted listing.
            check_item_count: Called with the number of items so far. It may raise to abort.

        Returns:
            False if the source does not have this format, or the password is wrong.
        """
        self._in_stream = InStream(source)
        self._open_callback = OpenCallback(password, check_item_count)
        max_start_offset = c_uint64(0)
        with source.suspend_coverage():
            result = self._handle.call_method(
                _OPEN, self._in_stream.pointer, byref(max_start_offset), self._open_callback.pointer
            )
        self.password = password
        self.needs_password = self._open_callback.password_requested
        self._raise_errors(result, self._open_callback)
        return result == com.S_OK

    def get_item(self, index: int) -> ArchiveItem:
        """Return the name, size and type of the item at `index`."""
        name = _ESCAPED_BYTE.sub(_convert_to_surrogate, self._get_property(index, _PATH) or "")
        size = self._get_property(index, _SIZE)
        is_directory = bool(self._get_property(index, _IS_DIRECTORY))
        is_encrypted = bool(self._get_property(index, _ENCRYPTED))
        is_link = self._is_link(index, size or 0)
        return ArchiveItem(index, name, size, is_directory, is_link, is_encrypted)

    def get_storage(self, index: int) -> ItemStorage:
        """Return the location and compression of the item at `index`."""
        return ItemStorage(
            offset=self._get_property(index, _OFFSET) or 0,
            packed_size=self._get_property(index, _PACKED_SIZE) or 0,
            method=self._get_property(index, _METHOD) or "",
            crc=self._get_property(index, _CRC),
        )

    def verify_item(
        self, item: ArchiveItem, content: bytes, status: int | None
    ) -> bytes | SampleError:
        """Check an extracted item against what the archive declares.

        7-Zip verifies checksums. It reports success for some items that are incomplete: the part
        of a split item in one RAR or ARJ volume has a checksum of its own.

        Args:
            item: The item.
            content: The bytes that 7-Zip wrote.
            status: 7-Zip's status for the item, or None if it reported none.

        Returns:
            `content` if it is the complete item, and otherwise the error that replaces it.
        """
        if self._is_split(item.item_index):
            return SampleError(failures.SPLIT_MEMBER)
        if status != STATUS_OK:
            return self._create_item_error(item, status or STATUS_DATA_ERROR)
        if item.size is None or self.handler_name == "nsis":  # whose sizes may be estimates
            return content
        return failures.check_size(content, item.size)

    @property
    def base_offset(self) -> int:
        """The origin of the archive's offsets. It is negative for one carved from a larger file."""
        return c_int64(self._get_archive_property(_OFFSET) or 0).value

    @property
    def extent(self) -> range | None:
        """The archive's byte range, if it is known. A stream's is known only after extraction."""
        start = self.base_offset
        size = self._get_archive_property(_PHYSICAL_SIZE)
        return None if size is None else range(max(start, 0), start + size)

    @property
    def is_solid(self) -> bool:
        """Whether extracting an item requires decompressing the items before it."""
        return bool(self._get_archive_property(_SOLID))

    @property
    def damage(self) -> str | None:
        """A description of the damage to the archive as a whole, if there is any."""
        error_flags = self._get_archive_property(_ERROR_FLAGS) or 0
        for mask, reason in _REASONS_BY_ERROR_FLAGS.items():
            if error_flags & mask:
                return reason
        return self._get_archive_property(_ERROR) or None

    def extract(self, indices: Sequence[int], sink: ItemSink) -> None:
        """Extract items. 7-Zip may stop early, without reporting the remaining ones.

        Args:
            indices: The items' indices, in ascending order.
            sink: Receives the items. Its exceptions are raised here.

        Raises:
            MemoryError: If 7-Zip cannot allocate a decoder.
        """
        callback = ExtractCallback(self.password, sink)
        index_array = (c_uint32 * len(indices))(*indices)
        test_mode = c_int32(0)
        result = self._handle.call_method(
            _EXTRACT, index_array, c_uint32(len(indices)), test_mode, callback.pointer
        )
        self._raise_errors(result, callback.out_stream, callback)

    def open_item(self, index: int, outer: Source) -> Source | None:
        """Open an item, such as a partition, for reading in place.

        Args:
            index: The item's index.
            outer: The archive's own source.

        Returns:
            The item's source, or None if the handler has no random access to it.
        """
        pointer = c_void_p()
        with outer.suspend_coverage():
            if stream_provider := self._handle.query_interface(com.IID_GET_STREAM):
                stream_provider.call_method(_ONLY_METHOD, c_uint32(index), byref(pointer))
        if not pointer.value:
            return None
        stream = com.ComObject(pointer.value).query_interface(com.IID_IN_STREAM)
        return _ItemSource(stream, self, outer) if stream else None

    def _is_link(self, index: int, size: int) -> bool:
        if self._get_property(index, _HARD_LINK) or self._get_property(index, _COPY_LINK):
            return not self._get_property(index, _PACKED_SIZE)
        if size > _MAX_LINK_SIZE:  # a link's mode must not hide a program
            return False
        attributes = self._get_property(index, _ATTRIBUTES) or 0
        mode = self._get_property(index, _POSIX_MODE) or attributes >> 16
        return stat.S_IFMT(mode & 0xFFFF) not in (0, stat.S_IFREG, stat.S_IFDIR)

    def _is_split(self, index: int) -> bool:
        if self.handler_name == "arj":  # which reports a position for split items only
            return self._get_property(index, _POSITION) is not None
        return any(self._get_property(index, flag) for flag in (_SPLIT_BEFORE, _SPLIT_AFTER))

    def _create_item_error(self, item: ArchiveItem, status: int) -> SampleError:
        # A wrong key shows only as corrupt data or a checksum mismatch.
        is_undecrypted = item.is_encrypted and status in (STATUS_DATA_ERROR, STATUS_CRC_ERROR)
        if is_undecrypted or status == STATUS_WRONG_PASSWORD:
            return create_password_error()
        if status == STATUS_DATA_ERROR and self.damage == failures.TRUNCATED:
            return SampleError(failures.TRUNCATED)
        if status == STATUS_UNSUPPORTED_METHOD:
            method = self.get_storage(item.item_index).method
            for pattern, method_name in _UNSUPPORTED_METHODS.items():
                if re.search(pattern, method):
                    return UnopenedError(f"a member compressed with {method_name} is not opened")
        return create_status_error(status)

    def _raise_errors(self, result: int, *callbacks: com.ComCallback) -> None:
        for callback in (self._in_stream, *callbacks):
            if callback:
                callback.raise_error()
        if result == com.E_OUTOFMEMORY:
            raise MemoryError

    def _get_property(self, index: int, property_id: int) -> Any:
        variant = Variant()
        self._handle.call_method(
            _GET_ITEM_PROPERTY, c_uint32(index), c_uint32(property_id), byref(variant)
        )
        return variant.pop_value()

    def _get_archive_property(self, property_id: int) -> Any:
        variant = Variant()
        self._handle.call_method(_GET_ARCHIVE_PROPERTY, c_uint32(property_id), byref(variant))
        return variant.pop_value()


def _convert_to_surrogate(escaped_byte: re.Match[str]) -> str:
    """Convert 7-Zip's escape for a byte to that of Python's `surrogateescape`."""
    return chr(ord(escaped_byte[0]) - 0xEF00 + 0xDC00)


class _ItemSource(Source):
    """An item that is read in place. Each read covers the outer bytes that it comes from."""

    def __init__(self, stream: com.ComObject, archive: ArchiveHandler, outer: Source) -> None:
        size = c_uint64()
        stream.call_method(_SEEK, c_int64(0), c_uint32(2), byref(size))
        super().__init__(size.value, outer)
        self._stream = stream
        self._archive = archive

    def __del__(self) -> None:
        self._stream.release()  # before the archive that it reads

    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range through 7-Zip."""
        size = max(min(size, self.size - offset), 0)
        buffer = ctypes.create_string_buffer(size)
        total_size = 0
        chunk_size = c_uint32()
        self._stream.call_method(_SEEK, c_int64(min(offset, self.size)), c_uint32(0), None)
        while total_size < size:
            result = self._stream.call_method(
                _READ, byref(buffer, total_size), c_uint32(size - total_size), byref(chunk_size)
            )
            if result != com.S_OK:
                raise SampleError("a damaged disk image: part of it cannot be read")
            if not chunk_size.value:
                break
            total_size += chunk_size.value
        return ctypes.string_at(buffer, total_size)
