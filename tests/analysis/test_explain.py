"""Attribution to byte ranges, and the outputs of `explain`."""

import json
from itertools import permutations

import numpy as np
import pytest
from builders import LAUNCHERS, TINY_SETTINGS, create_file, make_pe, make_random_bytes
from PIL import Image

import malsight
from malsight.analysis.explain.attribution import Attribution
from malsight.analysis.explain.shapley import compute_shapley_values
from malsight.recipes.heads import ClassifierSettings
from malsight.samples import Sample
from malsight.training.heads.classifiers import fit_classifier

PATTERN_SPAN = range(1024 + 2048, 1024 + 2560)
PATTERN = (b"\xff" * 110 + b"<b>EVIL STRING</b>") * 4
FOREST_SETTINGS = {"head.kind": "classifier", "trees": 20, "search.optimizer": "none"}


def build_program(seed, has_pattern):
    code = bytearray(make_random_bytes(seed, 3072, high=120))
    if has_pattern:
        code[2048:2560] = PATTERN
    return make_pe(bytes(code))


@pytest.fixture(scope="module")
def pattern_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("pattern")
    for seed in range(0, 60, 2):
        create_file(root / "benign" / str(seed), build_program(seed, has_pattern=False))
        create_file(root / "malware" / str(seed + 1), build_program(seed + 1, has_pattern=True))
    return root


@pytest.mark.parametrize(
    ("recipe", "settings", "method"),
    [
        ("atlas", {}, "shapley"),
        ("grayscale", TINY_SETTINGS, "occlusion"),
        ("grayscale", {"size": 16, "encoder.kind": "pixels", **FOREST_SETTINGS}, "shapley"),
        (
            "volume-rgb",
            {"renderer.depth": 8, "size": 8, "channels": [4], "batch_size": 8},
            "occlusion",
        ),
        ("fbam", {"size": 64, "epochs": 3}, "occlusion"),
    ],
    ids=["atlas", "network", "forest", "volume", "fbam"],
)
def test_an_inserted_pattern_is_found_at_its_offsets(pattern_dataset, recipe, settings, method):
    model = malsight.train(pattern_dataset, recipe=recipe, settings=settings, quick=True)
    explanation = malsight.explain(build_program(999, has_pattern=True), model)
    assert explanation.result.verdict == "malicious"
    assert explanation.method == method
    first_range = explanation.ranges[0]
    overlap_start = max(first_range.offset, PATTERN_SPAN.start)
    overlap_stop = min(first_range.offset + first_range.length, PATTERN_SPAN.stop)
    assert overlap_stop - overlap_start >= first_range.length / 2
    assert first_range.place == ".text"
    assert first_range.length < 256 or "<b>EVIL STRING</b>" in first_range.strings


def test_shapley_values_are_the_mean_over_all_permutations():
    rows = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    targets = (rows[:, 0] * rows[:, 1] + rows[:, 2] > 0).astype(int)
    classifier = fit_classifier(ClassifierSettings(trees=5), rows, targets, np.ones(200), 2, seed=0)
    trees = classifier.export_head(np.arange(4))
    sample = rows[targets.argmax()]
    reference = rows[targets.argmin()]
    expected = np.zeros(4)
    for permutation in permutations(range(4)):
        hybrid = reference.copy()
        for feature in permutation:
            expected[feature] -= trees.predict_probabilities(hybrid[None])[0, 1] / 24
            hybrid[feature] = sample[feature]
            expected[feature] += trees.predict_probabilities(hybrid[None])[0, 1] / 24
    leaf_values = trees.leaves[:, 1] / 5
    actual = compute_shapley_values(trees, trees.roots.tolist(), leaf_values, sample, reference)
    assert np.abs(expected).max() > 0.05
    assert actual == pytest.approx(expected, abs=1e-6)


def test_the_builtin_heat_map_sums_to_the_difference_in_log_odds():
    model = malsight.load()
    attribution = Attribution(model, Sample(LAUNCHERS[0].read_bytes()))
    images = np.stack([attribution.image, model.bundle.median_image])
    features = model.bundle.encoder.encode(images)
    stage = model.bundle.head.select_stage(features[0])
    scores = model.classes.compute_scores(stage.predict_probabilities(features))
    assert scores[0] == model.classes.compute_scores(model.predict_probabilities(images))[0]
    sample_log_odds, reference_log_odds = np.log(scores / (1 - scores))
    expected = sample_log_odds - reference_log_odds
    assert attribution.heat_map.sum() == pytest.approx(expected, abs=1e-4)


def test_every_output_escapes_hostile_text(cli, pattern_dataset, page, tmp_path):
    malsight.train(pattern_dataset, tmp_path / "m", quick=True)
    data = build_program(999, has_pattern=True)
    path = create_file(tmp_path / "<img src=x onerror=alert(1)>\x1b.exe", data)
    arguments = ["explain", path, "--model", tmp_path / "m"]
    text = cli(*arguments, "-o", tmp_path / "e.png").out
    assert "0x00000C00" in text
    assert "\x1b" not in text
    assert Image.open(tmp_path / "e.png").width > 1000
    document = json.loads(cli(*arguments, "--format=json", "-o", tmp_path / "e.html").out)
    assert document["verdict"] == "malicious"
    assert document["ranges"][0]["offset"] == PATTERN_SPAN.start
    page.goto((tmp_path / "e.html").as_uri())
    assert "<img src=x" in page.inner_text("h1")
    assert "<b>EVIL STRING</b>" in page.inner_text("body")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 5


@pytest.mark.filterwarnings("error:invalid value:RuntimeWarning")
def test_a_model_on_float_features_has_a_page(pattern_dataset, page, tmp_path):
    model = malsight.train(pattern_dataset, quick=True, settings={"renderer.kind": "features"})
    explanation = malsight.explain(build_program(999, has_pattern=True), model)
    assert np.isnan(explanation.image).any()
    malsight.save_explanation(explanation, tmp_path / "why.html")
    page.goto((tmp_path / "why.html").as_uri())
    page.locator(".features tr[tabindex]").first.click()
    assert page.inner_text("#pointer").startswith(explanation.features[0].text)
    assert page.locator("#model-image").bounding_box()["height"] > 100


def test_a_file_without_a_score_has_no_effects(cli):
    outcome = cli("explain", __file__)
    assert outcome.code == 0
    assert "unsupported" in outcome.out
    assert "Effect" not in outcome.out
