"""Resolve a model's name, URL or path, and open what it stands for."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from malsight.errors import ModelError
from malsight.io.files import PathLike
from malsight.models import ember2024
from malsight.models.bundle import ModelBundle, read_bundles
from malsight.models.hub import HUB_URL_PREFIX, HubFile, fetch_files, parse_hub_url
from malsight.models.model import Predictor
from malsight.models.routing import ModelRouter
from malsight.models.store import ZipStore, open_stored_file
from malsight.progress import log_warning

BUILTIN_MODEL_PATH = Path(__file__).with_name("builtin.malsight")

ModelSource = Predictor | PathLike | None
"""An open model, a path, a name such as `ember2024`, an `hf://` URL, or None for the built-in."""
ModelSources = ModelSource | Sequence[ModelSource]
"""One source, or several in their order of precedence."""

_SIGNATURE_SIZE = 64
_LIGHTGBM_SIGNATURES = (b"tree\n", b"tree\r\n")
_GIT_LFS_SIGNATURE = b"version https://git-lfs"


def load_router(sources: ModelSources = None, *, device: str | None = None) -> ModelRouter:
    """Open models, and download those from the Hub that are not cached.

    Args:
        sources: The models. By default, the built-in one.
        device: Where their networks run: `cpu`, `cuda` or `cuda:N`. By default, `cpu`.

    Returns:
        Their router.

    Raises:
        ModelError: If a file cannot be downloaded, is unreadable, damaged or newer than this
            release, or a model has a network and ONNX Runtime or `device` is unavailable.
    """
    predictors: list[Predictor] = []
    for source in list_model_sources(sources):
        source_predictors = _open_source(source)
        _warn_if_unreachable(source, source_predictors, predictors)
        predictors.extend(source_predictors)
    if device is not None:
        predictors = _move_to_device(predictors, device)
    return ModelRouter(predictors)


def load_predictor(source: ModelSource = None, *, device: str | None = None) -> Predictor:
    """Open one model, for an operation that cannot route between several.

    Args:
        source: The model. Of a source that holds several, the first is used, with a warning.
        device: Where its network runs: `cpu`, `cuda` or `cuda:N`. By default, `cpu`.

    Returns:
        The model.

    Raises:
        ModelError: As for `load_router`.
    """
    first, *others = load_router(source, device=device).predictors
    if others:
        log_warning(f"this takes one model, so of {1 + len(others)}, only {first.name} is used")
    return first


def list_model_sources(sources: ModelSources) -> list[ModelSource]:
    """Normalize a `model` argument.

    Args:
        sources: One source, or a sequence of them.

    Returns:
        At least one source.
    """
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        return [sources]
    return list(sources) or [None]


def resolve_model_paths(source: ModelSource) -> list[PathLike]:
    """Find the files of a source, and download those from the Hub that are not cached.

    A name takes precedence over a file of that name, so that the contents of the working
    directory cannot replace a model.

    Args:
        source: The source.

    Returns:
        The paths of its files. An open model has none.

    Raises:
        ModelError: If a URL is malformed, or a file cannot be downloaded or has another hash.
    """
    if isinstance(source, Predictor):
        return []
    if source is None or source == "builtin":
        return [BUILTIN_MODEL_PATH]
    hub_files = _list_hub_files(source) if isinstance(source, str) else []
    if hub_files:
        return list(fetch_files(hub_files))
    return [source]


def is_model_source(source: PathLike) -> bool:
    """Distinguish a model from a recipe.

    Args:
        source: A name, a URL or a path.

    Returns:
        True for a model's name or URL, and for a file that starts as a model does.
    """
    if isinstance(source, str) and (source == "builtin" or _list_hub_files(source)):
        return True
    if not Path(source).is_file() or not os.access(source, os.R_OK):
        return False
    with Path(source).open("rb") as file:
        return _read_signature(file).startswith((b"PK\3\4", *_LIGHTGBM_SIGNATURES))


def _list_hub_files(source: str) -> list[HubFile]:
    models = ember2024.PUBLISHED_MODELS
    if not source.startswith(HUB_URL_PREFIX):
        return [model.hub_file for model in models if source in (ember2024.NAME, model.name)]
    file = parse_hub_url(source)
    for model in models:
        pinned_file = model.hub_file
        has_repository = file.repository == pinned_file.repository
        has_revision = file.revision in (None, pinned_file.revision)
        if has_repository and has_revision and file.filename == pinned_file.filename:
            return [pinned_file]
    return [file]


def _open_source(source: ModelSource) -> Sequence[Predictor]:
    if isinstance(source, Predictor):
        return source.list_predictors()
    return [
        Predictor(bundle, Path(path).absolute())
        for path in resolve_model_paths(source)
        for bundle in _read_model_file(path)
    ]


def _read_model_file(path: PathLike) -> list[ModelBundle]:
    with open_stored_file(path, "model") as file:
        signature = _read_signature(file)
        if signature.startswith(_GIT_LFS_SIGNATURE):
            raise ModelError("it is a Git LFS pointer, not the model; run git lfs pull")
        if signature.startswith(_LIGHTGBM_SIGNATURES):
            from malsight.models.lightgbm_import import read_lightgbm_bundle

            return [read_lightgbm_bundle(file, Path(path))]
        if Path(path).suffix == ".model" and not signature.startswith(b"PK"):
            raise ModelError("not a LightGBM text model: its first line is not 'tree'")
        return read_bundles(ZipStore(file, "model"))


def _read_signature(file: IO[bytes]) -> bytes:
    signature = file.read(_SIGNATURE_SIZE)
    file.seek(0)
    return signature.removeprefix(codecs.BOM_UTF8)


def _warn_if_unreachable(
    source: ModelSource, predictors: Sequence[Predictor], earlier_predictors: Sequence[Predictor]
) -> None:
    earlier_types = {name for earlier in earlier_predictors for name in earlier.manifest.types}
    if all(earlier_types.issuperset(predictor.manifest.types) for predictor in predictors):
        label = os.fspath(source) if isinstance(source, str | os.PathLike) else predictors[0].name
        log_warning(f"the model {label} is not used: an earlier one takes each of its file types")


def _move_to_device(predictors: list[Predictor], device: str) -> list[Predictor]:
    """Move the networks. Without any, a device other than the CPU is an error."""
    has_graph = any(predictor.bundle.encoder.onnx for predictor in predictors)
    moved_predictors = []
    for predictor in predictors:
        encoder = predictor.bundle.encoder
        if encoder.device == device or (has_graph and not encoder.onnx):
            moved_predictors.append(predictor)
        else:
            bundle = replace(predictor.bundle, encoder=encoder.to_device(device))
            moved_predictors.append(Predictor(bundle, predictor.path))
    return moved_predictors
