"""Assembles the tables and charts of the reports of `evaluate`, `compare` and `tune`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.datasets.corpus import Corpus
from malsight.evaluation.documents import (
    ComparedModel,
    Comparison,
    Evaluation,
    Measurement,
    MonthMetrics,
    Tuning,
)
from malsight.evaluation.drift import UNDATED
from malsight.evaluation.metrics import compute_curves
from malsight.evaluation.predictions import FoldResult, Prediction
from malsight.evaluation.tables import (
    MAX_TABLE_ROWS,
    METRIC_TITLES,
    build_comparison_tables,
    build_evaluation_tables,
    build_tuning_tables,
)
from malsight.evaluation.training_plots import GRAD_CAM_TITLE, SEARCH_TITLE, plot_search
from malsight.images import render_thumbnail
from malsight.parsers.image_files import encode_png
from malsight.reporting import charts
from malsight.reporting.images import ImageGroup, ReportImage
from malsight.reporting.pages import ReportSection
from malsight.training.searching import SearchResult

_MAX_ERROR_IMAGES = 12
_MAX_LEARNING_CURVE_FOLDS = 3
_THUMBNAIL_SIZE = 176
_RATE_AXIS_LIMITS = (0, 1.02)


def build_evaluation_sections(
    evaluation: Evaluation, corpus: Corpus, results: list[FoldResult]
) -> list[ReportSection]:
    """Assemble the report of an evaluation.

    Args:
        evaluation: The result of `evaluate`.
        corpus: The samples.
        results: The result of each fold.

    Returns:
        The summary table, the charts, and the other tables.
    """
    summary, *tables = build_evaluation_tables(evaluation, with_confusion=False)
    folds = {f"fold {number}": result.predictions for number, result in enumerate(results, 1)}
    return [
        summary,
        ImageGroup("Ranking", _plot_curves(folds, corpus)),
        *_plot_method("", evaluation, corpus, results),
        *_list_fit_charts("", results[0].charts),
        *tables,
    ]


def build_comparison_sections(
    comparison: Comparison, corpus: Corpus, results: Mapping[str, list[FoldResult]]
) -> list[ReportSection]:
    """Assemble the report of a comparison.

    Args:
        comparison: The result of `compare`.
        corpus: The samples.
        results: Each method's fold results, by its name.

    Returns:
        The tables and charts across methods, and then the charts of each recipe.
    """
    summary, *tables = build_comparison_tables(comparison)
    pooled = {name: _pool_predictions(fold_results) for name, fold_results in results.items()}
    sections: list[ReportSection] = [
        summary,
        ImageGroup("Across models", _plot_metrics_across_models(comparison.models)),
        ImageGroup("Ranking, all folds together", _plot_curves(pooled, corpus)),
        *tables,
    ]
    fit_charts = {name: dict(fold_results[0].charts) for name, fold_results in results.items()}
    # The methods' Grad-CAM images show the same samples, so they are adjacent.
    for name, method_charts in fit_charts.items():
        images = method_charts.pop(GRAD_CAM_TITLE, [])
        sections.append(ImageGroup(f"{name}: {GRAD_CAM_TITLE}", images))
    for model in comparison.models:
        if not model.baseline:
            prefix = f"{model.name}: "
            sections += _plot_method(prefix, model, corpus, results[model.name])
            sections += _list_fit_charts(prefix, fit_charts[model.name])
    return sections


def build_tuning_sections(tuning: Tuning, result: SearchResult) -> list[ReportSection]:
    """Assemble the report of a search.

    Args:
        tuning: The result of `tune`.
        result: The search, with its history.

    Returns:
        The tables, and the charts of the search's progress.
    """
    images = plot_search(result.history) if result.history else []
    return [*build_tuning_tables(tuning), ImageGroup(SEARCH_TITLE, images)]


def _plot_metrics_across_models(models: Sequence[ComparedModel]) -> list[ReportImage]:
    images = []
    for name in models[0].deviations:
        if models[0][name] is None:
            continue
        means_and_deviations = {
            model.name: (model[name], model.deviations[name] or 0)
            for model in models
            if model[name] is not None
        }
        images.append(charts.draw_bar_chart(METRIC_TITLES[name], means_and_deviations))
    accuracies = {
        model.name: _build_series([fold.accuracy for fold in model.folds]) for model in models
    }
    images.append(charts.draw_line_chart("Accuracy of each fold", "Fold", "Accuracy", accuracies))
    return images


def _plot_method(
    title_prefix: str, measurement: Measurement, corpus: Corpus, results: list[FoldResult]
) -> Iterator[ImageGroup]:
    months = {month: metrics for month, metrics in measurement.months.items() if month != UNDATED}
    if len(months) > 1:
        yield ImageGroup(f"{title_prefix}Months", _plot_months(months))
    yield ImageGroup(f"{title_prefix}Confusion", _plot_confusion_matrices(measurement))
    yield ImageGroup(f"{title_prefix}Learning curves", _plot_learning_curves(results))
    errors = _render_worst_errors(corpus, _pool_predictions(results))
    yield ImageGroup(f"{title_prefix}The worst errors", errors)


def _list_fit_charts(
    title_prefix: str, fit_charts: Mapping[str, list[ReportImage]]
) -> list[ImageGroup]:
    return [
        ImageGroup(f"{title_prefix}{title}, in the first fold", images)
        for title, images in fit_charts.items()
    ]


def _plot_confusion_matrices(measurement: Measurement) -> list[ReportImage]:
    labels = measurement.confusion.labels
    counts = measurement.confusion.counts
    if len(labels) > MAX_TABLE_ROWS:
        class_sizes = np.sum(counts, axis=1)
        largest = np.sort(np.argsort(-class_sizes, kind="stable")[:MAX_TABLE_ROWS])
        labels = [labels[index] for index in largest]
        counts = np.array(counts)[np.ix_(largest, largest)].tolist()
    images = [
        charts.draw_confusion_matrix(labels, counts, "The most probable class, with no threshold"),
        charts.draw_confusion_matrix(
            labels, counts, "The same, in shares of each true class", normalize=True
        ),
    ]
    verdicts = measurement.verdicts
    if verdicts.threshold is not None:
        verdict_counts = [
            [verdicts.benign - verdicts.false_positives, verdicts.false_positives],
            [verdicts.malware - verdicts.detected, verdicts.detected],
        ]
        title = "At the model's own threshold"
        images.append(charts.draw_confusion_matrix(["benign", "malware"], verdict_counts, title))
    return images


def _plot_months(months: Mapping[str, MonthMetrics]) -> list[ReportImage]:
    dates = np.array(list(months), "datetime64[M]")
    images = []
    for name, title in (("detection", "Detection"), ("false_positive_rate", "False positives")):
        rates = np.array([metrics[name] for metrics in months.values()], float)
        is_measured = ~np.isnan(rates)
        if not is_measured.any():
            continue
        limits = _RATE_AXIS_LIMITS
        if name == "false_positive_rate":
            limits = 0, max(1.2 * rates[is_measured].max(), 0.02)
        series = {title: (dates[is_measured], rates[is_measured])}
        y_label = "Rate at the model's own threshold"
        images.append(charts.draw_line_chart(f"{title} by month", "", y_label, series, ylim=limits))
    return images


def _plot_curves(
    prediction_sets: Mapping[str, Sequence[Prediction]], corpus: Corpus
) -> list[ReportImage]:
    roc_series = {}
    precision_series = {}
    for name, predictions in prediction_sets.items():
        points = compute_curves(predictions, corpus.benign)
        if points is None:
            continue
        rates = np.array(points["false_positive_rate"])
        is_positive = rates > 0  # the axis is logarithmic
        roc_series[name] = rates[is_positive], np.array(points["detection"])[is_positive]
        precision_series[name] = points["recall"], points["precision"]
    if not roc_series:
        return []
    min_rate = min(0.1, *(rates[0] for rates, _ in roc_series.values()))
    roc_axes = {"xscale": "log", "xlim": (min_rate, 1), "ylim": _RATE_AXIS_LIMITS}
    return [
        charts.draw_line_chart("ROC", "False positives", "Detection", roc_series, **roc_axes),
        charts.draw_line_chart(
            "Precision and recall", "Recall", "Precision", precision_series, ylim=_RATE_AXIS_LIMITS
        ),
    ]


def _plot_learning_curves(results: list[FoldResult]) -> list[ReportImage]:
    histories = [result.history for result in results[:_MAX_LEARNING_CURVE_FOLDS] if result.history]
    if not histories:
        return []
    images = []
    for name in ("loss", "accuracy"):
        series = {}
        for number, history in enumerate(histories, 1):
            for subset, key in (("training", name), ("validation", f"validation_{name}")):
                values = [dict(epoch)[key] for epoch in history]
                series[f"fold {number}, {subset}"] = _build_series(values)
        images.append(charts.draw_line_chart(name.capitalize(), "Epoch", name.capitalize(), series))
    return images


def _render_worst_errors(corpus: Corpus, predictions: list[Prediction]) -> list[ReportImage]:
    """Render the misclassified samples whose true class got the lowest probability."""
    errors_by_row = {
        prediction.row: prediction
        for prediction in predictions
        if prediction.predicted_label != prediction.label and corpus.has_bytes[prediction.row]
    }
    errors = sorted(errors_by_row.values(), key=lambda item: item.probabilities.get(item.label, 0))
    images = []
    for prediction in errors[:_MAX_ERROR_IMAGES]:
        sample = corpus.read_sample(prediction.row)
        png = encode_png(render_thumbnail(sample, _THUMBNAIL_SIZE))
        predicted_label = prediction.predicted_label
        caption = (
            f"{prediction.label}, taken for {predicted_label} "
            f"({prediction.probabilities[predicted_label]:.3f}): {sample.path}"
        )
        images.append(ReportImage(caption, png, _THUMBNAIL_SIZE, captioned=True))
    return images


def _pool_predictions(results: list[FoldResult]) -> list[Prediction]:
    return [prediction for result in results for prediction in result.predictions]


def _build_series(values: Sequence[object]) -> tuple[Ints, Floats]:
    """Return the x coordinates from 1, and `values` with NaN for None."""
    return np.arange(1, len(values) + 1), np.array(values, float)
