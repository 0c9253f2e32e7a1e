"""Cross-validates `atlas` by source, beside EMBER2024's features with LightGBM, on the same folds.

Usage: python -m benchmarks.by_source LABELS RECORDS [STORE], with RECORDS from ember_records.py.
"""

import json
import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import malsight
from malsight.arrays import Floats, Ints
from malsight.datasets import load_label_set
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import Splitter
from malsight.datasets.workspace import Workspace, open_workspace
from malsight.evaluation.predictions import create_model_scorer
from malsight.evaluation.protocol import Fold, FoldPlanner
from malsight.features import FeatureSet
from malsight.models import Predictor
from malsight.parallel import Workers
from malsight.progress import suppress_logs
from malsight.samples.records import RecordSample
from malsight.training.context import FitContext
from malsight.training.fit import fit_model
from malsight.training.heads.lightgbm_head import fit_lightgbm

type FoldScorer = Callable[[Fold], Floats]
"""Trains on a fold, and returns the scores of its test rows."""

# Excludes the features of the whole file, its strings and its overlay, and ratios to its size.
_APPEND_INVARIANT_FEATURE_INDICES = np.r_[696:775, 779:991, 994:2568]
_REPEAT_COUNT = 3
_FEATURE_SET = FeatureSet(["ember:1"])


def _score_test_rows(model: Predictor, corpus: Corpus, fold: Fold) -> Floats:
    return model.classes.compute_scores(create_model_scorer(model).predict_rows(corpus, fold.test))


def _score_with_atlas(corpus: Corpus, workspace: Workspace, fold: Fold) -> Floats:
    recipe = malsight.load_recipe(settings={"builtin_benign": False, "cross_fit": 2})
    context = FitContext(Splitter(corpus, "source"), workspace, "cpu", fold.seed)
    model = fit_model(context, recipe, fold.split, fold.test).model
    return _score_test_rows(model, corpus, fold)


def _score_with_record_atlas(corpus: Corpus, record_stems: list[Path], fold: Fold) -> Floats:
    with tempfile.TemporaryDirectory() as directory:
        with Path(directory, "train.jsonl").open("w") as file:
            for row in np.concatenate(fold.split):
                record = json.loads(Path(f"{record_stems[row]}.json").read_text())
                record["label"] = int(corpus.labels[row] != corpus.benign)
                print(json.dumps(record), file=file)
        settings = {"cross_fit": 2}
        model = malsight.train(
            directory, input="ember", recipe="atlas", settings=settings, accept_outliers=True
        )
    return _score_test_rows(model, corpus, fold)


def _score_with_ember(corpus: Corpus, vectors: Floats, fold: Fold) -> Floats:
    train_rows: Ints = np.concatenate(fold.split)
    is_malware = corpus.labels[train_rows] != corpus.benign
    booster = fit_lightgbm(
        malsight.load_recipe("ember"), vectors[train_rows].__getitem__, is_malware, 0
    )
    return booster.predict_probabilities(vectors[fold.test])[:, 1]


def _extract_vector(record_stem: Path) -> Floats:
    """The corpus's entry points are overwritten, and its malware is older than the benign set."""
    record = json.loads(Path(f"{record_stem}.json").read_text())
    record["header"]["coff"]["timestamp"] = 0
    record["header"]["optional"]["address_of_entrypoint"] = 0
    record["section"]["entry"] = ""
    record["pefilewarnings"] = []
    return _FEATURE_SET.extract(RecordSample(json.dumps(record).encode(), ""))


def _build_scorers(
    corpus: Corpus, record_stems: list[Path], workspace: Workspace
) -> dict[str, FoldScorer]:
    vectors = np.array([_extract_vector(stem) for stem in record_stems])
    is_invariant = np.isin(np.arange(vectors.shape[1]), _APPEND_INVARIANT_FEATURE_INDICES)
    invariant_vectors = np.where(is_invariant, vectors, 0)
    return {
        "atlas": partial(_score_with_atlas, corpus, workspace),
        "atlas, from records": partial(_score_with_record_atlas, corpus, record_stems),
        "EMBER": partial(_score_with_ember, corpus, vectors),
        "EMBER, append-invariant features": partial(_score_with_ember, corpus, invariant_vectors),
    }


def _compute_detection_rate(malware_scores: Floats, benign_scores: Floats) -> float:
    """Return the fraction of the malware that scores above all but 1% of the benign rows."""
    threshold = np.sort(benign_scores)[-1 - len(benign_scores) // 100]
    return float(np.mean(malware_scores > threshold))


def _evaluate_scorer(scorer: FoldScorer, corpus: Corpus, folds: list[Fold]) -> str:
    overall_rates = []
    native_rates = []
    for fold in folds:
        scores = scorer(fold)
        is_benign = corpus.labels[fold.test] == corpus.benign
        is_native_benign = is_benign & (corpus.pe_kinds[fold.test] == "32-bit")
        overall_rates.append(_compute_detection_rate(scores[~is_benign], scores[is_benign]))
        native_rates.append(_compute_detection_rate(scores[~is_benign], scores[is_native_benign]))
    return f"{_format_rates(overall_rates)}; native 32-bit {_format_rates(native_rates)}"


def _format_rates(rates: list[float]) -> str:
    return f"{np.mean(rates):.1%} ± {np.std(rates, ddof=1):.1%}"


def main(label_file: str, record_directory: str, store: str | None = None) -> None:
    recipe = malsight.load_recipe(settings={"builtin_benign": False})
    corpus = read_training_corpus(load_label_set(label_file, store=store), Workers(), recipe)
    record_stems = []
    for path in corpus.paths:
        relative_path = Path(path).relative_to(Path(label_file).parent)
        record_stems.append(Path(record_directory, "_".join(relative_path.parts)))
    folds = list(FoldPlanner(repeats=_REPEAT_COUNT).plan_folds(Splitter(corpus, "source"), 0.2))
    with (
        open_workspace(Workers(), "by source", corpus.key) as workspace,
        suppress_logs(logging.CRITICAL),
    ):
        for name, scorer in _build_scorers(corpus, record_stems, workspace).items():
            print(f"{name}: {_evaluate_scorer(scorer, corpus, folds)}", flush=True)


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
