"""The HTTP interface, with its clients on the same cores."""

import asyncio
import bz2
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from select import select
from statistics import median
from typing import NamedTuple

from benchmarks.measurement import measure_call, measure_scan_rate
from benchmarks.programs import ProgramDirectories, describe_directory, list_files
from benchmarks.robustness import build_zip
from benchmarks.service_process import ServiceProcess, encode_http_headers, run_service, send_file

_MEMORY_SAMPLE_COUNT = 4


class _LoadCase(NamedTuple):
    route: str
    directory: Path
    client_count: int
    seconds: float


def benchmark_service(programs: ProgramDirectories) -> Iterator[str]:
    """Measure the throughput of each route, and the latency beside a slow upload."""
    cases = [
        _LoadCase("scan", programs.typical, client_count=32, seconds=20),
        _LoadCase("scan", programs.small, client_count=32, seconds=5),
        _LoadCase("scan", programs.large, client_count=1, seconds=5),
        _LoadCase("explain", programs.typical, client_count=4, seconds=5),
    ]
    with run_service() as service:
        for case in cases:
            command_rate = measure_scan_rate(case.directory)
            start_time = time.monotonic()
            statuses, memory_samples = asyncio.run(_generate_load(service, case))
            rate = len(statuses) / (time.monotonic() - start_time)
            failure_count = len(statuses) - statuses.count(200)
            yield (
                f"{case.route}, {describe_directory(case.directory)}, {case.client_count} clients, "
                f"{case.seconds} s: {rate:.1f} a second, {rate / command_rate:.0%} of the scan "
                f"command's, {failure_count} failed, memory {memory_samples} MB"
            )
        yield _compare_latencies(service.port, list_files(programs.small))


async def _generate_load(service: ServiceProcess, case: _LoadCase) -> tuple[list[int], list[int]]:
    """Return each response's status, and samples of the service's memory in megabytes."""
    deadline = time.monotonic() + case.seconds
    statuses = []
    memory_samples = []

    async def run_client(paths: list[Path]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        for path in cycle(paths):
            writer.write(encode_http_headers(case.route, path.stat().st_size))
            await send_file(writer, path)
            headers = await reader.readuntil(b"\r\n\r\n")
            content_length = int(headers.partition(b"content-length: ")[2].split()[0])
            await reader.readexactly(content_length)
            statuses.append(int(headers.split()[1]))
            if time.monotonic() > deadline:
                break
        writer.close()

    all_paths = list_files(case.directory)
    async with asyncio.TaskGroup() as tasks:
        for index in range(case.client_count):
            tasks.create_task(run_client(all_paths[index :: case.client_count]))
        for _ in range(_MEMORY_SAMPLE_COUNT):
            # The last sample is taken just before the load ends.
            await asyncio.sleep(case.seconds / (_MEMORY_SAMPLE_COUNT + 0.1))
            memory_samples.append(service.measure_memory())
    return statuses, memory_samples


def _compare_latencies(port: int, paths: list[Path]) -> str:
    idle_latency = _measure_latency(port, paths)
    slow_member = bz2.compress(bytes(50 << 20)) * 4
    slow_archive = build_zip({f"{index}.bz2": slow_member for index in range(20)})
    with closing(HTTPConnection("127.0.0.1", port)) as slow_connection:
        slow_connection.request("POST", "/v1/scan", slow_archive)
        loaded_latency = _measure_latency(port, paths)
        readable_sockets, _, _ = select([slow_connection.sock], [], [], 0)
    state = "which ended too early" if readable_sockets else "which was still running"
    return (
        f"small scans: {1e3 * idle_latency:.2f} ms, "
        f"and {1e3 * loaded_latency:.2f} ms beside a slow upload, {state}"
    )


def _measure_latency(port: int, paths: list[Path]) -> float:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:

        def scan_file(path: Path) -> None:
            connection.request("POST", "/v1/scan", path.read_bytes())
            connection.getresponse().read()

        return median(measure_call(partial(scan_file, path), repeat_count=1) for path in paths)
