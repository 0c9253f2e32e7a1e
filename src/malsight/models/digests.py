"""The file beside a model that lists its training samples. The model itself holds no hash."""

import re
from collections.abc import Mapping
from pathlib import Path

from malsight.errors import ModelError
from malsight.io.files import PathLike
from malsight.io.outputs import DIGESTS, DIGESTS_START, write_output
from malsight.models.model import Predictor

_LINE_PATTERN = re.compile(
    r"(?P<digest>[0-9a-f]{64}) ?(?P<fingerprint>T1[0-9A-F]{70}|P1[0-9A-F]{64}|)"
)
_MAX_HEADER_LENGTH = 100


def get_digests_path(model_path: PathLike) -> Path:
    """Locate a model's digests.

    Args:
        model_path: The path of the model's file.

    Returns:
        The path of its digests file, which may not exist.
    """
    return Path(f"{model_path}.digests")


def write_digests(model: Predictor, model_path: PathLike, fingerprints: Mapping[str, str]) -> None:
    """Write the digests file of a model.

    Args:
        model: The model, whose checksum goes in the header.
        model_path: The path of the model's file.
        fingerprints: The fingerprint of each training sample, by its digest.
    """
    lines = sorted(
        f"{digest} {fingerprint}".strip() for digest, fingerprint in fingerprints.items()
    )
    text = "\n".join([_format_header(model), *lines, ""])
    write_output(get_digests_path(model_path), DIGESTS, text.encode())


def read_digests(model: Predictor) -> dict[str, str] | None:
    """Read the digests of a model's training samples.

    Args:
        model: The model.

    Returns:
        The fingerprint of each sample by its digest, or None if the model has no digests file.

    Raises:
        ModelError: If the file is unreadable or damaged.
    """
    if model.training_fingerprints is not None or model.path is None:
        return model.training_fingerprints
    path = get_digests_path(model.path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            if file.readline(_MAX_HEADER_LENGTH).strip() != _format_header(model):
                return None  # it belongs to an earlier model of the same name
            lines = file.read().splitlines()
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot read {path}: ", error) from error
    fingerprints = {}
    for line_number, line in enumerate(lines, 2):
        match = _LINE_PATTERN.fullmatch(line)
        if match:
            fingerprints[match["digest"]] = match["fingerprint"]
        elif line:
            raise ModelError(f"{path} is damaged: line {line_number} is not a digest")
    return fingerprints


def _format_header(model: Predictor) -> str:
    return f"{DIGESTS_START}1 {model.weights_checksum:08x}"
