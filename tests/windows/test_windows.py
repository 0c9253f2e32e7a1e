"""What differs on Windows. `make test-windows` runs these under Wine."""

import bz2
import json
import re
import socket
import subprocess
import sys
import urllib.request

import pytest
from builders import LAUNCHERS, create_class_directories, create_file, make_tar, make_zip

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
COMMAND = [sys.executable, "-m", "malsight"]
PROGRAM = LAUNCHERS[0].read_bytes()


def run_command(*arguments):
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, stdin=subprocess.DEVNULL
    )
    return process.returncode, process.stdout.decode(), process.stderr.decode()


def test_wildcards_cyrillic_names_archives_and_exclusions(tmp_path):
    for name in ("привет.exe", "b[1].exe", "sub/skip/c.exe"):
        create_file(tmp_path / name, PROGRAM)
    create_file(tmp_path / "sub/a.tar.gz", make_tar({"a.zip": make_zip({"x.exe": PROGRAM})}, "gz"))
    code, out, err = run_command("scan", tmp_path / "*.exe")
    assert code == 0, err
    assert "привет.exe" in out, err
    assert "b[1].exe" in out, err
    code, out, err = run_command("scan", tmp_path, "--exclude", "sub/skip", "--format=csv")
    assert code == 0, err
    assert "c.exe" not in out
    assert "a.zip!x.exe" in out
    assert "\r\r" not in out


def test_a_closed_pipe_is_not_a_failure():
    arguments = [*COMMAND, "scan", *LAUNCHERS]
    with subprocess.Popen(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 141


def test_explain_gives_features(tmp_path):
    code, out, err = run_command(
        "explain", LAUNCHERS[0], "--format=json", "-o", tmp_path / "why.html"
    )
    assert code == 0, err
    assert json.loads(out)["features"], err


def test_a_timeout(tmp_path):
    slow = make_tar({"a": bz2.compress(bytes(50 << 20)) * 30})
    code, out, _ = run_command(
        "scan", create_file(tmp_path / "slow", slow), LAUNCHERS[0], "--timeout=1"
    )
    assert code == 2
    assert "limit of 1 seconds" in out
    assert "undetected" in out


def test_a_trained_model_scans(tmp_path, monkeypatch):
    monkeypatch.setenv("MALSIGHT_CACHE", str(tmp_path / "cache"))
    data = create_class_directories(tmp_path / "data")
    code, _, err = run_command(
        "train", data, "-o", tmp_path / "m", "--quick", "--store", tmp_path / "store"
    )
    assert code == 0, err
    assert run_command("scan", data / "alpha", "--model", tmp_path / "m")[0] == 1


def test_serve_answers_http_and_clamd():
    arguments = [*COMMAND, "serve", "--port=0", "--clamd=127.0.0.1:0", "--jobs=1"]
    with subprocess.Popen(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            http_port, clamd_port = (
                re.search(rb"\d:(\d+)", process.stderr.readline())[1].decode() for _ in range(2)
            )
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert (
                json.load(opener.open(f"http://127.0.0.1:{http_port}/v1/scan", PROGRAM))["verdict"]
                == "undetected"
            )
            with socket.create_connection(("127.0.0.1", int(clamd_port)), 30) as connection:
                connection.sendall(b"zINSTREAM\0" + len(PROGRAM).to_bytes(4) + PROGRAM + bytes(4))
                assert connection.recv(99) == b"stream: OK\0"
        finally:
            process.kill()
