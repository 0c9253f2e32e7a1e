"""Train a model on labelled files, and save it."""

from collections.abc import Iterable, Mapping
from typing import Unpack

import numpy as np
from msgspec import structs

from malsight.arrays import Ints
from malsight.datasets import DataOptions, LabelSet, load_label_set
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.shortcuts import describe_shortcuts
from malsight.datasets.splits import create_splitter, separate_test_rows
from malsight.datasets.workspace import open_workspace
from malsight.errors import Parameter, RecipeError
from malsight.features import load_extractor
from malsight.io.files import PathLike
from malsight.io.outputs import DIGESTS, MODEL, check_outputs
from malsight.models.digests import get_digests_path, write_digests
from malsight.models.thresholds import count_required_samples
from malsight.progress import log_warning
from malsight.recipes import Recipe, RecipeSource, list_builtin_recipes, load_recipe
from malsight.recipes.loading import DEFAULT_RECIPE, DEFAULT_RECORD_RECIPE
from malsight.recipes.renderers import (
    AtlasSettings,
    FeaturesSettings,
    FunctionSettings,
    PrerenderedImageSettings,
    get_prerendered_image_settings,
)
from malsight.recipes.settings import SplitKind
from malsight.scanning.model import Model, load
from malsight.text import format_count, format_list, format_percent
from malsight.training.context import FitContext, select_device
from malsight.training.cores import open_training_workers
from malsight.training.fit import FitResult, fit_model
from malsight.training.heads import get_trainer
from malsight.training.projection import add_analysis_parts
from malsight.training.review import NO_SIGNAL_MESSAGE, has_signal, reject_inflated_threshold


def train(
    data: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    recipe: RecipeSource = None,
    settings: Mapping[str, object] | None = None,
    quick: bool = False,
    seed: int = 0,
    split: SplitKind | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    accept_outliers: bool = False,
    **options: Unpack[DataOptions],
) -> Model:
    """Train a model. The same call resumes an interrupted run from its last epoch.

    Args:
        data: Directories of class directories, label files, `LABEL=PATH` texts, or EMBER2024's
            records.
        output: Where to save the model, if anywhere.
        recipe: A recipe, a built-in one's name, or a TOML file. By default, `atlas`, or
            `ember` for records.
        settings: Values for some of the recipe's settings, such as `{"epochs": 5}`.
        quick: Whether to use the recipe's reduced settings.
        seed: The seed of every random choice.
        split: What held-out rows must not share with training rows: `group`, `family`,
            `source`, `time`, `given` or `random`.
        device: Where a network trains: `auto`, `cpu`, `cuda` or `mps`.
        jobs: The number of cores to use. By default, all.
        ray: The address of a Ray cluster to distribute the work over.
        accept_outliers: Whether to keep a threshold that one file or source decides.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        The model.

    Raises:
        RecipeError: If the recipe is invalid, or a model file cannot hold its result.
        DataError: If the data is unusable, or one file or source decides the threshold.
        ModelError: If the recipe has a network, and ONNX Runtime is unavailable.

    Example:
        >>> malsight.train("labels.csv", "mine.malsight", quick=True).classes.labels
        ['benign', 'malware']
    """
    check_outputs((output, MODEL), (output and get_digests_path(output), DIGESTS))
    dataset = load_label_set(data, **options)
    recipe = load_training_recipe(dataset, recipe, settings, quick)
    _require_storable(recipe)
    device = select_device(device, recipe)

    with open_training_workers(ray, jobs, device) as workers:
        corpus = read_training_corpus(dataset, workers, recipe)
        splitter = create_splitter(corpus, split)
        rows, test_rows = separate_test_rows(splitter)
        _log_data_warnings(corpus, rows, test_rows, options.get("input"))
        row_split = splitter.split_validation(rows, recipe.training.validation, seed)
        with open_workspace(workers, "train", corpus.key, recipe, row_split, seed) as workspace:
            context = FitContext(splitter, workspace, device, seed)
            result = fit_model(context, recipe, row_split, test_rows)
            if not accept_outliers:
                reject_inflated_threshold(result.model, result.held_out, result.split.train)
            predictor = add_analysis_parts(
                result.model, recipe, result.trained_encoder, result.split.train
            )
            model = load(predictor)
            model.training_fingerprints = corpus.get_fingerprints_by_digest(
                np.concatenate(result.split)
            )
            if output is not None:  # inside the workspace, so that a failure keeps the checkpoints
                model.save(output)
                write_digests(model, output, model.training_fingerprints)
    _log_model_warnings(result)
    return model


def select_recipe_source(dataset: LabelSet, recipe: RecipeSource) -> Recipe | PathLike:
    """Apply the default recipe of a data set.

    Args:
        dataset: The data set.
        recipe: The user's recipe, or None.

    Returns:
        `recipe` if it is given; otherwise `ember` for data with records, and `atlas` for the rest.
    """
    if recipe:
        return recipe
    has_records = any(row.input == "ember" for row in dataset.rows)
    needs_atlas = any(row.is_builtin for row in dataset.rows)  # only their atlases are shipped
    return DEFAULT_RECORD_RECIPE if has_records and not needs_atlas else DEFAULT_RECIPE


def load_training_recipe(
    dataset: LabelSet, recipe: RecipeSource, settings: Mapping[str, object] | None, quick: bool
) -> Recipe:
    """Load a recipe for training, with the renderer that a data set's input format needs.

    Args:
        dataset: The data set.
        recipe: A recipe, a built-in one's name, a TOML file, or None for the default.
        settings: Values for some of the recipe's settings.
        quick: Whether to use the recipe's reduced settings.

    Returns:
        The recipe.

    Raises:
        RecipeError: If it is invalid, can no longer be trained, or does not suit the input format.
    """
    loaded = load_recipe(select_recipe_source(dataset, recipe), settings, quick=quick)
    if isinstance(loaded.renderer, AtlasSettings) and loaded.renderer.version == 1:
        raise RecipeError(
            f"recipe {loaded.name}: renderer.version 1 of the atlas is only for stored models, and "
            "cannot be trained; remove the setting to use the current version"
        )
    if dataset.benign is not None:
        _reject_family_extractors(loaded, dataset.benign)
    input_parameter = Parameter("input", "picture")
    if not any(row.input == "picture" for row in dataset.rows):
        if isinstance(loaded.renderer, PrerenderedImageSettings):
            raise RecipeError(f"recipe {loaded.name} takes pictures only; give ", input_parameter)
        return loaded
    if loaded.renderer.hides_overlay:
        raise RecipeError("renderer.overlay=false needs a file's bytes, and not ", input_parameter)
    renderer = get_prerendered_image_settings(loaded.renderer)
    if recipe is not None and renderer is not None:
        return structs.replace(loaded, renderer=renderer)
    names = [
        name
        for name in list_builtin_recipes()
        if get_prerendered_image_settings(load_recipe(name).renderer)
    ]
    raise RecipeError(
        input_parameter,
        " needs a ",
        Parameter("recipe"),
        f" that takes pictures: {format_list(names)}",
    )


def _reject_family_extractors(recipe: Recipe, benign: str) -> None:
    if not isinstance(recipe.renderer, FeaturesSettings):
        return
    for identifier in recipe.renderer.extractors:
        if load_extractor(identifier).only_for_families:
            raise RecipeError(
                f"recipe {recipe.name}: the class {benign} makes the model a detector, and with "
                f"the extractor {identifier}, appended bytes would change its verdicts; use "
                "another recipe, or data with no benign class"
            )


def _require_storable(recipe: Recipe) -> None:
    get_trainer(recipe).require_storable(recipe)
    if isinstance(recipe.renderer, FunctionSettings):
        raise RecipeError(
            "a function as renderer is for evaluate and compare: a model runs no code"
        )


def _log_data_warnings(
    corpus: Corpus, rows: Ints, test_rows: Ints, input_format: str | None
) -> None:
    if input_format == "hexdump" and "pe" not in corpus.types:
        log_warning(
            "these dumps have no PE headers, as BIG 2015's have none: the model will refuse "
            "real programs, and a recipe that draws bytes, such as grayscale, suits them best"
        )
    if len(test_rows):
        log_warning(
            f"the {format_count(len(test_rows), 'file')} of the test set are kept for "
            "malsight evaluate"
        )
    challenge_count = int((corpus.parts == "challenge").sum())
    if challenge_count:
        log_warning(
            f"the {format_count(challenge_count, 'file')} of the challenge set are not trained on"
        )
    for message in describe_shortcuts(corpus, rows):
        log_warning(message)


def _log_model_warnings(result: FitResult) -> None:
    fpr = result.model.manifest.fpr
    benign_count = len(result.model.bundle.benign_scores)
    if 0 < benign_count < count_required_samples(fpr):
        log_warning(
            f"with {format_count(benign_count, 'benign validation sample')}, the threshold "
            "promises "
            f"{format_percent(1 / benign_count)} false positives, not {format_percent(fpr)}"
        )
    if not has_signal(result.held_out.without_extra):
        log_warning(NO_SIGNAL_MESSAGE)
