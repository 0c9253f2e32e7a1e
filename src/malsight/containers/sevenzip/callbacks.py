"""The callbacks through which 7-Zip reads an archive, requests passwords and writes items."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any, Protocol

from malsight.containers.sevenzip import com
from malsight.containers.sevenzip.library import allocate_bstr
from malsight.containers.source import Source

_ASK_MODE_SKIP = 2
_TRANSFER_ARGUMENTS = [c_void_p, c_uint32, POINTER(c_uint32)]
_PASSWORD_INTERFACE: dict[tuple[bytes, ...], list[com.MethodSignature]] = {
    (com.IID_GET_PASSWORD,): [("_get_password", [POINTER(c_void_p)])]
}


class ItemSink(Protocol):
    """Receives items as 7-Zip extracts them. An exception aborts the extraction."""

    def start_item(self, index: int) -> bool:
        """Return whether the item at `index` is to be extracted."""

    def write(self, data: bytes) -> None:
        """Receive the next chunk of the current item."""

    def finish_item(self, status: int) -> None:
        """Receive 7-Zip's status for the current item, which is 0 for success."""


class ForwardingSink:
    """An `ItemSink` for a single item, which passes each chunk to a function.

    Attributes:
        status: 7-Zip's status for the item, or None if it reported none.
    """

    def __init__(self, on_chunk: Callable[[bytes], object]) -> None:
        self._on_chunk = on_chunk
        self.status: int | None = None

    def start_item(self, index: int) -> bool:
        """Accept the item."""
        return True

    def write(self, data: bytes) -> None:
        """Forward the chunk."""
        self._on_chunk(data)

    def finish_item(self, status: int) -> None:
        """Record the status."""
        self.status = status


class InStream(com.ComCallback):
    """An IInStream over a source. It marks the bytes that 7-Zip reads as covered."""

    interfaces = {  # noqa: RUF012
        (com.IID_IN_STREAM, com.IID_SEQUENTIAL_IN_STREAM): [
            ("_read", _TRANSFER_ARGUMENTS),
            ("_seek", [c_int64, c_uint32, POINTER(c_uint64)]),
        ]
    }

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        self._position = 0

    def _read(self, address: int, size: int, processed_size: Any) -> None:
        data = self._source.read(self._position, size)
        ctypes.memmove(address, data, len(data))
        self._source.mark_covered(self._position, self._position + len(data))
        self._position += len(data)
        if processed_size:
            processed_size[0] = len(data)

    def _seek(self, offset: int, origin: int, new_position: Any) -> int | None:
        position = (0, self._position, self._source.size)[origin] + offset
        if position < 0:
            return com.E_NEGATIVE_SEEK
        self._position = position
        if new_position:
            new_position[0] = position
        return None


class _PasswordCallback(com.ComCallback):
    """An ICryptoGetTextPassword."""

    def __init__(self, password: str) -> None:
        super().__init__()
        self._password = password
        self.password_requested = False

    def _get_password(self, result: Any) -> None:
        self.password_requested = True
        result[0] = allocate_bstr(self._password)


class OpenCallback(_PasswordCallback):
    """An IArchiveOpenCallback. `check_item_count` may raise to abort an oversized listing."""

    interfaces = {  # noqa: RUF012
        (com.IID_OPEN_CALLBACK,): [
            ("_report_progress", [POINTER(c_uint64)] * 2),  # SetTotal
            ("_report_progress", [POINTER(c_uint64)] * 2),  # SetCompleted
        ],
        **_PASSWORD_INTERFACE,
    }

    def __init__(self, password: str, check_item_count: Callable[[int], None] | None) -> None:
        super().__init__(password)
        self._check_item_count = check_item_count

    def _report_progress(self, item_count: Any, _byte_count: Any) -> None:
        if item_count and self._check_item_count:
            self._check_item_count(item_count[0])


class _OutStream(com.ComCallback):
    """An ISequentialOutStream that writes to a sink."""

    interfaces = {(com.IID_SEQUENTIAL_OUT_STREAM,): [("_write", _TRANSFER_ARGUMENTS)]}  # noqa: RUF012

    def __init__(self, sink: ItemSink) -> None:
        super().__init__()
        self._sink = sink

    def _write(self, address: int, size: int, processed_size: Any) -> None:
        if size:
            self._sink.write(ctypes.string_at(address, size))
        if processed_size:
            processed_size[0] = size


class ExtractCallback(_PasswordCallback):
    """An IArchiveExtractCallback that passes items to a sink."""

    interfaces = {  # noqa: RUF012
        (com.IID_EXTRACT_CALLBACK, com.IID_PROGRESS): [
            ("_ignore_call", [c_uint64]),  # SetTotal
            ("_ignore_call", [c_void_p]),  # SetCompleted
            ("_get_stream", [c_uint32, POINTER(c_void_p), c_int32]),
            ("_ignore_call", [c_int32]),  # PrepareOperation
            ("_set_operation_result", [c_int32]),
        ],
        **_PASSWORD_INTERFACE,
    }

    def __init__(self, password: str, sink: ItemSink) -> None:
        super().__init__(password)
        self._sink = sink
        self._is_item_selected = False
        self.out_stream = _OutStream(sink)

    def _get_stream(self, index: int, result: Any, ask_mode: int) -> int | None:
        result[0] = None
        if self.error or self.out_stream.error:
            return com.E_ABORT
        # An item that follows damaged data arrives in test mode, and must still get its status.
        self._is_item_selected = ask_mode < _ASK_MODE_SKIP and self._sink.start_item(index)
        if self._is_item_selected:
            result[0] = self.out_stream.pointer.value
        return None

    def _set_operation_result(self, status: int) -> None:
        was_selected = self._is_item_selected
        self._is_item_selected = False
        if was_selected and not self.out_stream.error:
            self._sink.finish_item(status)
