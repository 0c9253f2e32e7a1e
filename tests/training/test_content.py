"""Atlas version 3: tokens, the signature, stock stubs, sample weights and the screen."""

import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from builders import LAUNCHERS
from corpora import build_corpus
from programs import make_program, make_stable_random_bytes
from scipy.special import logit
from signing import (
    build_trust_store,
    get_signature,
    issue_credential,
    replace_signature,
    sign_program,
)

import malsight
from malsight.datasets import load_label_set
from malsight.datasets.cache import get_preloaded_arrays
from malsight.datasets.corpus_loader import read_corpus
from malsight.datasets.labels.row import LabelRow
from malsight.datasets.targets import build_targets
from malsight.models import Predictor
from malsight.parallel import Workers
from malsight.parsers.pe.authenticode.roots import CODE_SIGNING
from malsight.samples import Sample
from malsight.training.heads import content
from malsight.training.heads.screen import HeldOutScreenScores
from malsight.training.held_out import HeldOutPredictions

MARKER = b"\0ZebraStealer\0"
NSIS_TEXTS = b"\0NSIS Error\0verifying installer\0"
ROOT = issue_credential("Root", is_authority=True)
SIGNER = issue_credential("Vendor", ROOT, CODE_SIGNING)
NO_BUILTIN = {"training.builtin_benign": False}


def build_program(seed, text=b"", code_size=None):
    size = code_size or random.Random(seed).randrange(2000, 4000)
    return make_program(make_stable_random_bytes(size, seed), text.ljust(64, b"\0") + b"\1")


def write_programs(root, label, programs):
    (root / label).mkdir(exist_ok=True)
    for index, program in enumerate(programs):
        (root / label / f"{index}.exe").write_bytes(program)


def compute_log_odds(model, program):
    probabilities = model.predict_samples([Sample(program)], 1.0)
    return float(logit(model.classes.compute_scores(probabilities)[0]))


def get_points(model, program):
    values = {item.name: item.value for item in model.renderer.list_features(Sample(program))}
    return values["tokens.points"]


@pytest.fixture(scope="module")
def token_data(tmp_path_factory):
    """The classes differ only in one word. The benign word has the same length."""
    root = tmp_path_factory.mktemp("tokens")
    write_programs(root, "malware", [build_program(seed, MARKER) for seed in range(30)])
    benign_programs = [build_program(seed, b"\0PandaPainter\0") for seed in range(100, 130)]
    write_programs(root, "benign", benign_programs)
    return root


@pytest.fixture(scope="module")
def token_model(token_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tokens.malsight"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(content, "load_microsoft_roots", lambda: build_trust_store(ROOT))
        malsight.train(token_data, path, quick=True, settings=NO_BUILTIN, accept_outliers=True)
    return malsight.load(path)


@pytest.mark.parametrize("text", [MARKER, MARKER.upper(), MARKER.decode().encode("utf-16le")])
def test_a_token_of_the_malware_gets_points(token_model, text):
    assert get_points(token_model, build_program(999, text)) > 0
    assert get_points(token_model, build_program(999)) == 0


def test_benign_words_do_not_lower_the_points(token_model):
    expected = get_points(token_model, build_program(999, MARKER))
    assert get_points(token_model, build_program(999, MARKER + b"PandaPainter\0")) == expected


def test_points_are_added_to_the_log_odds(token_model):
    image = token_model.render([Sample(build_program(999))])
    images = image.repeat(256, axis=0)
    images[:, 0, 53, 0] = np.arange(256)
    probabilities = token_model.predict_probabilities(images)
    differences = logit(probabilities[:, 1]) - logit(probabilities[0, 1])
    assert differences == pytest.approx(np.arange(256) / 16, abs=1e-3)


def test_a_model_holds_no_text_of_a_token(token_model):
    with zipfile.ZipFile(token_model.path) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"zebrastealer" not in contents.lower()


def test_an_explanation_takes_the_token_from_the_file(token_model):
    program = build_program(999, b"\0zEBRAsTEALER\0")
    features = malsight.explain(program, model=token_model, top=1000).features
    (feature,) = [feature for feature in features if feature.name == "tokens.points"]
    assert feature.text.endswith(": zEBRAsTEALER")
    assert feature.effect > 0
    assert feature.ranges == [(program.index(b"zEBRA"), 12)]


def test_evaluation_and_a_scan_give_the_same_score(token_data, token_model):
    corpus = read_corpus(load_label_set(token_data), Workers(), atlas_version=3)
    rows = np.arange(len(corpus))
    preloaded = get_preloaded_arrays(corpus, token_model.renderer).read_batch(rows)
    assert np.array_equal(preloaded, token_model.render(list(corpus.read_samples(rows))))
    assert preloaded[:, 0, 53, 0].any()


def compute_signature_effect(model, program):
    image = model.render([Sample(program)])
    without_signature = image.copy()
    without_signature[:, 0, 52] = 0
    probabilities = model.predict_probabilities(np.vstack([image, without_signature]))
    return float(logit(probabilities[0, 1]) - logit(probabilities[1, 1]))


def overwrite_bytes(program, offset, data):
    return program[:offset] + data + program[offset + len(data) :]


def test_the_signature_has_a_bounded_effect_by_the_models_roots(token_model):
    program = build_program(999)
    signed = sign_program(program, SIGNER)
    expired = issue_credential("Old Vendor", ROOT, CODE_SIGNING, years=(2010, 2012))
    self_signed = issue_credential("Vendor", purpose=CODE_SIGNING)
    entry_point_offset = signed.index(b"PE\0\0") + 40
    cases = {
        "unsigned": (program, 0),
        "valid": (signed, -6),
        "expired": (sign_program(program, expired), -6),
        "untrusted": (sign_program(program, self_signed), 3),
        "invalid": (overwrite_bytes(signed, 1500, b"changed"), 6),
        "hidden data": (replace_signature(signed, get_signature(signed) + b"payload!" * 8), 0),
        "unreadable": (replace_signature(signed, b"garbage!" * 8), 0),
        "marked": (overwrite_bytes(signed, entry_point_offset, b"\xee\xff\0\xcc"), 0),
    }
    for name, (data, expected) in cases.items():
        effect = compute_signature_effect(token_model, data)
        assert effect == pytest.approx(expected, abs=1e-3), name


def test_a_model_of_disarmed_data_ignores_signatures(token_data):
    settings = NO_BUILTIN | {"renderer.disarmed": True}
    model = malsight.train(token_data, quick=True, settings=settings, accept_outliers=True)
    invalid = overwrite_bytes(sign_program(build_program(999), SIGNER), 1500, b"changed")
    assert compute_signature_effect(model, invalid) == 0
    assert not len(model.bundle.head.trusted_roots)


def test_a_negative_token_weight_is_refused(token_model, tmp_path):
    head = replace(token_model.bundle.head, token_weights=-token_model.bundle.head.token_weights)
    Predictor(replace(token_model.bundle, head=head)).save(tmp_path / "negative.malsight")
    with pytest.raises(malsight.MalsightError, match="token_weights"):
        malsight.load(tmp_path / "negative.malsight")


def test_a_stock_stub_in_the_malware_class_is_not_learned_as_malware(tmp_path):
    stubs = [build_program(seed, NSIS_TEXTS, 30_000) for seed in range(200, 213)]
    others = [build_program(seed, MARKER, 9000) for seed in range(20)]
    write_programs(tmp_path, "malware", stubs[1:] + others)
    write_programs(tmp_path, "benign", [build_program(seed) for seed in range(100, 130)])
    model = malsight.train(tmp_path, quick=True, settings=NO_BUILTIN, accept_outliers=True)
    assert compute_log_odds(model, stubs[0]) < 0
    assert compute_log_odds(model, build_program(999, MARKER, 9000)) > 0


def test_the_screen_changes_no_score_and_skips_the_other_tiles(monkeypatch):
    builtin = malsight.load()
    programs = [path.read_bytes() for path in LAUNCHERS] + [build_program(1), build_program(2)]
    images = builtin.render(list(map(Sample, programs)))
    head = builtin.bundle.head
    scores = head.first.screen.predict_probabilities(builtin.bundle.encoder.encode(images))[:, 1]
    cutoff = np.array(np.median(scores))
    head = replace(head, first=replace(head.first, screen_cutoff=cutoff))
    model = Predictor(replace(builtin.bundle, head=head))
    expected = model.predict_probabilities(images, 1.0)
    assert np.array_equal(model.predict_samples(list(map(Sample, programs)), 1.0), expected)

    cleared_indices = np.flatnonzero(scores < cutoff)
    assert 0 < len(cleared_indices) < len(programs)
    monkeypatch.setattr(model.renderer, "render_batch", None)
    cleared = [Sample(programs[index]) for index in cleared_indices]
    assert np.array_equal(model.predict_samples(cleared, 1.0)[:, 1], scores[cleared_indices])


def test_the_cutoff_loses_at_most_one_detection_in_200():
    rows = [LabelRow(f"a{index}", "malware") for index in range(400)]
    rows += [LabelRow(f"b{index}", "benign") for index in range(100)]
    all_rows = np.arange(500)
    targets = build_targets(build_corpus(rows), all_rows)
    scores = np.where(all_rows < 400, 0.9, 0.5)
    held_out = HeldOutPredictions(targets, all_rows, np.stack([1 - scores, scores], axis=1))
    screen_scores = HeldOutScreenScores()
    screen_scores.add_scores(all_rows, all_rows / 1000)
    assert screen_scores.select_cutoff(held_out, 0.01) == 0.002
    assert screen_scores.select_cutoff(held_out.select(all_rows > 250), 0.01) is None
