"""Explains a verdict by named features and file offsets."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from malsight.analysis.explain.attribution import Attribution
from malsight.analysis.explain.feature_effects import (
    FeatureEffect,
    list_feature_effects,
    select_strongest_features,
)
from malsight.analysis.explain.range_effects import RangeEffect, list_range_effects
from malsight.analysis.explain.sample_selection import has_score, triage_entry
from malsight.analysis.explain.triage_sheet import TriageSheet, build_triage_sheet
from malsight.arrays import Floats, Pixels
from malsight.models import ModelRouter, ModelSources, load_router
from malsight.parsers.identity import FileIdentity, read_identity
from malsight.parsers.regions import FileRegion
from malsight.result import Result
from malsight.samples import ReadOptions, Sample, SampleReader, SampleSource
from malsight.scanning.classification import classify_samples
from malsight.scanning.hash_lists import ListFiles
from malsight.scanning.policy import Names
from malsight.scanning.scanner import Scanner, wait_for_result


@dataclass(frozen=True)
class Explanation:
    """A file's `result`, its `identity`, and the `features` and byte `ranges` that moved its score.

    Both lists have the strongest first. Only a model whose pixels have names returns features.
    Without a score, both are empty and `method` is None. Every file has a triage `sheet`.
    """

    result: Result
    method: str | None
    ranges: list[RangeEffect]
    parts: list[FileRegion]
    sample: Sample
    image: Pixels
    """The model's input, which is empty without a score."""
    heat_map: Floats
    """The contribution of each pixel of `image` to the log-odds."""
    features: list[FeatureEffect]
    identity: FileIdentity
    all_features: list[FeatureEffect]
    """Every named pixel, in pixel order."""
    tile_rows: dict[str, range]
    """The rows of `image` that each tile occupies."""
    caveat: str
    sheet: TriageSheet

    def to_dict(self) -> dict[str, Any]:
        """Convert the explanation to plain data.

        Returns:
            The document that `--format json` prints.
        """
        return self.result.to_dict() | {
            "method": self.method,
            "ranges": [asdict(byte_range) for byte_range in self.ranges],
            "parts": [region._asdict() for region in self.parts],
            "features": [asdict(feature) for feature in self.features],
            "identity": asdict(self.identity),
            **self.sheet.to_dict(),
        }


def explain(
    sample: SampleSource | Sample,
    model: ModelSources = None,
    *,
    top: int = 10,
    fpr: float | None = None,
    rules: ListFiles = (),
    alert: Names = (),
    **options: Unpack[ReadOptions],
) -> Explanation:
    """Describe any file, and explain a model's score for it.

    If the file contains others, the worst one that has a score is explained, and the result's
    `path` names it. If none has a score, the file itself is described.

    Args:
        sample: The file's path, or its bytes.
        model: A model, its file, `ember2024` or an `hf://` URL; or a list of those, of which the
            first that supports a sample's type scores it. By default, the built-in one.
        top: The maximum number of byte ranges, and of features.
        fpr: The false-positive rate, as a fraction. By default, the model's own.
        rules: Files and directories of YARA rules. A file that matches one is `malicious`.
        alert: The flags that make a result `malicious`.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Returns:
        The explanation.

    Raises:
        SampleError: The file cannot be read.

    Example:
        >>> explanation = malsight.explain("setup.exe", top=3)
        >>> explanation.result.verdict, len(explanation.ranges)
        ('undetected', 3)
    """
    router = load_router(model)
    if isinstance(sample, Sample):
        (result,) = classify_samples(router, [sample], router.compute_thresholds(fpr))
        sheet = build_triage_sheet(sample, SampleReader())
        return explain_sample(sample, result, sheet, router, top)
    with Scanner(router.predictors, fpr=fpr, rules=rules, alert=alert, **options) as scanner:
        selected_sample, result, sheet = wait_for_result(scanner.run(triage_entry, sample))
    return explain_sample(selected_sample, result, sheet, router, top)


def explain_sample(
    sample: Sample, result: Result, sheet: TriageSheet, router: ModelRouter, top: int = 10
) -> Explanation:
    """Explain a sample that has been classified.

    Args:
        sample: The sample.
        result: Its result.
        sheet: Its triage sheet.
        router: The models, one of which produced `result`.
        top: The maximum number of byte ranges, and of features.

    Returns:
        The explanation.
    """
    model = router.select_predictor(sample)
    regions = sample.metadata.layout.list_regions()
    unscored_explanation = Explanation(
        result=result,
        method=None,
        ranges=[],
        parts=regions,
        sample=sample,
        image=np.empty(0, np.uint8),
        heat_map=np.empty(0),
        features=[],
        identity=read_identity(sample.metadata, sample.compute_sha256()),
        all_features=[],
        tile_rows={},
        caveat=ModelRouter([model]).caveat,
        sheet=sheet,
    )
    # An archive's result may have the score of a member.
    if not has_score(result) or result.type == "archive":
        return unscored_explanation
    attribution = Attribution(model, sample)
    all_features = list_feature_effects(attribution)
    return replace(
        unscored_explanation,
        method="shapley" if attribution.is_exact else "occlusion",
        ranges=list_range_effects(attribution, regions, top),
        image=attribution.image,
        heat_map=attribution.heat_map,
        features=select_strongest_features(all_features, top),
        all_features=all_features,
        tile_rows=model.renderer.get_tile_rows(sample),
    )
