"""Checks that the presence of a sandbox report does not reveal the label."""

from collections import Counter

from scipy.stats import chi2_contingency

from malsight.datasets.labels.label_set import LabelSet
from malsight.errors import DataError, Parameter
from malsight.text import format_list

_MAX_COVERAGE_DIFFERENCE = 0.1
_SIGNIFICANCE_LEVEL = 0.05


def require_balanced_reports(label_set: LabelSet) -> None:
    """Check that about the same fraction of each class has a sandbox report.

    Args:
        label_set: The rows to check.

    Raises:
        DataError: The fractions differ by over 0.1, and significantly or with one of them zero.
    """
    row_counts = Counter(row.label for row in label_set.rows)
    report_counts = Counter(row.label for row in label_set.rows if row.sandbox)
    coverages = [report_counts[label] / total for label, total in row_counts.items()]
    if max(coverages) - min(coverages) <= _MAX_COVERAGE_DIFFERENCE:
        return
    table = [
        [report_counts[label], total - report_counts[label]] for label, total in row_counts.items()
    ]
    if min(coverages) == 0 or chi2_contingency(table).pvalue < _SIGNIFICANCE_LEVEL:
        counts = format_list(
            f"{report_counts[label]:,} of {total:,} {label}" for label, total in row_counts.items()
        )
        raise DataError(
            f"having a sandbox report depends on the label ({counts}); give every class its "
            "reports, or train without them: ",
            Parameter("settings", {"renderer.reports": "false"}),
        )
