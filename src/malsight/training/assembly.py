"""Assemble trained parts as a model, with thresholds and a card from the held-out rows."""

from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from sklearn.metrics import roc_auc_score

from malsight.arrays import Ints
from malsight.datasets.splits import Split
from malsight.errors import DataError, Parameter, format_message
from malsight.models import Predictor
from malsight.models.bundle import ModelBundle
from malsight.models.card import ModelCard
from malsight.models.manifest import DEFAULT_FORMAT, NEWEST_FORMAT, Manifest
from malsight.recipes import Recipe
from malsight.recipes.renderers import ChannelsSettings
from malsight.text import format_list
from malsight.training.families import CompleteHead
from malsight.training.heads import FittedHead
from malsight.training.held_out import HeldOutPredictions
from malsight.training.review import NO_SIGNAL_MESSAGE, format_outcome, has_signal
from malsight.version import __version__


def assemble_model(
    recipe: Recipe, fitted: FittedHead, complete: CompleteHead, split: Split, seed: int
) -> tuple[Predictor, HeldOutPredictions]:
    """Assemble a model.

    Args:
        recipe: The recipe, with any searched settings applied.
        fitted: The encoder and the first stage.
        complete: The head with its family stage.
        split: The training and validation rows.
        seed: The run's seed, for the card.

    Returns:
        The model, and the predictions that its thresholds and measurements come from.

    Raises:
        DataError: If no row, or no benign row, was held out.
    """
    held_out = HeldOutPredictions(
        fitted.trained_encoder.targets,
        np.array([*split.validation, *fitted.out_of_fold], np.intp),
        np.vstack([fitted.predict_rows(split.validation), *fitted.out_of_fold.values()]),
    )
    has_benign_class = complete.classes.benign is not None
    if not len(held_out.rows) or (has_benign_class and not len(held_out.benign_indices)):
        raise DataError("too few groups to hold any out; add files that are not near-copies")
    manifest = _build_manifest(recipe, fitted, complete, split.train)
    card = _build_card(recipe, fitted, manifest, held_out, split.train, seed)
    benign_scores = held_out.calibration_scores if has_benign_class else np.empty(0)
    model = Predictor(ModelBundle(manifest, card, fitted.encoder, complete.head, benign_scores))
    card = msgspec.structs.replace(
        card,
        measured=_compute_metrics(model, held_out.without_extra),
        outcome=format_outcome(model, held_out),
    )
    return Predictor(replace(model.bundle, card=card)), held_out


def _build_manifest(
    recipe: Recipe, fitted: FittedHead, complete: CompleteHead, train_rows: Ints
) -> Manifest:
    corpus = fitted.trained_encoder.targets.corpus
    renderer_settings = fitted.trained_encoder.renderer.settings
    user_rows = train_rows[corpus.parts[train_rows] != "extra"]
    malware_rows = train_rows[corpus.labels[train_rows] != complete.classes.benign]
    return Manifest(
        format=NEWEST_FORMAT if recipe.has_raw_features else DEFAULT_FORMAT,
        name=recipe.name,
        recipe=_serialize_without_paths(recipe),
        renderer=renderer_settings,
        renderer_version=renderer_settings.version,
        head=fitted.head.kind,
        classes=complete.classes,
        types=tuple(corpus.find_learnable_types(user_rows)),
        pe_kinds=tuple(sorted(set(corpus.pe_kinds[malware_rows]) - {""})),
        fpr=recipe.fpr,
        family_confidence=complete.family_confidence,
    )


def _build_card(
    recipe: Recipe,
    fitted: FittedHead,
    manifest: Manifest,
    held_out: HeldOutPredictions,
    train_rows: Ints,
    seed: int,
) -> ModelCard:
    corpus = held_out.corpus
    user_rows = train_rows[corpus.parts[train_rows] != "extra"]
    calibration = "that were held out of training"
    if fitted.out_of_fold:
        calibration = "that were each scored by a fit that had not seen them"
    caveat = recipe.card.caveat
    if not has_signal(held_out.without_extra):
        caveat = f"{NO_SIGNAL_MESSAGE} {caveat}"
    return ModelCard(
        made_by=f"malsight {__version__}",
        data=recipe.card.data,
        classes=dict(sorted(Counter(corpus.labels[user_rows]).items())),
        types=dict(sorted(Counter(corpus.types[user_rows]).items())),
        groups=len(np.unique(corpus.groups[user_rows])),
        builtin_benign=int(corpus.is_builtin[train_rows].sum()),
        seed=seed,
        parameters=fitted.cost.parameters,
        flops=fitted.cost.flops,
        int8=fitted.is_int8,
        calibration=calibration,
        caveat=caveat,
        limits=(*recipe.card.limits, *_describe_limits(manifest)),
    )


def _serialize_without_paths(recipe: Recipe) -> dict[str, Any]:
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(recipe))
    if table["encoder"].get("weights"):
        table["encoder"]["weights"] = "a local file"
    return table


def _compute_metrics(model: Predictor, held_out: HeldOutPredictions) -> dict[str, float]:
    metrics = {"accuracy": float(np.mean(held_out.predicted_labels == held_out.labels))}
    threshold = model.threshold()
    is_malware = held_out.is_malware
    if threshold is not None and is_malware.any() and not is_malware.all():
        metrics["roc_auc"] = float(roc_auc_score(is_malware, held_out.scores))
        metrics["detection"] = held_out.count_detections(threshold) / int(is_malware.sum())
    return metrics


def _describe_limits(manifest: Manifest) -> list[str]:
    limits = [
        "The validation rows come from the same collection as the training rows. "
        "Expect worse on files from elsewhere."
    ]
    if manifest.classes.benign is None:
        limits.append("It knows families only: it cannot tell malware from benign files.")
    if manifest.pe_kinds:
        limits.append(f"Of PE files, it saw only {format_list(manifest.pe_kinds)} malware.")
    if manifest.renderer.disarmed:
        limits.append("Some samples were disarmed, so it ignores a PE's Machine and Subsystem.")
    if isinstance(manifest.renderer, ChannelsSettings):
        if manifest.renderer.reports:
            option = format_message(Parameter("sandbox"))
            limits.append(f"It needs a sandbox report of each sample ({option}).")
        else:
            limits.append("It is static: it was trained without sandbox reports, and uses none.")
    if manifest.types == ("other",):
        limits.append(
            "Its samples had no known type, as BIG 2015's have none: it refuses programs."
        )
    if manifest.types == ("picture",):
        option = format_message(Parameter("input", "picture"))
        limits.append(f"It takes already rendered pictures only ({option}).")
    return limits
