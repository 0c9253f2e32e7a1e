"""Runs a recipe's search, and writes a recipe with the best settings."""

import math
from collections.abc import Iterable, Mapping
from typing import Unpack

from malsight.datasets import DataOptions, load_label_set
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import create_splitter, separate_test_rows
from malsight.datasets.workspace import open_workspace
from malsight.errors import RecipeError
from malsight.evaluation.documents import DocumentFields, Tuning
from malsight.evaluation.publishing import write_report
from malsight.io.files import PathLike
from malsight.io.outputs import PAGE, RECIPE, check_outputs
from malsight.recipes import Recipe, RecipeSource
from malsight.recipes.loading import read_quick_settings, validate_search, with_settings
from malsight.recipes.saving import save_recipe
from malsight.recipes.settings import SplitKind
from malsight.training.context import FitContext, select_device
from malsight.training.cores import open_training_workers
from malsight.training.heads import get_trainer
from malsight.training.searching import SearchResult
from malsight.training.train import load_training_recipe, select_recipe_source


def tune(
    data: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    recipe: RecipeSource = None,
    optimizer: str | None = None,
    settings: Mapping[str, object] | None = None,
    quick: bool = False,
    seed: int = 0,
    split: SplitKind | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    report: PathLike | None = None,
    command: str = "malsight.tune(...)",
    **options: Unpack[DataOptions],
) -> Tuning:
    """Run a recipe's search. After a killed run, the same call resumes from the last trial.

    Args:
        data: Parents of class directories, label files, `LABEL=PATH` strings, or records.
        output: The path of the tuned recipe to write.
        recipe: A recipe, a built-in one's name, or a TOML file. By default, `atlas`, or
            `ember` for records.
        optimizer: `genetic`, `igoa`, `goa`, `aro`, `random` or `tpe`. By default, the recipe's.
        settings: Values for some of the recipe's settings, such as `{"epochs": 5}`.
        quick: Whether to use the recipe's reduced settings.
        seed: The seed of every random choice.
        split: What held-out rows must not share with training rows: `group`, `family`,
            `source`, `time`, `given` or `random`.
        device: Where a network trains: `auto`, `cpu`, `cuda` or `mps`.
        jobs: The number of cores to use. By default, all.
        ray: The address of a Ray cluster to distribute the work over.
        report: The path of an HTML report to write.
        command: The command that the report quotes.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        The selected settings, and the search's statistics.

    Raises:
        MalsightError: The recipe has no search, or the data or an output cannot be used.

    Example:
        >>> depths = [{"key": "head.depth", "low": 1, "high": 3}]
        >>> search = {"search.ranges": depths, "budget": 4, "population": 4}
        >>> tuning = malsight.tune("labels.csv", "tuned.toml", optimizer="random", settings=search)
        >>> list(tuning.settings)
        ['head.depth']
    """
    check_outputs((output, RECIPE), (report, PAGE))
    label_set = load_label_set(data, **options)
    overrides = dict(settings or {})
    if optimizer:
        overrides["search.optimizer"] = optimizer
    base_recipe = load_training_recipe(label_set, recipe, overrides, quick)
    device = select_device(device, base_recipe)
    if base_recipe.search.optimizer == "none":
        raise RecipeError(f"recipe {base_recipe.name} has no search: its search.optimizer is none")
    validate_search(base_recipe)

    with open_training_workers(ray, jobs, device) as workers:
        corpus = read_training_corpus(label_set, workers, base_recipe)
        splitter = create_splitter(corpus, split)
        rows, _ = separate_test_rows(splitter)
        run_key = "tune", corpus.key, base_recipe, splitter.kind, seed
        with open_workspace(workers, *run_key) as workspace:
            context = FitContext(splitter, workspace, device, seed)
            result = get_trainer(base_recipe).search(context, base_recipe, rows)
            # Selected features belong to one trained encoder, so each fit must select its own.
            selects_features = base_recipe.search.select_features
            tuned_settings = result.settings | {"search.in_training": selects_features}
            reduced_settings = read_quick_settings(
                select_recipe_source(label_set, recipe),
                base_recipe,
                fixed_settings={**overrides, **tuned_settings},
            )
            save_recipe(with_settings(base_recipe, tuned_settings), reduced_settings, output, seed)
            tuning = _build_tuning(base_recipe, result, seed)
            if report is not None:
                from malsight.evaluation.report_sections import build_tuning_sections

                sections = build_tuning_sections(tuning, result)
                write_report(report, f"Tuning of {tuning.name}", sections, command, seed)
    return tuning


def _build_tuning(recipe: Recipe, result: SearchResult, seed: int) -> Tuning:
    fields: DocumentFields = {
        "name": recipe.name,
        "optimizer": recipe.search.optimizer,
        "seed": seed,
        "settings": result.settings,
        "features_kept": None if result.features is None else len(result.features),
        **dict.fromkeys(("trials", "evaluations", "first_accuracy", "best_accuracy")),
        "architectures": [
            {
                "shape": trial["shape"],
                "channels": trial["candidate"]["encoder.channels"],
                "accuracy": _convert_to_accuracy(trial["error"]),
                **{name: trial.get(name) for name in ("parameters", "latency_ms", "failure")},
            }
            for trial in result.architectures
        ],
    }
    if history := result.history:
        fields["trials"] = len(history.errors)
        fields["evaluations"] = history.evaluations
        fields["first_accuracy"] = _convert_to_accuracy(history.errors[0])
        fields["best_accuracy"] = _convert_to_accuracy(float(history.errors.min()))
    return Tuning.from_mapping(fields)


def _convert_to_accuracy(error_rate: float) -> float | None:
    """Return None for a failed trial, whose error rate is infinite."""
    return float(1 - error_rate) if math.isfinite(error_rate) else None
