"""Runs a paper's protocol, and reports the measured accuracies beside the claimed ones."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

from malsight.datasets import DataOptions, LabelSet, load_label_set
from malsight.datasets.store import format_key_literal
from malsight.datasets.workspace import compute_cache_key
from malsight.errors import RecipeError
from malsight.evaluation.compare import build_variants, compare
from malsight.evaluation.documents import DocumentFields
from malsight.evaluation.protocol import DEFAULT_FOLD_COUNT
from malsight.evaluation.publishing import (
    RESULTS_FILE_NAME,
    check_export_directory,
    encode_table_files,
    write_export,
)
from malsight.io import storage
from malsight.io.files import PathLike, iterate_paths
from malsight.papers.documents import Reproduction, build_named_tables
from malsight.papers.protocols import PAPERS, Paper, Study
from malsight.parallel import check_jobs
from malsight.progress import log_status, log_warning, suppress_logs
from malsight.text import format_list
from malsight.training.context import select_device
from malsight.training.cores import open_training_workers

_QUICK_FOLD_COUNT = 3
_CLAIMS_NAME = "claims"


def reproduce(
    paper: str,
    data: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    settings: Mapping[str, object] | None = None,
    quick: bool = False,
    estimate: bool = False,
    seed: int = 0,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    **options: Unpack[DataOptions],
) -> Reproduction:
    """Run a paper's comparisons on your copy of its data. The same call resumes a killed run.

    Args:
        paper: `grayscale`, `volume`, `hrt-igoa`, `vgg-aro` or `fbam`.
        data: Parents of class directories, label files, or `LABEL=PATH` strings.
        output: The directory for the export of each comparison.
        settings: Values for some of the recipe's settings, such as `{"epochs": 5}`.
        quick: Whether to use the recipe's reduced settings, three folds, and fewer networks.
        estimate: Whether to stop after estimating the time.
        seed: The seed of every random choice.
        device: Where a network trains: `auto`, `cpu`, `cuda` or `mps`.
        jobs: The number of cores to use. By default, all.
        ray: The address of a Ray cluster to distribute the work over.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        The measured accuracies beside the claimed ones, and the estimated time.

    Raises:
        MalsightError: The paper is unknown, or the data or `output` cannot be used.

    Example:
        >>> malsight.reproduce("fbam", "labels.csv", "out", quick=True, estimate=True).hours < 1
        True
    """
    if paper not in PAPERS:
        raise RecipeError(f"no paper '{paper}'; there are {format_list(PAPERS)}")
    check_jobs(jobs, ray)
    studies = PAPERS[paper].studies
    data = list(iterate_paths(data))
    label_set = load_label_set(data, **options)
    plans = {
        name: _plan_study(study, quick, _select_settings(PAPERS[paper], study, settings or {}))
        for name, study in studies.items()
    }
    for name in (*plans, _CLAIMS_NAME):
        check_export_directory(Path(output, name))
    hours = sum(_estimate_seconds(label_set, plan, device, jobs) for plan in plans.values()) / 3600
    log_status(f"Training will take up to about {_format_duration(hours)}, and any searches more")
    fields = {
        "paper": paper,
        "its_data": PAPERS[paper].data_description,
        "data_source": PAPERS[paper].data_source,
        "quick": quick,
        "hours": hours,
        "rivals": dict(PAPERS[paper].rivals),
        "notes": _list_notes(PAPERS[paper], quick, settings or {}),
    }
    if estimate:
        return Reproduction.from_mapping(fields | {"rows": []})

    data_key = _compute_data_key(label_set)
    rows = []
    for name, plan in plans.items():
        directory = Path(output, name)
        study_key = compute_cache_key(format_key_literal(plan), seed, data_key)
        command = f"malsight reproduce {paper}: {name} ({study_key})"
        comparison = _load_finished_comparison(directory, command)
        if comparison is None:
            log_status(f"{paper}: {name}")
            arguments = {**plan, **options, "seed": seed, "device": device, "ray": ray}
            comparison = compare(data, jobs=jobs, export=directory, command=command, **arguments)
        rows += [_build_row(name, studies[name], model) for model in comparison["models"]]
    reproduction = Reproduction.from_mapping(fields | {"rows": rows})
    claim_files: dict[str, bytes] = {}
    for stem, table in build_named_tables(reproduction).items():
        claim_files |= encode_table_files(stem, table)
    write_export(Path(output, _CLAIMS_NAME), claim_files)
    return reproduction


def _list_notes(paper: Paper, quick: bool, settings: Mapping[str, object]) -> list[str]:
    notes = [
        f"The claims are for {paper.data_description}. On other data, this reproduces nothing.",
        f"The paper's data: {paper.data_source}.",
        "The split is random, as the paper's is, so near-copies of test files are trained on.",
        *paper.caveats,
    ]
    if any(study.is_ours for study in paper.studies.values()):
        notes.append("A comparison that is marked (ours) is not in the paper.")
    if quick:
        notes.append("The quick form has smaller images, networks and budgets.")
    if settings:
        changes = ", ".join(f"{key}={value}" for key, value in settings.items())
        notes.append(f"These settings were overridden: {changes}.")
    return notes


def _select_settings(
    paper: Paper, study: Study, settings: Mapping[str, object]
) -> dict[str, object]:
    """Drop each `RECIPE:key` setting whose recipe only the paper's other studies run."""
    paper_recipes = {name for other in paper.studies.values() for name in other.options["recipes"]}
    other_recipes = paper_recipes - set(study.options["recipes"])
    return {
        key: value for key, value in settings.items() if key.rpartition(":")[0] not in other_recipes
    }


def _plan_study(study: Study, quick: bool, settings: Mapping[str, object]) -> dict[str, Any]:
    """Return the keyword arguments of `compare` that define a study."""
    plan = {"vary": {}, "settings": {}, **study.options}
    if quick:
        plan |= study.quick_options
        if "folds" in plan:
            plan["folds"] = _QUICK_FOLD_COUNT
    methods = plan["vary"].get("method", ())
    if "xgboost" in methods and not find_spec("xgboost"):
        log_warning("XGBoost is left out: pip install xgboost")
        plan["vary"] = {"method": [method for method in methods if method != "xgboost"]}
    return plan | {"settings": {**plan["settings"], **settings}, "quick": quick, "split": "random"}


def _estimate_seconds(
    label_set: LabelSet, plan: dict[str, Any], device: str, jobs: int | None
) -> float:
    """Extrapolate from one timed step of each network, assuming no early stopping."""
    from malsight.training.networks.timing import measure_seconds_per_image

    fit_count = plan.get("folds", 1) * plan.get("repeats", 1)
    test_fraction = plan.get("test_size", 1 / plan.get("folds", DEFAULT_FOLD_COUNT))
    training_row_count = len(label_set.rows) * (1 - test_fraction)
    with suppress_logs():
        variants = build_variants(
            label_set, plan["recipes"], plan["vary"], plan["settings"], plan["quick"]
        )
    total_seconds = 0.0
    for variant in variants:
        recipe = variant.recipe
        pass_count = 1 if recipe.frozen else recipe.training.epochs * fit_count
        with open_training_workers(None, jobs, device):
            step_seconds = measure_seconds_per_image(recipe, select_device(device, recipe))
        total_seconds += training_row_count * pass_count * step_seconds
    return total_seconds


def _compute_data_key(label_set: LabelSet) -> str:
    """Return a key that changes with any row, and with any row's file."""
    rows = [astuple(replace(row, origin="", line_number=0)) for row in label_set.rows]
    versions = [
        storage.get_file_version(row.path) for row in label_set.rows if storage.is_file(row.path)
    ]
    return compute_cache_key(
        format_key_literal((rows, label_set.benign, label_set.types, versions))
    )


def _load_finished_comparison(directory: Path, command: str) -> DocumentFields | None:
    """Return the results in `directory`, if the same `command` exported them."""
    with suppress(OSError, ValueError):
        comparison: DocumentFields = json.loads((directory / RESULTS_FILE_NAME).read_bytes())
        if comparison.get("command") == command:
            log_status(f"{directory} was kept")
            return comparison
    return None


def _build_row(study_name: str, study: Study, model: DocumentFields) -> DocumentFields:
    return {
        "study": study_name,
        "name": model["name"],
        "accuracy": model["accuracy"],
        "deviation": model["deviations"]["accuracy"],
        "claimed": study.claims.get(model["name"]),
        "balanced_accuracy": model["balanced_accuracy"],
        "claimed_balanced_accuracy": study.balanced_claims.get(model["name"]),
        "ours": study.is_ours,
    }


def _format_duration(hours: float) -> str:
    if hours < 2:
        return f"{max(60 * hours, 2):.0f} minutes"
    if hours < 48:
        return f"{hours:.0f} hours"
    return f"{hours / 24:,.0f} days"
