"""The worker processes of a scan: failures, shutdown, and both ways to start them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from builders import LAUNCHERS, create_file, make_zip

import malsight
from malsight.samples import Sample

STORED = Path(__file__).parents[1] / "stored"
SCAN = [sys.executable, "-m", "malsight", "scan", "--format=jsonl", "--jobs=2"]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_worker_that_dies_or_hangs_costs_one_result(model, tmp_path, monkeypatch, jobs):
    for number in range(40):
        create_file(tmp_path / f"{number:02}", LAUNCHERS[0].read_bytes())
    create_file(tmp_path / "40", make_zip({"first": b"x", "07": b"x"}))
    initialize = Sample.__init__

    def initialize_with_faults(sample, *arguments, **options):
        initialize(sample, *arguments, **options)
        if sample.path.endswith("07"):
            os.kill(os.getpid(), signal.SIGKILL)
        if sample.path.endswith("22"):
            time.sleep(600)

    monkeypatch.setattr(Sample, "__init__", initialize_with_faults)
    initial_children = psutil.Process().children()
    results = list(model.scan_many(tmp_path, jobs=jobs, timeout=2))
    names = [os.path.relpath(result.path, tmp_path) for result in results]
    assert names == [*(f"{number:02}" for number in range(40)), "40!first", "40!07"]
    results_by_name = dict(zip(names, results, strict=True))
    errors = {
        name: result.reason for name, result in results_by_name.items() if result.verdict == "error"
    }
    assert list(errors) == ["07", "22", "40!07"]
    assert "died" in errors["07"]
    assert "--timeout" in errors["22"]
    assert set(psutil.Process().children()) <= set(initial_children)


@pytest.mark.parametrize(("ending", "code"), [("interrupt", 130), ("close", 141), ("kill", -9)])
def test_a_scan_ends_quietly_and_leaves_no_process(tmp_path, ending, code):
    path_list = create_file(tmp_path / "list", f"{LAUNCHERS[0]}\n" * 100_000)
    popen_options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "start_new_session": True,
    }
    # Under a background job, the scan would inherit an ignored Ctrl-C.
    popen_options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*SCAN, "--files-from", path_list], **popen_options) as scan:
        scan.stdout.readline()
        assert len(psutil.Process(scan.pid).children()) == 2
        if ending == "interrupt":
            os.killpg(scan.pid, signal.SIGINT)
            scan.stdout.read()
        elif ending == "close":
            scan.stdout.close()
        else:
            scan.kill()
        # The workers share this pipe, so it closes only when they have exited too.
        assert scan.stderr.read() == b""
        assert scan.wait() == code


def test_a_sample_and_a_list_of_paths_from_standard_input(tmp_path):
    def scan_paths(*options, stdin):
        output = subprocess.run([*SCAN, *options], input=stdin, capture_output=True).stdout
        return [json.loads(line)["path"] for line in output.splitlines()]

    unusual_path = str(create_file(tmp_path / "a\nb", "x"))
    assert scan_paths("-", unusual_path, stdin=make_zip({"m": b"x"})) == ["-!m", unusual_path]
    assert scan_paths("--files-from=-", stdin=f"{unusual_path}\0missing\0".encode()) == [
        unusual_path,
        "missing",
    ]
    assert scan_paths("--files-from=-", stdin="\ufeffa\r\n\r\nb\r\n".encode()) == ["a", "b"]


def test_spawned_and_forked_workers_give_the_same_results(model, labels):
    with malsight.Scanner(model, jobs=2, fork=False) as scanner:
        spawned = list(scanner.scan_many(labels.parent))
    assert len(spawned) > 100
    assert spawned == list(model.scan_many(labels.parent, jobs=1))


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_script_needs_no_main_guard(tmp_path, platform):
    script = f"""import sys, types, malsight, malsight.parallel.process as process
process.sys = types.SimpleNamespace(**vars(sys) | {{"platform": "{platform}"}})
print("started", len(list(malsight.load().scan_many(sys.argv[1:]))))"""
    command = [sys.executable, create_file(tmp_path / "bin" / "script.py", script), *LAUNCHERS]
    create_file(tmp_path / "pickle.py", "raise SystemExit('a sample was run')")
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.stdout == f"started {len(LAUNCHERS)}\n"
    assert process.stderr == ""


def test_workers_use_the_callers_directory_and_end_with_its_model(tmp_path, monkeypatch):
    initial_children = psutil.Process().children()
    model = malsight.load()
    for size in (1, 2):
        monkeypatch.chdir(create_file(tmp_path / str(size) / "x", "x" * size).parent)
        assert model.scan("x").size == size
    child_pid = os.fork()
    if child_pid == 0:
        os._exit(model.scan("x").size)
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 2
    assert len(psutil.Process().children()) > len(initial_children)
    del model
    assert set(psutil.Process().children()) <= set(initial_children)


def test_a_score_does_not_depend_on_its_batch(model):
    samples = [Sample(path.read_bytes()) for path in LAUNCHERS] * 9
    for tested_model in (model, malsight.load(), *map(malsight.load, STORED.glob("*.malsight"))):
        images = tested_model.render(samples)
        unbatched = [
            tested_model.predict_probabilities(image[None])[0].tolist() for image in images
        ]
        assert tested_model.predict_probabilities(images).tolist() == unbatched
