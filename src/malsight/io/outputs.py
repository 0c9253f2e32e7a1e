"""The rule for outputs: each replaces only an empty file, or one that malsight wrote.

That file must have the output's own type. Types are recognized by structure and never by name, so
the outputs of earlier releases must stay recognizable.
"""

import errno
import os
import re
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from malsight.errors import MalsightError
from malsight.io.files import PathLike, remove_abandoned_files, write_atomically
from malsight.io.storage import is_url

DIGESTS_START = "# malsight digests "
PAGE_START = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" content="'
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
)
PREDICTIONS_HEADER = (
    "path,fold,type,group,label,predicted,score,threshold,verdict,family,predicted_family"
)
_BUNDLE_SUFFIXES = (".json", ".npy", ".onnx", ".malsight")

type _Recognizer = Callable[[BinaryIO], bool]


class OutputType(NamedTuple):
    """A type of file that malsight writes."""

    description: str
    recognize: _Recognizer


def _build_prefix_recognizer(prefix: str) -> _Recognizer:
    return lambda file: file.read(len(prefix)) == prefix.encode()


def _build_zip_recognizer(*required_names: str) -> _Recognizer:
    def is_bundle(file: BinaryIO) -> bool:
        if file.read(4) != b"PK\3\4":
            return False
        names = set(zipfile.ZipFile(file).namelist())
        if not names.issuperset(required_names):
            return False
        return all(name.endswith(_BUNDLE_SUFFIXES) for name in names)

    return is_bundle


def _is_tuned_recipe(file: BinaryIO) -> bool:
    """Require the header of `tune`, so that a recipe that a person wrote is never replaced."""
    if not re.fullmatch(rb"# Tuned with \w+ and seed \d+\.\s+", file.readline(100)):
        return False
    return {"renderer", "encoder"} <= tomllib.loads(file.read(1 << 20).decode()).keys()


def _is_explanation_image(file: BinaryIO) -> bool:
    from PIL import Image

    return Image.open(file, formats=["PNG"]).info.get("Software") == "malsight"


def _is_result_log(file: BinaryIO) -> bool:
    pattern = rb'\{"time": "[^"]+", "host": "[^"]*", "path": .*"verdict": '
    return re.match(pattern, file.readline(1 << 20)) is not None


LOG = OutputType("a log of results", _is_result_log)
MODEL = OutputType(
    "a model", _build_zip_recognizer("manifest.json", "card.json", "benign_scores.npy")
)
INDEX = OutputType("an index", _build_zip_recognizer("index.json", "model.malsight", "vectors.npy"))
DIGESTS = OutputType("a list of digests", _build_prefix_recognizer(DIGESTS_START))
PAGE = OutputType("a report", _build_prefix_recognizer(PAGE_START))
EXPLANATION_IMAGE = OutputType("an explanation", _is_explanation_image)
PREDICTIONS = OutputType(
    "a table of predictions", _build_prefix_recognizer(f"{PREDICTIONS_HEADER}\r\n")
)
RECIPE = OutputType("a tuned recipe", _is_tuned_recipe)


def get_explanation_type(path: PathLike) -> OutputType:
    """Return the output type of an explanation.

    Args:
        path: The path of the output, whose suffix selects the type.

    Returns:
        The type of an image or of a page.

    Raises:
        MalsightError: The suffix is neither `.png` nor `.html`.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".png":
        return EXPLANATION_IMAGE
    if suffix in (".html", ".htm"):
        return PAGE
    raise MalsightError(f"cannot write {path}: an explanation is a .png or an .html file")


def check_outputs(*outputs: tuple[PathLike | None, OutputType]) -> None:
    """Check outputs before any work starts, and remove what killed runs left beside them.

    Args:
        outputs: The path and the type of each output. A path of None is skipped.

    Raises:
        MalsightError: An output cannot be written, or would replace a file of another type.
    """
    targets = set()
    for path, output_type in outputs:
        if path is None:
            continue
        try:
            target = Path(os.path.realpath(require_local_output(path)))
            if target in targets:
                raise OSError("two outputs have that name")
            _check_target(target, output_type)
        except OSError as error:
            raise MalsightError(f"cannot write {os.fspath(path)}: ", error) from error
        targets.add(target)
        remove_abandoned_files(target.parent)


@contextmanager
def open_output(path: PathLike, output_type: OutputType) -> Iterator[BinaryIO]:
    """Open an output for an atomic write.

    Args:
        path: The path of the output.
        output_type: Its type.

    Yields:
        A temporary file, which replaces `path` when the context exits without an error.

    Raises:
        MalsightError: The output cannot be written, or would replace a file of another type.
    """
    check_outputs((path, output_type))
    with write_atomically(path) as file:
        yield file


def write_output(path: PathLike, output_type: OutputType, data: bytes) -> None:
    """Write an output atomically.

    Args:
        path: The path of the output.
        output_type: Its type.
        data: Its content.

    Raises:
        MalsightError: The output cannot be written, or would replace a file of another type.
    """
    with open_output(path, output_type) as file:
        file.write(data)


def require_local_output(path: PathLike) -> Path:
    """Require that an output is local.

    Args:
        path: The path of the output.

    Returns:
        The same path.

    Raises:
        MalsightError: `path` is a URL.
    """
    if is_url(path):
        raise MalsightError(f"cannot write {path}: an output is a local file, not a URL")
    return Path(path)


def _check_target(target: Path, output_type: OutputType) -> None:
    """Raise `OSError` unless `target` may be created or replaced."""
    if os.path.lexists(target):
        if not target.is_file():  # a rename would replace a device such as /dev/null
            raise OSError("it is not a regular file")
        if target.stat().st_size and not _has_type(target, output_type):
            raise OSError(
                f"it exists, and is not {output_type.description} that malsight wrote; "
                "give another name, or delete it first"
            )
    directory = next((parent for parent in target.parents if parent.exists()), target)
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise OSError(errno.EACCES, f"{directory} is not a writable directory")


def _has_type(path: Path, output_type: OutputType) -> bool:
    with path.open("rb") as file:
        try:
            return output_type.recognize(file)
        except Exception:  # each parser raises its own exception types on a file of another type
            return False
