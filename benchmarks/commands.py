"""The commands other than `scan`, as processes and from Python, compared with the floor."""

import csv
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import malsight
from benchmarks.measurement import (
    BASELINE_COMMAND,
    MALSIGHT_COMMAND,
    CommandLine,
    compare_processes,
    measure_call,
    measure_process,
)
from benchmarks.programs import ProgramDirectories, describe_directory, list_files
from malsight.progress import suppress_logs


class _CommandCase(NamedTuple):
    """A command's arguments, and the equivalent Python call."""

    arguments: CommandLine
    function: Callable[[], object]


def write_arbitrary_labels(paths: list[Path], directory: Path) -> Path:
    """Write a label file that is valid only for timing.

    Args:
        paths: The files. Every fourth is labelled benign.
        directory: The directory to write to.

    Returns:
        The label file.
    """
    label_file = directory / "labels.csv"
    with label_file.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("path", "label"))
        for index, path in enumerate(paths):
            writer.writerow((path, "malware" if index % 4 else "benign"))
    return label_file


def benchmark_commands(programs: ProgramDirectories) -> Iterator[str]:
    """Time each command on whole directories, and `explain` on one file of each size."""
    for directory in (programs.typical, programs.small):
        floor = compare_processes({"floor": (*BASELINE_COMMAND, directory)})["floor"].seconds
        yield f"{describe_directory(directory)}, two cores; the floor is {floor:.2f} s"
        with tempfile.TemporaryDirectory() as output_directory, suppress_logs(logging.CRITICAL):
            for name, case in _build_cases(directory, Path(output_directory)).items():
                run = measure_process(*MALSIGHT_COMMAND, name, *case.arguments, core_count=2)
                call_seconds = measure_call(case.function, repeat_count=1)
                yield (
                    f"{name}: {run.seconds:.2f} s, {run.seconds / floor:.1f}x, "
                    f"{run.peak_megabytes} MB; from Python {call_seconds / floor:.1f}x"
                )
    for directory in programs:
        path = list_files(directory)[0]
        run = measure_process(*MALSIGHT_COMMAND, "explain", path, core_count=2)
        call_seconds = measure_call(partial(malsight.explain, path))
        yield (
            f"explain, {path.stat().st_size / 1e6:.2f} MB: {run.seconds:.2f} s, "
            f"{run.peak_megabytes} MB; from Python {call_seconds:.3f} s"
        )


def _build_cases(directory: Path, output_directory: Path) -> dict[str, _CommandCase]:
    """Return the cases in order. `partial` resolves the lazy imports before the timing starts."""
    label_file = write_arbitrary_labels(list_files(directory), output_directory)
    renderer = malsight.load().manifest.renderer
    index_path = output_directory / "command.index"
    return {
        "render": _CommandCase(
            (directory, "-o", output_directory / "command"),
            lambda: list(malsight.render_files(directory, output_directory / "python", renderer)),
        ),
        "index": _CommandCase(
            (directory, "-o", index_path),
            partial(malsight.index, directory, output_directory / "python.index"),
        ),
        "similar": _CommandCase(
            (directory, "--index", index_path),
            lambda: list(malsight.similar(directory, index_path)),
        ),
        "cluster": _CommandCase((directory,), partial(malsight.cluster, directory)),
        "audit": _CommandCase((label_file,), partial(malsight.audit, label_file)),
        "train": _CommandCase(
            (label_file, "-o", output_directory / "model"), partial(malsight.train, label_file)
        ),
        "evaluate": _CommandCase(
            (label_file, "--model=builtin"), partial(malsight.evaluate, label_file, model="builtin")
        ),
    }
