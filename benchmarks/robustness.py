"""The cost of damaged and very large inputs."""

import gzip
import io
import os
import tarfile
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import malsight
from benchmarks.measurement import MALSIGHT_COMMAND, measure_process
from benchmarks.programs import ProgramDirectories, create_link_directory, list_files

_MUTANT_COUNT = 10_000
_ZERO_BLOCK_SIZE = 64 << 20
_ERROR_EXIT_CODE = 2


def build_zip(members: dict[str, bytes]) -> bytes:
    """Build an uncompressed zip.

    Args:
        members: Each member's bytes, by name.

    Returns:
        The archive.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def benchmark_mutations(programs: ProgramDirectories) -> Iterator[str]:
    """Count the verdicts of randomly damaged programs, and time the slowest."""
    rng = np.random.default_rng(0)
    model = malsight.load()
    verdict_counts = Counter[str]()
    max_seconds = 0.0
    for path in islice(cycle(list_files(programs.typical)), _MUTANT_COUNT):
        mutant = _mutate_file(path, rng)
        start_time = time.perf_counter()
        result = model.scan(mutant)
        max_seconds = max(max_seconds, time.perf_counter() - start_time)
        is_crash = "failed:" in (result.reason or "")
        verdict_counts["crash" if is_crash else result.verdict] += 1
    yield f"{dict(verdict_counts)}, the slowest {max_seconds:.2f} s"


def benchmark_limits(_: ProgramDirectories) -> Iterator[str]:
    """Time a scan of an input that exceeds each limit."""
    # Concatenated gzip streams are a valid gzip file.
    zeros = gzip.compress(bytes(_ZERO_BLOCK_SIZE))
    builders: dict[str, Callable[[], bytes]] = {
        "nesting": lambda: _build_nested_zip(depth=17),
        "members, zip": lambda: build_zip({str(index): b"" for index in range(250_001)}),
        "members, tar.gz": lambda: gzip.compress(_build_tar_header(0) * 250_001),
        "declared size, tar.gz": lambda: gzip.compress(_build_tar_header(5 << 30)) + zeros * 80,
        "one member's size, gzip": lambda: zeros * 80,
        "unpacked size, tar.gz": lambda: (
            (gzip.compress(_build_tar_header(_ZERO_BLOCK_SIZE)) + zeros) * 80
        ),
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input")
        for name, build_input in builders.items():
            path.write_bytes(build_input())
            yield _measure_scan(name, path)
        path.write_bytes(b"no archive")
        os.truncate(path, 3 << 30)
        yield _measure_scan("a file's size", path)


def benchmark_growth(programs: ProgramDirectories) -> Iterator[str]:
    """Time scans whose file count, or file size, grows tenfold."""
    small_paths = list_files(programs.small)
    for file_count in (10_000, 100_000):
        paths = islice(cycle(small_paths), file_count)
        with create_link_directory(paths, programs.small.parent) as directory:
            yield _measure_scan(f"{file_count:,} files in one directory", directory)
    for megabytes in (10, 100):
        with tempfile.NamedTemporaryFile() as file:
            file.write(small_paths[0].read_bytes())
            file.write(np.random.default_rng(0).bytes(megabytes * 10**6))
            file.flush()
            yield _measure_scan(f"a program with {megabytes} MB appended", Path(file.name))


def _mutate_file(path: Path, rng: np.random.Generator) -> bytes:
    """Overwrite 12 header bytes and 200 others, and truncate one file in four."""
    data = np.fromfile(path, np.uint8)
    offsets = np.append(rng.integers(2, 1024, 12), rng.integers(len(data), size=200))
    data[offsets] = rng.choice([0, 0x7F, 0x80, 0xFF, int(rng.integers(256))], len(offsets))
    return data[: rng.integers(1, 4 * len(data))].tobytes()


def _measure_scan(name: str, path: Path) -> str:
    run = measure_process(*MALSIGHT_COMMAND, "scan", path, core_count=2, check=False)
    line = f"{name}: {run.seconds:.2f} s, {run.peak_megabytes} MB"
    if run.exit_code != _ERROR_EXIT_CODE:
        return line
    reason = run.output_tail.strip().rpartition("  (")[2].removesuffix(")")
    return f"{line} {reason}"


def _build_nested_zip(depth: int) -> bytes:
    data = b"x"
    for _ in range(depth):
        data = build_zip({"a": data})
    return data


def _build_tar_header(member_size: int) -> bytes:
    member = tarfile.TarInfo("m")
    member.size = member_size
    return member.tobuf()
