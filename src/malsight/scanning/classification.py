"""Converts model probabilities to `Result` objects, for every interface."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from malsight.errors import MalsightError, NotASampleError, UnopenedError, format_error
from malsight.models import ModelRouter, Predictor
from malsight.models.routing import Thresholds
from malsight.models.verdicts import Decisions
from malsight.result import Flag, Provenance, Result
from malsight.samples import Sample
from malsight.scanning.policy import apply_findings

type _ResultFields = dict[str, Any]


def classify_samples(
    router: ModelRouter, samples: Sequence[Sample], thresholds: Thresholds
) -> list[Result]:
    """Classify a batch of samples. An exception on one sample affects only its own result.

    Args:
        router: The models.
        samples: The samples.
        thresholds: The result of `router.compute_thresholds`.

    Returns:
        The result of each sample, with its findings and the policy applied.
    """
    try:
        return _classify_batch(router, samples, thresholds)
    except Exception as error:
        if len(samples) == 1:
            sample = samples[0]
            result = build_error_result(router.name, sample.path, error, sample.provenance)
            return [apply_findings(result, sample.findings)]
    return [classify_samples(router, [sample], thresholds)[0] for sample in samples]


def build_error_result(
    model_name: str, path: str, error: Exception, provenance: Provenance | None = None
) -> Result:
    """Build the result for a path that has no sample to classify.

    Args:
        model_name: The name of the model.
        path: The path.
        error: Why there is no sample.
        provenance: Where the scan found the path, or None if the path was given to the scan.

    Returns:
        An `unsupported` result for a `NotASampleError`, and otherwise an `error`.
    """
    return Result(
        path=path,
        verdict="unsupported" if isinstance(error, NotASampleError) else "error",
        reason=format_error(error)
        if isinstance(error, MalsightError)
        else f"failed: {format_error(error)}",
        model=model_name,
        flags=["unopened"] if isinstance(error, UnopenedError) else [],
        **(provenance or Provenance())._asdict(),
    )


def _classify_batch(
    router: ModelRouter, samples: Sequence[Sample], thresholds: Thresholds
) -> list[Result]:
    batch_fields = [_describe_sample(router, sample) for sample in samples]
    batches_by_model = defaultdict[int, list[tuple[Sample, _ResultFields]]](list)
    for sample, fields in zip(samples, batch_fields, strict=True):
        if "verdict" not in fields:
            batches_by_model[router.find_index(sample)].append((sample, fields))
    for index, batch in batches_by_model.items():
        _add_decisions(router.predictors[index], batch, thresholds[index])
    return [
        apply_findings(Result(**fields), sample.findings)
        for fields, sample in zip(batch_fields, samples, strict=True)
    ]


def _add_decisions(
    model: Predictor, batch: list[tuple[Sample, _ResultFields]], threshold: float | None
) -> None:
    """Score the samples of one model, and update the fields of each."""
    samples = [sample for sample, _ in batch]
    decisions = model.decide(model.predict_samples(samples, threshold), threshold)
    for row, (sample, fields) in enumerate(batch):
        truncation = sample.truncation if "truncated" in fields["flags"] else None
        is_undetected = decisions.scores is not None and not decisions.malicious[row]
        if truncation and truncation.is_severe and is_undetected:
            fields.update(verdict="error", reason=str(truncation), flags=["truncated"])
        else:
            fields.update(_describe_decision(decisions, row, threshold))


def _describe_decision(decisions: Decisions, row: int, threshold: float | None) -> _ResultFields:
    fields: _ResultFields = {"verdict": "classified"}
    if decisions.scores is not None:
        fields["verdict"] = "malicious" if decisions.malicious[row] else "undetected"
        fields["score"] = float(decisions.scores[row])
        fields["threshold"] = threshold
    family = decisions.named_families[row]
    if family and fields["verdict"] != "undetected":
        fields["family"] = family
        fields["family_score"] = float(decisions.family_scores[row])
    return fields


def _describe_sample(router: ModelRouter, sample: Sample) -> _ResultFields:
    """Return the fields that need no score. They include a verdict if there is to be no score."""
    fields: _ResultFields = {
        "path": sample.path,
        "sha256": sample.compute_sha256(),
        "size": sample.size,
        "type": sample.type,
        "model": router.name,
    }
    if sample.provenance:
        fields.update(sample.provenance._asdict())
    if unsupported_reason := router.get_unsupported_reason(sample):
        return fields | {"verdict": "unsupported", "reason": unsupported_reason}
    model = router.select_predictor(sample)
    fields["model"] = model.name
    flags: list[Flag] = []
    caveats = []
    if truncation := sample.truncation:
        if truncation.is_total:
            return fields | {"verdict": "error", "reason": str(truncation), "flags": ["truncated"]}
        flags.append("truncated")
        caveats.append(str(truncation))
    subtype = sample.metadata.program_kind
    if subtype and subtype not in model.manifest.pe_kinds:
        flags.append("unfamiliar")
        caveats.append(f"the model saw no {subtype} malware")
    if packer := sample.packer:
        flags.append("packed")
        caveats.append(f"packed with {packer}, and not unpacked")
    if sample.calls == b"":
        caveats.append("its sandbox report has no calls")
    return fields | {"reason": "; ".join(caveats) or None, "flags": flags}
