"""The life cycle of one clamd connection: its commands, idle time and disconnection."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from itertools import count

from malsight.server.clamd.commands import (
    MAX_CONCURRENT_SCANS,
    ClamdProtocolError,
    CommandExecutor,
    ReplySender,
)
from malsight.server.clamd.connection import ClamdCommand, ClamdConnection, PeerState
from malsight.server.clamd.replies import format_error_status
from malsight.server.connections import ConnectionSlot
from malsight.server.service import Service

_IDSESSION_COMMANDS = ("PING", "VERSION", "VERSIONCOMMANDS", "STATS", "INSTREAM", "FILDES", "SCAN")
_IDSESSION_IDLE_TIMEOUT_SECONDS = 120.0
_SEND_TIMEOUT_SECONDS = 120.0
_LINGER_SECONDS = 2.0
_SHUTDOWN_IDLE_TIMEOUT_SECONDS = 0.2
_POLL_INTERVAL_SECONDS = 0.25
_PREEMPTED_REASON = "cancelled, since the connection is half-closed and other requests are waiting"


class ClamdSession:
    """Serves one connection, which carries a single command or an `IDSESSION`."""

    def __init__(self, service: Service, connection: ClamdConnection, slot: ConnectionSlot) -> None:
        self._service = service
        self._connection = connection
        self._slot = slot
        self._executor = CommandExecutor(service, connection)
        self._tasks = asyncio.TaskGroup()
        self._pending_replies: dict[asyncio.Task[None], ReplySender] = {}
        self._idle_timeout = service.capacity.stall_timeout
        # Interrupts the wait for a command. It is None while no command is awaited.
        self._read_timer: asyncio.Timeout | None = None
        self._is_stopping = False

    async def run(self) -> None:
        """Serve the client, and then close the connection and cancel its remaining scans."""
        try:
            async with self._tasks:
                watch_task = self._tasks.create_task(self._watch_peer())
                with suppress(EOFError, TimeoutError):
                    await self._read_commands()
                await self._wait_for_replies(max_pending_count=0)
                watch_task.cancel()
            async with asyncio.timeout(None) as linger_timer:
                self._slot.mark_idle(_LINGER_SECONDS, partial(linger_timer.reschedule, 0))
                await self._connection.discard_input()
        except* EOFError, OSError:  # TimeoutError is an OSError.
            pass
        finally:
            self._executor.cancel_scans()
            self._connection.close()
            self._slot.release()

    def request_stop(self) -> None:
        """Close the connection as soon as its commands in progress have their replies."""
        self._is_stopping = True
        self._update_idle_state()

    async def _read_commands(self) -> None:
        command = await self._read_command()
        send_reply = partial(self._send_reply, command, None)
        try:
            if command.name != "IDSESSION" or not command.is_prefixed:
                await self._start_command(command, send_reply)
                return
            self._idle_timeout = _IDSESSION_IDLE_TIMEOUT_SECONDS
            for command_id in count(1):
                command = await self._read_command()
                if command.name == "END":
                    return
                send_reply = partial(self._send_reply, command, command_id)
                if command.name not in _IDSESSION_COMMANDS or not command.is_prefixed:
                    raise ClamdProtocolError("Command invalid inside IDSESSION. ERROR")
                await self._start_command(command, send_reply)
                await self._wait_for_replies(max_pending_count=MAX_CONCURRENT_SCANS - 1)
        except ClamdProtocolError as error:
            await send_reply(str(error))

    async def _read_command(self) -> ClamdCommand:
        """Read the next command. Raise `TimeoutError` if the connection is closed as idle."""
        async with asyncio.timeout(None) as self._read_timer:
            try:
                self._update_idle_state()
                command = await self._connection.read_command()
                if command.name == "FILDES" and self._connection.is_unix:
                    # The command is incomplete until its descriptor arrives.
                    await self._connection.wait_for_input()
                return command
            finally:
                self._read_timer = None
                self._slot.mark_busy()

    def _update_idle_state(self) -> None:
        """Start the idle timeout if a command is awaited and every earlier one has its reply."""
        if self._read_timer is None or self._read_timer.expired() or self._pending_replies:
            return
        timeout = _SHUTDOWN_IDLE_TIMEOUT_SECONDS if self._is_stopping else self._idle_timeout
        self._slot.mark_idle(timeout, partial(self._read_timer.reschedule, 0))

    async def _start_command(self, command: ClamdCommand, send_reply: ReplySender) -> None:
        respond = await self._executor.start_command(command)
        task = self._tasks.create_task(respond(send_reply))
        self._pending_replies[task] = send_reply
        task.add_done_callback(self._remove_pending_reply)

    def _remove_pending_reply(self, task: asyncio.Task[None]) -> None:
        del self._pending_replies[task]
        self._update_idle_state()

    async def _wait_for_replies(self, max_pending_count: int) -> None:
        while len(self._pending_replies) > max_pending_count:
            await asyncio.wait(self._pending_replies, return_when=asyncio.FIRST_COMPLETED)

    async def _send_reply(self, command: ClamdCommand, command_id: int | None, text: str) -> None:
        line = text if command_id is None else f"{command_id}: {text}"
        async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
            await self._connection.send_reply(os.fsencode(line) + command.terminator)

    async def _watch_peer(self) -> None:
        """Raise `ConnectionAbortedError`, which ends the session, when its scans should stop."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            if not self._pending_replies:
                continue
            peer_state = self._connection.poll_peer()
            if peer_state is PeerState.DISCONNECTED:
                raise ConnectionAbortedError
            if peer_state is PeerState.UNKNOWN:
                await self._preempt_if_blocking()

    async def _preempt_if_blocking(self) -> None:
        """End the session with an `ERROR` for each command, if its scans block other clients."""
        request_queue = self._service.request_queue
        request_queue.mark_preemptible(self._executor.active_scans)
        if not request_queue.is_blocking_others(self._executor.active_scans):
            return
        reply_senders = [send for task, send in self._pending_replies.items() if not task.done()]
        self._executor.cancel_scans()
        # Only TCP has this state, and there the only command that scans is INSTREAM.
        for send_reply in reply_senders:
            await send_reply(f"stream: {format_error_status(_PREEMPTED_REASON)}")
        raise ConnectionAbortedError
