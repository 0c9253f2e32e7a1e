"""Checks that the base install, `[learn]` and `[serve]` resolve from wheels, on each platform.

Usage: python scripts/wheels.py. It requires uv, and installs nothing.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

_PLATFORMS = (
    "x86_64-pc-windows-msvc",
    "aarch64-apple-darwin",
    "x86_64-apple-darwin",
    "aarch64-manylinux_2_28",
    "x86_64-manylinux_2_28",
)
_PYTHON_VERSIONS = ("3.14", "3.15")
# Python 3.14 installs ONNX Runtime, which has no wheel for Intel Macs.
_UNSUPPORTED_TARGETS = {("x86_64-apple-darwin", "3.14")}
# ONNX Runtime's wheels for Arm require this version.
_MIN_MACOS_VERSION = "14.0"
_PYPROJECT_PATH = Path(__file__).parent.parent / "pyproject.toml"


def _find_resolution_error(platform: str, python_version: str) -> str | None:
    options = [
        "--quiet",
        "--extra=learn",
        "--extra=serve",
        "--only-binary=:all:",
        f"--python-platform={platform}",
        f"--python-version={python_version}",
    ]
    command = [sys.executable, "-m", "uv", "pip", "compile", *options, str(_PYPROJECT_PATH)]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": _MIN_MACOS_VERSION}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode == 0:
        return None
    return " ".join(process.stderr.split())[:400] or "uv failed"


def main() -> int:
    exit_code = 0
    for platform, python_version in itertools.product(_PLATFORMS, _PYTHON_VERSIONS):
        if (platform, python_version) in _UNSUPPORTED_TARGETS:
            continue
        error = _find_resolution_error(platform, python_version)
        print(f"{platform}, Python {python_version}: {error or 'resolves'}")
        if error:
            exit_code = 1
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
