"""Plots the internals of one fit: its search, its trees and its features."""

import numpy as np
from sklearn.manifold import TSNE

from malsight.arrays import Floats, Ints
from malsight.evaluation.protocol import Fold
from malsight.models.heads import DenseHead
from malsight.models.projection import compress_features
from malsight.models.stages import TwoStageHead
from malsight.models.trees import TreeHead
from malsight.reporting import charts
from malsight.reporting.images import ReportImage
from malsight.training.fit import FitResult
from malsight.training.optimizers import SearchHistory

SEARCH_TITLE = "The search"
GRAD_CAM_TITLE = "Grad-CAM for the true class"
_MAX_PLOTTED_ROWS = 500
_MIN_EMBEDDED_ROWS = 5


def plot_fit(fit_result: FitResult, fold: Fold) -> dict[str, list[ReportImage]]:
    """Plot whatever applies to a fit.

    Args:
        fit_result: The fit.
        fold: The fold that it was trained on.

    Returns:
        The charts, by the title of their section.
    """
    sections = {}
    if fit_result.search.history:
        sections[SEARCH_TITLE] = plot_search(fit_result.search.history)
    trained = fit_result.trained_encoder
    if trained.history:  # only a network has one, and only then is torch installed
        from malsight.evaluation.network_plots import plot_attention, render_grad_cam_images
        from malsight.training.networks.trained import TrainedNetwork

        assert isinstance(trained, TrainedNetwork)
        sections[GRAD_CAM_TITLE] = render_grad_cam_images(trained, fold.test)
        sections["Before and after the attention"] = plot_attention(trained, fold.test)

    head = fit_result.model.bundle.head
    if isinstance(head, TwoStageHead):
        head = head.first
    if not isinstance(head, DenseHead):
        test_rows = _subsample_rows(fold.test)
        images = _plot_embedding(fit_result, test_rows)
        if type(head) is TreeHead:
            subsets = {"training": _subsample_rows(fit_result.split.train), "test": test_rows}
            images += _plot_tree_curves(fit_result, head, subsets)
        sections["Features and head"] = images
    return sections


def plot_search(history: SearchHistory) -> list[ReportImage]:
    """Return charts of the fitness, diversity and time of each iteration in `history`."""
    statistics = history.summarize_iterations()
    iterations = np.arange(len(statistics["best"]))
    diversity = statistics["diversity"]
    exploration = 100 * diversity / (diversity.max() or 1)

    def plot_series(title: str, y_label: str, **series: Floats) -> ReportImage:
        points = {name: (iterations, values) for name, values in series.items()}
        return charts.draw_line_chart(title, "Iteration", y_label, points)

    return [
        plot_series("Best fitness", "Accuracy on the search's rows", best=1 - statistics["best"]),
        plot_series("Diversity", "Mean distance from the median", diversity=diversity),
        plot_series(
            "Exploration against exploitation",
            "% of the greatest diversity",
            exploration=exploration,
            exploitation=100 - exploration,
        ),
        plot_series("Time per iteration", "Seconds", seconds=statistics["seconds"]),
    ]


def _subsample_rows(rows: Ints) -> Ints:
    return np.random.default_rng(0).permutation(rows)[:_MAX_PLOTTED_ROWS]


def _encode_rows(fit_result: FitResult, rows: Ints) -> Floats:
    features = fit_result.trained_encoder.encode_rows(fit_result.model.bundle.encoder, rows)
    return features.astype(np.float32)


def _plot_tree_curves(
    fit_result: FitResult, trees: TreeHead, subsets: dict[str, Ints]
) -> list[ReportImage]:
    """Plot the accuracy and the loss of the forest's first trees, for each number of trees."""
    targets = fit_result.trained_encoder.targets
    tree_counts = np.arange(1, len(trees.roots) + 1)
    labels = np.array(targets.classes.labels, object)
    output_labels = np.array([output.label for output in targets.classes.outputs], object)
    output_to_class = (output_labels[:, None] == labels).astype(np.float32)
    accuracies = {}
    losses = {}
    for name, rows in subsets.items():
        leaf_values = trees.leaves[trees.find_leaf_indices(_encode_rows(fit_result, rows))]
        # The axes are rows, tree counts and classes.
        probabilities = (leaf_values @ output_to_class).cumsum(axis=1) / tree_counts[:, None]
        one_hot_targets = (targets.labels[rows, None] == labels)[:, None].astype(float)
        predicted_classes = probabilities.argmax(axis=2)[..., None]
        is_correct = np.take_along_axis(one_hot_targets, predicted_classes, axis=2)
        brier_losses = ((probabilities - one_hot_targets) ** 2).sum(axis=2)
        accuracies[name] = tree_counts, is_correct.mean(axis=(0, 2))
        losses[name] = tree_counts, brier_losses.mean(axis=0)
    return [
        charts.draw_line_chart(
            "Accuracy against the number of trees", "Trees", "Accuracy", accuracies
        ),
        charts.draw_line_chart("Loss against the number of trees", "Trees", "Brier loss", losses),
    ]


def _plot_embedding(fit_result: FitResult, rows: Ints) -> list[ReportImage]:
    model = fit_result.model
    features = _encode_rows(fit_result, rows)
    tsne_input = features
    if model.renderer.dtype.kind == "f":  # raw features contain NaN, and span many magnitudes
        tsne_input = np.nan_to_num(compress_features(features))
    if len(rows) < _MIN_EMBEDDED_ROWS or features.shape[1] < 2 or not tsne_input.std(axis=0).any():
        return []
    points = TSNE(perplexity=min(30, len(rows) / 4), random_state=0).fit_transform(tsne_input)
    labels = fit_result.trained_encoder.targets.corpus.labels[rows]
    is_error = labels != model.classes.predict_labels(
        model.bundle.head.predict_probabilities(features)
    )
    class_points = {label: points[labels == label] for label in sorted(set(labels))}
    return [
        charts.draw_scatter_plot(
            "t-SNE of the test samples' features", class_points, points[is_error]
        )
    ]
