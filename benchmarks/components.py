"""Single components at a large scale, on synthetic input."""

import json
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import malsight
from benchmarks.measurement import measure_call
from benchmarks.programs import ProgramDirectories, list_files
from malsight.analysis.similarity.index import Index
from malsight.samples import Sample, open_reports

_INDEX_SIZE = 1_000_000


def benchmark_groups(_: ProgramDirectories) -> Iterator[str]:
    """Time the grouping of near-duplicates by TLSH."""
    from malsight.datasets.groups import find_groups

    # Each hash has five near-copies. All have the same length code, so no pair can be skipped.
    rng = np.random.default_rng(0)
    hash_bodies = rng.integers(0, 256, (20_000, 32), np.uint8).repeat(5, axis=0)
    hash_bodies[:, 0] = rng.integers(0, 256, len(hash_bodies))
    fingerprints = [f"T1000A00{body.tobytes().hex()}" for body in rng.permutation(hash_bodies)]
    digests = [str(index) for index in range(len(fingerprints))]
    seconds = measure_call(lambda: find_groups(digests, fingerprints), repeat_count=1)
    yield f"{len(fingerprints):,} hashes: {seconds:.0f} s, {_get_peak_megabytes()} MB"


def benchmark_index(programs: ProgramDirectories) -> Iterator[str]:
    """Time one similarity query."""
    with tempfile.TemporaryDirectory() as directory:
        index_path = Path(directory, "index")
        _write_random_index(index_path)
        index = malsight.load_index(index_path)
    path = list_files(programs.typical)[0]
    seconds = measure_call(lambda: list(malsight.similar(path, index)), repeat_count=9)
    yield f"a query against {_INDEX_SIZE:,}: {1e3 * seconds:.0f} ms, {_get_peak_megabytes()} MB"


def benchmark_sandbox(_: ProgramDirectories) -> Iterator[str]:
    """Time the parsing of one large sandbox report."""
    call = {"category": "file", "api": "NtReadFile", "arguments": {"buffer": "x" * 400}, "tid": 1}
    with tempfile.NamedTemporaryFile("w") as file:
        file.write('{"behavior": {"processes": [{"calls": [{}')
        while file.tell() < 500e6:
            file.write(f", {json.dumps(call)}" * 1000)
        file.write("]}]}}")
        file.flush()
        reports = open_reports(file.name)
        assert reports is not None
        seconds = measure_call(lambda: reports.read_calls(Sample(b"x")), repeat_count=1)
    yield f"500 MB: {seconds:.1f} s, {_get_peak_megabytes()} MB"


def _write_random_index(path: Path) -> None:
    model = malsight.load()
    vectors = np.random.default_rng(0).random((_INDEX_SIZE, model.embedding_size), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cells: list[str | None] = [f"{index:064x}" for index in range(_INDEX_SIZE)]
    columns = dict.fromkeys(Index.create_empty(model).columns, cells)
    Index(model, vectors, columns, None).save(path)


def _get_peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6
