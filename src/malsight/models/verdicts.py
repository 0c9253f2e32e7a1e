"""Convert probabilities to verdicts and families, for both scans and evaluation."""

from typing import NamedTuple

import numpy as np

from malsight.arrays import Floats, Mask
from malsight.models.classes import Classes


class Decisions(NamedTuple):
    """A model's decisions on a batch. Each field has one entry for each sample.

    Attributes:
        scores: The probability of malware, or None if the model has no benign class.
        malicious: Whether the score is above the threshold.
        likeliest_families: The most probable family.
        named_families: The same, or None where its probability is too low to report.
        family_scores: That family's probability, given malware.
    """

    scores: Floats | None
    malicious: Mask
    top_families: list[str | None]
    named_families: list[str | None]
    family_scores: Floats


def decide_verdicts(
    probabilities: Floats, classes: Classes, threshold: float | None, family_confidence: float
) -> Decisions:
    """Decide the verdict and the family of each sample.

    Args:
        probabilities: One row for each sample, and one column for each output.
        classes: The model's outputs.
        threshold: The score above which a sample is malicious, or None without a benign class.
        family_confidence: The probability above which a family is reported.

    Returns:
        The decisions.
    """
    if threshold is None:
        scores = None
        is_malicious = np.zeros(len(probabilities), bool)
    else:
        scores = classes.compute_scores(probabilities)
        is_malicious = scores > threshold
    families, family_scores = classes.predict_families(probabilities)
    named_families = [
        family if score > family_confidence else None
        for family, score in zip(families, family_scores.tolist(), strict=True)
    ]
    return Decisions(scores, is_malicious, families, named_families, family_scores)
