"""Draws charts as PNG and PDF, in colors that color-blind readers can distinguish."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle, product

import numpy as np
from cycler import cycler
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from malsight.arrays import Floats
from malsight.reporting.images import ReportImage
from malsight.text import escape_unprintable

type Series = Mapping[str, tuple[ArrayLike, ArrayLike]]

# Okabe and Ito's palette, without its low-contrast yellow.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9")
_LINE_STYLES = cycler(linestyle=["-", "--", ":"]) * cycler(color=_COLORS)
_MARKERS = "o^sDv"
_WIDTH_INCHES = 6.8
_DISPLAY_DPI = 80
_PNG_DPI = 120
_MAX_MARKED_POINT_COUNT = 30
_MAX_MONTH_TICK_COUNT = 7
_MAX_LABEL_LENGTH = 48
_MAX_INSIDE_LEGEND_SIZE = 4
_LEGEND_ROW_INCHES = 0.15
_MAX_SMALL_MATRIX_SIZE = 8


def draw_line_chart(
    title: str, x_label: str, y_label: str, series: Series, **axes_properties: object
) -> ReportImage:
    """Draw a line chart.

    Args:
        title: The chart's title.
        x_label: The label of the horizontal axis.
        y_label: The label of the vertical axis.
        series: The x and y values of each line, by name.
        **axes_properties: Arguments for `Axes.set`, such as `xscale`.

    Returns:
        The chart.
    """
    axes = _create_axes(title, x_label, y_label)
    handles = []
    for x_values, y_values in series.values():
        marker = "." if np.size(x_values) <= _MAX_MARKED_POINT_COUNT else ""
        handles += axes.plot(x_values, y_values, marker=marker)
    _set_x_ticks(axes, [np.asarray(x_values) for x_values, _ in series.values()])
    axes.set(**axes_properties)
    for scale_property, axis in (("xscale", axes.xaxis), ("yscale", axes.yaxis)):
        # The default labels of a logarithmic axis are mathtext, which `_render_chart` disables.
        if scale_property in axes_properties:
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    axes.grid(alpha=0.25)
    if len(series) > 1:
        _add_line_legend(axes, handles, [_format_label(name) for name in series])
    return _render_chart(axes)


def draw_bar_chart(title: str, values: Mapping[str, tuple[float, float]]) -> ReportImage:
    """Draw a horizontal bar chart with error bars.

    Args:
        title: The chart's title.
        values: The mean and the standard deviation of each bar, by name.

    Returns:
        The chart.
    """
    axes = _create_axes(title, size=(_WIDTH_INCHES, 0.9 + 0.3 * len(values)))
    means, deviations = zip(*values.values(), strict=True)
    positions = range(len(values))
    container = axes.barh(positions, means, xerr=deviations, color=_COLORS[6], capsize=2)
    axes.bar_label(container, fmt="%.3f", label_type="center", fontsize=8)
    axes.set_yticks(positions, [_format_label(name) for name in values], fontsize=8)
    axes.invert_yaxis()
    return _render_chart(axes)


def draw_scatter_plot(
    title: str, groups: Mapping[str, Floats], misclassified: Floats
) -> ReportImage:
    """Draw a scatter plot.

    Args:
        title: The chart's title.
        groups: The points of each group by name, in arrays of shape `(count, 2)`.
        misclassified: The points to circle.

    Returns:
        The chart.
    """
    axes = _create_axes(title, size=(_WIDTH_INCHES, 4.8))
    styles = cycle(product(_MARKERS, _COLORS))
    handles = [
        axes.scatter(points[:, 0], points[:, 1], s=14, marker=marker, color=color)
        for points, (marker, color) in zip(groups.values(), styles, strict=False)
    ]
    circles = axes.scatter(
        misclassified[:, 0], misclassified[:, 1], s=70, facecolors="none", edgecolors="black"
    )
    labels = [*(_format_label(name) for name in groups), "misclassified"]
    axes.legend([*handles, circles], labels, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xticks=[], yticks=[])
    return _render_chart(axes)


def draw_confusion_matrix(
    labels: Sequence[str], counts: Sequence[Sequence[int]], title: str, normalize: bool = False
) -> ReportImage:
    """Draw a confusion matrix.

    Args:
        labels: The class names.
        counts: The number of samples, by true class and then by predicted class.
        title: The chart's title.
        normalize: Whether to divide each row by its sum.

    Returns:
        The chart.
    """
    height = min(3.6 + 0.3 * len(labels), 13)
    axes = _create_axes(title, "Predicted", "True", (height + 0.6, height))
    axes.title.set_fontsize(10)
    matrix = np.array(counts, float)
    if normalize:
        matrix /= np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    edges = np.arange(len(labels) + 1) - 0.5
    axes.pcolormesh(edges, edges, matrix, cmap="Blues", vmin=0)  # `imshow` would blur in a PDF
    axes.set(aspect="equal", ylim=(edges[-1], edges[0]))
    _draw_cell_values(axes, matrix, ".2f" if normalize else ",.0f")
    tick_labels = [_format_label(label) for label in labels]
    axes.set_xticks(range(len(labels)), tick_labels, rotation=0 if len(labels) < 4 else 90)
    axes.set_yticks(range(len(labels)), tick_labels)
    return _render_chart(axes)


def _create_axes(
    title: str,
    x_label: str = "",
    y_label: str = "",
    size: tuple[float, float] = (_WIDTH_INCHES, 4.0),
) -> Axes:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    axes.set_prop_cycle(_LINE_STYLES)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _add_line_legend(axes: Axes, handles: list[Line2D], labels: list[str]) -> None:
    """Add a legend: inside the axes if it is short, and otherwise below, where it hides no line."""
    if len(labels) <= _MAX_INSIDE_LEGEND_SIZE:
        axes.legend(handles, labels, fontsize=7, framealpha=0.7)
        return
    figure = axes.get_figure(root=True)
    assert figure is not None
    row_count = math.ceil(len(labels) / 2)
    figure.set_figheight(figure.get_figheight() + row_count * _LEGEND_ROW_INCHES)
    figure.legend(handles, labels, fontsize=7, loc="outside lower center", ncols=2, frameon=False)


def _set_x_ticks(axes: Axes, x_arrays: list[np.ndarray]) -> None:
    """Restrict the ticks to integers or to months, if all x values are of that type."""
    dtype_kinds = {array.dtype.kind for array in x_arrays}
    if dtype_kinds == {"i"}:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif dtype_kinds == {"M"}:
        axes.xaxis.set_major_formatter(DateFormatter("%Y-%m"))  # type: ignore[no-untyped-call]
        months = np.concatenate(x_arrays)
        month_range = np.append(np.arange(months.min(), months.max()), months.max())
        stride = (len(month_range) - 1) // _MAX_MONTH_TICK_COUNT + 1
        axes.set_xticks(month_range[::stride])


def _draw_cell_values(axes: Axes, matrix: Floats, number_format: str) -> None:
    """Write each value in its cell. A large matrix gets a smaller font, and no zeros."""
    is_small = len(matrix) <= _MAX_SMALL_MATRIX_SIZE
    for (row, column), value in np.ndenumerate(matrix):
        if value == 0 and not is_small:
            continue
        axes.text(
            column,
            row,
            format(value, number_format),
            ha="center",
            va="center",
            color="white" if value > matrix.max() / 2 else "black",
            fontsize=10 if is_small else 6,
        )


def _render_chart(axes: Axes) -> ReportImage:
    figure = axes.get_figure(root=True)
    assert figure is not None
    for label in figure.findobj(Text):  # a class named $x$ is not mathtext
        label.set_parse_math(False)
    png_file = io.BytesIO()
    pdf_file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about glyphs that the font lacks
        figure.savefig(png_file, format="png", dpi=_PNG_DPI)
        with rc_context({"pdf.fonttype": 42}):  # publishers reject Type 3 fonts
            figure.savefig(pdf_file, format="pdf", metadata={"CreationDate": None})
    display_width = round(figure.get_figwidth() * _DISPLAY_DPI)
    return ReportImage(
        axes.get_title(), png_file.getvalue(), display_width, pdf=pdf_file.getvalue()
    )


def _format_label(label: str) -> str:
    label = escape_unprintable(label)
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    return f"{label[:12]}…{label[-35:]}"
