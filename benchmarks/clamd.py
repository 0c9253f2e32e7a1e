"""The throughput of the clamd socket, with its clients on the same cores."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from benchmarks.measurement import measure_scan_rate
from benchmarks.programs import ProgramDirectories, describe_directory, list_files
from benchmarks.service_process import ServiceProcess, run_service, send_file

_CLIENT_COUNT = 32
_DURATION_SECONDS = 8


def benchmark_clamd(programs: ProgramDirectories) -> Iterator[str]:
    """Compare `INSTREAM` and `SCAN` in sessions with the `scan` command."""
    with run_service() as service:
        for directory in (programs.typical, programs.small):
            command_rate = measure_scan_rate(directory)
            for command in ("INSTREAM", "SCAN"):
                status_counts = asyncio.run(_run_sessions(service, list_files(directory), command))
                rate = status_counts.total() / _DURATION_SECONDS
                yield (
                    f"{command}, {describe_directory(directory)}: {rate / command_rate:.0%} of the "
                    f"scan command's rate, {status_counts[b'ERROR']} failed"
                )


async def _run_sessions(service: ServiceProcess, paths: list[Path], command: str) -> Counter[bytes]:
    """Count the replies that arrive before the deadline, by their last word."""
    deadline = time.monotonic() + _DURATION_SECONDS
    status_counts = Counter[bytes]()

    async def run_client(client_paths: list[Path]) -> None:
        reader, writer = await asyncio.open_unix_connection(service.clamd_path)
        writer.write(b"zIDSESSION\0")
        for path in cycle(client_paths):
            if command == "SCAN":
                writer.write(b"zSCAN %b\0" % bytes(path))
            else:
                writer.write(b"zINSTREAM\0" + path.stat().st_size.to_bytes(4))
                await send_file(writer, path)
                writer.write(bytes(4))
            reply = await reader.readuntil(b"\0")
            if time.monotonic() > deadline:
                break
            status_counts[reply.rstrip(b"\0").split()[-1]] += 1
        writer.close()

    async with asyncio.TaskGroup() as tasks:
        for index in range(_CLIENT_COUNT):
            tasks.create_task(run_client(paths[index::_CLIENT_COUNT]))
    return status_counts
