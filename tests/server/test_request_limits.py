"""A request's work is bounded in time and memory, and stops when its client disconnects."""

import bz2
import hashlib
import io
import re
import socket
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from builders import LAUNCHERS, create_file, make_tar, make_zip
from clamd_client import connect_clamd, encode_instream, read_until_closed, send_command
from services import run_service, wait_until

PROGRAM = LAUNCHERS[0].read_bytes()
DENIED = b"a denied script"
# Well below the time that a slow archive takes to scan.
CANCELLATION_TIMEOUT = 15


@pytest.fixture(scope="module")
def slow_member():
    """A few hundred bytes that take about a second to decompress and hash."""
    return bz2.compress(bytes(10 << 20)) * 20


@pytest.fixture(scope="module")
def slow_archive(slow_member):
    members = {str(index): slow_member for index in range(60)}
    return make_tar({"denied": DENIED, **members})


@pytest.fixture(scope="module")
def unix_client(tmp_path_factory):
    with run_service(f"--clamd={tmp_path_factory.mktemp('clamd')}/s", "--jobs=2") as client:
        yield client


@pytest.fixture(scope="module")
def tcp_client():
    with run_service("--clamd=:0", "--jobs=2") as client:
        yield client


def find_busy_workers(client):
    """Return the workers that use CPU time during the next 0.3 s."""
    workers = psutil.Process(client.pid).children()
    try:
        start_times = [sum(worker.cpu_times()[:2]) for worker in workers]
        time.sleep(0.3)
        end_times = [sum(worker.cpu_times()[:2]) for worker in workers]
    except psutil.NoSuchProcess:  # A worker is being replaced.
        return workers
    samples = zip(workers, start_times, end_times, strict=True)
    return [worker for worker, start_time, end_time in samples if end_time > start_time]


def wait_for_busy_workers(client, worker_count):
    wait_until(lambda: len(find_busy_workers(client)) == worker_count, CANCELLATION_TIMEOUT)


def test_a_slow_upload_blocks_no_other_and_is_cancelled_on_disconnect(tcp_client, slow_archive):
    with tcp_client.send_upload_headers(len(slow_archive)) as connection:
        connection.sendall(slow_archive)
        assert tcp_client.post("v1/scan", content=PROGRAM).json()["verdict"] == "undetected"
        (worker,) = find_busy_workers(tcp_client)
    worker.wait(10)
    wait_for_busy_workers(tcp_client, 0)


@pytest.mark.parametrize(
    "command",
    ["INSTREAM", "FILDES", "SCAN", "CONTSCAN", "MULTISCAN", "ALLMATCHSCAN", "IDSESSION", "END"],
)
def test_an_abandoned_clamd_command_is_cancelled(unix_client, slow_archive, tmp_path, command):
    path = create_file(tmp_path / "slow.tar", slow_archive)
    scan_command = b"zSCAN %b\0" % bytes(path)
    messages = {
        "INSTREAM": encode_instream(slow_archive),
        "FILDES": b"zFILDES\0",
        # More commands than the server reads ahead.
        "IDSESSION": b"zIDSESSION\0" + scan_command * 12,
        "END": b"zIDSESSION\0" + scan_command + b"zEND\0",
    }
    with connect_clamd(unix_client.clamd_address) as connection, path.open("rb") as file:
        connection.sendall(messages.get(command, f"z{command} {path}\0".encode()))
        if command == "FILDES":
            socket.send_fds(connection, [b"\0"], [file.fileno()])
        wait_until(lambda: find_busy_workers(unix_client))
    wait_for_busy_workers(unix_client, 0)
    assert "malsight_uploads 0.0" in unix_client.get("metrics").text


@pytest.mark.parametrize("prefix", [b"", b"zIDSESSION\0"])
def test_a_scan_is_cancelled_when_its_tcp_client_stops_waiting(tcp_client, slow_archive, prefix):
    with connect_clamd(tcp_client.clamd_address) as connection:
        connection.sendall(prefix + encode_instream(slow_archive))
        time.sleep(1)
        assert find_busy_workers(tcp_client)
    wait_for_busy_workers(tcp_client, 0)
    assert "malsight_uploads 0.0" in tcp_client.get("metrics").text


@pytest.mark.parametrize("address", ["{directory}/s", "127.0.0.1:0"])
def test_clients_that_close_at_once_do_not_block_the_next(slow_archive, tmp_path_factory, address):
    address = address.format(directory=tmp_path_factory.mktemp("clamd"))
    with run_service(f"--clamd={address}", "--jobs=2", "--request-timeout=6") as client:
        for _ in range(2):
            with connect_clamd(client.clamd_address) as connection:
                connection.sendall(encode_instream(slow_archive))
        time.sleep(0.5)
        assert send_command(client.clamd_address, encode_instream(PROGRAM)) == b"stream: OK\0"
        # The worker was freed by a cancellation, and not by the request timeout.
        assert 'verdict="error"' not in client.get("metrics").text


@pytest.mark.parametrize("client_fixture", ["unix_client", "tcp_client"])
def test_a_half_closed_connection_gets_its_reply(request, client_fixture, slow_member):
    client = request.getfixturevalue(client_fixture)
    with connect_clamd(client.clamd_address) as connection:
        connection.sendall(encode_instream(slow_member))
        connection.shutdown(socket.SHUT_WR)
        assert read_until_closed(connection) == b"stream: OK\0"


def test_a_preempted_half_closed_connection_gets_an_error(slow_archive):
    with (
        run_service("--clamd=:0", "--jobs=1") as client,
        connect_clamd(client.clamd_address) as connection,
    ):
        connection.sendall(encode_instream(slow_archive))
        connection.shutdown(socket.SHUT_WR)
        wait_for_busy_workers(client, 1)
        assert b"idle 0 max 1" in send_command(client.clamd_address, b"zSTATS\0")
        assert client.post("v1/scan", content=PROGRAM).json()["verdict"] == "undetected"
        assert re.fullmatch(rb"stream: cancelled.* ERROR\0", read_until_closed(connection))


def test_a_sample_times_out(slow_member):
    with run_service("--timeout=0.2", "--request-timeout=60", "--jobs=1") as client:
        assert "0.2 seconds" in client.post("v1/scan", content=slow_member).json()["reason"]
        assert "0.2 seconds" in client.post("v1/explain", content=slow_member).json()["detail"]


def test_a_request_times_out_and_keeps_its_detections(slow_archive, tmp_path):
    deny_path = create_file(tmp_path / "deny", hashlib.sha256(DENIED).hexdigest())
    undetected_archive = slow_archive.replace(DENIED, DENIED.upper())
    with run_service(
        "--request-timeout=1.5", f"--deny={deny_path}", "--clamd=:0", "--jobs=1"
    ) as client:
        result = client.post("v1/scan", content=undetected_archive).json()
        assert result["verdict"] == "error"
        assert "1.5 seconds (--request-timeout)" in result["reason"]
        detail = client.post("v1/explain", content=undetected_archive).json()["detail"]
        assert "1.5 seconds (the service's --request-timeout)" in detail
        reply = send_command(client.clamd_address, encode_instream(slow_archive))
        assert reply == b"stream: Malsight.Denied FOUND\0"


def test_the_request_timeout_defaults_to_five_sample_timeouts(slow_archive):
    with run_service("--timeout=0.4", "--jobs=1") as client:
        response = client.post("v1/results", content=slow_archive)
    assert "2 seconds (--request-timeout)" in response.text


def test_the_member_size_limit_is_an_option_of_serve():
    with run_service("--max-size=50K", "--jobs=1") as client:
        result = client.post("v1/scan", content=make_zip({"a.exe": PROGRAM})).json()
    assert "51,200 bytes (--max-size)" in result["reason"]


def get_peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) << 10


@pytest.mark.parametrize("route", ["v1/scan", "v1/results"])
def test_a_long_name_above_many_members_keeps_the_main_process_small(unix_client, route):
    inner_zip = make_zip({str(index): b"" for index in range(25_000)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("n" * 60_000, inner_zip)
    response = unix_client.post(route, content=buffer.getvalue(), timeout=120)
    assert response.status_code == 200
    assert get_peak_memory(unix_client.pid) < 300 << 20
