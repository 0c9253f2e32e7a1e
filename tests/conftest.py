"""The fixtures that several test packages share."""

import os
import shutil
from typing import NamedTuple

import hypothesis
import pytest
from builders import TINY_SETTINGS, create_file, make_class_bytes, make_pe
from services import run_s3_server

import malsight
from malsight.cli.app import run

# Some tests import onnxruntime before malsight does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

LOCAL_URL_PREFIXES = ("data:", "file:", "blob:", "http://127.0.0.1", "https://127.0.0.1")


class CommandOutcome(NamedTuple):
    """A command's exit code, standard output and standard error."""

    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """An empty cache directory for each test."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("MALSIGHT_CACHE", str(directory))
    return directory


@pytest.fixture(autouse=True)
def disable_builtin_benign(request, monkeypatch):
    """Keep the 6,000 built-in benign rows out of training, unless the test has their marker."""
    if not request.node.get_closest_marker("builtin_benign"):
        monkeypatch.setattr(malsight.Recipe, "takes_builtin", False)


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs a command in this process, and returns its `CommandOutcome`."""
    monkeypatch.delenv("MALSIGHT_DEBUG", raising=False)

    def run_arguments(*arguments):
        capsys.readouterr()
        exit_code = run([str(argument) for argument in arguments])
        return CommandOutcome(exit_code, *capsys.readouterr())

    return run_arguments


@pytest.fixture(scope="session")
def labels(tmp_path_factory):
    """A label file of 60 benign programs, and 20 programs of each of two families."""
    directory = tmp_path_factory.mktemp("data")
    lines = ["path,label,family,source,date"]
    for class_name, sample_count in (("benign", 60), ("alpha", 20), ("beta", 20)):
        label_and_family = "benign," if class_name == "benign" else f"malware,{class_name}"
        for seed in range(sample_count):
            path = f"{class_name}/{seed}.exe"
            create_file(directory / path, make_pe(make_class_bytes(class_name, seed)))
            lines.append(f"{path},{label_and_family},s{seed % 5},2020-01-{1 + seed % 20:02}")
    return create_file(directory / "labels.csv", "\n".join(lines))


@pytest.fixture(scope="session")
def model_file(labels, tmp_path_factory):
    """The file of a tiny network that is trained on `labels`."""
    directory = tmp_path_factory.mktemp("model")
    model_path = directory / "tiny.malsight"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALSIGHT_CACHE", str(directory / "cache"))
        malsight.train(labels, model_path, recipe="grayscale", settings=TINY_SETTINGS)
    return model_path


@pytest.fixture(scope="session")
def model(model_file):
    return malsight.load(model_file)


@pytest.fixture(scope="module")
def browser(request):
    """Chromium, or Firefox if the test parametrizes this fixture with "firefox"."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if getattr(request, "param", "chromium") == "chromium":
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
        elif firefox_path := shutil.which("firefox-esr") or shutil.which("firefox"):
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox_path)
        else:
            pytest.skip("needs Firefox")


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a dialog or a request to another host."""
    violations = []

    def check_request(request):
        if not request.url.startswith(LOCAL_URL_PREFIXES):
            violations.append(request.url)

    page = browser.new_page(viewport={"width": 1250, "height": 1000}, ignore_https_errors=True)
    page.on("pageerror", lambda error: violations.append(error))
    page.on("dialog", lambda dialog: violations.append(dialog.message))
    page.on("request", check_request)
    yield page
    page.close()
    assert not violations


@pytest.fixture(scope="session")
def bucket_url(labels):
    """The URL of a copy of the directory of `labels`, on a local S3 server."""
    import fsspec

    with run_s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        filesystem = fsspec.filesystem("s3")
        filesystem.mkdir("samples")
        contents_by_key = {
            f"samples/set/{path.relative_to(labels.parent)}": path.read_bytes()
            for path in labels.parent.rglob("*")
            if path.is_file()
        }
        filesystem.pipe(contents_by_key)
        yield "s3://samples/set"
