"""Scans over clamd's protocol, with raw sockets and with real clients."""

import grp
import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import clamd
import pytest
from builders import (
    LAUNCHERS,
    create_file,
    make_aes_zip,
    make_class_bytes,
    make_eicar,
    make_pe,
    make_zip,
)
from clamd_client import connect_clamd, encode_instream, send_command
from services import run_service

MALICIOUS = make_pe(make_class_bytes("beta", 900))
BENIGN = make_pe(make_class_bytes("benign", 900))
DENIED = b"a denied script"
DENIED_SHA256 = hashlib.sha256(DENIED).hexdigest()
ENCRYPTED_ZIP = make_aes_zip({"OK: FOUND\n": BENIGN}, "unknown")


@pytest.fixture(scope="module")
def address(model_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clamd")
    deny_path = create_file(directory / "deny", DENIED_SHA256)
    options = [f"--model={model_file}", f"--deny={deny_path}", "--max-upload=1M", "--jobs=2"]
    with run_service(f"--clamd={directory}/s", *options) as client:
        yield client.clamd_address


@pytest.fixture
def sample_directory(tmp_path):
    directory = tmp_path / "samples"
    create_file(directory / "a", BENIGN)
    create_file(directory / "b", MALICIOUS)
    create_file(directory / "c", ENCRYPTED_ZIP)
    create_file(directory / "d", make_zip({"x": MALICIOUS, "y": DENIED}))
    create_file(directory / "e", "")
    os.mkfifo(directory / "pipe")
    return directory


def scan_path(address, command, path):
    """Return the file name and the last word of each reply."""
    replies = send_command(address, f"n{command} {path}\n".encode()).decode().splitlines()
    return [(Path(reply.partition(": ")[0]).name, reply.split()[-1]) for reply in replies]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (b"zPING\0", b"PONG\0"),
        (b"nPING\n", b"PONG\n"),
        (b"PING", b"PONG\n"),
        (b"zSHUTDOWN\0", b"COMMAND UNAVAILABLE ERROR\0"),
        (b"POST / HTTP/1.1\r\n", b"UNKNOWN COMMAND\n"),
        pytest.param(b"z" + b"x" * 9000, b"UNKNOWN COMMAND\0", id="oversized"),
    ],
)
def test_a_reply_is_terminated_like_its_command(address, message, expected):
    assert send_command(address, message) == expected


def test_a_unix_socket_is_private_by_default(address):
    assert Path(address).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        pytest.param(BENIGN, b"stream: OK", id="benign"),
        pytest.param(b"", b"stream: OK", id="empty"),
        pytest.param(b"plain text", b"stream: OK", id="unsupported"),
        pytest.param(MALICIOUS, b"stream: Malsight.Malware.beta FOUND", id="malicious"),
        pytest.param(DENIED, b"stream: Malsight.Denied FOUND", id="denied"),
        pytest.param(make_eicar(), b"stream: Malsight.Eicar-Test-Signature FOUND", id="eicar"),
        pytest.param(bytes(5 << 20), b"INSTREAM size limit exceeded. ERROR", id="oversized"),
    ],
)
def test_instream_replies(address, data, expected):
    assert send_command(address, encode_instream(data)) == expected + b"\0"


def test_an_oversized_chunk_is_rejected_before_it_is_sent(address):
    reply = send_command(address, b"zINSTREAM\0" + (2 << 20).to_bytes(4))
    assert reply == b"INSTREAM size limit exceeded. ERROR\0"


@pytest.mark.parametrize(
    "data",
    [ENCRYPTED_ZIP, b"\x04\x22\x4d\x18" + bytes(99), BENIGN[:600]],
    ids=["encrypted", "unopened", "truncated"],
)
def test_an_unexamined_file_is_an_unambiguous_error(address, data):
    reply = send_command(address, encode_instream(data))
    assert reply.endswith(b" ERROR\0")
    assert reply.count(b":") == 1
    assert b"OK" not in reply
    assert b"FOUND" not in reply
    assert b"\n" not in reply


def test_a_session_numbers_its_replies(address):
    commands = [encode_instream(MALICIOUS), b"zPING\0", *[encode_instream(BENIGN)] * 20]
    output = send_command(address, b"zIDSESSION\0" + b"".join(commands) + b"zEND\0")
    replies = dict(line.split(b": ", 1) for line in output.split(b"\0")[:-1])
    assert len(replies) == 22
    assert replies[b"1"].endswith(b"FOUND")
    assert replies[b"2"] == b"PONG"
    assert replies[b"22"] == b"stream: OK"


def test_a_session_rejects_reload(address):
    assert b"1: Command invalid" in send_command(address, b"zIDSESSION\0zRELOAD\0")


@pytest.mark.parametrize(
    ("command", "name", "expected"),
    [
        ("SCAN", "", [("b", "FOUND")]),
        ("CONTSCAN", "", [("b", "FOUND"), ("c", "ERROR"), ("d", "FOUND")]),
        ("MULTISCAN", "", [("b", "FOUND"), ("c", "ERROR"), ("d", "FOUND")]),
        ("ALLMATCHSCAN", "d", [("d", "FOUND"), ("d", "FOUND")]),
        ("SCAN", "a", [("a", "OK")]),
        ("SCAN", "missing", [("missing", "ERROR")]),
    ],
)
def test_path_commands(address, sample_directory, command, name, expected):
    assert scan_path(address, command, sample_directory / name) == expected


@pytest.mark.parametrize("path", ["a", "file:///a"])
def test_a_path_must_be_absolute(address, path):
    assert scan_path(address, "SCAN", path) == [("a", "ERROR")]


def test_the_python_client(address, sample_directory):
    client = clamd.ClamdUnixSocket(address)
    malicious_path = str(sample_directory / "b")
    assert client.ping() == "PONG"
    assert client.instream(io.BytesIO(BENIGN)) == {"stream": ("OK", None)}
    assert client.scan(malicious_path) == {malicious_path: ("FOUND", "Malsight.Malware.beta")}


@pytest.mark.skipif(not shutil.which("clamdscan"), reason="needs clamdscan")
@pytest.mark.parametrize(
    "options", ["", "--stream", "--fdpass", "--fdpass --multiscan", "--stream --multiscan"]
)
def test_clamdscan(address, sample_directory, tmp_path, options):
    config_path = create_file(tmp_path / "clamd.conf", f"LocalSocket {address}\n")

    def run_clamdscan(path):
        command = ["clamdscan", "-c", config_path, *options.split(), path]
        return subprocess.run(command, capture_output=True, text=True)

    assert run_clamdscan(sample_directory / "a").returncode == 0
    assert run_clamdscan(sample_directory / "b").returncode == 1
    assert run_clamdscan(sample_directory / "c").returncode == 2
    directory_scan = run_clamdscan(sample_directory)
    assert directory_scan.returncode == 1
    assert f"{sample_directory}/b: Malsight.Malware.beta FOUND" in directory_scan.stdout
    assert "Infected files: 2" in directory_scan.stdout


def test_tcp_binds_loopback_and_accepts_no_path():
    with run_service("--clamd=:0", "--jobs=1") as client:
        address = client.clamd_address
        assert address.startswith("127.0.0.1:")
        assert send_command(address, encode_instream(LAUNCHERS[0].read_bytes())) == b"stream: OK\0"
        assert b"UNAVAILABLE" in send_command(address, b"zSCAN " + bytes(LAUNCHERS[0]) + b"\0")
        assert b"SCAN" not in send_command(address, b"zVERSIONCOMMANDS\0")


def test_the_socket_does_not_replace_a_regular_file(cli, tmp_path):
    path = create_file(tmp_path / "notes", "text")
    outcome = cli("serve", "--port=0", "--clamd", path)
    assert outcome.code == 2
    assert "not a socket" in outcome.err
    assert path.read_text() == "text"


def test_the_socket_does_not_replace_a_running_service(cli, address):
    outcome = cli("serve", "--port=0", "--clamd", address)
    assert outcome.code == 2
    assert "another service" in outcome.err
    assert Path(address).exists()


def scan_until_denied(address):
    replies = []
    for _ in range(20_000):
        replies.append(send_command(address, encode_instream(DENIED)))
        if b"FOUND" in replies[-1]:
            break
    return replies


def test_a_reload_and_a_shutdown_drop_no_request(tmp_path):
    deny_path = create_file(tmp_path / "deny", "")
    log_path = tmp_path / "log"
    options = [
        f"--clamd={tmp_path}/s",
        f"--clamd-group={grp.getgrgid(os.getgid()).gr_name}",
        f"--deny={deny_path}",
        f"--log={log_path}",
        "--jobs=2",
    ]
    with run_service(*options, allow_writes=True) as client, ThreadPoolExecutor(4) as executor:
        address = client.clamd_address
        assert Path(address).stat().st_mode & 0o777 == 0o660
        replies_by_client = executor.map(scan_until_denied, [address] * 4)

        create_file(deny_path, "no hash")
        client.process.send_signal(signal.SIGHUP)
        assert "nothing has changed" in client.process.stderr.readline()

        create_file(deny_path, DENIED_SHA256)
        assert send_command(address, b"zRELOAD\0") == b"RELOADING\0"
        replies = [reply for client_replies in replies_by_client for reply in client_replies]
        assert set(replies) == {b"stream: OK\0", b"stream: Malsight.Denied FOUND\0"}
        assert "Reloaded" in client.process.stderr.readline()
        metrics = client.get("metrics").text
        assert 'malsight_scans_total{interface="clamd",verdict="malicious"} 4.0' in metrics

        message = encode_instream(DENIED)
        with connect_clamd(address) as slow_connection, connect_clamd(address) as idle_connection:
            idle_connection.sendall(b"zIDSESSION\0")
            slow_connection.sendall(message[:-6])
            time.sleep(0.2)
            client.process.terminate()
            time.sleep(0.7)
            slow_connection.sendall(message[-6:])
            assert slow_connection.recv(99).endswith(b"FOUND\0")
            assert client.process.wait(20) == 0
        assert not Path(address).exists()
    records = [json.loads(line) for line in log_path.read_text().splitlines()]
    assert len(records) == len(replies) + 1
