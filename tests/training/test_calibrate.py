import re

import numpy as np
import pytest
from builders import create_file, make_class_bytes, make_pe

import malsight
from malsight.errors import DataError
from malsight.models.outliers import find_threshold_without_outlier

RATES = np.linspace(0.02, 0.99, 300).tolist()


def write_programs(directory, seeds, kind="benign"):
    for seed in seeds:
        create_file(directory / str(seed), make_pe(make_class_bytes(kind, seed)))
    return directory


@pytest.fixture(scope="module")
def easy_directory(model, tmp_path_factory):
    """The 50 of 400 benign programs that `model` scores lowest."""
    programs = [make_pe(make_class_bytes("benign", seed)) for seed in range(3000, 3400)]
    programs.sort(key=lambda program: model.scan(program).score)
    directory = tmp_path_factory.mktemp("easy")
    for index, program in enumerate(programs[:50]):
        create_file(directory / str(index), program)
    return directory


def compute_thresholds(model, rates=RATES):
    return np.array([model.compute_threshold(rate) for rate in rates])


def test_easy_files_do_not_lower_the_threshold(cli, model, model_file, easy_directory, tmp_path):
    options = ["--model", model_file, "--fpr", 0.1, "-o", tmp_path / "m"]
    outcome = cli("calibrate", easy_directory, *options)
    assert outcome.code == 0
    calibrated = malsight.load(tmp_path / "m")
    assert calibrated.threshold() == model.threshold(0.1)
    for rate in (0.1, 0.15, 0.33, 0.5):
        assert calibrated.threshold(rate) == model.threshold(rate)
    assert re.search(r"stays at the model's own .* --allow-lower", outcome.err)


def test_allow_lower_uses_the_files_alone(cli, model, model_file, easy_directory, tmp_path):
    options = ["--model", model_file, "--fpr", 0.1, "-o", tmp_path / "m", "--allow-lower"]
    outcome = cli("calibrate", easy_directory, *options)
    calibrated = malsight.load(tmp_path / "m")
    assert calibrated.threshold() < model.threshold(0.1)
    verdicts = [result.verdict for result in calibrated.scan_many(easy_directory)]
    assert verdicts.count("malicious") == 4
    assert "was lowered from" in outcome.err


def test_each_rate_gets_the_higher_of_both_thresholds(model, easy_directory, tmp_path, caplog):
    caplog.set_level("INFO", "malsight")
    paths = [easy_directory, write_programs(tmp_path, range(900, 910), "alpha")]
    options = {"model": model, "fpr": 0.1, "accept_outliers": True}
    original = compute_thresholds(model)
    from_files = compute_thresholds(malsight.calibrate(paths, allow_lower=True, **options))
    assert (from_files > original).any()
    assert (from_files < original).any()
    calibrated = malsight.calibrate(paths, **options)
    assert np.array_equal(compute_thresholds(calibrated), np.maximum(original, from_files))
    assert "was raised from" in caplog.text


def test_second_calibration_keeps_the_original_floor(model, easy_directory, tmp_path):
    malsight.calibrate(easy_directory, tmp_path / "first", model=model, fpr=0.1)
    malsight.calibrate(easy_directory, tmp_path / "second", model=tmp_path / "first")
    second = malsight.load(tmp_path / "second")
    assert (compute_thresholds(second) >= compute_thresholds(model)).all()
    lowered = malsight.calibrate(easy_directory, model=second, allow_lower=True)
    assert lowered.threshold() < second.threshold()
    assert lowered.name != second.name


def test_score_below_the_floor_is_no_outlier():
    scores = np.array([1e-7] * 99 + [1e-3])
    assert find_threshold_without_outlier(scores, 0.01, 1e-300) is not None
    assert find_threshold_without_outlier(scores, 0.01, 1e-300, min_threshold=0.01) is None


def test_threshold_from_one_half_holds_on_the_other(cli, model_file, tmp_path):
    first_half = write_programs(tmp_path / "first", range(1000, 1400))
    second_half = write_programs(tmp_path / "second", range(2000, 2400))
    options = ["--model", model_file, "--fpr", 0.1, "--allow-lower", "-o", tmp_path / "m"]
    assert cli("calibrate", first_half, *options).code == 0
    model = malsight.load(tmp_path / "m")
    verdicts = [result.verdict for result in model.scan_many(second_half)]
    assert 0.05 <= verdicts.count("malicious") / 400 <= 0.15
    assert model.name != malsight.load(model_file).name
    assert (tmp_path / "m.digests").exists()


def test_copies_and_training_samples_do_not_count(model_file, tmp_path):
    write_programs(tmp_path, [*range(30), *range(1000, 1007)])
    create_file(tmp_path / "copy", (tmp_path / "1000").read_bytes())
    with pytest.raises(DataError, match=r"needs 20 different .* there are 7"):
        malsight.calibrate(tmp_path, model=model_file, fpr=0.05)


def test_one_mislabelled_file_cannot_set_the_threshold(cli, model_file, tmp_path):
    directory = write_programs(tmp_path / "in", range(1000, 1150))
    output = tmp_path / "m"
    command = ["calibrate", directory, "--model", model_file, "-o", output]
    accepted = cli(*command)
    assert accepted.code == 0
    assert re.search(
        r"Before: threshold .* \d+ alarms? on these 150 files\nAfter: .* 0 al", accepted.err
    )
    original_bytes = output.read_bytes()

    outlier = create_file(directory / "outlier.exe", make_pe(make_class_bytes("beta", 999)))
    rejected = cli(*command)
    assert rejected.code == 2
    assert output.read_bytes() == original_bytes
    assert re.search(rf"{outlier} \(score .*--accept-outliers", rejected.err)
    assert cli(*command, "--accept-outliers").code == 0
    assert malsight.load(output).threshold() > 0.9


def test_truncated_file_sets_no_threshold(model_file, tmp_path, caplog):
    write_programs(tmp_path, range(1000, 1020))
    create_file(tmp_path / "truncated", make_pe(make_class_bytes("beta", 999))[:3000])
    assert malsight.calibrate(tmp_path, model=model_file, fpr=0.05).threshold() < 0.5
    assert re.search(r"1 file .*: truncated", caplog.text)
