"""Measures the time of calls, and the time and memory of whole processes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

type CommandLine = Sequence[object]

MALSIGHT_COMMAND = (sys.executable, "-m", "malsight")
SCAN_COMMAND = (*MALSIGHT_COMMAND, "scan", "--format=jsonl")
PEER_COMMAND = (sys.executable, "-P", Path(__file__).with_name("peers.py"))
BASELINE_COMMAND = (*PEER_COMMAND, "floor")

# `scan` exits with these for a malicious and for an unsupported file.
_VERDICT_EXIT_CODES = (1, 3)
# A child inherits its parent's peak memory, so this small process starts the measured one.
_LAUNCHER_SCRIPT = """import json, os, resource, subprocess, sys, time
core_count = int(sys.argv[1])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
start_time = time.perf_counter()
process = subprocess.run(sys.argv[2:], capture_output=True, text=True)
seconds = time.perf_counter() - start_time
peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 // 10**6
output_tail = process.stdout[-300:] or process.stderr[-300:]
print(json.dumps([seconds, peak_megabytes, process.returncode, output_tail]))"""


class ProcessMeasurement(NamedTuple):
    """One run of a command.

    Attributes:
        seconds: The wall time.
        peak_megabytes: The peak resident memory of its largest process.
        exit_code: Its exit code.
        output_tail: The end of its standard output or, if that is empty, of its standard error.
    """

    seconds: float
    peak_megabytes: int
    exit_code: int
    output_tail: str


def measure_call(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Time a call in this process.

    Args:
        function: The function to call.
        repeat_count: The number of calls.

    Returns:
        The median wall time, in seconds.
    """
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def measure_process(
    *command: object, core_count: int = 1, check: bool = True
) -> ProcessMeasurement:
    """Run a command once.

    Args:
        command: The program and its arguments.
        core_count: The number of cores that it may use.
        check: Whether a failure raises an error.

    Returns:
        The measurement.

    Raises:
        RuntimeError: `check` is true, and the exit code is neither 0 nor a scan's verdict.
    """
    launcher = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, str(core_count), *map(str, command)]
    report = subprocess.run(launcher, capture_output=True, check=True).stdout
    run = ProcessMeasurement(*json.loads(report))
    is_verdict = "scan" in command and run.exit_code in _VERDICT_EXIT_CODES
    if check and run.exit_code and not is_verdict:
        raise RuntimeError(f"{command} exited with {run.exit_code}: {run.output_tail}")
    return run


def compare_processes(
    commands: Mapping[str, CommandLine], repeat_count: int = 5, core_count: int = 1
) -> dict[str, ProcessMeasurement]:
    """Run commands in interleaved rounds, so that drift affects them equally.

    Args:
        commands: The command lines, by name.
        repeat_count: The number of rounds.
        core_count: The number of cores that each command may use.

    Returns:
        Each command's run with the median time, by name.
    """
    runs_by_name: dict[str, list[ProcessMeasurement]] = {name: [] for name in commands}
    for _ in range(repeat_count):
        for name, command in commands.items():
            runs_by_name[name].append(measure_process(*command, core_count=core_count))
    return {name: sorted(runs)[repeat_count // 2] for name, runs in runs_by_name.items()}


def measure_scan_rate(directory: Path) -> float:
    """Run the `scan` command on two cores.

    Args:
        directory: A directory of files.

    Returns:
        The files scanned per second.
    """
    run = measure_process(*SCAN_COMMAND, directory, core_count=2)
    return len(list(directory.iterdir())) / run.seconds
