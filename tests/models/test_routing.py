"""Several models, each for its own file types."""

import json
import pickle

import pytest
from builders import create_file, make_zip
from lightgbm_models import SCORES_BY_TYPE, create_stump_files, make_typed_file

import malsight
from malsight import DataError, ModelError


@pytest.fixture
def model_paths(tmp_path):
    return create_stump_files(tmp_path / "models")


@pytest.fixture
def model_options(model_paths):
    return [argument for path in model_paths for argument in ("--model", path)]


def test_scan_routes_files_and_members(cli, tmp_path, model_options):
    files = {
        f"{index}.{file_type}": make_typed_file(file_type, is_large=index == 1)
        for index in range(2)
        for file_type in SCORES_BY_TYPE
    }
    for name, data in (files | {"all.zip": make_zip(files)}).items():
        create_file(tmp_path / "files" / name, data)
    outcome = cli("scan", tmp_path / "files", *model_options, "--format", "jsonl", "--jobs", 1)
    results = [json.loads(line) for line in outcome.out.splitlines()]
    assert outcome.code == 1
    assert len(results) == 12
    for result in results:
        stem, file_type = result["path"].rsplit(".", 1)
        assert result["model"].startswith(f"lightgbm-{file_type}-")
        assert result["score"] == pytest.approx(SCORES_BY_TYPE[file_type][int(stem[-1])])


def test_first_model_for_a_type_scores_it(model_paths):
    combined = malsight.load(model_paths)
    model = malsight.load(["builtin", combined])
    assert model.scan(make_typed_file("pe")) == malsight.load().scan(make_typed_file("pe"))
    assert model.scan(make_typed_file("elf")).model == combined.models[1].name


def test_unsupported_result_lists_every_type(model_paths):
    model = malsight.load(model_paths)
    result = model.scan(b"text")
    assert result.reason == "type other: the models were trained on pe, elf, pdf files only"
    assert result.model == model.name
    assert model.name == "+".join(single.name for single in model.models)


def test_unreachable_model_gets_a_warning(model_paths, caplog):
    malsight.load(["builtin", model_paths[0]])
    assert "ours_PE.model is not used" in caplog.text


def test_rate_applies_to_the_calibrated_models(model_paths):
    with malsight.Scanner([model_paths[1], "builtin"], jobs=1, fork=False) as scanner:
        pe_result = scanner.scan(make_typed_file("pe"), fpr=0.05)
        elf_result = scanner.scan(make_typed_file("elf"), fpr=0.05)
    assert pe_result.threshold == malsight.load().threshold(0.05)
    assert elf_result.threshold == 0.5


def test_rate_without_a_calibrated_model_is_an_error(model_paths):
    with pytest.raises(ModelError, match="needs a calibrated model"):
        malsight.Scanner(model_paths, fpr=0.01)


def test_every_model_is_saved_and_pickled(model_paths, tmp_path):
    model = malsight.load(["builtin", *model_paths[1:]])
    model.save(tmp_path / "all.malsight")
    saved = malsight.load(tmp_path / "all.malsight")
    assert saved.name == model.name
    assert saved.manifest.format == 3
    assert pickle.loads(pickle.dumps(model)).name == model.name


def test_calibrate_sets_each_model_that_has_enough_files(cli, tmp_path, model_options):
    for file_type, file_count in {"pe": 3, "elf": 10, "pdf": 10}.items():
        for seed in range(file_count):
            data = make_typed_file(file_type, is_large=True, seed=seed)
            create_file(tmp_path / "benign" / f"{seed}.{file_type}", data)
    output = tmp_path / "ours.malsight"
    outcome = cli("calibrate", tmp_path / "benign", *model_options, "--fpr", 0.1, "-o", output)
    thresholds = [model.threshold() for model in malsight.load(output).models]
    assert thresholds == pytest.approx([0.5, 0.8, 0.7])
    assert "needs 10 different pe files, and there are 3" in outcome.err
    assert outcome.out.count("not calibrated") == 1


def test_calibrate_needs_enough_files_for_some_model(tmp_path, model_paths):
    path = create_file(tmp_path / "benign", make_typed_file("elf"))
    with pytest.raises(DataError, match="there are 1"):
        malsight.calibrate(path, model=model_paths, jobs=1)


@pytest.mark.parametrize("file_type", SCORES_BY_TYPE)
def test_explain_uses_the_model_that_scored(cli, tmp_path, model_options, file_type):
    path = create_file(tmp_path / "file", make_typed_file(file_type))
    outcome = cli("explain", path, *model_options, "--format", "json", "-o", tmp_path / "why.png")
    document = json.loads(outcome.out)
    assert document["model"].startswith(f"lightgbm-{file_type}-")
    assert [feature["name"] for feature in document["features"]] == ["ember.general.size"]


def test_command_for_one_model_uses_the_first_with_a_warning(tmp_path, model_paths, caplog):
    path = create_file(tmp_path / "file", make_typed_file("pe"))
    model = malsight.load(model_paths)
    index = malsight.index(path, tmp_path / "files.index", model=model, jobs=1)
    assert index.model.name == model.models[0].name
    assert f"only {index.model.name} is used" in caplog.text
