"""Both interfaces of the service under a long, mixed load, with reloads."""

import asyncio
import hashlib
import json
import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.programs import ProgramDirectories, list_files
from benchmarks.service_process import (
    DENIED_FILE,
    ServiceProcess,
    encode_http_headers,
    run_service,
)

_CLIENT_COUNT = 32
_DURATION_SECONDS = 600
_RELOAD_INTERVAL_SECONDS = 58
_RESPONSE_TIMEOUT_SECONDS = 90
_MAX_UPLOAD_SIZE = 40 << 20
_WEIGHT_BY_SCENARIO = {
    "plain": 80,
    "denied": 5,
    "slow": 2,
    "oversized": 4,
    "malformed": 4,
    "abandoned": 5,
}


@dataclass(frozen=True)
class _SoakRequest:
    """One request, over HTTP or over the clamd socket."""

    service: ServiceProcess
    is_http: bool

    async def run_scenario(self, scenario: str, data: bytes) -> str:
        """Send the request, and return its outcome."""
        match scenario:
            case "plain":
                is_correct = await self._check_scan(data)
            case "denied":
                is_correct = await self._check_scan(DENIED_FILE)
            case "slow":
                is_correct = await self._check_scan(data, delay=2)
            case "oversized":
                response = await self._send_parts(self._encode_prefix(2 * _MAX_UPLOAD_SIZE))
                is_correct = (b" 413 " if self.is_http else b"size limit exceeded") in response
            case "malformed":
                response = await self._send_parts(b"z\xff\0\r\n\r\n")
                is_correct = (b" 400 " if self.is_http else b"UNKNOWN") in response
            case _:
                await self._send_parts(self._encode_prefix(len(data)), data[:-9], abandon=True)
                return "sent"
        return "correct" if is_correct else "WRONG"

    def _encode_prefix(self, size: int) -> bytes:
        if self.is_http:
            return encode_http_headers("scan", size, keep_alive=False)
        return b"zINSTREAM\0" + size.to_bytes(4)

    async def _check_scan(self, data: bytes, delay: float = 0) -> bool:
        middle = len(data) // 2
        suffix = b"" if self.is_http else bytes(4)
        parts = (self._encode_prefix(len(data)), data[:middle], data[middle:] + suffix)
        response = await self._send_parts(*parts, delay=delay)
        is_denied = data == DENIED_FILE
        if not self.is_http:
            return response.endswith(b"Denied FOUND\0" if is_denied else (b"OK\0", b"FOUND\0"))
        result = json.loads(response.partition(b"\r\n\r\n")[2])
        if result["sha256"] != hashlib.sha256(data).hexdigest():
            return False
        if is_denied:
            return bool(result["verdict"] == "malicious")
        return result["score"] is not None

    async def _send_parts(self, *parts: bytes, delay: float = 0, abandon: bool = False) -> bytes:
        """Send each part on a new connection, `delay` seconds apart, and return the response."""
        if self.is_http:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.service.port)
        else:
            reader, writer = await asyncio.open_unix_connection(self.service.clamd_path)
        try:
            for part in parts:
                writer.write(part)
                await asyncio.sleep(delay)
            if abandon:
                return b""
            return await asyncio.wait_for(reader.read(), _RESPONSE_TIMEOUT_SECONDS)
        finally:
            writer.close()


def benchmark_soak(programs: ProgramDirectories) -> Iterator[str]:
    """Count the outcomes of each scenario, and sample the memory before each reload."""
    with run_service(f"--max-upload={_MAX_UPLOAD_SIZE}") as service:
        load = _generate_load(service, list_files(programs.typical))
        outcome_counts, memory_samples = asyncio.run(load)
    yield f"{_CLIENT_COUNT} clients for {_DURATION_SECONDS} s, with a reload each minute"
    for (scenario, outcome), count in sorted(outcome_counts.items()):
        yield f"{scenario}: {count:,} {outcome}"
    yield f"memory, before each reload: {memory_samples} MB"


async def _generate_load(
    service: ServiceProcess, paths: list[Path]
) -> tuple[Counter[tuple[str, str]], list[int]]:
    deadline = time.monotonic() + _DURATION_SECONDS
    outcome_counts = Counter[tuple[str, str]]()
    memory_samples = []

    async def run_client(rng: random.Random) -> None:
        while time.monotonic() < deadline:
            (scenario,) = rng.choices(list(_WEIGHT_BY_SCENARIO), list(_WEIGHT_BY_SCENARIO.values()))
            request = _SoakRequest(service, is_http=rng.random() < 0.5)
            try:
                outcome = await request.run_scenario(scenario, rng.choice(paths).read_bytes())
            except (OSError, ValueError, LookupError) as error:
                outcome = f"LOST ({error!r:.60})"
            outcome_counts[scenario, outcome] += 1

    async with asyncio.TaskGroup() as tasks:
        for seed in range(_CLIENT_COUNT):
            tasks.create_task(run_client(random.Random(seed)))
        for _ in range(_DURATION_SECONDS // _RELOAD_INTERVAL_SECONDS):
            await asyncio.sleep(_RELOAD_INTERVAL_SECONDS)
            memory_samples.append(service.measure_memory())
            service.process.send_signal(signal.SIGHUP)
    return outcome_counts, memory_samples
