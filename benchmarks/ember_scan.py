"""Compares `malsight scan` with EMBER2024's own code, on the same LightGBM model and files.

Usage: EMBER_PYTHON=PYTHON python -m benchmarks.ember_scan MODEL DIRECTORY

`EMBER_PYTHON` is an interpreter that has `thrember`. Each side is a whole process on one core,
start-up included. It exits with 1 if any score differs by more than 1e-6.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import SCAN_COMMAND

_MAX_SCORE_DIFFERENCE = 1e-6
_REFERENCE_SCRIPT = """import json, pathlib, sys, lightgbm, thrember
booster = lightgbm.Booster(model_file=sys.argv[1])
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    score = thrember.predict_sample(booster, path.read_bytes())
    print(json.dumps({"path": str(path), "score": score}))"""


class _TimedScores(NamedTuple):
    score_by_path: dict[str, float | None]
    cpu_seconds: float


def _measure_child_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _run_scorer(*command: object) -> _TimedScores:
    start_seconds = _measure_child_seconds()
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    cpu_seconds = _measure_child_seconds() - start_seconds
    results = [json.loads(line) for line in process.stdout.splitlines()]
    if not results:
        sys.exit(process.stderr)
    return _TimedScores({result["path"]: result["score"] for result in results}, cpu_seconds)


def main(model_path: Path, directory: Path) -> int:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    reference = _run_scorer(
        os.environ["EMBER_PYTHON"], "-c", _REFERENCE_SCRIPT, model_path, directory
    )
    scan = _run_scorer(*SCAN_COMMAND, "--jobs=1", "--model", model_path, directory)
    differences = []
    for path, expected in reference.score_by_path.items():
        score = scan.score_by_path.get(path)
        if score is None or expected is None:
            print(f"{path}: no score")
        else:
            differences.append(abs(score - expected))
    file_count = len(reference.score_by_path)
    megabytes = sum(path.stat().st_size for path in directory.iterdir()) / 1e6
    print(
        f"{file_count} files, {megabytes:.0f} MB: scores differ by at most {max(differences):.1e}; "
        f"{scan.cpu_seconds:.2f} s of CPU time against {reference.cpu_seconds:.1f} s, "
        f"{reference.cpu_seconds / scan.cpu_seconds:.1f}x as fast"
    )
    has_agreement = len(differences) == file_count and max(differences) <= _MAX_SCORE_DIFFERENCE
    return 0 if has_agreement else 1


if __name__ == "__main__":
    if len(sys.argv) != 3 or "EMBER_PYTHON" not in os.environ:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
