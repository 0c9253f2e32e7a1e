"""Runs `malsight serve` on loopback, for the benchmarks of both of its interfaces."""

import asyncio
import hashlib
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measurement import MALSIGHT_COMMAND

DENIED_FILE = b"a denied script"


class ServiceProcess(NamedTuple):
    """A running service.

    Attributes:
        process: Its main process.
        port: Its HTTP port.
        clamd_path: Its clamd socket.
    """

    process: psutil.Process
    port: int
    clamd_path: Path

    def measure_memory(self) -> int:
        """Sum the proportional set sizes of the main process and the workers.

        Returns:
            The size in megabytes.
        """
        total_size = 0
        for process in (self.process, *self.process.children()):
            with suppress(psutil.Error):  # A worker exits after a reload.
                total_size += process.memory_full_info().pss
        return total_size // 10**6


@contextmanager
def run_service(*options: str) -> Iterator[ServiceProcess]:
    """Run the service, with `DENIED_FILE` on its deny list, until the context exits.

    Args:
        options: Further command-line options.

    Yields:
        The service, once it is listening.
    """
    with tempfile.TemporaryDirectory() as directory:
        clamd_path = Path(directory, "clamd.sock")
        deny_path = Path(directory, "deny.txt")
        deny_path.write_text(hashlib.sha256(DENIED_FILE).hexdigest())
        command = [*MALSIGHT_COMMAND, "serve", "--port=0", f"--clamd={clamd_path}"]
        command += [f"--deny={deny_path}", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                assert process.stderr is not None
                banner = next(line for line in process.stderr if b"http://" in line)
                port = int(banner.rpartition(b":")[2].strip(b"/\n"))
                # The service logs each malformed request, and would block on a full pipe.
                threading.Thread(target=process.stderr.read, daemon=True).start()
                yield ServiceProcess(psutil.Process(process.pid), port, clamd_path)
            finally:
                process.terminate()


def encode_http_headers(route: str, content_length: int, keep_alive: bool = True) -> bytes:
    """Encode the start of an upload.

    Args:
        route: The path after `/v1/`.
        content_length: The size of the body that follows.
        keep_alive: Whether the connection stays open after the response.

    Returns:
        The request line and the headers.
    """
    lines = [f"POST /v1/{route} HTTP/1.1", "Host: localhost", f"Content-Length: {content_length}"]
    if not keep_alive:
        lines.append("Connection: close")
    return "\r\n".join([*lines, "", ""]).encode()


async def send_file(writer: asyncio.StreamWriter, path: Path) -> None:
    """Send a file without copying it, since the clients share the service's cores.

    Args:
        writer: The connection.
        path: The file.
    """
    with path.open("rb") as file:
        await asyncio.get_running_loop().sendfile(writer.transport, file)
