"""Measures a stored model, or a recipe by cross-validation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Unpack

from malsight.datasets import DataOptions, load_label_set
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import create_splitter
from malsight.datasets.workspace import open_workspace
from malsight.errors import DataError, MalsightError, Parameter
from malsight.evaluation.documents import Evaluation
from malsight.evaluation.experiment import NO_QUANTIZATION, Experiment
from malsight.evaluation.measurement import (
    bootstrap_intervals,
    measure_predictions,
    summarize_fold_results,
)
from malsight.evaluation.predictions import encode_predictions_csv
from malsight.evaluation.protocol import FoldPlanner
from malsight.evaluation.publishing import Publication, check_export_directory, publish
from malsight.evaluation.stored_model import EvaluationRun, run_stored_model
from malsight.io.files import PathLike
from malsight.io.outputs import PAGE, PREDICTIONS, check_outputs, write_output
from malsight.models import ModelSource, load_predictor
from malsight.recipes import RecipeSource
from malsight.recipes.settings import SplitKind
from malsight.training.context import select_device
from malsight.training.cores import open_training_workers
from malsight.training.train import load_training_recipe


class _OutputOptions(NamedTuple):
    """The parameters of `evaluate` that concern its output files."""

    predictions: PathLike | None
    report: PathLike | None
    export: PathLike | None
    command: str

    @property
    def needs_charts(self) -> bool:
        return self.report is not None or self.export is not None


def evaluate(
    data: PathLike | Iterable[PathLike],
    *,
    model: ModelSource | Sequence[ModelSource] = None,
    recipe: RecipeSource = None,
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
    predictions: PathLike | None = None,
    report: PathLike | None = None,
    export: PathLike | None = None,
    command: str = "malsight.evaluate(...)",
    **options: Unpack[DataOptions],
) -> Evaluation:
    """Measure a stored model, or else a recipe by cross-validation.

    Args:
        data: Parents of class directories, label files, `LABEL=PATH` strings, or records.
        model: A model, its file, or `"builtin"`, to test unchanged. Of a pair, old and new, the
            new one is measured, and `changes` lists the verdicts that differ.
        recipe: A recipe, a built-in one's name, or a TOML file. By default, `atlas`, or
            `ember` for records.
        settings: Values for some of the recipe's settings, such as `{"epochs": 5}`.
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
        predictions: The path of a CSV file to write each sample's prediction to.
        report: The path of an HTML report to write.
        export: A directory for LaTeX and CSV tables, PDF figures, predictions and JSON.
        command: The command that the report quotes.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        The metrics, with 95% intervals.

    Raises:
        MalsightError: The data, the model, the recipe, an option or an output cannot be used.

    Example:
        >>> evaluation = malsight.evaluate("labels.csv", quick=True, folds=2)
        >>> evaluation.samples, evaluation.roc_auc == evaluation["roc_auc"]
        (100, True)
    """
    check_outputs((predictions, PREDICTIONS), (report, PAGE))
    check_export_directory(export)
    outputs = _OutputOptions(predictions, report, export, command)
    planner = FoldPlanner(folds, test_size, repeats, seed)
    label_set = load_label_set(data, **options)

    if model_sources := _list_model_sources(model):
        has_training_options = any([recipe, settings, quick, split, folds, test_size, repeats > 1])
        _check_stored_model_options(len(model_sources), has_training_options, ray, device)
        models = [
            load_predictor(None if source == "builtin" else source) for source in model_sources
        ]
        with open_training_workers(None, jobs, "cpu") as workers:
            run = run_stored_model(models, label_set, workers, append)
            return _complete_evaluation(run, seed, outputs)

    recipe = load_training_recipe(label_set, recipe, {**NO_QUANTIZATION, **(settings or {})}, quick)
    device = select_device(device, recipe)
    with open_training_workers(ray, jobs, device) as workers:
        corpus = read_training_corpus(label_set, workers, recipe)
        splitter = create_splitter(corpus, split)
        plan = planner.plan_folds(splitter, recipe.training.validation)
        fields = {"name": recipe.name, **planner.describe(splitter, plan)}
        # The outputs are written inside, so that the folds' results survive a failure there.
        with open_workspace(workers, "evaluate", corpus.key, recipe, plan) as workspace:
            plotted_fold = plan[0] if outputs.needs_charts else None
            experiment = Experiment(splitter, workspace, device, append, plotted_fold)
            results = experiment.run_recipe(recipe.name, recipe, plan)
            test_count = len({int(row) for fold in plan for row in fold.test})
            run = EvaluationRun(corpus, results, test_count, fields)
            return _complete_evaluation(run, seed, outputs)


def _list_model_sources(model: ModelSource | Sequence[ModelSource]) -> list[ModelSource]:
    if model is None:
        return []
    if isinstance(model, str) or not isinstance(model, Sequence):
        return [model]
    return list(model)


def _check_stored_model_options(
    model_count: int, has_training_options: bool, ray: str | None, device: str
) -> None:
    if model_count > 2:
        raise MalsightError(
            Parameter("model"), " may be given twice at most: the old one, and then the new"
        )
    if has_training_options:
        raise MalsightError(
            Parameter("model"), " is tested as it is: it takes no recipe, setting or split"
        )
    if ray is not None or device not in ("auto", "cpu"):
        raise MalsightError(
            Parameter("model"),
            " is tested on this machine's processors: no ",
            Parameter("ray"),
            " or ",
            Parameter("device"),
        )


def _complete_evaluation(run: EvaluationRun, seed: int, outputs: _OutputOptions) -> Evaluation:
    """Compute the metrics of `run`, and write the requested files."""
    evaluation = _build_evaluation(run, seed)
    if outputs.predictions is not None:
        csv_data = encode_predictions_csv(run.corpus, run.results)
        write_output(outputs.predictions, PREDICTIONS, csv_data)
    if outputs.needs_charts:
        from malsight.evaluation.report_sections import build_evaluation_sections

        publication = Publication(
            title=f"Evaluation of {evaluation.name}",
            sections=build_evaluation_sections(evaluation, run.corpus, run.results),
            document=evaluation,
            corpus=run.corpus,
            results={evaluation.name: run.results},
            command=outputs.command,
        )
        publish(publication, outputs.report, outputs.export)
    return evaluation


def _build_evaluation(run: EvaluationRun, seed: int) -> Evaluation:
    corpus = run.corpus
    folds = [result.predictions for result in run.results]
    if not any(folds):
        raise DataError("no test sample is of a type that the model was trained on")
    metrics = measure_predictions(corpus, folds)
    unsupported_count = run.test_count - metrics["samples"]
    fields = run.fields | {"skipped": len(corpus.skipped) + unsupported_count}
    if run.changes is not None:
        fields["changes"] = run.changes
    fields |= metrics | {"seed": seed} | summarize_fold_results(corpus, run.results)
    fields.setdefault("changes", None)
    fields["intervals"] = bootstrap_intervals(corpus, folds, seed)
    return Evaluation.from_mapping(fields)
