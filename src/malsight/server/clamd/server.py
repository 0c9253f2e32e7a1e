"""Accepts clamd clients, and runs a session for each."""

import asyncio
import socket

from malsight.server.clamd.connection import ClamdConnection
from malsight.server.clamd.session import ClamdSession
from malsight.server.connections import ConnectionSlot
from malsight.server.service import Service


class ClamdServer:
    """Serves one listening socket."""

    def __init__(self, service: Service, listener: socket.socket, shutdown_timeout: float) -> None:
        self._service = service
        self._listener = listener
        self._shutdown_timeout = shutdown_timeout
        self._accept_task: asyncio.Task[None] | None = None
        self._sessions: dict[asyncio.Task[None], ClamdSession] = {}

    def start(self) -> None:
        """Start to accept clients on the running event loop."""
        limiter = self._service.connection_limiter
        self._accept_task = asyncio.create_task(
            limiter.accept_connections(self._listener, self._start_session)
        )

    async def shut_down(self) -> None:
        """Stop accepting clients, and wait for the replies to the commands in progress."""
        if self._accept_task:
            self._accept_task.cancel()
        for session in self._sessions.values():
            session.request_stop()
        if self._sessions:
            await asyncio.wait(self._sessions, timeout=self._shutdown_timeout)

    async def _start_session(self, client_socket: socket.socket, slot: ConnectionSlot) -> None:
        session = ClamdSession(self._service, ClamdConnection(client_socket), slot)
        task = asyncio.create_task(session.run())
        self._sessions[task] = session
        task.add_done_callback(self._sessions.pop)
