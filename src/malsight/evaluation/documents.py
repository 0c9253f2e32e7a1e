"""The results of `evaluate`, `compare`, `tune` and `audit`. The manual defines each metric.

A metric that the data is too small to measure is None.
"""

from typing import Any

from malsight.document import Document

type DocumentFields = dict[str, Any]
"""Some fields of a document that is being assembled."""


class Metrics(Document):
    """The metrics of a set of predictions. Those without a prefix are of malware against benign."""

    samples: int
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    mcc: float | None
    roc_auc: float | None
    pr_auc: float | None
    detection_at_1pct: float | None
    detection_at_0_1pct: float | None
    weighted_precision: float | None
    macro_precision: float | None
    weighted_recall: float | None
    macro_recall: float | None
    weighted_specificity: float | None
    macro_specificity: float | None
    weighted_f1: float | None
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
    calibration_error: float | None


class SubsetMetrics(Metrics):
    """The metrics of a subset of the samples, such as one file type."""

    detection: float | None
    false_positive_rate: float | None


class VerdictRates(Document):
    """The detection and false positive rates at a model's own threshold."""

    detection: float | None
    false_positive_rate: float | None
    threshold: float | None
    survive_appending: float | None


class VerdictCounts(VerdictRates):
    """The rates at a model's own threshold, with their counts."""

    malware: int
    detected: int
    benign: int
    false_positives: int


class ClassMetrics(Document):
    """The metrics of one class against the rest."""

    samples: int
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None


class FamilyMetrics(ClassMetrics):
    """The metrics of one family, with its detection rate."""

    detection: float | None


class FamilyNamingRates(Document):
    """The accuracy of the predicted families."""

    accuracy: float | None
    macro_f1: float | None
    named: float | None
    named_precision: float | None
    silent_on_unseen: float | None


class FamilyNaming(FamilyNamingRates):
    """The accuracy of the predicted families, with each family's own metrics."""

    families: dict[str, FamilyMetrics]


class ConfusionMatrix(Document):
    """A confusion matrix: rows are true classes, and columns predicted ones."""

    labels: list[str]
    counts: list[list[int]]


class FoldMetrics(Metrics):
    """The metrics of one fold."""

    appended_detection_at_1pct: float | None
    verdicts: VerdictRates
    family: FamilyNamingRates


class MonthMetrics(Document):
    """The rates at a model's own threshold among one month's samples."""

    malware: int
    benign: int
    detection: float | None
    false_positive_rate: float | None
    f1: float | None


class ChallengeMetrics(Document):
    """The metrics of the challenge set. The 1% is of the test set's benign samples."""

    samples: int
    detection: float
    detection_at_1pct: float | None


class VerdictChanges(Document):
    """The paths whose verdict or family differs from that of the `old` model."""

    old: str
    old_verdicts: VerdictCounts
    newly_detected: list[str]
    newly_missed: list[str]
    new_alarms: list[str]
    cleared_alarms: list[str]
    renamed: list[str]


class Measurement(Metrics):
    """One method's metrics. Scalars are means over the folds; breakdowns pool the folds."""

    name: str
    appended_detection_at_1pct: float | None
    verdicts: VerdictCounts
    family: FamilyNaming
    classes: dict[str, ClassMetrics]
    types: dict[str, SubsetMetrics]
    pe_kinds: dict[str, SubsetMetrics]
    confusion: ConfusionMatrix
    months: dict[str, MonthMetrics]
    area_under_time: dict[str, float | None]
    challenge: ChallengeMetrics | None
    folds: list[FoldMetrics]
    tuned: list[dict[str, Any]]
    features_kept: list[int]
    int8_folds: int


class TrainingOverlap(Document):
    """The number of test samples that duplicate training samples, exactly or nearly."""

    copies: int
    near_copies: int


class ExperimentProtocol(Document):
    """The split, seed and notes of an experiment."""

    split: str | None
    protocol: str
    overlap: TrainingOverlap | None
    notes: list[str]
    seed: int


class Evaluation(Measurement, ExperimentProtocol):
    """The result of `evaluate`: one method's metrics, with 95% `intervals`."""

    skipped: int
    intervals: dict[str, list[float] | None]
    changes: VerdictChanges | None


class PairedTest(Document):
    """A paired t-test of one metric over the folds."""

    difference: float | None
    t: float | None
    p: float | None
    corrected_p: float | None
    cohens_d: float | None


class ComparedModel(Measurement):
    """One row of a comparison: a method's metrics and costs, and its tests `against` another."""

    baseline: bool
    parameters: float | None
    flops: float | None
    model_bytes: float | None
    training_seconds: float | None
    latency_ms: float | None
    deviations: dict[str, float | None]
    against: str | None
    tests: dict[str, PairedTest] | None


class Comparison(ExperimentProtocol):
    """The result of `compare`: recipes first, then baselines."""

    models: list[ComparedModel]


class ArchitectureTrial(Document):
    """One architecture that a search tried."""

    shape: str
    channels: list[int]
    accuracy: float | None
    parameters: int | None
    latency_ms: float | None
    failure: str | None


class Tuning(Document):
    """The result of `tune`: the selected `settings`, and the search's statistics."""

    name: str
    optimizer: str
    seed: int
    settings: dict[str, Any]
    features_kept: int | None
    trials: int | None
    evaluations: int | None
    first_accuracy: float | None
    best_accuracy: float | None
    architectures: list[ArchitectureTrial]


class SkippedFile(Document):
    """A file that is not used, and the reason."""

    path: str
    reason: str


class LabeledFile(Document):
    """One of the files that have the same bytes under different labels."""

    path: str
    label: str


class ClassCounts(Document):
    """The contents of one class of a data set."""

    samples: int
    groups: int
    types: dict[str, int]
    families: dict[str, int]
    sources: dict[str, int]


class DuplicateCounts(Document):
    """The number of samples that duplicate another, and the `sets` of their paths."""

    repeats: int
    within_classes: int
    across_classes: int
    across_splits: int
    sets: list[list[str]]


class Shortcut(Document):
    """How well one trivial trait predicts the label, and its values in each class."""

    trait: str
    balanced_accuracy: float | None
    classes: dict[str, str]


class Audit(Document):
    """The result of `audit`. `findings` describes the problems in sentences."""

    samples: int
    groups: int
    skipped: list[SkippedFile]
    classes: dict[str, ClassCounts]
    copies: DuplicateCounts
    near_copies: DuplicateCounts
    conflicts: list[list[LabeledFile]]
    chance: float
    shortcuts: list[Shortcut]
    odd_fields: list[dict[str, Any]]
    """Each has `field`, `value`, `share` and `class`."""
    size_multiple: int
    findings: list[str]
