"""Opens the socket that clamd clients connect to."""

import os
import re
import shutil
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from malsight.errors import MalsightError, Parameter
from malsight.server.connections import LISTEN_BACKLOG

_TCP_ADDRESS = re.compile(r"(?:\[(?P<ipv6_host>.+)\]:|(?P<host>[^/\\:]*):)?(?P<port>\d{1,5})")


@contextmanager
def open_clamd_listener(address: str, group: str | None) -> Iterator[socket.socket]:
    """Listen on an address. A Unix socket's file is deleted when the context exits.

    Args:
        address: `HOST:PORT` or `PORT` for TCP. Anything else is a Unix socket's path.
        group: The name or ID of a group that may use the Unix socket, beside its owner.

    Yields:
        The listening socket.

    Raises:
        MalsightError: The address cannot be bound, or `group` is set for TCP.
    """
    tcp_address = _TCP_ADDRESS.fullmatch(address)
    if tcp_address and group:
        raise MalsightError(
            Parameter("clamd_group"), " is for a Unix socket: anyone can connect to a port"
        )
    try:
        if tcp_address:
            listener = _open_tcp_listener(tcp_address)
        else:
            listener = _open_unix_listener(Path(address), group)
    except (OSError, OverflowError, LookupError) as error:
        raise MalsightError(f"cannot listen on {address}: ", error) from error
    with listener:
        try:
            yield listener
        finally:
            if not tcp_address:
                Path(address).unlink(missing_ok=True)


def _open_tcp_listener(address: re.Match[str]) -> socket.socket:
    host = address["ipv6_host"] or address["host"] or "127.0.0.1"
    family = socket.AF_INET6 if address["ipv6_host"] else socket.AF_INET
    return socket.create_server((host, int(address["port"])), family=family, backlog=LISTEN_BACKLOG)


def _open_unix_listener(path: Path, group: str | None) -> socket.socket:
    if sys.platform == "win32":
        raise OSError("on Windows, the address must be HOST:PORT")
    if os.path.lexists(path):
        _remove_stale_socket(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    try:
        # No client can connect before `listen`, so the default permissions are never in effect.
        if group:
            shutil.chown(path, group=int(group) if group.isdigit() else group)
        path.chmod(0o660 if group else 0o600)
        listener.listen(LISTEN_BACKLOG)
    except OSError, LookupError:
        listener.close()
        path.unlink()
        raise
    return listener


def _remove_stale_socket(path: Path) -> None:
    """Delete the socket file of a killed service. Raise `OSError` for any other file."""
    assert sys.platform != "win32"
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError("it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
        probe.connect(str(path))
        raise OSError("another service is listening there")
    path.unlink()
