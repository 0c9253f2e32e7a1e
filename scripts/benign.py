"""Downloads the listed benign PE files to OUTPUT_DIRECTORY, and writes a label file there.

Usage: python scripts/benign.py OUTPUT_DIRECTORY [--relist]

Requires npm, micromamba, apt-get, dpkg-deb, upx and makensis. The files that depend on a
missing tool are skipped. --relist first rebuilds data/benign/files.csv from packages.csv.
"""

import csv
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benign_build import INSTALLER_SOURCE, build_installers
from benign_fetch import Package, UnavailableError, compute_sha256, fetch_archive, run_tool
from benign_selection import ListedFile, get_source, select_files
from benign_unpack import extract_programs

LIST_DIRECTORY = Path(__file__).parent.parent / "data" / "benign"

_LABEL_COLUMNS = ("path", "label", "source", "group")
_HASH_PREFIX_LENGTH = 16


def _rebuild_file_list(packages: list[Package], cache_directory: Path) -> None:
    """Rewrite files.csv. An unavailable package is an error, since it would change the list."""
    run_tool("upx", "--version", cwd=LIST_DIRECTORY)
    files, packing_candidates = select_files(
        (package, _fetch_programs(package, cache_directory)) for package in packages
    )
    packages_by_filename = {package.filename: package for package in packages}
    for filename, candidates in _group_by_package(packing_candidates).items():
        programs = dict(_fetch_programs(packages_by_filename[filename], cache_directory))
        for candidate in candidates:
            if _pack_program(programs[candidate.member], candidate.upx, cache_directory):
                files.append(candidate)
    _write_csv(LIST_DIRECTORY / "files.csv", ListedFile._fields, sorted(files))


def _build_dataset(packages: list[Package], output_directory: Path) -> None:
    files = [ListedFile(*row) for row in _read_csv(LIST_DIRECTORY / "files.csv")]
    files_by_package = _group_by_package(files)
    # A program and its packed copy form one group, which a split keeps together.
    groups = {file.sha256: file.sha256[:_HASH_PREFIX_LENGTH] for file in files if file.upx}
    (output_directory / "files").mkdir(parents=True, exist_ok=True)

    rows_by_path: dict[str, tuple[str, ...]] = {}
    skipped_count = 0
    for package in packages:
        package_files = files_by_package[package.filename]
        try:
            for file, data in _load_files(package, package_files, output_directory):
                path = _save_program(data, output_directory)
                source = get_source(package, file.member)
                rows_by_path[path] = (path, "benign", source, groups.get(file.sha256, ""))
        except UnavailableError as error:
            print(f"Skipped {package.filename}: {error}", file=sys.stderr)
            skipped_count += 1
    file_count = len(rows_by_path)

    try:
        for data in build_installers():
            path = _save_program(data, output_directory)
            rows_by_path[path] = (path, "benign", INSTALLER_SOURCE, "")
    except UnavailableError as error:
        print(f"Skipped the installers: {error}", file=sys.stderr)

    _write_csv(output_directory / "labels.csv", _LABEL_COLUMNS, rows_by_path.values())
    print(f"{len(rows_by_path) - file_count} installers built")
    print(f"{file_count} of {len(files)} files")
    print(f"{skipped_count} of {len(packages)} archives skipped")


def _save_program(data: bytes, output_directory: Path) -> str:
    """Write a program under its hash, unless it is intact there. Return the relative path."""
    relative_path = f"files/{compute_sha256(data)[:_HASH_PREFIX_LENGTH]}"
    path = output_directory / relative_path
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
    return relative_path


def _load_files(
    package: Package, files: list[ListedFile], output_directory: Path
) -> Iterator[tuple[ListedFile, bytes]]:
    """Yield each file's bytes. The package is fetched only if a saved file is missing."""
    cache_directory = output_directory / "cache"
    programs: dict[str, bytes] = {}
    for file in files:
        saved_path = output_directory / "files" / file.sha256[:_HASH_PREFIX_LENGTH]
        data = saved_path.read_bytes() if saved_path.exists() else b""
        if compute_sha256(data) != file.sha256:
            programs = programs or dict(_fetch_programs(package, cache_directory))
            data = programs.get(file.member, b"")
        if compute_sha256(data) != file.sha256:
            print(f"Skipped {file.member} of {file.package}: wrong hash", file=sys.stderr)
        elif not file.upx:
            yield file, data
        elif packed_data := _pack_program(data, file.upx, cache_directory):
            yield file, packed_data
        else:
            print(f"Skipped {file.member} of {file.package}: upx failed", file=sys.stderr)


def _fetch_programs(package: Package, cache_directory: Path) -> Iterator[tuple[str, bytes]]:
    return extract_programs(package.filename, fetch_archive(package, cache_directory))


def _pack_program(data: bytes, upx_options: str, cache_directory: Path) -> bytes | None:
    """Return `data` packed with UPX, or None if upx is missing or rejects it."""
    cache_key = compute_sha256(data)[:_HASH_PREFIX_LENGTH] + upx_options.replace(" ", "")
    cache_path = cache_directory / "packed" / cache_key
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as directory:
            program_path = Path(directory, "program")
            program_path.write_bytes(data)
            try:
                run_tool("upx", "-q", *upx_options.split(), program_path.name, cwd=Path(directory))
            except UnavailableError:
                return None
            program_path.replace(cache_path)
    return cache_path.read_bytes()


def _group_by_package(files: Iterable[ListedFile]) -> defaultdict[str, list[ListedFile]]:
    files_by_package = defaultdict(list)
    for file in files:
        files_by_package[file.package].append(file)
    return files_by_package


def _read_csv(path: Path) -> list[list[str]]:
    _header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    return rows


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-") or sys.argv[2:] not in ([], ["--relist"]):
        sys.exit(__doc__)
    output_directory = Path(sys.argv[1]).resolve()
    packages = [Package(*row) for row in _read_csv(LIST_DIRECTORY / "packages.csv")]
    if "--relist" in sys.argv:
        try:
            _rebuild_file_list(packages, output_directory / "cache")
        except UnavailableError as error:
            sys.exit(f"The list is unchanged: {error}")
    _build_dataset(packages, output_directory)


if __name__ == "__main__":
    main()
