"""Training on many records, and the cost of the resulting model.

The environment variable RECORDS names a directory of real records, and EMBER_PYTHON a Python that
has `thrember`.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import (
    BASELINE_COMMAND,
    MALSIGHT_COMMAND,
    SCAN_COMMAND,
    ProcessMeasurement,
    compare_processes,
    measure_call,
    measure_process,
)
from benchmarks.programs import ProgramDirectories, list_files
from benchmarks.records import RECORDS_PER_ZIP, generate_record_zips

_THREMBER_SCRIPT_TEMPLATE = """import sys, zipfile, thrember
from pathlib import Path
directory = Path(sys.argv[1])
for path in sys.argv[2:]:
    zipfile.ZipFile(path).extractall(directory)
first_record = next(next(directory.glob("*.jsonl")).open())
for subset in ("test", "challenge"):
    (directory / f"one_{subset}.jsonl").write_text(first_record)
thrember.create_vectorized_features(directory)
thrember.train_model(directory, params=%r)"""


def get_model_path(programs: ProgramDirectories, record_count: int) -> Path:
    """Locate a model that these benchmarks train.

    Args:
        programs: The directories beside which the model is stored.
        record_count: The number of its training records.

    Returns:
        Its path, which may not exist yet.
    """
    return programs.typical.with_name(f"records-{record_count}.malsight")


def benchmark_million(programs: ProgramDirectories) -> Iterator[str]:
    """Time training on 100,000 and on 1,000,000 records, and scans with the larger model."""
    small_run, small_summary = _train_model(programs, 100_000)
    yield small_summary
    large_run, large_summary = _train_model(programs, 1_000_000)
    yield f"{large_summary}; {large_run.seconds / small_run.seconds:.1f}x the time"

    model_option = f"--model={get_model_path(programs, 1_000_000)}"
    scan_file = (*SCAN_COMMAND, list_files(programs.typical)[0])
    runs = compare_processes({"large": (*scan_file, model_option), "builtin": scan_file}, 9)
    ratio = runs["large"].seconds / runs["builtin"].seconds
    yield f"start-up with it: {ratio:.2f}x the built-in model's"

    scan_directory = (*SCAN_COMMAND, programs.typical, model_option)
    runs = compare_processes(
        {"large": scan_directory, "floor": (*BASELINE_COMMAND, programs.typical)}
    )
    yield f"a scan with it: {runs['large'].seconds / runs['floor'].seconds:.1f}x the floor"


def benchmark_thrember(programs: ProgramDirectories) -> Iterator[str]:
    """Compare training with EMBER2024's own library."""
    from malsight.recipes import load_recipe
    from malsight.training.heads.lightgbm_head import build_lightgbm_parameters

    run, summary = _train_model(programs, 100_000)
    parameters = build_lightgbm_parameters(load_recipe("ember"))
    del parameters["categorical_column"]  # thrember names the same columns itself
    script = _THREMBER_SCRIPT_TEMPLATE % parameters
    with tempfile.TemporaryDirectory(dir=programs.typical.parent) as directory:
        command = (os.environ["EMBER_PYTHON"], "-c", script, directory)
        peer_run = measure_process(*command, *_prepare_zips(programs, 100_000), core_count=2)
    yield f"{summary}; thrember {peer_run.seconds:.0f} s, {peer_run.seconds / run.seconds:.1f}x"


def benchmark_store(programs: ProgramDirectories) -> Iterator[str]:
    """Time the first read into a store, and a second read with 5% more records."""
    from malsight.datasets import load_label_set
    from malsight.datasets.corpus_loader import read_corpus
    from malsight.parallel import Workers

    zip_paths = _prepare_zips(programs, 200_000 + 2 * RECORDS_PER_ZIP)
    store_directory = programs.typical.with_name("store")
    shutil.rmtree(store_directory, ignore_errors=True)

    def measure_read(paths: list[Path]) -> float:
        dataset = load_label_set(paths, input="ember", store=store_directory)
        return measure_call(
            lambda: read_corpus(dataset, Workers(), atlas_version=3), repeat_count=1
        )

    cold_seconds = measure_read(zip_paths[:-2])
    incremental_seconds = measure_read(zip_paths)
    megabytes = sum(path.stat().st_size for path in store_directory.iterdir()) / 1e6
    yield (
        f"200,000: {cold_seconds:.1f} s; with 5% more: {incremental_seconds / cold_seconds:.1%} "
        f"of that; {megabytes:.0f} MB"
    )


def benchmark_clusters(programs: ProgramDirectories) -> Iterator[str]:
    """Time `cluster` on 10,000 and on 100,000 records."""
    model_path = get_model_path(programs, 100_000)
    if not model_path.exists():
        _train_model(programs, 100_000)
    command = (*MALSIGHT_COMMAND, "cluster", "--input=ember", f"--model={model_path}")
    for record_count in (10_000, 100_000):
        run = measure_process(*command, *_prepare_zips(programs, record_count), core_count=2)
        yield f"{record_count:,}: {run.seconds:.1f} s and {run.peak_megabytes} MB"


def _prepare_zips(programs: ProgramDirectories, record_count: int) -> list[Path]:
    output_directory = programs.typical.with_name("records")
    return generate_record_zips(Path(os.environ["RECORDS"]), output_directory, record_count)


def _train_model(programs: ProgramDirectories, record_count: int) -> tuple[ProcessMeasurement, str]:
    """Return the run of `train`, and its summary."""
    model_path = get_model_path(programs, record_count)
    command = (*MALSIGHT_COMMAND, "train", "--input=ember", "-o", model_path)
    run = measure_process(*command, *_prepare_zips(programs, record_count), core_count=2)
    summary = (
        f"{record_count:,}: {run.seconds:.0f} s, {run.peak_megabytes:,} MB, "
        f"a model of {model_path.stat().st_size / 1e6:.1f} MB"
    )
    return run, summary
