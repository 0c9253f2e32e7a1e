"""`MALSIGHT_7Z_LIBRARY` selects 7-Zip's library."""

import _ctypes
import re
import shutil
from pathlib import Path

import pytest
from builders import make_random_bytes, make_zip
from listing import HOST_PROGRAM, PAYLOAD, get_errors, list_samples
from wrappers import make_7z

from malsight.containers.sevenzip import library


@pytest.fixture
def select_library(monkeypatch):
    def set_variable(path):
        monkeypatch.setenv("MALSIGHT_7Z_LIBRARY", str(path))
        library.load_library.cache_clear()

    yield set_variable
    library.load_library.cache_clear()


def test_version_is_reported():
    assert re.fullmatch(r"\d\d\.\d\d", library.get_7zip_version())


def test_variable_selects_another_library(select_library, tmp_path):
    bundled_path = Path(library.load_library()._name)
    copy_path = shutil.copy(bundled_path, tmp_path)
    select_library(copy_path)
    assert library.load_library()._name == copy_path
    assert list_samples(make_7z({"x": PAYLOAD})) == {"a!x": PAYLOAD}


@pytest.mark.parametrize(
    "prefix", [b"", HOST_PROGRAM + make_random_bytes(0, 16)], ids=["archive", "carved"]
)
def test_missing_library_is_an_error_that_names_the_variable(select_library, tmp_path, prefix):
    select_library(tmp_path / "missing.so")
    for archive in (make_zip({"x": PAYLOAD}), make_7z({"x": PAYLOAD})):
        (reason,) = get_errors(list_samples(prefix + archive))
        assert f"MALSIGHT_7Z_LIBRARY={tmp_path / 'missing.so'} cannot be loaded" in reason


@pytest.mark.skipif(not hasattr(_ctypes, "__file__"), reason="needs another shared library")
def test_other_library_is_rejected(select_library):
    select_library(_ctypes.__file__)
    with pytest.raises(library.LibraryError, match="is not the library of 7-Zip"):
        library.get_7zip_version()
