"""Copies a collection's byteplots out of a clone, and writes a label file beside them.

Usage: python scripts/byteplots.py COLLECTION CLONE OUTPUT_DIRECTORY

COLLECTION is backdoors, maldeb or markov, whose images data/ lists, or malimg, which is copied
whole into a directory for each family.
"""

import csv
import subprocess
import sys
from pathlib import Path, PurePosixPath

_LIST_DIRECTORY = Path(__file__).parent.parent / "data"
_BACKDOORS_TREE = (
    "e716263fa4cf31f69fb0dd565a8b732aa1576e47:Code/Level_1_Two-Class/split_images/split_images"
)
_MALIMG_COMMIT = "7d13c5cf"


def _run_git(clone: Path, *arguments: str) -> bytes:
    process = subprocess.run(["git", "-C", str(clone), *arguments], capture_output=True)
    if process.returncode:
        sys.exit(f"{clone} is not a clone of the collection: {process.stderr.decode().strip()}")
    return process.stdout


def _copy_image(clone: Path, object_name: str, path: Path) -> None:
    if not path.exists():
        image = _run_git(clone, "cat-file", "blob", object_name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)


def _copy_listed_images(collection: str, clone: Path, output_directory: Path) -> None:
    """Copy the images that a list names by git object id (`blob`) or by `path`."""
    rows = list(csv.DictReader((_LIST_DIRECTORY / f"{collection}.csv").read_text().splitlines()))
    for row in rows:
        if "blob" in row:
            object_name = row.pop("blob")
            file_name = f"{object_name[:16]}.png"
        else:
            object_name = f"{_BACKDOORS_TREE}/{row['path']}"
            file_name = PurePosixPath(row["path"]).name
        row.update(path=f"{row['label']}/{file_name}", input="byteplot")
        _copy_image(clone, object_name, output_directory / row["path"])
    with (output_directory / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _copy_malimg(clone: Path, output_directory: Path) -> None:
    names = _run_git(clone, "ls-tree", "-rz", "--name-only", _MALIMG_COMMIT).decode().split("\0")
    for path in map(PurePosixPath, names):
        if path.suffix == ".png":
            output_path = output_directory / path.parent.name / path.name
            _copy_image(clone, f"{_MALIMG_COMMIT}:{path}", output_path)


def main(collection: str, clone: Path, output_directory: Path) -> None:
    if collection == "malimg":
        _copy_malimg(clone, output_directory)
    else:
        _copy_listed_images(collection, clone, output_directory)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("backdoors", "maldeb", "markov", "malimg"):
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
