import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from malsight.scanning.rules import compile_rules


@pytest.mark.parametrize("source", ["rule {", "// no rule"])
def test_a_compile_error_can_be_released_on_another_thread(source, tmp_path, monkeypatch):
    """The service compiles on a worker thread, and handles the error on its event loop."""
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda e: unraisable_errors.append(str(e.exc_value)))
    (tmp_path / "a.yar").write_text(source)
    with ThreadPoolExecutor(1) as executor:
        error = executor.submit(compile_rules, [str(tmp_path)]).exception()
    assert str(tmp_path) in str(error)
    del error
    gc.collect()
    assert unraisable_errors == []
