"""Build a model from a LightGBM text file that was trained on EMBER2024's features."""

import codecs
import hashlib
import math
import re
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Floats
from malsight.errors import ModelError
from malsight.models import ember2024
from malsight.models.bundle import ModelBundle
from malsight.models.card import ModelCard
from malsight.models.classes import Classes, HeadOutput
from malsight.models.encoders import PixelEncoder
from malsight.models.lightgbm_text import parse_lightgbm_model
from malsight.models.manifest import NEWEST_FORMAT, Manifest
from malsight.models.projection import Projection
from malsight.recipes.renderers import FeaturesSettings
from malsight.text import format_list

MAX_TEXT_SIZE = 128 << 20
FILE_TYPES = ("pe", "elf", "pdf")
STATISTICS_PATH = Path(__file__).with_name("ember_statistics.npy")
"""For each of `FILE_TYPES`, three rows from benign files: the median of each feature, and the mean
and the scale of its compressed value. `scripts/ember_statistics.py` writes it."""

_DEFAULT_FPR = 0.01
_UNCALIBRATED_THRESHOLDS = ((math.nan, 0.5),)
_AXIS_COUNT = 112
_CLASSES = Classes((HeadOutput("benign"), HeadOutput("malware")), benign="benign")
_PE_KIND_BY_WORD = {"win32": "32-bit", "win64": "64-bit", "dotnet": ".NET"}
_GENERIC_CAVEAT = (
    "A LightGBM model does not record what it learned from. This one reads the whole file, so "
    "appended bytes can move a score."
)
_LIMITS = ("An explanation compares a file with the median of benign files that malsight chose.",)


def read_lightgbm_bundle(file: IO[bytes], path: Path) -> ModelBundle:
    """Read a LightGBM text model.

    Args:
        file: The model's file, open at its start.
        path: Its path, whose name says which type of file the model scores.

    Returns:
        The model. It has the threshold 0.5, unless it is a published one with measured thresholds.

    Raises:
        ModelError: If it is damaged or too large, was trained on other features, or its name
            gives an unsupported type.
    """
    data = file.read(MAX_TEXT_SIZE + 1)
    if len(data) > MAX_TEXT_SIZE:
        raise ModelError(f"it is larger than the limit of {MAX_TEXT_SIZE:,} bytes")
    text = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    head, feature_count = parse_lightgbm_model(text)
    published = _identify_published_model({data, text})
    words = set(re.split(r"[^a-z0-9]+", path.stem.lower().replace("dot_net", "dotnet")))
    if published:
        words = {published.file_type}
    file_type = _select_file_type(words)
    median, center, scales = np.load(STATISTICS_PATH)[FILE_TYPES.index(file_type)]
    if feature_count != len(median):
        raise ModelError(
            f"it was trained on {feature_count:,} features, but EMBER2024 has {len(median):,}"
        )
    # The file's own name is not used: a saved model holds no path.
    name = published.name if published else f"lightgbm-{file_type}"
    manifest = _build_manifest(name, file_type, words, len(head.roots))
    thresholds = published.thresholds if published else ()
    shape = (1, 1, feature_count)
    return ModelBundle(
        manifest,
        _build_card(published),
        PixelEncoder(shape),
        head,
        benign_scores=np.empty(0),
        projection=_build_projection(center, scales),
        median_image=median.reshape(shape),
        preset_thresholds=np.array(thresholds or _UNCALIBRATED_THRESHOLDS),
    )


def _identify_published_model(texts: set[bytes]) -> ember2024.PublishedModel | None:
    hashes = {hashlib.sha256(text).hexdigest() for text in texts}
    return next((model for model in ember2024.PUBLISHED_MODELS if model.sha256 in hashes), None)


def _select_file_type(words: set[str]) -> str:
    """Return the type that the words of a model's name give."""
    if "apk" in words:
        raise ModelError("its name says that it scores APK files, which malsight does not")
    file_types = [file_type for file_type in FILE_TYPES if file_type in words]
    if len(file_types) > 1:
        raise ModelError(f"its name gives several file types ({format_list(file_types)}); keep one")
    return file_types[0] if file_types else "pe"


def _build_manifest(name: str, file_type: str, words: set[str], tree_count: int) -> Manifest:
    pe_kinds = []
    if file_type == "pe":
        named_kinds = [kind for word, kind in _PE_KIND_BY_WORD.items() if word in words]
        pe_kinds = sorted(named_kinds or _PE_KIND_BY_WORD.values())
    recipe: dict[str, Any] = {
        "description": f"{tree_count:,} LightGBM trees on EMBER2024's features",
    }
    return Manifest(
        format=NEWEST_FORMAT,
        name=name,
        recipe=recipe,
        renderer=FeaturesSettings(extractors=("ember:1",)),
        renderer_version=1,
        head="detector",
        classes=_CLASSES,
        types=(file_type,),
        pe_kinds=tuple(pe_kinds),
        fpr=_DEFAULT_FPR,
        family_confidence=0.5,
    )


def _build_card(published: ember2024.PublishedModel | None) -> ModelCard:
    calibration = published.calibration if published else ""
    return ModelCard(
        made_by="the authors of EMBER2024" if published else "LightGBM",
        data=ember2024.TRAINING_DATA if published else "",
        classes={},
        types={},
        groups=0,
        seed=0,
        parameters=0,
        flops=0,
        calibration=calibration or "not calibrated",
        outcome=published.outcome if published else "",
        caveat=ember2024.CAVEAT if published else _GENERIC_CAVEAT,
        limits=_LIMITS,
    )


def _build_projection(center: Floats, scales: Floats) -> Projection:
    """Return a count sketch of the standardized features, which needs no training data."""
    columns = np.arange(len(center))
    hashes = np.array([zlib.crc32(b"%d" % column) for column in columns.tolist()])
    axes: NDArray[Any] = np.zeros((_AXIS_COUNT, len(center)), np.float32)
    axes[columns % _AXIS_COUNT, columns] = np.where(hashes >> 31, scales, -scales)
    return Projection(center, axes, compressed=np.array(True))
