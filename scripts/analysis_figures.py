"""Measures explanations, neighbors and clusters on the corpus, for docs/results.md.

Usage: python scripts/analysis_figures.py CORPUS, where CORPUS is build/data/backdoors.

Each of ten folds trains atlas and an index without a tenth of the groups, and tests on its malware.
"""

import csv
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tlsh
from labels import LabelRow, hash_to_bucket, write_label_file

import malsight
from malsight.analysis.similarity.sketch import compute_sketch
from malsight.models import Predictor
from malsight.samples import Entry, Sample, SampleReader

type Observation = tuple[str, float]
"""A metric's name, and its value for one sample."""

_FOLD_COUNT = 10
_SETTINGS = {"cross_fit": 0, "training.validation": 0.05, "builtin_benign": False}


def _read_sample(row: LabelRow) -> Sample:
    return SampleReader("byteplot").read(Entry(row["path"]))


def _read_usable_rows(corpus_directory: Path) -> list[LabelRow]:
    """Return the rows whose files are not severely truncated."""
    rows = []
    for row in csv.DictReader((corpus_directory / "labels.csv").read_text().splitlines()):
        row.update(path=str(corpus_directory / row["path"]), source="")
        truncation = _read_sample(row).truncation
        if not truncation or not truncation.is_severe:
            rows.append(row)
    return rows


def _score_with_zeroed_ranges(
    model: Predictor, sample: Sample, byte_ranges: list[tuple[int, int]]
) -> float:
    data = bytearray(sample.data)
    for offset, length in byte_ranges:
        data[offset : offset + length] = bytes(length)
    probabilities = model.predict_probabilities(model.render([Sample(data)]))
    return float(model.classes.compute_scores(probabilities)[0])


def _measure_faithfulness(
    model_name: str, model: Predictor, sample: Sample, rng: np.random.Generator
) -> Iterator[Observation]:
    """Compare zeroing an explanation's byte ranges with zeroing random ranges of equal length."""
    explanation = malsight.explain(sample, model)
    original_score = explanation.result.score or 0
    if original_score <= 0.5:
        return
    top_ranges = [(byte_range.offset, byte_range.length) for byte_range in explanation.ranges]
    random_ranges = [
        (int(rng.integers(len(sample.data) - length)), length) for _, length in top_ranges
    ]
    scores = {
        "original": original_score,
        "top ranges zeroed": _score_with_zeroed_ranges(model, sample, top_ranges),
        "random ranges zeroed": _score_with_zeroed_ranges(model, sample, random_ranges),
    }
    for condition, score in scores.items():
        yield f"{model_name}, {condition}: score", score
        yield f"{model_name}, {condition}: log-odds", np.log(score / (1 - score))


def _measure_fold(
    fold_index: int, rows: list[LabelRow], tlsh_by_path: dict[str, str], rng: np.random.Generator
) -> Iterator[Observation]:
    train_rows = [row for row in rows if hash_to_bucket(row["group"], _FOLD_COUNT) != fold_index]
    test_rows = [row for row in rows if row["family"] and row not in train_rows]
    train_families = {row["family"] for row in train_rows}
    builtin_model = malsight.load()
    with tempfile.TemporaryDirectory() as directory:
        label_file = Path(directory, "labels.csv")
        model_path = Path(directory, "model.malsight")
        write_label_file(label_file, train_rows)
        model = malsight.train(label_file, model_path, settings=_SETTINGS, accept_outliers=True)
        index = malsight.index([], Path(directory, "index"), labels=label_file, model=model_path)
        for row in test_rows:
            sample = _read_sample(row)
            family = row["family"]
            if family in train_families:
                (neighbor,) = index.find_neighbors(model.embed(sample), 1, compute_sketch(sample))
                (structural_neighbor,) = index.find_neighbors(model.embed(sample), 1)
                tlsh_neighbor = _find_tlsh_neighbor(row, train_rows, tlsh_by_path)
                yield "nearest has the family", neighbor["family"] == family
                yield f"correct, where weak is {neighbor['weak']}", neighbor["family"] == family
                yield "by structure alone", structural_neighbor["family"] == family
                yield "by TLSH", tlsh_neighbor["family"] == family
            yield from _measure_faithfulness("unseen", model, sample, rng)
            yield from _measure_faithfulness("built-in", builtin_model, sample, rng)


def _find_tlsh_neighbor(
    query_row: LabelRow, rows: list[LabelRow], tlsh_by_path: dict[str, str]
) -> LabelRow:
    query_tlsh = tlsh_by_path[query_row["path"]]
    return min(rows, key=lambda row: tlsh.diff(query_tlsh, tlsh_by_path[row["path"]]))


def _report_cluster_purity(rows: list[LabelRow]) -> None:
    family_by_path = {row["path"]: row["family"] for row in rows if row["family"]}
    families_by_cluster = defaultdict(list)
    for member in malsight.cluster(list(family_by_path), input="byteplot"):
        root_path = member["path"].partition("!")[0]
        families_by_cluster[member["cluster"]].append(family_by_path[root_path])
    singleton_count = len(families_by_cluster.pop(None, []))
    clusters = families_by_cluster.values()
    majority_count = sum(max(Counter(families).values()) for families in clusters)
    purity = majority_count / sum(len(families) for families in clusters)
    print(f"{len(clusters)} clusters, {singleton_count} singletons, purity {purity:.3f}")


def main(corpus_directory: Path) -> None:
    rows = _read_usable_rows(corpus_directory)
    tlsh_by_path = {row["path"]: tlsh.hash(bytes(_read_sample(row).unpadded)) for row in rows}
    rng = np.random.default_rng(0)
    values_by_metric = defaultdict[str, list[float]](list)
    for fold_index in range(_FOLD_COUNT):
        for metric, value in _measure_fold(fold_index, rows, tlsh_by_path, rng):
            values_by_metric[metric].append(value)
    for metric, values in values_by_metric.items():
        print(f"{metric}: {np.mean(values):.3f} of {len(values)}")
    _report_cluster_purity(rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
