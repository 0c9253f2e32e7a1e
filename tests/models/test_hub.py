"""Downloads, from a server on loopback that answers as the Hugging Face Hub does."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from builders import create_file
from huggingface_hub import constants
from lightgbm_models import SCORES_BY_TYPE, format_stump, make_typed_file

import malsight
from malsight import ModelError
from malsight.models import BUILTIN_MODEL_PATH, ember2024, hub

REVISION = "e5b945dd90e1a1a1ec0cc07b3a17b52e9ba2d0c2"
PUBLISHED_PREFIX = f"/joyce8/EMBER2024-benchmark-models/resolve/{REVISION}/"
STUMPS = {
    f"EMBER2024_{file_type.upper()}.model": format_stump(scores)
    for file_type, scores in SCORES_BY_TYPE.items()
}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        data = self.server.files.get(self.path)
        self.send_response(404 if data is None else 200)
        self.send_header("Content-Length", str(len(data or b"")))
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", self.server.etag or hashlib.sha256(data or b"").hexdigest())
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *arguments):
        pass


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """The server, with stand-ins for the published files, whose hashes are the pinned ones."""
    published_models = [
        model._replace(sha256=hashlib.sha256(STUMPS[model.hub_file.filename]).hexdigest())
        for model in ember2024.PUBLISHED_MODELS
    ]
    monkeypatch.setattr(ember2024, "PUBLISHED_MODELS", published_models)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {PUBLISHED_PREFIX + name: data for name, data in STUMPS.items()}
        server.requests = []
        server.etag = None
        set_endpoint(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def published_directory(cache_directory):
    return cache_directory / "models" / "joyce8" / "EMBER2024-benchmark-models" / REVISION


def test_published_models_are_downloaded_once(cli, server, tmp_path, published_directory):
    for file_type in SCORES_BY_TYPE:
        create_file(tmp_path / "files" / file_type, make_typed_file(file_type, is_large=True))
    arguments = ("scan", tmp_path / "files", "--model", "ember2024", "--format", "jsonl")
    first = cli(*arguments)
    assert [path for method, path in server.requests if method == "GET"] == list(server.files)
    assert {path.name for path in published_directory.iterdir()} == set(STUMPS)
    results = {result["type"]: result for result in map(json.loads, first.out.splitlines())}
    for file_type, threshold in {"pe": 0.58, "elf": 0.5, "pdf": 0.5}.items():
        assert results[file_type]["model"].startswith(f"ember2024-{file_type}-")
        assert results[file_type]["score"] == pytest.approx(SCORES_BY_TYPE[file_type][1])
        assert results[file_type]["threshold"] == threshold
    assert "appended bytes" in first.err
    assert "The threshold for elf and pdf files is not calibrated." in first.err

    server.requests.clear()
    assert cli(*arguments).out == first.out
    assert not server.requests


@pytest.mark.parametrize(
    ("fpr", "expected"), [(0.05, 0.58), (0.01, 0.58), (0.005, 0.939), (0.001, 0.939)]
)
def test_rate_selects_a_published_threshold(fpr, expected):
    assert malsight.Scanner("ember2024", fpr=fpr).settings.thresholds == (expected, 0.5, 0.5)


def test_rate_below_the_published_ones_is_an_error():
    with pytest.raises(ModelError, match=r"ember2024-pe-.* is below 0\.001"):
        malsight.Scanner("ember2024", fpr=0.0001)


def test_cards_give_credit_and_state_calibration(cli):
    pe_card, elf_card, pdf_card = cli("info", "ember2024").out.split("\n\n")
    assert "MalValid" in pe_card
    assert "0.58, for at most 1% false positives" in pe_card
    assert "0.5, not calibrated" in elf_card
    assert "0.5, not calibrated" in pdf_card


def test_published_file_is_recognized_by_hash_under_any_name(tmp_path):
    model = malsight.load(create_file(tmp_path / "my_pdf.model", STUMPS["EMBER2024_PE.model"]))
    assert model.manifest.types == ("pe",)
    assert model.threshold() == 0.58


def test_other_file_under_a_published_name_is_not_calibrated(tmp_path):
    path = create_file(tmp_path / "EMBER2024_PE.model", format_stump((0.4, 0.6)))
    assert malsight.load(path).threshold() == 0.5


@pytest.mark.parametrize(
    "source", ["ember2024-elf", "hf://joyce8/EMBER2024-benchmark-models/EMBER2024_ELF.model"]
)
def test_one_published_model_is_fetched_at_the_pinned_revision(server, source):
    assert malsight.load(source).manifest.types == ("elf",)
    assert {path for _, path in server.requests} == {PUBLISHED_PREFIX + "EMBER2024_ELF.model"}


def test_name_takes_precedence_over_a_file(tmp_path, monkeypatch):
    create_file(tmp_path / "ember2024", format_stump((0.4, 0.6)))
    monkeypatch.chdir(tmp_path)
    assert malsight.load("ember2024").name.startswith("ember2024-pe-")
    assert malsight.load("./ember2024").name.startswith("lightgbm-pe-")


def test_download_with_another_hash_is_not_kept(server, published_directory):
    server.files[PUBLISHED_PREFIX + "EMBER2024_PE.model"] = format_stump((0.4, 0.6))
    with pytest.raises(ModelError, match=r"its SHA-256 is \w{64}, expected \w{64}"):
        malsight.load("ember2024")
    assert not list(published_directory.iterdir())


def test_changed_cached_file_is_rejected(published_directory):
    create_file(published_directory / "EMBER2024_PE.model", format_stump((0.4, 0.6)))
    with pytest.raises(ModelError, match="delete it to download it again"):
        malsight.load("ember2024")


def test_error_without_a_network_says_what_to_fetch(monkeypatch, published_directory):
    create_file(published_directory / "EMBER2024_ELF.model", STUMPS["EMBER2024_ELF.model"])
    with socket.socket() as refusing_socket:  # bound, but not listening
        refusing_socket.bind(("127.0.0.1", 0))
        set_endpoint(monkeypatch, refusing_socket.getsockname()[1])
        with pytest.raises(ModelError) as caught:
            malsight.load("ember2024")
        message = str(caught.value)
        assert PUBLISHED_PREFIX + "EMBER2024_PE.model" in message
        assert PUBLISHED_PREFIX + "EMBER2024_PDF.model" in message
        assert "EMBER2024_ELF.model" not in message
        assert message.endswith(str(published_directory))

        for name, data in STUMPS.items():
            create_file(published_directory / name, data)
        assert len(malsight.load("ember2024").models) == 3


@pytest.mark.parametrize(("suffix", "revision"), [("", "main"), ("@v2", "v2")])
def test_url_names_any_model_file(server, suffix, revision):
    server.files[f"/team/models/resolve/{revision}/a/b.malsight"] = BUILTIN_MODEL_PATH.read_bytes()
    url = f"hf://team/models{suffix}/a/b.malsight"
    assert malsight.load(url).name == malsight.load().name
    server.requests.clear()
    malsight.load(url)
    assert not server.requests


def test_url_is_checked_against_the_hash_that_the_hub_states(server):
    server.files["/team/models/resolve/main/a.model"] = format_stump((0.4, 0.6))
    server.etag = "0" * 64
    with pytest.raises(ModelError, match=r"expected 0{64}"):
        malsight.load("hf://team/models/a.model")


def test_missing_file_is_an_error():
    with pytest.raises(ModelError, match=r"cannot download a\.model from team/models \(.*404"):
        malsight.load("hf://team/models/a.model")


def test_oversize_file_is_not_downloaded(server, monkeypatch):
    monkeypatch.setattr(hub, "MAX_DOWNLOAD_SIZE", 10)
    with pytest.raises(ModelError, match="limit of 10 bytes"):
        malsight.load("ember2024")
    assert [method for method, _ in server.requests] == ["HEAD"]


@pytest.mark.parametrize(
    "url", ["hf://team/a.model", "hf://a/b/../c", "hf://a/b@../c", "hf://a/b/c\\d"]
)
def test_malformed_url_makes_no_request(server, url):
    with pytest.raises(ModelError, match="expected hf://OWNER/REPO/FILE"):
        malsight.load(url)
    assert not server.requests


def test_unusable_cache_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("MALSIGHT_CACHE", str(create_file(tmp_path / "file", b"")))
    with pytest.raises(ModelError, match="set MALSIGHT_CACHE"):
        malsight.load("ember2024")
