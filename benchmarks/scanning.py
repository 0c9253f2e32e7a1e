"""`scan` with the built-in model, compared with the floor and the peers."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import malsight
from benchmarks.measurement import (
    BASELINE_COMMAND,
    MALSIGHT_COMMAND,
    PEER_COMMAND,
    SCAN_COMMAND,
    CommandLine,
    ProcessMeasurement,
    compare_processes,
    measure_call,
    measure_process,
)
from benchmarks.programs import (
    ProgramDirectories,
    create_link_directory,
    describe_directory,
    list_files,
)
from benchmarks.scale import get_model_path
from malsight.samples import Sample

_SUBSAMPLING_FACTOR = 10


def benchmark_peers(programs: ProgramDirectories) -> Iterator[str]:
    """Time malsight and other tools on the same directory."""
    directory = programs.typical
    yield f"{describe_directory(directory)}, one core, whole process"
    commands: dict[str, CommandLine] = {
        "floor": (*BASELINE_COMMAND, directory),
        "malsight": (*SCAN_COMMAND, directory),
    }
    model_path = get_model_path(programs, 100_000)
    if model_path.exists():
        commands["malsight, trained on records"] = (*commands["malsight"], f"--model={model_path}")
    runs = compare_processes(commands)
    for name in ("tlsh", "magika"):
        runs[name] = measure_process(*PEER_COMMAND, name, directory)
    runs["malconv"] = _extrapolate_run((*PEER_COMMAND, "malconv"), directory)
    # EMBER2024's extractor has conflicting requirements, so it runs in another environment.
    if ember_python := os.environ.get("EMBER_PYTHON"):
        runs["ember"] = _extrapolate_run((ember_python, *PEER_COMMAND[1:], "ember"), directory)

    file_count = len(list_files(directory))
    for name, run in runs.items():
        yield (
            f"{name}: {1e3 * run.seconds / file_count:.2f} ms a file, "
            f"{run.seconds / runs['floor'].seconds:.2f}x the floor, "
            f"{run.seconds / runs['malsight'].seconds:.2f}x malsight, {run.peak_megabytes} MB"
        )


def benchmark_sizes(programs: ProgramDirectories) -> Iterator[str]:
    """Time the command and `Model.scan` on each size of file."""
    model = malsight.load()

    def scan_files(paths: list[Path]) -> None:
        for path in paths:
            model.scan(path)

    for directory in programs:
        paths = list_files(directory)
        runs = compare_processes(
            {"floor": (*BASELINE_COMMAND, directory), "scan": (*SCAN_COMMAND, directory)}
        )
        floor = runs["floor"].seconds
        call_seconds = measure_call(partial(scan_files, paths))
        yield (
            f"{describe_directory(directory)}: floor {1e3 * floor / len(paths):.2f} ms a file, "
            f"command {runs['scan'].seconds / floor:.2f}x with {runs['scan'].peak_megabytes} MB, "
            f"model.scan {call_seconds / floor:.2f}x"
        )
    samples = [Sample(path.read_bytes()) for path in list_files(programs.typical)[:500]]
    seconds = measure_call(
        lambda: [model.predict_probabilities(model.render([sample])) for sample in samples]
    )
    yield f"rendering and inference alone: {1e3 * seconds / len(samples):.2f} ms a file"


def benchmark_cores(programs: ProgramDirectories) -> Iterator[str]:
    """Measure the median speedup from one core to two."""
    paths = islice(cycle(list_files(programs.typical)), 8000)
    rounds = []
    with create_link_directory(paths, programs.typical.parent) as directory:
        for _ in range(3):
            one_core = measure_process(*SCAN_COMMAND, directory, core_count=1).seconds
            two_cores = measure_process(*SCAN_COMMAND, directory, core_count=2).seconds
            rounds.append((one_core / two_cores, one_core, two_cores))
    speedup, one_core, two_cores = sorted(rounds)[1]
    yield f"8,000 files: one core {one_core:.1f} s, two cores {two_cores:.1f} s ({speedup:.2f}x)"


def benchmark_start(programs: ProgramDirectories) -> Iterator[str]:
    """Compare a command on one file with only importing NumPy."""
    path = list_files(programs.typical)[0]
    commands: dict[str, CommandLine] = {
        "imports": (sys.executable, "-c", "import numpy"),
        "scan": (*MALSIGHT_COMMAND, "scan", path),
        "explain": (*MALSIGHT_COMMAND, "explain", path),
    }
    runs = compare_processes(commands, repeat_count=15, core_count=2)
    for name, run in runs.items():
        yield f"{name}: {run.seconds:.3f} s, {run.seconds / runs['imports'].seconds:.2f}x"


def _extrapolate_run(command: CommandLine, directory: Path) -> ProcessMeasurement:
    """Estimate a slow peer's time from its start-up and its time on a subsample."""
    with create_link_directory([], directory.parent) as empty_directory:
        startup_seconds = measure_process(*command, empty_directory).seconds
    paths = list_files(directory)[::_SUBSAMPLING_FACTOR]
    with create_link_directory(paths, directory.parent) as subsample_directory:
        run = measure_process(*command, subsample_directory)
    work_seconds = _SUBSAMPLING_FACTOR * (run.seconds - startup_seconds)
    return run._replace(seconds=startup_seconds + work_seconds)
