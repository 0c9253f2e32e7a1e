"""Idle and stalled connections time out, and cannot starve other clients."""

import hashlib
import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from clamd_client import connect_clamd, read_until_closed, send_command
from services import run_service, wait_until

HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
PARTIAL_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: loc"
UPLOAD_HEADERS = b"POST /v1/scan HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n"


@pytest.fixture(scope="module")
def short_timeout_client():
    with run_service("--timeout=2", "--clamd=:0", "--jobs=1") as client:
        yield client


@pytest.fixture(scope="module")
def low_limit_client():
    with run_service("--clamd=:0", "--jobs=2", max_descriptor_count=128) as client:
        yield client


def open_connection(client, interface):
    if interface == "http":
        return client.open_socket()
    return connect_clamd(client.clamd_address)


def test_idle_connections_time_out(short_timeout_client):
    cases = [
        ("http", b""),
        ("http", PARTIAL_REQUEST),
        ("http", HEALTH_REQUEST + PARTIAL_REQUEST),
        ("http", b"POST /missing HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"),
        ("clamd", b""),
        ("clamd", b"zPI"),
        ("clamd", b"zINSTREAM\0\0\0"),
    ]
    with ExitStack() as stack:
        connections = []
        for interface, message in cases:
            connection = stack.enter_context(open_connection(short_timeout_client, interface))
            connection.sendall(message)
            connections.append(connection)
        for connection in connections:
            connection.settimeout(10)
            read_until_closed(connection)
            assert connection.recv(1) == b""


@pytest.mark.parametrize(("interface", "prefix"), [("http", PARTIAL_REQUEST), ("clamd", b"zPING")])
def test_a_trickle_of_bytes_does_not_extend_the_timeout(short_timeout_client, interface, prefix):
    def send_trickle(connection):
        for _ in range(100):
            connection.sendall(b"x")
            time.sleep(0.1)

    with open_connection(short_timeout_client, interface) as connection:
        connection.sendall(prefix)
        with pytest.raises(ConnectionError):
            send_trickle(connection)


def test_requests_keep_a_connection_open_past_the_timeout(short_timeout_client):
    with short_timeout_client.open_socket() as connection:
        for _ in range(6):
            connection.sendall(HEALTH_REQUEST)
            time.sleep(0.5)
        assert read_until_closed(connection).count(b"HTTP/1.1 200") == 6


def test_a_client_that_does_not_read_its_response_is_disconnected(short_timeout_client):
    data = bytes(range(256)) * (1 << 16)
    route = f"/v1/bytes?sha256={hashlib.sha256(data).hexdigest()}"
    headers = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    process = psutil.Process(short_timeout_client.pid)
    with short_timeout_client.open_socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sendall(headers.encode() + data)
        assert connection.recv(12) == b"HTTP/1.1 200"
        address = connection.getsockname()
        wait_until(lambda: address not in [peer.raddr for peer in process.net_connections()], 15)


def test_a_stalled_upload_reserves_no_memory_and_times_out(short_timeout_client):
    client = short_timeout_client
    with ExitStack() as stack:
        connections = [stack.enter_context(client.send_upload_headers(200 << 20)) for _ in range(8)]
        for connection in connections:
            connection.sendall(b"MZ")
        assert client.post("v1/scan", content=b"text").status_code == 200
        assert connections[0].recv(12) == b"HTTP/1.1 408"


def test_endless_headers_are_rejected(low_limit_client):
    with low_limit_client.open_socket() as connection:
        with suppress(ConnectionError):
            connection.sendall(PARTIAL_REQUEST + b"x" * (2 << 20))
        connection.settimeout(10)
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        ("http", b""),
        ("http", PARTIAL_REQUEST),
        ("http", UPLOAD_HEADERS),
        ("clamd", b""),
        ("clamd", b"zIDSESSION\0"),
        ("clamd", b"zINSTREAM\0"),
    ],
)
def test_health_checks_work_with_more_connections_than_descriptors(
    low_limit_client, interface, message
):
    with ExitStack() as stack:
        for _ in range(130):
            stack.enter_context(open_connection(low_limit_client, interface)).sendall(message)
        time.sleep(0.3)
        # Both limits are well below the idle timeout of 20 s.
        with low_limit_client.open_socket() as connection:
            connection.settimeout(8)
            connection.sendall(HEALTH_REQUEST)
            assert connection.recv(12) == b"HTTP/1.1 200"
        with connect_clamd(low_limit_client.clamd_address) as connection:
            connection.settimeout(8)
            connection.sendall(b"zPING\0")
            assert connection.recv(5) == b"PONG\0"


def test_idle_connections_leave_descriptors_for_a_reload_and_a_scan(low_limit_client):
    with ExitStack() as stack:
        for _ in range(130):
            stack.enter_context(low_limit_client.open_socket())
        assert send_command(low_limit_client.clamd_address, b"zRELOAD\0") == b"RELOADING\0"
        assert "Reloaded" in low_limit_client.process.stderr.readline()
        assert low_limit_client.post("v1/scan", content=b"text").json()["verdict"] == "unsupported"


def test_a_burst_of_requests_over_the_connection_limit_is_served(low_limit_client):
    with ExitStack() as stack:
        connections = []
        for _ in range(200):
            connection = stack.enter_context(connect_clamd(low_limit_client.clamd_address))
            connection.sendall(b"zPING\0")
            connections.append(connection)
        replies = [connection.recv(5) for connection in connections]
    assert replies == [b"PONG\0"] * 200
