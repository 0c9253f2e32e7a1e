"""Accepts the connections of both interfaces within the descriptor limit, and closes idle ones."""

import asyncio
import errno
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

LISTEN_BACKLOG = 2048

_MAX_CONNECTION_COUNT = 1024
_MIN_CONNECTION_COUNT = 8
# For the listeners, the event loop, the log, the hash lists and a worker that is starting.
_RESERVED_DESCRIPTOR_COUNT = 32
# Two pipes, and two more while a reload runs the new workers beside the old ones.
_DESCRIPTORS_PER_WORKER = 4
# A connection that has been idle for less than this may be about to send its request.
_MIN_IDLE_SECONDS = 0.25
_RETRY_SECONDS = 0.02


def compute_connection_limit(worker_count: int) -> int:
    """Compute how many connections fit within this process's descriptor limit.

    Args:
        worker_count: The number of worker processes, which have not started yet.

    Returns:
        The limit for both interfaces together.
    """
    if sys.platform == "win32":
        return _MAX_CONNECTION_COUNT
    import resource

    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor_limit == resource.RLIM_INFINITY:
        return _MAX_CONNECTION_COUNT
    used_count = _RESERVED_DESCRIPTOR_COUNT + _DESCRIPTORS_PER_WORKER * worker_count
    with suppress(OSError):
        used_count += len(list(Path("/dev/fd").iterdir()))
    return min(max(descriptor_limit - used_count, _MIN_CONNECTION_COUNT), _MAX_CONNECTION_COUNT)


class ConnectionSlot:
    """One open connection's entry in a `ConnectionLimiter`.

    Attributes:
        idle_since: The event loop's time when the connection became idle.
    """

    def __init__(self, limiter: ConnectionLimiter) -> None:
        self._limiter = limiter
        self._idle_timer: asyncio.TimerHandle | None = None
        self._close_connection: Callable[[], object] | None = None
        self.idle_since = 0.0
        limiter.open_slots.add(self)

    def mark_idle(self, timeout: float, close_connection: Callable[[], object]) -> None:
        """Record that the connection is waiting for a request. A partial request counts as none.

        Args:
            timeout: The seconds after which the connection is closed.
            close_connection: Called at the timeout, or earlier if a new client needs the slot.
        """
        self.mark_busy()
        loop = asyncio.get_running_loop()
        self.idle_since = loop.time()
        self._close_connection = close_connection
        self._idle_timer = loop.call_later(timeout, self.close_connection)
        self._limiter.idle_slots[self] = None

    def mark_busy(self) -> None:
        """Record that the connection has a request in progress, which keeps it open."""
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = None
        self._close_connection = None
        self._limiter.idle_slots.pop(self, None)

    def close_connection(self) -> None:
        """Close the connection if it is idle."""
        close_connection = self._close_connection
        self.mark_busy()
        if close_connection:
            close_connection()

    def release(self) -> None:
        """Record that the connection's socket is closed."""
        self.mark_busy()
        self._limiter.open_slots.discard(self)
        self._limiter.slot_released.set()


class ConnectionLimiter:
    """Bounds the number of open connections. At the limit, the longest idle one is closed.

    Attributes:
        open_slots: The slots of all open connections.
        idle_slots: An ordered set of the idle connections' slots, the longest idle first.
        slot_released: Set whenever a connection closes.
    """

    def __init__(self, max_connection_count: int) -> None:
        self._max_connection_count = max_connection_count
        self.open_slots: set[ConnectionSlot] = set()
        self.idle_slots: dict[ConnectionSlot, None] = {}
        self.slot_released = asyncio.Event()

    async def accept_connections(
        self,
        listener: socket.socket,
        start_connection: Callable[[socket.socket, ConnectionSlot], Awaitable[None]],
    ) -> None:
        """Accept connections until cancelled. While all are busy, new ones wait in the backlog.

        Args:
            listener: A listening socket.
            start_connection: Takes ownership of an accepted socket and its slot, and returns
                without waiting for a request.
        """
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                client_socket, _ = await loop.sock_accept(listener)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    await self._free_slot()
                else:
                    await asyncio.sleep(_RETRY_SECONDS)
                continue
            try:
                while len(self.open_slots) >= self._max_connection_count:
                    await self._free_slot()
            except asyncio.CancelledError:
                client_socket.close()
                raise
            slot = ConnectionSlot(self)
            try:
                await start_connection(client_socket, slot)
            except OSError:  # The client has already reset the connection.
                client_socket.close()
                slot.release()

    async def _free_slot(self) -> None:
        """Close the longest idle connection, if any, and wait briefly for a slot's release."""
        self.slot_released.clear()
        oldest_slot = next(iter(self.idle_slots), None)
        now = asyncio.get_running_loop().time()
        if oldest_slot and now - oldest_slot.idle_since >= _MIN_IDLE_SECONDS:
            oldest_slot.close_connection()
        with suppress(TimeoutError):
            async with asyncio.timeout(_RETRY_SECONDS):
                await self.slot_released.wait()
