"""Read and write the model file: one zip, with no pickle and no reference to other files."""

import itertools
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Floats, encode_npy
from malsight.errors import ModelError
from malsight.images import create_renderer
from malsight.models.card import ModelCard
from malsight.models.content_head import ContentDetectorHead
from malsight.models.encoders import Encoder, OnnxEncoder, PixelEncoder, ScaledPixelEncoder
from malsight.models.heads import DenseHead, Head
from malsight.models.legacy.boosted import BoostedHead
from malsight.models.manifest import NEWEST_FORMAT, Manifest
from malsight.models.projection import Projection
from malsight.models.stages import DetectorHead, TwoStageHead, VotingHead
from malsight.models.store import ZipStore
from malsight.models.trees import TreeHead
from malsight.recipes.renderers import FunctionSettings

HEAD_CLASSES: dict[str, type[Head]] = {
    head_class.kind: head_class
    for head_class in (
        DenseHead,
        TreeHead,
        DetectorHead,
        ContentDetectorHead,
        VotingHead,
        BoostedHead,
    )
}

_MAX_DEFLATED_SIZE = 64 << 20  # deflate saves 7% of a network's weights, and slows each load
_PROJECTION_DIRECTORY = "likeness"
_MAX_MODEL_COUNT = 64


@dataclass(frozen=True, eq=False)
class ModelBundle:
    """The contents of a model file.

    Attributes:
        benign_scores: The calibration scores, ascending. Empty without a benign class, and
            for an imported model until it is calibrated.
        projection: The embedding. Only the models of cross-validation folds have none.
        typical: The median benign image, if the encoder has no network.
        floor_scores: The `benign_scores` of the models that this one was calibrated from. At no
            rate is its threshold below theirs.
        preset_thresholds: For an imported model, rows of a false-positive rate and a threshold, by
            ascending rate. The rate is NaN if it is unknown. They are a floor too.
    """

    manifest: Manifest
    card: ModelCard
    encoder: Encoder
    head: Head
    benign_scores: Floats
    projection: Projection | None = None
    median_image: NDArray[Any] | None = None
    floor_scores: tuple[Floats, ...] = ()
    preset_thresholds: Floats | None = None


def write_bundles(bundles: Sequence[ModelBundle], file: IO[bytes]) -> None:
    """Write a model file. The same bundles always give the same bytes.

    Args:
        bundles: One or more models, in their order of precedence.
        file: A binary file that is open for writing.

    Raises:
        ModelError: If there are more models than a file may hold.
    """
    first, *others = bundles
    if len(bundles) > _MAX_MODEL_COUNT:
        raise ModelError(f"a file holds at most {_MAX_MODEL_COUNT} models, not {len(bundles)}")
    if others:  # a reader of an earlier format would ignore them
        manifest = msgspec.structs.replace(first.manifest, format=NEWEST_FORMAT)
        first = replace(first, manifest=manifest)
    with zipfile.ZipFile(file, "w") as archive:
        for index, bundle in enumerate([first, *others]):
            for name, data in _encode_members(bundle).items():
                is_small = len(data) < _MAX_DEFLATED_SIZE
                method = zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED
                info = zipfile.ZipInfo(_get_member_prefix(index) + name)  # a constant timestamp
                archive.writestr(info, data, method)


def _get_member_prefix(model_index: int) -> str:
    return f"models/{model_index}/" if model_index else ""


def _encode_members(bundle: ModelBundle) -> dict[str, bytes]:
    members = {
        "manifest.json": msgspec.json.format(msgspec.json.encode(bundle.manifest)),
        "card.json": msgspec.json.format(msgspec.json.encode(bundle.card)),
    }
    if bundle.encoder.onnx:
        members["encoder.onnx"] = bundle.encoder.onnx
    for name, array in _collect_arrays(bundle).items():
        members[f"{name}.npy"] = encode_npy(array)
    return members


def _collect_arrays(bundle: ModelBundle) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {"benign_scores": bundle.benign_scores}
    for index, scores in enumerate(bundle.floor_scores):
        arrays[f"floor_scores/{index}"] = scores
    if bundle.preset_thresholds is not None:
        arrays["preset_thresholds"] = bundle.preset_thresholds
    for name, array in bundle.head.get_arrays().items():
        arrays[f"head/{name}"] = array
    if bundle.projection:
        for name, array in vars(bundle.projection).items():
            if array is not None:
                arrays[f"{_PROJECTION_DIRECTORY}/{name}"] = array
    if bundle.median_image is not None:
        arrays["typical"] = bundle.median_image
    return arrays


def read_bundles(store: ZipStore) -> list[ModelBundle]:
    """Read every model of a model file.

    Args:
        store: The file's zip.

    Returns:
        The models, in their order of precedence.

    Raises:
        ModelError: If this installation cannot run one of them.
        ValueError: If the parts of one are inconsistent.
    """
    bundles = [read_bundle(store)]
    while True:
        directory = store.open_directory(_get_member_prefix(len(bundles)))
        if "manifest.json" not in directory:
            return bundles
        if len(bundles) == _MAX_MODEL_COUNT:
            raise ModelError(f"it holds more than the limit of {_MAX_MODEL_COUNT} models")
        bundles.append(read_bundle(directory))


def read_bundle(store: ZipStore) -> ModelBundle:
    """Read one model, for the CPU, and check that its parts are consistent.

    Args:
        store: The model's zip.

    Returns:
        The contents of the file.

    Raises:
        ModelError: If this installation cannot run the model.
        ValueError: If its parts are inconsistent.
    """
    store.require_format("manifest.json", NEWEST_FORMAT)
    manifest = msgspec.json.decode(store.read("manifest.json"), type=Manifest)
    if isinstance(manifest.renderer, FunctionSettings):
        raise ModelError("it names a function as its renderer, and a model may run no code")
    image_shape = create_renderer(manifest.renderer).shape
    head = _read_head(store, manifest)
    projection = _read_dataclass(store, _PROJECTION_DIRECTORY, Projection)
    median_image = store.read_array("typical") if "typical.npy" in store else None
    encoder = _read_encoder(store, manifest, image_shape)

    if encoder.shape != image_shape:
        raise ValueError(f"the encoder takes the shape {encoder.shape}, not {image_shape}")
    if median_image is not None and median_image.shape != image_shape:
        raise ValueError(f"typical.npy has the shape {median_image.shape}, not {image_shape}")
    classes = manifest.classes
    head.validate(encoder.width, len(classes.outputs))
    projection.validate(encoder.width, int(classes.malicious.sum()))
    if isinstance(head, TwoStageHead | DetectorHead) and classes.malicious[0]:
        raise ValueError("the first output is not the benign one")
    presets = _read_preset_thresholds(store)
    needs_scores = classes.benign is not None and presets is None
    benign_scores = _read_scores(store, "benign_scores", allow_empty=not needs_scores)
    floor_scores = _read_floor_scores(store)
    card = msgspec.json.decode(store.read("card.json"), type=ModelCard)
    return ModelBundle(
        manifest,
        card,
        encoder,
        head,
        benign_scores,
        projection,
        median_image,
        floor_scores,
        presets,
    )


def _read_head(store: ZipStore, manifest: Manifest) -> Head:
    if manifest.head not in HEAD_CLASSES:
        raise ModelError(f"its head '{manifest.head}' is newer than this release; upgrade malsight")
    head = _read_dataclass(store, "head", HEAD_CLASSES[manifest.head])
    if "head/families/roots.npy" in store:
        return TwoStageHead(head, _read_dataclass(store, "head/families", VotingHead))
    return head


def _read_encoder(store: ZipStore, manifest: Manifest, image_shape: tuple[int, ...]) -> Encoder:
    if manifest.format > 1 and "encoder.onnx" not in store:
        return PixelEncoder(image_shape)
    onnx = store.read("encoder.onnx")
    if manifest.recipe.get("encoder") == {"kind": "pixels"}:
        return ScaledPixelEncoder(image_shape, onnx)
    return OnnxEncoder(onnx)


def _read_dataclass[Part: Head | Projection](
    store: ZipStore, directory: str, part_class: type[Part]
) -> Part:
    """Construct a dataclass from the arrays in `directory`, which are named like its fields."""
    arrays = {
        field.name: store.read_array(f"{directory}/{field.name}")
        for field in fields(part_class)
        if f"{directory}/{field.name}.npy" in store
    }
    return part_class(**arrays)


def _read_scores(store: ZipStore, name: str, allow_empty: bool = False) -> Floats:
    scores = np.sort(store.read_array(name).astype(float).ravel())
    if not len(scores) and not allow_empty:
        raise ValueError(f"{name}.npy is empty")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError(f"{name}.npy has a score outside 0 to 1")
    return scores


def _read_preset_thresholds(store: ZipStore) -> Floats | None:
    if "preset_thresholds.npy" not in store:
        return None
    presets = store.read_array("preset_thresholds").astype(float)
    if presets.shape[1:] != (2,) or not len(presets):
        raise ValueError(f"preset_thresholds.npy has the shape {presets.shape}, not (N, 2)")
    rates, thresholds = presets.T
    is_uncalibrated = len(rates) == 1 and np.isnan(rates[0])
    if not is_uncalibrated and not (np.diff([0, *rates, 1]) > 0).all():
        raise ValueError("the rates in preset_thresholds.npy do not ascend between 0 and 1")
    if not ((thresholds >= 0) & (thresholds <= 1)).all():
        raise ValueError("preset_thresholds.npy has a threshold outside 0 to 1")
    return presets


def _read_floor_scores(store: ZipStore) -> tuple[Floats, ...]:
    candidates = (f"floor_scores/{index}" for index in itertools.count())
    names = itertools.takewhile(lambda name: f"{name}.npy" in store, candidates)
    return tuple(_read_scores(store, name) for name in names)
