"""Converts the results of experiments to tables, for the terminal and for reports."""

from collections.abc import Iterator, Mapping, Sequence

from malsight.evaluation.documents import (
    Audit,
    ComparedModel,
    Comparison,
    DocumentFields,
    Evaluation,
    Measurement,
    Tuning,
)
from malsight.reporting.tables import NOT_MEASURABLE, Table, build_notes_tables, format_number
from malsight.text import format_count, format_list

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "mcc": "MCC",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "detection_at_1pct": "Detection at 1%",
    "detection_at_0.1pct": "Detection at 0.1%",
    "calibration_error": "Calibration error",
}
MAX_TABLE_ROWS = 40
"""The maximum number of classes, families or files in a table. JSON output has all."""

_MAX_SKIPPED_ROWS = 20
_MAX_SHORTCUT_CLASSES = 4
_MIN_SHOWN_P_VALUE = 0.001
_SECONDARY_METRICS = ("precision", "recall", "f1", "macro_precision", "macro_recall")
_CLASS_METRICS = ("samples", "precision", "recall", "specificity", "f1")
_TYPE_METRICS = ("samples", "accuracy", "specificity", "f1", "roc_auc", "detection_at_1pct")
_VERDICT_RATES = ("detection", "false_positive_rate")
_MONTH_METRICS = ("malware", "detection", "benign", "false_positive_rate", "f1")
_CHANGE_TITLES = {
    "newly_missed": "Malware that is now missed",
    "new_alarms": "Benign files that are now flagged",
    "newly_detected": "Malware that is now caught",
    "cleared_alarms": "Benign files that are no longer flagged",
    "renamed": "Files whose family differs",
}
_NAMING_TITLES = {
    "accuracy": "Known families: likeliest is right",
    "macro_f1": "Known families: macro F1",
    "named": "Known families: one is named",
    "named_precision": "Names that are right",
    "silent_on_unseen": "Unseen families: none is named",
}
_COST_COLUMNS = {  # the heading and the unit
    "parameters": ("Parameters (M)", 1e6),
    "flops": ("MFLOPs", 1e6),
    "model_bytes": ("Size (MB)", 1e6),
    "training_seconds": ("Training (s)", 1),
    "latency_ms": ("Latency (ms)", 1),
}


def build_evaluation_tables(evaluation: Evaluation, with_confusion: bool = True) -> Iterator[Table]:
    """Tabulate an evaluation.

    Args:
        evaluation: The result of `evaluate`.
        with_confusion: Whether to include the confusion matrix, which a report plots instead.

    Yields:
        The summary, and then the breakdowns and notes.
    """
    yield _build_summary_table(evaluation)
    yield from _build_change_tables(evaluation)
    if evaluation.months:
        title = "Months, at the model's own threshold"
        yield _build_breakdown(title, evaluation.months, _MONTH_METRICS)
    class_means = {
        f"({average} mean)": {name: evaluation.get(f"{average}_{name}") for name in _CLASS_METRICS}
        for average in ("macro", "weighted")
    }
    yield _build_truncated_breakdown("Classes", evaluation.classes, _CLASS_METRICS, class_means)
    if with_confusion and len(evaluation.classes) <= MAX_TABLE_ROWS:
        yield _build_confusion_table(evaluation)

    types = dict(evaluation.types)
    if len(evaluation.pe_kinds) > 1:
        types |= {f"pe, {kind}": metrics for kind, metrics in evaluation.pe_kinds.items()}
    yield _build_breakdown("File types", types, (*_TYPE_METRICS, *_VERDICT_RATES))
    naming = evaluation.family
    if naming.families:
        rows = [[title, format_number(naming[name])] for name, title in _NAMING_TITLES.items()]
        yield Table("Naming", ["", ""], rows)
        names = (*_CLASS_METRICS, "detection")
        yield _build_truncated_breakdown("Families", naming.families, names, {})
    yield from _build_fold_choice_tables([evaluation])
    yield from build_notes_tables("Notes", evaluation.notes)


def _build_summary_table(evaluation: Evaluation) -> Table:
    def build_row(title: str, name: str, source: DocumentFields = evaluation) -> list[str]:
        interval = evaluation.intervals.get(name) or ()
        return [title, format_number(source[name]), " to ".join(map(format_number, interval))]

    rows = [
        build_row(title, name)
        for name, title in METRIC_TITLES.items()
        if name not in _SECONDARY_METRICS
    ]
    verdicts = evaluation.verdicts
    if verdicts.threshold is not None:
        title = f"Own threshold: detection ({verdicts.detected:,} of {verdicts.malware:,})"
        rows.append(build_row(title, "detection", verdicts))
        counts = f"{verdicts.false_positives:,} of {verdicts.benign:,}"
        title = f"Own threshold: false positives ({counts})"
        rows.append(build_row(title, "false_positive_rate", verdicts))
    if verdicts.survive_appending is not None:
        rows.append(build_row("Appended: detection at 1%", "appended_detection_at_1pct"))
        rows.append(build_row("Appended: detections that survive", "survive_appending", verdicts))
    if challenge := evaluation.challenge:
        title = f"Challenge set ({challenge.samples:,}): detection"
        rows.append([title, format_number(challenge.detection), ""])
        rows.append([f"{title} at 1%", format_number(challenge.detection_at_1pct), ""])
    for name, title in (("detection", "detection"), ("f1", "F1")):
        area = evaluation.area_under_time[name]
        if area is not None:
            rows.append([f"Area under time: {title}", format_number(area), ""])
    sample_counts = f"{format_count(evaluation.samples, 'sample')}, {evaluation.skipped:,} skipped"
    title = f"{evaluation.name}: {evaluation.protocol}; {sample_counts}"
    return Table(title, ["", "Value", "95% interval"], rows)


def _build_confusion_table(evaluation: Evaluation) -> Table:
    matrix = evaluation.confusion
    rows = [
        [label, *map(format_number, counts)]
        for label, counts in zip(matrix.labels, matrix.counts, strict=True)
    ]
    title = "Confusion, with no threshold: true classes down, most probable across"
    return Table(title, ["", *matrix.labels], rows)


def _build_change_tables(evaluation: Evaluation) -> Iterator[Table]:
    changes = evaluation.changes
    if changes is None:
        return
    verdicts = {
        f"old: {changes.old}": changes.old_verdicts,
        f"new: {evaluation.name}": evaluation.verdicts,
    }
    names = ("detected", "false_positives", *_VERDICT_RATES)
    yield _build_breakdown("The two models", verdicts, names)
    rows = [[title, format_number(len(changes[name]))] for name, title in _CHANGE_TITLES.items()]
    yield Table("Changes", ["", ""], rows)
    for name in ("newly_missed", "new_alarms"):
        yield from _build_truncated_list(_CHANGE_TITLES[name], changes[name], MAX_TABLE_ROWS)


def build_comparison_tables(comparison: Comparison) -> Iterator[Table]:
    """Tabulate a comparison.

    Args:
        comparison: The result of `compare`.

    Yields:
        The means over the folds, and then the breakdowns, tests, costs and notes.
    """
    models = comparison.models
    first_model = models[0]
    primary_metrics = [name for name in first_model.deviations if name not in _SECONDARY_METRICS]
    secondary_metrics = [name for name in _SECONDARY_METRICS if first_model[name] is not None]
    has_several_folds = len(first_model.folds) > 1
    title = "Mean ± deviation over folds" if has_several_folds else "Results"
    yield _build_means_table(f"{title}: {comparison.protocol}", models, primary_metrics)
    title = "Precision and recall of the most probable class"
    yield _build_means_table(title, models, secondary_metrics)
    if first_model.verdicts.threshold is not None:
        yield _build_verdict_table(models)
    if len(first_model.types) > 1:
        accuracies = {
            model.name: {name: metrics.accuracy for name, metrics in model.types.items()}
            for model in models
        }
        yield _build_breakdown("Accuracy by file type", accuracies, list(first_model.types))
    if has_several_folds:
        tested_metrics = ["accuracy", "roc_auc"]
        for name in ("precision", "recall", "f1"):
            tested_metrics.append(name if name in secondary_metrics else f"macro_{name}")
        for name in tested_metrics:
            yield _build_test_table(models, name)
    yield _build_cost_table(models)
    yield from _build_fold_choice_tables(models)
    yield from build_notes_tables("Notes", comparison.notes)


def _build_means_table(title: str, models: Sequence[ComparedModel], names: list[str]) -> Table:
    rows = [[model.name, *(_format_mean(model, name) for name in names)] for model in models]
    return Table(title, ["", *(METRIC_TITLES[name] for name in names)], rows)


def _format_mean(model: ComparedModel, name: str) -> str:
    deviation = model.deviations[name]
    if deviation is None:
        return format_number(model[name])
    return f"{format_number(model[name])} ± {deviation:.3f}"


def _build_verdict_table(models: Sequence[ComparedModel]) -> Table:
    names: list[str] = list(_VERDICT_RATES)
    if any(model.verdicts.survive_appending is not None for model in models):
        names += ["appended_detection_at_1pct", "survive_appending"]
    rows = {model.name: model | model.verdicts for model in models}
    return _build_breakdown("At each model's own threshold", rows, names)


def _build_test_table(models: Sequence[ComparedModel], metric_name: str) -> Table:
    rows = []
    for model in models:
        if model.tests:
            test = model.tests[metric_name]
            statistics = [_format_statistic(name, value) for name, value in test.items()]
            rows.append([model.name, model.against or "", *statistics])
    header = ["", "Against", "Difference", "t", "p", "Corrected p", "Cohen's d"]
    return Table(f"Paired t-test: {METRIC_TITLES[metric_name]}", header, rows)


def _format_statistic(name: str, value: float | None) -> str:
    if name in ("p", "corrected_p") and value is not None and value < _MIN_SHOWN_P_VALUE:
        return f"< {_MIN_SHOWN_P_VALUE}"
    return format_number(value, "-")


def _build_cost_table(models: Sequence[ComparedModel]) -> Table:
    rows = []
    for model in models:
        cells = [model.name]
        for name, (_, unit) in _COST_COLUMNS.items():
            cells.append("-" if model[name] is None else f"{model[name] / unit:,.2f}")
        rows.append(cells)
    return Table("Costs", ["", *(heading for heading, _ in _COST_COLUMNS.values())], rows)


def _build_fold_choice_tables(models: Sequence[Measurement]) -> Iterator[Table]:
    rows = [
        [model.name, "", f"int8 in {format_count(model.int8_folds, 'fold')}"]
        for model in models
        if model.int8_folds
    ]
    for model in models:
        for fold_number, feature_count in enumerate(model.features_kept, 1):
            rows.append([model.name, str(fold_number), f"{feature_count:,} features kept"])
        for fold_number, settings in enumerate(model.tuned, 1):
            choice = format_list(f"{key}={value}" for key, value in settings.items())
            rows.append([model.name, str(fold_number), choice])
    if rows:
        yield Table("What each fold chose", ["", "Fold", "Choice"], rows)


def build_tuning_tables(tuning: Tuning) -> Iterator[Table]:
    """Tabulate a search.

    Args:
        tuning: The result of `tune`.

    Yields:
        Any architectures that were tried, the selected settings, and a note.
    """
    if tuning.architectures:
        trials = {f"{trial.channels}, {trial.shape}": trial for trial in tuning.architectures}
        yield _build_breakdown("Architectures", trials, ("accuracy", "parameters", "latency_ms"))
    names = ("trials", "evaluations", "first_accuracy", "best_accuracy", "features_kept")
    rows = [
        [_format_heading(name), format_number(tuning[name])]
        for name in names
        if tuning[name] is not None
    ]
    rows += [[key, str(value)] for key, value in tuning.settings.items()]
    yield Table(f"{tuning.name}, searched with {tuning.optimizer}", ["", ""], rows)
    warning = "The best accuracy is the highest of many on the same rows. Test with evaluate."
    yield from build_notes_tables("Notes", [warning])


def build_audit_tables(audit: Audit) -> Iterator[Table]:
    """Tabulate an audit.

    Args:
        audit: The result of `audit`.

    Yields:
        The counts and the shortcuts, and then the findings.
    """
    yield _build_class_count_table(audit)
    duplicates = {"exact": audit.copies, "exact or near": audit.near_copies}
    names = ("within_classes", "across_classes", "across_splits")
    yield _build_breakdown("Copies", duplicates, names)
    conflicts = [
        format_list(f"{file.path} ({file.label})" for file in files) for files in audit.conflicts
    ]
    yield from build_notes_tables("The same bytes under different labels", conflicts)
    skipped = [f"{file.path}: {file.reason}" for file in audit.skipped]
    yield from _build_truncated_list("Left out", skipped, _MAX_SKIPPED_ROWS)
    yield _build_shortcut_table(audit)
    yield from build_notes_tables("Findings", audit.findings or ["None."])


def _build_class_count_table(audit: Audit) -> Table:
    rows = []
    for label, counts in audit.classes.items():
        totals = counts.samples, counts.groups, len(counts.families), len(counts.sources)
        types = format_list(f"{total:,} {file_type}" for file_type, total in counts.types.items())
        rows.append([label, *map(format_number, totals), types])
    title = f"{format_count(audit.samples, 'sample')} in {format_count(audit.groups, 'group')}"
    return Table(title, ["Class", "Samples", "Groups", "Families", "Sources", "Types"], rows)


def _build_shortcut_table(audit: Audit) -> Table:
    labels = list(audit.classes)[:_MAX_SHORTCUT_CLASSES]
    rows = []
    for shortcut in audit.shortcuts:
        summaries = [shortcut.classes.get(label, "") for label in labels]
        rows.append([shortcut.trait, format_number(shortcut.balanced_accuracy), *summaries])
    title = f"How well one trait gives the label, on unseen groups (chance: {audit.chance:.3f})"
    return Table(title, ["Trait", "Balanced accuracy", *labels], rows)


def _build_truncated_list(title: str, lines: Sequence[str], max_count: int) -> Sequence[Table]:
    if len(lines) > max_count:
        title += f", the first {max_count}"
    return build_notes_tables(title, lines[:max_count])


def _build_truncated_breakdown(
    title: str,
    rows: Mapping[str, DocumentFields],
    names: Sequence[str],
    footer_rows: Mapping[str, DocumentFields],
) -> Table:
    """Build a breakdown of at most `MAX_TABLE_ROWS` rows, those with the most samples."""
    if len(rows) > MAX_TABLE_ROWS:
        title += f": the largest {MAX_TABLE_ROWS} of {len(rows):,} (--format json has all)"
        largest_labels = sorted(rows, key=lambda label: -rows[label]["samples"])[:MAX_TABLE_ROWS]
        rows = {label: rows[label] for label in largest_labels}
    return _build_breakdown(title, {**rows, **footer_rows}, names)


def _build_breakdown(title: str, rows: Mapping[str, DocumentFields], names: Sequence[str]) -> Table:
    """Build a table with a row for each key of `rows`, and a column for each of `names`."""
    cells = [
        [label, *(_format_metric(name, metrics.get(name)) for name in names)]
        for label, metrics in rows.items()
    ]
    return Table(title, ["", *map(_format_heading, names)], cells)


def _format_metric(name: str, value: float | None) -> str:
    needs_many_samples = "pct" in name or "rate" in name
    return format_number(value, NOT_MEASURABLE if needs_many_samples else "-")


def _format_heading(name: str) -> str:
    if name in METRIC_TITLES:
        return METRIC_TITLES[name]
    return name.replace("_at_1pct", " at 1%").replace("_", " ").capitalize()
