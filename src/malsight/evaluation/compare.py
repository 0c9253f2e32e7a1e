"""Runs recipes and baselines on the same folds, and tests their differences."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple, Unpack

from malsight.datasets import DataOptions, LabelSet, load_label_set
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import Splitter, create_splitter
from malsight.datasets.workspace import open_workspace
from malsight.errors import DataError, Parameter, RecipeError
from malsight.evaluation.baselines import run_baseline, select_baselines
from malsight.evaluation.documents import Comparison, DocumentFields
from malsight.evaluation.experiment import (
    NO_QUANTIZATION,
    Experiment,
    get_model_types,
    split_fold_by_type,
)
from malsight.evaluation.measurement import measure_predictions, summarize_fold_results
from malsight.evaluation.predictions import FoldResult
from malsight.evaluation.preflight import require_trainable
from malsight.evaluation.protocol import Fold, FoldPlanner
from malsight.evaluation.publishing import Publication, check_export_directory, publish
from malsight.evaluation.significance import run_paired_test
from malsight.io.files import PathLike
from malsight.io.outputs import PAGE, check_outputs
from malsight.recipes import Recipe, RecipeSource
from malsight.recipes.settings import SplitKind
from malsight.text import format_list
from malsight.training.context import select_device
from malsight.training.cores import open_training_workers
from malsight.training.train import load_training_recipe, select_recipe_source

_TESTED_METRICS = (
    "accuracy", "balanced_accuracy", "macro_f1", "roc_auc", "detection_at_1pct", "macro_precision",
    "macro_recall", "precision", "recall", "f1",
)  # fmt: skip
_COST_NAMES = ("parameters", "flops", "model_bytes", "training_seconds", "latency_ms")
# Only the atlas could use the built-in programs, which would bias the comparison.
_DEFAULT_SETTINGS: dict[str, object] = {"training.builtin_benign": False, **NO_QUANTIZATION}


class RecipeVariant(NamedTuple):
    """One row of a comparison, other than a baseline."""

    name: str
    recipe: Recipe
    reference_name: str
    """The row that it is tested against."""
    per_type: bool = False


def compare(
    data: PathLike | Iterable[PathLike],
    *,
    recipes: Sequence[Recipe | PathLike] = (),
    vary: Mapping[str, Sequence[object]] | None = None,
    per_type: bool = False,
    settings: Mapping[str, object] | None = None,
    quick: bool = False,
    split: SplitKind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    repeats: int = 1,
    seed: int = 0,
    append: int = 0,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    report: PathLike | None = None,
    export: PathLike | None = None,
    command: str = "malsight.compare(...)",
    **options: Unpack[DataOptions],
) -> Comparison:
    """Run recipes, and cheap baselines, on the same folds.

    Args:
        data: Parents of class directories, label files, `LABEL=PATH` strings, or records.
        recipes: Recipes, built-in ones' names, or TOML files. By default, `atlas`, or
            `ember` for records.
        vary: For some settings, the values to run. Several settings give every combination.
        per_type: Whether to also train one model for each file type.
        settings: Values for some of the recipes' settings, such as `{"epochs": 5}`. A key such
            as `grayscale:epochs` is for that recipe only.
        quick: Whether to use the recipe's reduced settings.
        split: What held-out rows must not share with training rows: `group`, `family`,
            `source`, `time`, `given` or `random`.
        folds: The number of folds. By default, 5.
        test_size: The fraction to hold out once, instead of folds.
        repeats: The number of repetitions, with consecutive seeds.
        seed: The seed of every random choice.
        append: Also score each malicious test sample with this many benign bytes appended.
        device: Where a network trains: `auto`, `cpu`, `cuda` or `mps`.
        jobs: The number of cores to use. By default, all.
        ray: The address of a Ray cluster to distribute the work over.
        report: The path of an HTML report to write.
        export: A directory for LaTeX and CSV tables, PDF figures, predictions and JSON.
        command: The command that the report quotes.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        Each method's metrics, costs and significance tests.

    Raises:
        MalsightError: The data, a recipe, an option or an output cannot be used.

    Example:
        >>> comparison = malsight.compare("labels.csv", quick=True, test_size=0.3)
        >>> [model.name for model in comparison.models if not model.baseline]
        ['atlas']
    """
    check_outputs((report, PAGE))
    check_export_directory(export)
    needs_charts = report is not None or export is not None
    planner = FoldPlanner(folds, test_size, repeats, seed)
    label_set = load_label_set(data, **options)
    variants = build_variants(label_set, recipes, vary or {}, settings or {}, quick)
    all_recipes = [variant.recipe for variant in variants]
    device = select_device(device, *all_recipes)
    with open_training_workers(ray, jobs, device) as workers:
        corpus = read_training_corpus(label_set, workers, *all_recipes)
        splitter = create_splitter(corpus, split)
        # The plans differ only in their validation rows. Baselines use the first recipe's.
        fractions = {recipe.training.validation for recipe in all_recipes}
        plans = {fraction: planner.plan_folds(splitter, fraction) for fraction in fractions}
        plan = plans[all_recipes[0].training.validation]
        row_count = max(len(fold.split.train) for fold in chain.from_iterable(plans.values()))
        if ray is None:  # a cluster's nodes have their own memory and weights
            recipes_by_name = {variant.name: variant.recipe for variant in variants}
            require_trainable(recipes_by_name, device, row_count)
        if per_type:
            _check_per_type_folds(splitter, chain.from_iterable(plans.values()))
            variants += [_build_per_type_variant(variant) for variant in variants]
        fields = planner.describe(splitter, plan) | {"seed": seed}

        with open_workspace(workers, "compare", corpus.key, variants, plan) as workspace:
            plotted_fold = plan[0] if needs_charts else None
            experiment = Experiment(splitter, workspace, device, append, plotted_fold)
            results = _run_methods(experiment, variants, plans)
            fields["models"] = _compare_results(corpus, results, variants, plan)
            comparison = Comparison.from_mapping(fields)
            if needs_charts:
                from malsight.evaluation.report_sections import build_comparison_sections

                sections = build_comparison_sections(comparison, corpus, results)
                publication = Publication(
                    "Comparison", sections, comparison, corpus, results, command
                )
                publish(publication, report, export)
    return comparison


def build_variants(
    label_set: LabelSet,
    recipes: Sequence[Recipe | PathLike],
    vary: Mapping[str, Sequence[object]],
    settings: Mapping[str, object],
    quick: bool,
) -> list[RecipeVariant]:
    """Combine each recipe with each combination of the varied settings.

    Args:
        label_set: The data, to which recipes are adapted.
        recipes: The recipes. If empty, the default one.
        vary: The values of each varied setting.
        settings: Settings for all variants or, with the key `RECIPE:key`, for one recipe's.
        quick: Whether to use the recipes' reduced settings.

    Returns:
        The variants. Each is tested against the one with the first value of the last varied
        setting or, if it has that value itself, against the very first.

    Raises:
        RecipeError: A setting is invalid, or two variants would have the same name.
    """
    for key, values in vary.items():
        if not values:
            raise RecipeError(Parameter("vary"), f" {key} has no values")
    last_value_count = len(list(vary.values())[-1]) if vary else 1
    sources: Sequence[RecipeSource] = recipes or [None]
    variants: list[RecipeVariant] = []
    stems = []
    for source in sources:
        selected = select_recipe_source(label_set, source)
        stem = selected.name if isinstance(selected, Recipe) else Path(selected).stem
        stems.append(stem)
        recipe_settings = _select_recipe_settings(settings, stem)
        for index, combination in enumerate(product(*vary.values())):
            varied_settings: dict[str, object] = {}
            for key, value in zip(vary, combination, strict=True):
                varied_settings |= _expand_linked_settings(key, value)
            name = " ".join([stem, *(f"{key}={value}" for key, value in varied_settings.items())])
            if any(name == variant.name for variant in variants):
                raise RecipeError(f"two rows of the comparison would be called '{name}'")
            value_index = index % last_value_count
            if value_index:
                reference_name = variants[-value_index].name
            else:
                reference_name = variants[0].name if variants else name
            all_settings = {**_DEFAULT_SETTINGS, **recipe_settings, **varied_settings}
            recipe = load_training_recipe(label_set, source, all_settings, quick)
            variants.append(RecipeVariant(name, recipe, reference_name))
    _require_known_recipes(settings, stems)
    return variants


def _select_recipe_settings(settings: Mapping[str, object], stem: str) -> dict[str, object]:
    """Return the shared settings, and then those of the recipe `stem`, which override them."""
    selected = {key: value for key, value in settings.items() if ":" not in key}
    for scoped_key, value in settings.items():
        recipe_name, separator, key = scoped_key.rpartition(":")
        if separator and recipe_name == stem:
            selected.pop(key, None)
            selected[key] = value
    return selected


def _require_known_recipes(settings: Mapping[str, object], stems: Sequence[str]) -> None:
    for scoped_key, value in settings.items():
        recipe_name, separator, _ = scoped_key.rpartition(":")
        if separator and recipe_name not in stems:
            raise RecipeError(
                Parameter("settings", {scoped_key: str(value)}),
                f" names no recipe of the comparison, which has {format_list(stems)}",
            )


def _expand_linked_settings(keys: str, value: object) -> dict[str, object]:
    """Expand the key `a/b` with the value `1/2` into two settings."""
    if "/" not in keys:
        return {keys: value}
    if keys.count("/") != str(value).count("/"):
        raise RecipeError(Parameter("vary"), f" {keys}: '{value}' needs one value for each key")
    return dict(zip(keys.split("/"), str(value).split("/"), strict=True))


def _build_per_type_variant(variant: RecipeVariant) -> RecipeVariant:
    name = f"{variant.name}, one model a type"
    return RecipeVariant(name, variant.recipe, reference_name=variant.name, per_type=True)


def _check_per_type_folds(splitter: Splitter, folds: Iterable[Fold]) -> None:
    corpus = splitter.corpus
    if len(set(get_model_types(corpus))) < 2:
        raise DataError(Parameter("per_type", True), " needs more than one file type")
    for fold in folds:
        for type_fold in split_fold_by_type(corpus, fold):
            try:
                splitter.check_split(type_fold.split)
            except DataError as error:
                raise DataError(f"type {corpus.types[type_fold.test[0]]}: ", error) from error


def _run_methods(
    experiment: Experiment, variants: list[RecipeVariant], plans: Mapping[float, list[Fold]]
) -> dict[str, list[FoldResult]]:
    """Run the variants and then the baselines. `plans` has the folds by validation fraction."""
    results = {}
    for variant in variants:
        plan = plans[variant.recipe.training.validation]
        results[variant.name] = experiment.run_recipe(
            variant.name, variant.recipe, plan, variant.per_type
        )
    baseline_names = select_baselines(experiment.corpus)
    if not baseline_names:
        experiment.splitter.warn_once("the baselines need each file's bytes, and are left out")
    first_recipe = variants[0].recipe
    plan = plans[first_recipe.training.validation]
    for name in baseline_names:
        run_fold = partial(run_baseline, name, experiment, first_recipe.fpr)
        results[name] = experiment.run_folds(name, name, plan, run_fold)
    return results


def _compare_results(
    corpus: Corpus,
    results: Mapping[str, list[FoldResult]],
    variants: list[RecipeVariant],
    plan: list[Fold],
) -> list[DocumentFields]:
    """Return the fields of a `ComparedModel` for each method."""
    reference_names = {variant.name: variant.reference_name for variant in variants}
    models = {}
    for name, fold_results in results.items():
        folds = [result.predictions for result in fold_results]
        models[name] = {
            "name": name,
            "baseline": name not in reference_names,
            **measure_predictions(corpus, folds),
            **_compute_median_costs(fold_results),
            **summarize_fold_results(corpus, fold_results),
        }
    test_train_ratio = fmean(len(fold.test) / sum(map(len, fold.split)) for fold in plan)
    for name, model in models.items():
        reference = models[reference_names.get(name, variants[0].name)]
        model |= _compute_statistics(model, reference, test_train_ratio)
    return list(models.values())


def _compute_median_costs(results: list[FoldResult]) -> DocumentFields:
    costs = {}
    for name in _COST_NAMES:
        values = [result.costs[name] for result in results if name in result.costs]
        costs[name] = median(values) if values else None
    return costs


def _compute_statistics(
    model: DocumentFields, reference: DocumentFields, test_train_ratio: float
) -> DocumentFields:
    """Return the deviations over the folds, and the paired tests against `reference`."""
    deviations = {}
    tests = {}
    for name in _TESTED_METRICS:
        values = [fold[name] for fold in model["folds"]]
        reference_values = [fold[name] for fold in reference["folds"]]
        measured_values = [value for value in values if value is not None]
        deviations[name] = stdev(measured_values) if len(measured_values) > 1 else None
        tests[name] = run_paired_test(values, reference_values, test_train_ratio)
    if reference is model:
        return {"deviations": deviations, "against": None, "tests": None}
    return {"deviations": deviations, "against": reference["name"], "tests": tests}
