"""The HTTP routes, their access control and their limits on uploads."""

import hashlib
import json
import os
import socket
from contextlib import ExitStack

import pytest
from builders import LAUNCHERS, create_file, make_aes_zip, make_tar, make_zip
from services import run_service, wait_until

import malsight
from malsight.errors import MalsightError, Parameter
from malsight.scanning.aggregation import get_severity_key
from malsight.server.messages import format_http_message

PROGRAM = LAUNCHERS[0].read_bytes()
OTHER_PROGRAM = LAUNCHERS[1].read_bytes()
EDGE_CASES = {
    "plain": PROGRAM,
    "empty": b"",
    "text": b"MZ is no program",
    "truncated header": PROGRAM[:300],
    "truncated section": PROGRAM[:50_000],
    "64-bit": OTHER_PROGRAM,
    "zip": make_zip({"a.txt": "x", "b.exe": PROGRAM}),
    "damaged zip": make_zip({"b.exe": PROGRAM})[:5000],
    "undecodable name": make_tar({os.fsdecode(b"caf\xe9.exe"): PROGRAM}),
    "encrypted": PROGRAM + make_aes_zip({"b.exe": PROGRAM}, "secret"),
    "appended": PROGRAM + PROGRAM[:40_000],
}


@pytest.fixture(scope="module")
def client():
    with run_service("--max-upload=4M", "--jobs=2") as client:
        yield client


@pytest.fixture(scope="module")
def builtin_model():
    return malsight.load()


def test_a_body_and_a_form_get_the_same_result_as_the_library(client, builtin_model):
    data = PROGRAM + os.urandom(3 << 20)
    expected = builtin_model.scan(data).to_dict()
    assert client.post("v1/scan", content=data).json() == expected
    assert client.post("v1/explain", content=data).json()["score"] == expected["score"]
    form_result = client.post("v1/scan", files={"file": ("a.exe", data)}).json()
    assert form_result == expected | {"path": "a.exe", "root_path": "a.exe"}


def test_a_path_is_scanned_as_text(client):
    assert client.post("v1/scan", content=str(LAUNCHERS[0])).json()["verdict"] == "unsupported"


def test_information_routes(client, builtin_model):
    assert client.get("v1/model").json()["model"] == builtin_model.name
    assert client.get("healthz").json() == {"status": "ok"}
    assert "POST /v1/explain" in client.get("docs").text


@pytest.mark.parametrize(
    ("route", "request_options", "expected_status"),
    [
        ("v1/scan", {"headers": {"Origin": "https://example.org"}}, 403),
        ("v1/scan", {"headers": {"Origin": "null"}}, 403),
        ("v1/scan", {"headers": {"Sec-Fetch-Site": "same-site"}}, 403),
        ("v1/scan", {"headers": {"Host": "example.org"}}, 403),
        ("v1/scan", {"headers": {"Content-Type": "multipart/form-data"}}, 400),
        ("v1/scan", {"files": [("file", b"a"), ("file", b"b")]}, 400),
        ("v1/scan?fpr=7", {}, 422),
        ("v1/scan?fpr=5e-324", {}, 422),
        ("v1/explain", {"content": b"text", "params": {"sha256": "0" * 64}}, 422),
    ],
)
def test_an_invalid_request_is_rejected(client, route, request_options, expected_status):
    assert client.post(route, **request_options).status_code == expected_status


def test_an_oversized_body_is_rejected_before_it_is_read(client):
    with client.send_upload_headers(5 << 20) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_oversized_chunked_body_is_rejected_with_the_name_of_its_limit(client):
    response = client.post("v1/scan", content=iter([bytes(1 << 20)] * 5))
    assert response.status_code == 413
    assert "the service's --max-upload" in response.json()["detail"]


def test_an_error_names_the_query_parameter(client):
    detail = client.post("v1/scan?fpr=1e-9", content=PROGRAM).json()["detail"]
    assert "?fpr=1e-09" in detail
    assert "--fpr" not in detail


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("input", "picture"), "?input=picture"),
        (Parameter("password"), "the X-Password header"),
        (Parameter("max_size"), "the service's --max-size"),
    ],
)
def test_a_message_translates_parameters_but_not_text(parameter, expected):
    error = MalsightError("a --password.zip: ", parameter)
    assert format_http_message(error) == f"a --password.zip: {expected}"


def test_overload_is_rejected_until_it_ends(client):
    def get_scan_status():
        return client.post("v1/scan", content=b"x").status_code

    with ExitStack() as stack:
        for _ in range(80):
            stack.enter_context(client.send_upload_headers(10))
        wait_until(lambda: get_scan_status() == 503)
        assert client.get("healthz").status_code == 200
    wait_until(lambda: get_scan_status() == 200)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_every_interface_gives_the_same_result(cli, client, builtin_model, tmp_path, name):
    data = EDGE_CASES[name]
    path = str(create_file(tmp_path / name, data))
    all_results = list(builtin_model.scan_many(path))
    lines = cli("scan", path, "--format=jsonl").out.splitlines()
    assert [json.loads(line) for line in lines] == [result.to_dict() for result in all_results]

    expected = builtin_model.scan(path).to_dict()
    assert client.post("v1/scan", content=data, params={"name": path}).json() == expected
    assert builtin_model.scan(data).to_dict() | {"path": path, "root_path": path} == expected
    worst_result = min(all_results, key=get_severity_key)
    assert expected["verdict"] == worst_result.verdict
    assert expected["score"] == worst_result.score


def test_an_address_other_than_loopback_requires_a_token(cli, monkeypatch):
    monkeypatch.delenv("MALSIGHT_TOKEN", raising=False)
    monkeypatch.delattr(socket, "create_server")
    outcome = cli("serve", "--host", "0.0.0.0")
    assert outcome.code == 2
    assert "needs a token" in outcome.err


def test_member_routes_use_the_password_header(client):
    data = make_aes_zip({"a.txt": "notes", "d/b.exe": PROGRAM + OTHER_PROGRAM}, "sé cret")
    assert client.post("v1/results", content=data).json()["verdict"] == "error"

    def post_archive(route, **params):
        headers = {"X-Password": "s%C3%A9%20cret"}
        return client.post(route, params=params, content=data, headers=headers)

    tree = post_archive("v1/results", name="z").json()
    program_result, text_result = tree["members"]
    assert tree["type"] == "archive"
    assert text_result["path"] == "z!a.txt"
    assert len(program_result["members"]) == 1

    embedded_sha256 = program_result["members"][0]["sha256"]
    assert post_archive("v1/bytes", sha256=embedded_sha256).content == OTHER_PROGRAM
    assert post_archive("v1/explain", sha256=embedded_sha256).json()["features"]
    text_details = post_archive("v1/member", sha256=text_result["sha256"]).json()
    assert text_details["identity"]["md5"] == hashlib.md5(b"notes").hexdigest()
    assert "byteplot" in text_details
    assert post_archive("v1/bytes", sha256="0" * 64).status_code == 422
