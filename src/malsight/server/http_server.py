"""Runs the ASGI application in uvicorn, under the service's connection limits.

uvicorn times out a connection only between a response and the next request's first byte.
"""

import asyncio
import socket
from functools import partial
from typing import Any, override

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from malsight.server.connections import ConnectionSlot
from malsight.server.service import Service

_MAX_HEADER_SIZE = 1 << 20


class HttpServer(uvicorn.Server):
    """A uvicorn server that receives its connections from the service's `ConnectionLimiter`."""

    def __init__(
        self, app: ASGIApp, service: Service, listener: socket.socket, shutdown_timeout: float
    ) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=int(shutdown_timeout),
        )
        super().__init__(config)
        self._service = service
        self._listener = listener

    @override
    async def main_loop(self) -> None:
        """Accept connections until a signal requests the shutdown."""
        limiter = self._service.connection_limiter
        async with asyncio.TaskGroup() as tasks:
            accept_task = tasks.create_task(
                limiter.accept_connections(self._listener, self._start_connection)
            )
            await super().main_loop()
            accept_task.cancel()
        self._listener.close()

    async def _start_connection(self, client_socket: socket.socket, slot: ConnectionSlot) -> None:
        create_protocol = partial(
            _LimitedHttpProtocol,
            slot,
            self._service.capacity.stall_timeout,
            config=self.config,
            server_state=self.server_state,
            app_state={},
        )
        await asyncio.get_running_loop().connect_accepted_socket(create_protocol, client_socket)


class _LimitedHttpProtocol(HttpToolsProtocol):
    """Closes a connection that does not complete a request's headers or read a response."""

    def __init__(self, slot: ConnectionSlot, stall_timeout: float, **options: Any) -> None:
        super().__init__(**options)
        self._slot = slot
        self._stall_timeout = stall_timeout
        self._output_timer: asyncio.TimerHandle | None = None
        # The bytes received for incomplete headers, or None while no headers are being read.
        self._header_size: int | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._slot.mark_idle(self._stall_timeout, transport.abort)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_output_timer()
        self._slot.release()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_size is None or self.transport.is_closing():
            return
        self._header_size += len(data)
        if self._header_size > _MAX_HEADER_SIZE:
            self.send_400_response(f"The headers exceed {_MAX_HEADER_SIZE:,} bytes.")

    @override
    def on_message_begin(self) -> None:
        self._header_size = 0
        super().on_message_begin()

    @override
    def on_headers_complete(self) -> None:
        self._header_size = None
        self._slot.mark_busy()
        super().on_headers_complete()

    @override
    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._check_output()

    def _check_output(self, previous_unsent_size: int | None = None) -> None:
        """Become idle once the response is sent, or abort if the client has stopped reading."""
        self._cancel_output_timer()
        if self not in self.connections:
            return
        unsent_size = self.transport.get_write_buffer_size()
        if unsent_size == previous_unsent_size:
            self.transport.abort()
        elif unsent_size:
            self._output_timer = self.loop.call_later(
                self._stall_timeout, self._check_output, unsent_size
            )
        elif self.cycle.response_complete:
            self._slot.mark_idle(self._stall_timeout, self.transport.abort)

    def _cancel_output_timer(self) -> None:
        if self._output_timer:
            self._output_timer.cancel()
            self._output_timer = None
