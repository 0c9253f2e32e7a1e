"""clamd's monitoring commands, in the formats that ClamAV's clients parse, and reloads."""

import hashlib
import os
import re
import signal
import time

import pytest
from builders import create_file
from clamd_client import encode_instream, send_command
from services import run_service

import malsight

DENIED = b"a denied script"
DENIED_SHA256 = hashlib.sha256(DENIED).hexdigest()
DENIED_REPLY = b"stream: Malsight.Denied FOUND\0"
VERSION_REPLY = re.compile(r"ClamAV \d+\.\d+\.\d+(?P<suffix>-[\w.-]+)/(?P<number>\d+)/(?P<date>.+)")
STATS_REPLY = re.compile(
    r"POOLS: 1\n\n"
    r"STATE: VALID PRIMARY\n"
    r"THREADS: live 1  idle 1 max 1 idle-timeout \d+\n"
    r"QUEUE: 0 items\n"
    r"\tSTATS \d+\.\d{6} \n\n"
    r"MEMSTATS: heap (?P<heap>[\d.]+)M mmap [\d.]+M used [\d.]+M free [\d.]+M "
    r"releasable [\d.]+M pools 1 pools_used [\d.]+M pools_total [\d.]+M\n"
    r"END\0"
)


@pytest.fixture(scope="module")
def deny_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lists")
    return [
        create_file(directory / "first", DENIED_SHA256),
        create_file(directory / "second", "0" * 64),
    ]


@pytest.fixture(scope="module")
def client(deny_paths):
    with run_service(
        "--clamd=:0", "--jobs=1", *(f"--deny={path}" for path in deny_paths)
    ) as client:
        yield client


def get_version(client):
    reply = send_command(client.clamd_address, b"nVERSION\n").decode()
    version = VERSION_REPLY.fullmatch(reply.removesuffix("\n"))
    assert version, reply
    return version


def test_version_has_clamavs_format_and_names_malsight(client):
    version = get_version(client)
    assert version["suffix"] == f"-malsight-{malsight.__version__}"
    assert int(version["number"]) < 2**31
    assert time.strptime(version["date"], "%a %b %d %H:%M:%S %Y")


def test_versioncommands_starts_with_the_version(client):
    reply = send_command(client.clamd_address, b"nVERSIONCOMMANDS\n").decode()
    version, _, commands = reply.partition("| COMMANDS: ")
    assert version == get_version(client)[0]
    assert {"PING", "IDSESSION", "INSTREAM", "SELFCHECK"} <= set(commands.split())


def test_stats_has_clamavs_format(client):
    reply = send_command(client.clamd_address, b"zSTATS\0").decode()
    stats = STATS_REPLY.fullmatch(reply)
    assert stats, reply
    assert 20 < float(stats["heap"]) < 2000


def test_a_session_numbers_its_monitoring_replies(client):
    output = send_command(client.clamd_address, b"zIDSESSION\0zVERSION\0zSTATS\0zEND\0").decode()
    version_reply, stats_reply, _ = output.split("\0")
    assert version_reply == f"1: {get_version(client)[0]}"
    assert STATS_REPLY.fullmatch(stats_reply.removeprefix("2: ") + "\0")


def test_selfcheck_reloads_only_after_a_change(client, deny_paths):
    address = client.clamd_address
    previous_number = get_version(client)["number"]
    assert send_command(address, b"zSELFCHECK\0") == b"DBUPTODATE\0"

    create_file(deny_paths[1], hashlib.sha256(b"newly denied").hexdigest())
    modification_time = int(time.time()) + 3600
    os.utime(deny_paths[1], (modification_time, modification_time))
    assert send_command(address, b"zSELFCHECK\0") == b"RELOADING\0"
    assert "Reloaded" in client.process.stderr.readline()
    assert send_command(address, b"zSELFCHECK\0") == b"DBUPTODATE\0"
    assert send_command(address, encode_instream(b"newly denied")) == DENIED_REPLY
    assert get_version(client)["number"] != previous_number
    assert get_version(client)["date"] == time.ctime(modification_time)


@pytest.mark.parametrize("content", ["", "# Only a header was downloaded.\n"])
def test_a_deny_list_that_has_become_empty_is_not_reloaded(client, deny_paths, content):
    create_file(deny_paths[0], content)
    client.process.send_signal(signal.SIGHUP)
    message = client.process.stderr.readline()
    reply = send_command(client.clamd_address, encode_instream(DENIED))

    create_file(deny_paths[0], DENIED_SHA256)
    client.process.send_signal(signal.SIGHUP)
    assert "Reloaded" in client.process.stderr.readline()
    assert reply == DENIED_REPLY
    assert "nothing has changed" in message
    assert str(deny_paths[0]) in message
    assert 'malsight_reloads_total{outcome="failed"}' in client.get("metrics").text
