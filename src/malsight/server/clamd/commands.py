"""Executes one client's clamd commands. None stops the service, and TCP accepts no path."""

import asyncio
import os
import stat
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any

from malsight.errors import NOT_A_FILE, MalsightError, format_message
from malsight.result import Flag
from malsight.samples import Entry, list_entries
from malsight.scanning.tree import ResultNode
from malsight.server.capacity import ServiceBusyError, UploadTooLargeError
from malsight.server.clamd.connection import ClamdCommand, ClamdConnection
from malsight.server.clamd.monitoring import format_stats, format_version
from malsight.server.clamd.replies import OK_STATUS, format_error_status, format_statuses
from malsight.server.service import Service
from malsight.text import escape_unprintable

MAX_CONCURRENT_SCANS = 8

_COMMON_COMMANDS = (
    "PING",
    "VERSION",
    "VERSIONCOMMANDS",
    "INSTREAM",
    "IDSESSION",
    "END",
    "STATS",
    "RELOAD",
    "SELFCHECK",
)
_PATH_COMMANDS = ("SCAN", "CONTSCAN", "MULTISCAN", "ALLMATCHSCAN")
_UNIX_COMMANDS = (*_PATH_COMMANDS, "FILDES")
_DISABLED_COMMANDS = ("SHUTDOWN", "QUIT")
_UNKNOWN_COMMAND_REPLY = "UNKNOWN COMMAND"
_DESCRIPTOR_READ_SIZE = 1 << 22

type ReplySender = Callable[[str], Awaitable[None]]
type Responder = Callable[[ReplySender], Coroutine[Any, Any, None]]
"""Completes a command whose input has been read, and sends its replies."""


class ClamdProtocolError(Exception):
    """The rest of the client's input cannot be parsed. The message is the final reply."""


class CommandExecutor:
    """Executes the commands of one connection.

    Attributes:
        active_scans: The scans that have been submitted and have not completed.
    """

    def __init__(self, service: Service, connection: ClamdConnection) -> None:
        self._service = service
        self._connection = connection
        self._supported_commands: tuple[str, ...] = _COMMON_COMMANDS
        if connection.is_unix:
            self._supported_commands += _UNIX_COMMANDS
        self.active_scans: set[asyncio.Future[ResultNode]] = set()

    def cancel_scans(self) -> None:
        """Stop the active scans, which frees their workers and their uploads."""
        for scan in self.active_scans:
            scan.cancel()

    async def start_command(self, command: ClamdCommand) -> Responder:
        """Read a command's remaining input, so that the next command can be read.

        Args:
            command: The command that has just been read.

        Returns:
            The function that completes the command.

        Raises:
            ClamdProtocolError: The command is not supported, or its input is invalid.
            EOFError: The client's stream ended within the command's input.
        """
        self._check_supported(command)
        if command.name == "INSTREAM":
            return await self._start_stream_scan()
        if command.name == "FILDES":
            return await self._start_descriptor_scan()
        if command.name in _PATH_COMMANDS:
            return partial(self._scan_path, command)
        return partial(_send_text, self._run_control_command(command.name))

    def _check_supported(self, command: ClamdCommand) -> None:
        if command.name == "INSTREAM" and not command.is_prefixed:
            raise ClamdProtocolError(_UNKNOWN_COMMAND_REPLY)
        if command.name in self._supported_commands:
            return
        if command.name in (*_UNIX_COMMANDS, *_DISABLED_COMMANDS):
            raise ClamdProtocolError("COMMAND UNAVAILABLE ERROR")
        raise ClamdProtocolError(_UNKNOWN_COMMAND_REPLY)

    def _run_control_command(self, name: str) -> str:
        """Execute a command that scans nothing, and return its reply."""
        service = self._service
        match name:
            case "PING":
                return "PONG"
            case "VERSION":
                return format_version(service)
            case "VERSIONCOMMANDS":
                return f"{format_version(service)}| COMMANDS: {' '.join(self._supported_commands)}"
            case "STATS":
                return format_stats(service)
            case "SELFCHECK" if service.is_reloading:
                return "RELOADING"
            case "SELFCHECK" if not service.has_changed_files():
                return "DBUPTODATE"
            case "SELFCHECK" | "RELOAD":
                service.request_reload()
                return "RELOADING"
            case _:
                return _UNKNOWN_COMMAND_REPLY

    async def _start_stream_scan(self) -> Responder:
        chunks = self._connection.read_stream(self._service.capacity.check_size)
        try:
            return await self._start_upload_scan("stream", chunks)
        except UploadTooLargeError:
            raise ClamdProtocolError("INSTREAM size limit exceeded. ERROR") from None
        except MalsightError as error:
            raise ClamdProtocolError(f"stream: {_format_error(error)}") from None

    async def _start_descriptor_scan(self) -> Responder:
        descriptor = await self._connection.read_descriptor()
        if descriptor is None:
            raise ClamdProtocolError("No file descriptor received. ERROR")
        name = f"fd[{descriptor}]"
        try:
            return await self._start_upload_scan(name, _read_descriptor_chunks(descriptor))
        except MalsightError as error:
            return partial(_send_text, f"{name}: {_format_error(error)}")
        finally:
            os.close(descriptor)

    async def _start_upload_scan(self, name: str, chunks: AsyncIterator[bytes]) -> Responder:
        """Read an upload and submit it. It counts against the limits until its scan ends."""
        with ExitStack() as stack:
            try:
                reservation = stack.enter_context(self._service.capacity.reserve_upload())
                data = await reservation.read_chunks(chunks)
            except UploadTooLargeError, ServiceBusyError:
                self._service.metrics.refusals.labels("clamd").inc()
                raise
            except TimeoutError:
                raise MalsightError("the stream stalled") from None
            scan = self._submit_scan(Entry(name, data=data))
            reservation_stack = stack.pop_all()
            scan.add_done_callback(lambda _: reservation_stack.close())
        return partial(_send_scan_status, name, scan, self._service.scanner.alerts)

    def _submit_scan(self, entry: Entry) -> asyncio.Future[ResultNode]:
        service = self._service
        future = service.scanner.submit_all(entry)
        service.metrics.record_scan("clamd", future)
        scan = service.request_queue.track_request(future)
        self.active_scans.add(scan)
        scan.add_done_callback(self.active_scans.discard)
        return scan

    async def _scan_path(self, command: ClamdCommand, send_reply: ReplySender) -> None:
        """Send a line for each file that is not `OK` or, if there is none, `OK` for the path."""
        path = command.argument
        if not path.startswith("/") or "\0" in path:
            status = format_error_status("the path must be absolute")
            await send_reply(f"{escape_unprintable(path)}: {status}")
            return
        entries = list_entries(path, read_pipes=False)
        pending_scans: deque[tuple[str, asyncio.Future[ResultNode]]] = deque()
        alerts = self._service.scanner.alerts
        is_clean = True
        try:
            while True:
                if len(pending_scans) < MAX_CONCURRENT_SCANS:
                    batch = await asyncio.to_thread(list, islice(entries, MAX_CONCURRENT_SCANS))
                    pending_scans += [(entry.path, self._submit_scan(entry)) for entry in batch]
                if not pending_scans:
                    break
                file_path, scan = pending_scans.popleft()
                statuses = await _wait_for_statuses(scan, alerts, command.name == "ALLMATCHSCAN")
                if statuses == [OK_STATUS]:
                    continue
                is_clean = False
                # Clients compare the path that they sent with the reply's, so it is not escaped.
                name = path if file_path == path else escape_unprintable(file_path)
                for status in statuses:
                    await send_reply(f"{name}: {status}")
                if command.name == "SCAN" and statuses[0].endswith(" FOUND"):
                    break
        finally:
            for _, scan in pending_scans:
                scan.cancel()
        if is_clean:
            await send_reply(f"{path}: {OK_STATUS}")


async def _send_text(text: str, send_reply: ReplySender) -> None:
    await send_reply(text)


async def _send_scan_status(
    name: str, scan: asyncio.Future[ResultNode], alerts: Sequence[Flag], send_reply: ReplySender
) -> None:
    statuses = await _wait_for_statuses(scan, alerts)
    await send_reply(f"{name}: {statuses[0]}")


async def _wait_for_statuses(
    scan: asyncio.Future[ResultNode], alerts: Sequence[Flag], all_matches: bool = False
) -> list[str]:
    try:
        return format_statuses(await scan, alerts, all_matches)
    except MalsightError as error:  # For example, the log cannot be written.
        return [_format_error(error)]


def _format_error(error: MalsightError) -> str:
    return format_error_status(format_message(error))


async def _read_descriptor_chunks(descriptor: int) -> AsyncIterator[bytes]:
    """Read a regular file from its start, without moving the client's file offset."""
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise MalsightError(NOT_A_FILE)
        offset = 0
        while chunk := await asyncio.to_thread(os.pread, descriptor, _DESCRIPTOR_READ_SIZE, offset):
            offset += len(chunk)
            yield chunk
    except OSError as error:
        raise MalsightError(error) from error
