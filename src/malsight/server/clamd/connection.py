"""Reads a clamd client's commands, streams and file descriptors."""

import asyncio
import os
import select
import socket
import sys
from collections.abc import AsyncIterator, Callable
from enum import Enum, auto
from typing import NamedTuple

_MAX_COMMAND_SIZE = 8192
_MAX_QUEUED_DESCRIPTOR_COUNT = 8
_RECEIVE_SIZE = 1 << 18
_LENGTH_PREFIX_SIZE = 4
_TERMINATOR_BY_PREFIX = {ord("z"): b"\0", ord("n"): b"\n"}
# A half-close follows the request at once. An end of stream after this many polls is a close.
_MAX_HALF_CLOSE_POLL_COUNT = 2


class ClamdCommand(NamedTuple):
    """One command.

    Attributes:
        name: The command's name, such as `SCAN`.
        argument: The text after the name, or an empty string.
        terminator: The byte that ends the command's replies.
        is_prefixed: Whether the command starts with `z` or `n`. Legacy commands do not.
    """

    name: str
    argument: str
    terminator: bytes
    is_prefixed: bool


class PeerState(Enum):
    """Whether a client can still receive a reply."""

    CONNECTED = auto()
    DISCONNECTED = auto()
    UNKNOWN = auto()
    """A TCP client ended its stream right after its request: a half-close, or a close."""


class ClamdConnection:
    """One client's socket. Every read raises `EOFError` at the end of the client's stream.

    Attributes:
        is_unix: Whether the socket is a Unix socket.
    """

    def __init__(self, client_socket: socket.socket) -> None:
        client_socket.setblocking(False)
        self.is_unix = client_socket.family not in (socket.AF_INET, socket.AF_INET6)
        self._socket = client_socket
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()
        self._descriptors: list[int] = []
        self._send_lock = asyncio.Lock()
        # The polls that found the stream open since the last bytes were received.
        self._open_poll_count = 0

    def close(self) -> None:
        """Close the socket, and any received descriptor that no command consumed."""
        for descriptor in self._descriptors:
            os.close(descriptor)
        self._socket.close()

    async def send_reply(self, reply: bytes) -> None:
        """Write one reply, which is never interleaved with another.

        Args:
            reply: The reply, with its terminator.

        Raises:
            OSError: The client has disconnected.
        """
        async with self._send_lock:
            await self._loop.sock_sendall(self._socket, reply)

    async def read_command(self) -> ClamdCommand:
        """Read the next command. A legacy command consists of the bytes that arrived together.

        Returns:
            The command. One that exceeds the size limit has an empty name.
        """
        await self._fill_buffer(1)
        terminator = _TERMINATOR_BY_PREFIX.get(self._buffer[0])
        if terminator:
            line = await self._read_prefixed_line(terminator)
        else:
            line = self._consume_bytes(_MAX_COMMAND_SIZE)
            line = line.partition(b"\n")[0].partition(b"\0")[0]
        if terminator != b"\0":
            line = line.rstrip(b"\r")
        name, _, argument = os.fsdecode(line).partition(" ")
        return ClamdCommand(name, argument, terminator or b"\n", terminator is not None)

    async def read_stream(self, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
        """Read the length-prefixed chunks of `INSTREAM`, up to the chunk of length zero.

        Args:
            check_size: Called with the total declared size, before each chunk is read.

        Yields:
            The stream's bytes, as they arrive.
        """
        declared_size = 0
        while True:
            await self._fill_buffer(_LENGTH_PREFIX_SIZE)
            remaining_size = int.from_bytes(self._consume_bytes(_LENGTH_PREFIX_SIZE))
            if not remaining_size:
                return
            declared_size += remaining_size
            check_size(declared_size)
            while remaining_size:
                await self._fill_buffer(1)
                data = self._consume_bytes(remaining_size)
                remaining_size -= len(data)
                yield data

    async def wait_for_input(self) -> None:
        """Wait until at least one byte has been received and not yet consumed."""
        await self._fill_buffer(1)

    async def read_descriptor(self) -> int | None:
        """Read the descriptor of `FILDES`, which is attached to one byte of data.

        Returns:
            A descriptor that the caller must close, or None if the byte carried none.
        """
        await self._fill_buffer(1)
        self._consume_bytes(1)
        if not self._descriptors:
            return None
        return self._descriptors.pop(0)

    async def discard_input(self) -> None:
        """Stop sending, and read until `EOFError`. Closing earlier could lose the last reply."""
        self._socket.shutdown(socket.SHUT_WR)
        while True:
            self._buffer.clear()
            await self._receive_data()

    def poll_peer(self) -> PeerState:
        """Check whether the client is still connected, without blocking or consuming input.

        Returns:
            The client's state. Over TCP, it depends on polls at a regular interval.
        """
        try:
            # This fails after a reset or a Unix socket's close, but not after a half-close.
            self._socket.send(b"")
            if self.is_unix:
                return PeerState.CONNECTED
            has_unread_data = bool(self._socket.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            self._open_poll_count += 1
            return PeerState.CONNECTED
        except OSError:
            return PeerState.DISCONNECTED
        if has_unread_data:
            return PeerState.UNKNOWN if self._has_queued_eof() else PeerState.CONNECTED
        if self._open_poll_count >= _MAX_HALF_CLOSE_POLL_COUNT:
            return PeerState.DISCONNECTED
        return PeerState.UNKNOWN

    def _has_queued_eof(self) -> bool:
        """Check for an end of stream behind unread data, which only Linux reports."""
        if sys.platform != "linux":
            return False
        poller = select.poll()
        poller.register(self._socket, select.POLLRDHUP)
        return bool(poller.poll(0))

    async def _read_prefixed_line(self, terminator: bytes) -> bytes:
        """Return the bytes between the prefix and `terminator`, or none if there are too many."""
        while terminator not in self._buffer:
            if len(self._buffer) >= _MAX_COMMAND_SIZE:
                return b""
            await self._receive_data()
        line_size = self._buffer.index(terminator) + 1
        return self._consume_bytes(line_size)[1:-1]

    def _consume_bytes(self, max_size: int) -> bytes:
        with memoryview(self._buffer) as view:
            data = bytes(view[:max_size])
        del self._buffer[:max_size]
        return data

    async def _fill_buffer(self, min_size: int) -> None:
        while len(self._buffer) < min_size:
            await self._receive_data()

    async def _receive_data(self) -> None:
        if self.is_unix:
            data = await self._receive_with_descriptors()
        else:
            data = await self._loop.sock_recv(self._socket, _RECEIVE_SIZE)
        if not data or len(self._descriptors) > _MAX_QUEUED_DESCRIPTOR_COUNT:
            raise EOFError
        self._open_poll_count = 0
        self._buffer += data

    async def _receive_with_descriptors(self) -> bytes:
        assert sys.platform != "win32"
        while True:
            try:
                data, descriptors, *_ = socket.recv_fds(
                    self._socket, _RECEIVE_SIZE, _MAX_QUEUED_DESCRIPTOR_COUNT
                )
            except BlockingIOError:
                await self._wait_until_readable()
            else:
                self._descriptors += descriptors
                return bytes(data)

    async def _wait_until_readable(self) -> None:
        readable = asyncio.Event()
        self._loop.add_reader(self._socket.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(self._socket.fileno())
