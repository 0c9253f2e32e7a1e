"""Downloads one package archive with its registry's client. Nothing in it is installed or run."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# pip cannot download eggs or installers, and runs the setup.py of a source archive.
# easy_install's PackageIndex only downloads. It was removed in setuptools 80.
_SETUPTOOLS_REQUIREMENT = "setuptools==79.0.1"
_EASY_INSTALL_SCRIPT = """
import sys
from setuptools.package_index import PackageIndex
from pkg_resources import Requirement
index = PackageIndex(search_path=[])
releases = []
index.add = releases.append  # The original drops other platforms, and sorts on every call.
index.find_packages(Requirement.parse(sys.argv[1]))
for release in releases:
    if release.location.partition("#")[0].endswith("/" + sys.argv[2]):
        index.download(release.location, ".")
        break
"""
_DEBIAN_SOURCES_TEMPLATE = """\
deb [arch=amd64,i386] {mirror} bookworm main
deb-src {mirror} bookworm main
"""
_PIP_COMMAND = (sys.executable, "-m", "pip", "--quiet")


class Package(NamedTuple):
    """A row of packages.csv.

    Attributes:
        registry: `pypi`, `npm`, `conda` or `debian`.
        name: The package's name in the registry.
        version: The package's version.
        filename: The archive's name, which includes its platform and is its key in files.csv.
        source: The project that publishes the package.
        sha256: The archive's hash.
    """

    registry: str
    name: str
    version: str
    filename: str
    source: str
    sha256: str


class UnavailableError(Exception):
    """A package or a tool is not available on this machine."""


def run_tool(*command: str, cwd: Path, **environment: str) -> bytes:
    """Run an external tool.

    Args:
        command: The program and its arguments.
        cwd: The working directory.
        environment: Additional environment variables.

    Returns:
        The standard output.

    Raises:
        UnavailableError: The tool is missing, failed or timed out.
    """
    try:
        process = subprocess.run(
            command, cwd=cwd, env=os.environ | environment, capture_output=True, timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(error) from error
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip()
        raise UnavailableError(stderr[-200:] or f"{command[0]} failed")
    return process.stdout


def fetch_archive(package: Package, cache_directory: Path) -> bytes:
    """Download a package's archive, unless it is cached. Only a verified archive is cached.

    Args:
        package: The package.
        cache_directory: The directory of earlier downloads.

    Returns:
        The archive's bytes.

    Raises:
        UnavailableError: The download failed, or its hash differs from `package.sha256`.
    """
    cache_path = cache_directory / "archives" / package.filename
    if cache_path.exists():
        data = cache_path.read_bytes()
        if compute_sha256(data) == package.sha256:
            return data
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory) as directory:
        download = _DOWNLOADERS[package.registry]
        download(package, Path(directory), cache_directory)
        path = next(Path(directory).rglob(package.filename), None)
        if path is None:
            raise UnavailableError("the registry did not deliver this file")
        data = path.read_bytes()
        if compute_sha256(data) != package.sha256:
            raise UnavailableError("the archive's hash is not the listed one")
        path.replace(cache_path)
    return data


def compute_sha256(data: bytes) -> str:
    """Hash bytes.

    Args:
        data: The bytes.

    Returns:
        The SHA-256, in hexadecimal.
    """
    return hashlib.sha256(data).hexdigest()


def _download_from_pypi(package: Package, directory: Path, cache_directory: Path) -> None:
    if package.filename.endswith(".whl"):
        _download_wheel(package, directory)
        return
    setuptools_directory = cache_directory / "setuptools"
    if not setuptools_directory.exists():
        options = ["--only-binary=:all:", "--target=tools"]
        run_tool(*_PIP_COMMAND, "install", *options, _SETUPTOOLS_REQUIREMENT, cwd=directory)
        (directory / "tools").rename(setuptools_directory)
    command = [
        sys.executable,
        "-Wignore",
        "-c",
        _EASY_INSTALL_SCRIPT,
        package.name,
        package.filename,
    ]
    run_tool(*command, cwd=directory, PYTHONPATH=str(setuptools_directory))


def _download_wheel(package: Package, directory: Path) -> None:
    tag_sets = package.filename.removesuffix(".whl").split("-")[-3:]
    python_tag, abi_tag, platform_tag = (tag_set.split(".")[-1] for tag_set in tag_sets)
    options = [
        "--no-deps",
        "--only-binary=:all:",
        "--ignore-requires-python",
        f"--implementation={python_tag[:2]}",
        f"--python-version={python_tag[2:]}",
        f"--abi={abi_tag}",
        f"--platform={platform_tag}",
    ]
    requirement = f"{package.name}=={package.version}"
    run_tool(*_PIP_COMMAND, "download", *options, requirement, cwd=directory)


def _download_from_npm(package: Package, directory: Path, cache_directory: Path) -> None:
    requirement = f"{package.name}@{package.version}"
    run_tool("npm", "pack", "--ignore-scripts", "--loglevel=error", requirement, cwd=directory)


def _download_from_conda(package: Package, directory: Path, cache_directory: Path) -> None:
    stem = package.filename.removesuffix(".conda").removesuffix(".tar.bz2")
    build = stem.rpartition("-")[2]
    command = [
        "micromamba",
        "create",
        "--quiet",
        "--yes",
        "--download-only",
        "--no-deps",
        "--platform=win-64",
        "--override-channels",
        "--channel=conda-forge",
        f"--prefix={directory / 'env'}",
        f"{package.name}={package.version}={build}",
    ]
    run_tool(*command, cwd=directory, CONDA_PKGS_DIRS=str(directory / "packages"))


def _download_from_debian(package: Package, directory: Path, cache_directory: Path) -> None:
    subcommand = ["download"]
    if not package.filename.endswith(".deb"):
        subcommand = ["source", "--download-only", "--only-source"]
    options = _prepare_apt(cache_directory / "apt")
    run_tool("apt-get", *options, *subcommand, f"{package.name}={package.version}", cwd=directory)


def _prepare_apt(state_directory: Path) -> list[str]:
    """Return options for private package lists, so that the system's lists need no change."""
    settings = [
        f"Dir::Etc::sourcelist={state_directory / 'sources.list'}",
        "Dir::Etc::sourceparts=-",
        f"Dir::State::lists={state_directory / 'lists'}",
        f"Dir::Cache={state_directory}",
        "Dir::Cache::pkgcache=pkgcache.bin",
        "APT::Architectures::=amd64",
        "APT::Architectures::=i386",
    ]
    options = [f"-o{setting}" for setting in settings]
    if not (state_directory / "updated").exists():
        (state_directory / "lists" / "partial").mkdir(parents=True, exist_ok=True)
        sources = _DEBIAN_SOURCES_TEMPLATE.format(mirror=_find_debian_mirror(state_directory))
        (state_directory / "sources.list").write_text(sources)
        run_tool("apt-get", *options, "update", "--error-on=any", cwd=state_directory)
        (state_directory / "updated").touch()
    return options


def _find_debian_mirror(directory: Path) -> str:
    """Return the mirror that the system's apt uses."""
    command = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    urls = run_tool(*command, cwd=directory).split()
    if not urls:
        raise UnavailableError("apt has no Debian mirror; run apt-get update on a Debian system")
    return urls[0].decode()


_DOWNLOADERS = {
    "pypi": _download_from_pypi,
    "npm": _download_from_npm,
    "conda": _download_from_conda,
    "debian": _download_from_debian,
}
