"""`scan` on containers, compared with only unzipping them, and with ClamAV's `clamscan`."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from benchmarks.measurement import PEER_COMMAND, SCAN_COMMAND, CommandLine, compare_processes
from benchmarks.programs import ProgramDirectories, list_files

_SEVENZIP_OPTIONS_BY_FORMAT = {
    "zip": ("-tzip",),
    "zipcrypto": ("-tzip", "-mem=ZipCrypto", "-pinfected"),
    "7z": ("-t7z", "-mx1"),
    "tar": ("-ttar",),
}
_ARCHIVE_COUNT = 20
_MEMBER_COUNT = 20
_CLAMAV_SIGNATURE = "Benchmark.Absent:0:*:6d616c736967687420616273656e74\n"


def benchmark_archives(programs: ProgramDirectories) -> Iterator[str]:
    """Time a scan of the same programs in each archive format."""
    paths = list_files(programs.typical)[: _ARCHIVE_COUNT * _MEMBER_COUNT]
    yield f"{_ARCHIVE_COUNT} archives of {_MEMBER_COUNT} programs, one core, whole process"
    with tempfile.TemporaryDirectory(dir=programs.typical.parent) as temporary_directory:
        signature_path = Path(temporary_directory, "one.ndb")
        signature_path.write_text(_CLAMAV_SIGNATURE)
        commands: dict[str, CommandLine] = {}
        commands["floor"] = (*PEER_COMMAND, "unzip", Path(temporary_directory, "zip"))
        for name, options in _SEVENZIP_OPTIONS_BY_FORMAT.items():
            directory = Path(temporary_directory, name)
            _create_archives(paths, options, directory)
            commands[name] = (*SCAN_COMMAND, directory)
            # clamscan does not decrypt archives.
            if shutil.which("clamscan") and name != "zipcrypto":
                clamscan_command = ("clamscan", "--quiet", "-rd", signature_path, directory)
                commands[f"clamscan {name}"] = clamscan_command
        runs = compare_processes(commands, repeat_count=3)
    for name, run in runs.items():
        yield f"{name}: {run.seconds:.2f} s, {run.seconds / runs['floor'].seconds:.2f}x"


def _create_archives(paths: list[Path], options: tuple[str, ...], directory: Path) -> None:
    for index, members in enumerate(batched(paths, _MEMBER_COUNT, strict=False)):
        archive_path = directory / f"{index}.a"
        subprocess.run(
            ["7zz", "a", "-mx3", *options, archive_path, *members], check=True, capture_output=True
        )
