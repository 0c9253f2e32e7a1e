"""A model's card as plain data, and as the text of `malsight info`."""

from typing import Any

import msgspec

from malsight.models.model import Predictor
from malsight.models.routing import ModelRouter
from malsight.text import format_count, format_list, format_percent

_MAX_LISTED_NAMES = 40


def describe_router(router: ModelRouter) -> dict[str, Any]:
    """Describe one or several models.

    Args:
        router: The models.

    Returns:
        The description of the first. With several, `model` and `types` cover all of them, and
        `models` has the description of each.
    """
    descriptions = [describe_model(predictor) for predictor in router.predictors]
    if len(descriptions) == 1:
        return descriptions[0]
    combined = {"model": router.name, "types": list(router.file_types), "models": descriptions}
    return descriptions[0] | combined


def describe_model(model: Predictor) -> dict[str, Any]:
    """Describe a model.

    Args:
        model: The model.

    Returns:
        Its card, with its classes, threshold and recipe, as JSON types.
    """
    lowest_fpr = model.lowest_fpr
    return {
        "model": model.name,
        "format": model.manifest.format,
        "labels": model.classes.labels,
        "benign": model.classes.benign,
        "families": model.classes.families,
        "types": list(model.manifest.types),
        "threshold": model.threshold(),
        "fpr": max(model.manifest.fpr, lowest_fpr) if lowest_fpr else None,
        "lowest_fpr": lowest_fpr,
        "benign_samples": len(model.bundle.benign_scores),
        "card": msgspec.to_builtins(model.card),
        "recipe": model.manifest.recipe,
    }


def build_card_lines(model: Predictor) -> list[tuple[str, str]]:
    """Lay out a model's card.

    Args:
        model: The model.

    Returns:
        Pairs of a heading and a text. An empty heading continues the previous one.
    """
    card = model.card
    class_sizes = (f"{size:,} {label}" for label, size in card.classes.items())
    groups = format_count(card.groups, "group")
    builtin_programs = format_count(card.builtin_benign, "benign program")
    origin = f"{model.name}, made by {card.made_by}"
    training_lines = [("Trained on", card.data)]
    if card.classes:  # an imported model records neither its classes' sizes nor its seed
        origin += f" with seed {card.seed}"
        training_lines = [
            ("Trained on", f"{format_list(class_sizes, _MAX_LISTED_NAMES)}, in {groups}"),
            ("", f"With {builtin_programs} that ship with malsight" if card.builtin_benign else ""),
            ("", card.data),
        ]
    lines = [
        ("Model", origin),
        ("Method", str(model.manifest.recipe.get("description") or model.manifest.name)),
        ("Encoder", _format_encoder(model)),
        ("File types", format_list(model.manifest.types)),
        *training_lines,
        ("Families", format_list(model.classes.families, _MAX_LISTED_NAMES) or "none"),
        ("Threshold", _format_threshold(model)),
        ("Validation", ", ".join(f"{name} {value:.3f}" for name, value in card.measured.items())),
        ("", card.outcome),
        ("Limits", card.caveat),
        *(("", limit) for limit in card.limits),
    ]
    return [(heading, text) for heading, text in lines if text]


def _format_encoder(model: Predictor) -> str:
    card = model.card
    if not card.parameters:
        return ""
    text = f"{card.parameters:,} parameters, {card.flops / 1e6:,.0f} MFLOPs a sample"
    return f"{text}, in int8" if card.int8 else text


def _format_threshold(model: Predictor) -> str:
    description = describe_model(model)
    if description["threshold"] is None:
        return ""
    threshold = f"{description['threshold']:.6g}"
    if description["fpr"] is None:
        return f"{threshold}, not calibrated: its false-positive rate is unknown"
    text = f"{threshold}, for at most {format_percent(description['fpr'])} false positives"
    if not description["benign_samples"]:
        return f"{text}, {model.card.calibration}"
    samples = format_count(description["benign_samples"], "benign sample")
    return f"{text} on files like the {samples} {model.card.calibration}"
