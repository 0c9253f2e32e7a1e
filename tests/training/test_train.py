import shutil
import stat
from collections import namedtuple

import pytest
import torch
from builders import (
    TINY_SETTINGS,
    create_class_directories,
    create_file,
    make_byteplot,
    make_class_bytes,
    make_docx,
    make_hexdump,
    make_ole,
    make_pdf,
    make_pe,
)

import malsight
from malsight.datasets import load_label_set
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.errors import DataError, MalsightError, ModelError, RecipeError
from malsight.models import BUILTIN_MODEL_PATH
from malsight.parallel import Workers
from malsight.training.networks import loop


def train(data, output=None, settings=(), **options):
    return malsight.train(
        data, output, recipe="grayscale", settings=TINY_SETTINGS | dict(settings), **options
    )


def test_one_model_for_several_types(tmp_path):
    for wrap in (make_pe, make_pdf, make_docx, make_ole):
        create_class_directories(tmp_path, sample_count=10, wrap=wrap, suffix=wrap.__name__)
    create_file(tmp_path / "benign" / "notes.txt", "only one class has text")
    model = train(tmp_path)
    assert model.manifest.types == ("ole2", "ooxml", "pdf", "pe")
    assert model.scan(b"text").verdict == "unsupported"
    for wrap in (make_pe, make_pdf, make_docx, make_ole):
        malware_result = model.scan(wrap(make_class_bytes("alpha", 99)))
        benign_result = model.scan(wrap(make_class_bytes("benign", 99)))
        assert malware_result.verdict == "malicious"
        assert malware_result.family is None
        assert benign_result.score < 0.5 < malware_result.score
    pdf_corpus = read_training_corpus(load_label_set(tmp_path, types=["pdf"]), Workers())
    assert set(pdf_corpus.types) == {"pdf"}


def test_hex_dumps_of_families_alone_give_a_classifier(tmp_path):
    create_class_directories(tmp_path, ("alpha", "beta"), wrap=make_hexdump, suffix=".bytes")
    result = train(tmp_path, input="hexdump").scan(
        make_hexdump(make_class_bytes("beta", 99)), input="hexdump"
    )
    assert result.verdict == "classified"
    assert result.family == "beta"
    assert result.score is None


def test_rendered_images_in_train_and_val_directories(tmp_path):
    def encode_image(data):
        return make_byteplot(data, mode="RGB", image_format="JPEG")

    create_class_directories(tmp_path / "train", wrap=encode_image, suffix=".jpg")
    create_class_directories(
        tmp_path / "val", sample_count=5, wrap=encode_image, suffix=".jpg", first_seed=50
    )
    with pytest.raises(RecipeError, match=r"a recipe.*grayscale"):
        malsight.train(tmp_path, input="picture")
    model = train(tmp_path, input="picture")
    assert model.card.classes == {"alpha": 16, "benign": 16}
    assert (
        model.scan(encode_image(make_class_bytes("alpha", 99)), input="picture").verdict
        == "malicious"
    )
    assert "pictures only" in model.scan(make_pe(make_class_bytes("alpha", 99))).reason


def test_interrupted_run_resumes_to_the_same_model(
    labels, model_file, tmp_path, cache_directory, monkeypatch
):
    epochs = []
    original_train_epoch = loop.TrainingLoop._train_epoch

    def train_then_interrupt(self, epoch_index, optimizer):
        epochs.append(epoch_index)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return original_train_epoch(self, epoch_index, optimizer)

    monkeypatch.setattr(loop.TrainingLoop, "_train_epoch", train_then_interrupt)
    output = create_file(tmp_path / "m", BUILTIN_MODEL_PATH.read_bytes())
    with pytest.raises(KeyboardInterrupt):
        train(labels, output)
    assert output.read_bytes() == BUILTIN_MODEL_PATH.read_bytes()
    (image_cache,) = [
        path
        for path in cache_directory.glob("*/*")
        if path.name.startswith(("pictures-", "images-"))
    ]
    assert stat.S_IMODE(image_cache.parent.stat().st_mode) == 0o700
    image = malsight.load(model_file).renderer.render(
        read_training_corpus(load_label_set(labels), Workers()).read_sample(0)
    )
    assert image.tobytes()[-32:] not in image_cache.read_bytes()

    train(labels, output)
    assert epochs == [0, 1, 2, 3, *range(3, 12)]
    assert output.read_bytes() == model_file.read_bytes()
    assert not list(cache_directory.iterdir())


@pytest.mark.parametrize("change", ["a sample", "a setting", "the seed"])
def test_interrupted_run_is_not_resumed_after_a_change(tmp_path, monkeypatch, change):
    epochs = []
    original_train_epoch = loop.TrainingLoop._train_epoch

    def train_then_interrupt(self, epoch_index, optimizer):
        epochs.append(epoch_index)
        if len(epochs) > 1:
            raise KeyboardInterrupt
        return original_train_epoch(self, epoch_index, optimizer)

    monkeypatch.setattr(loop.TrainingLoop, "_train_epoch", train_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(create_class_directories(tmp_path, sample_count=5))
    if change == "a sample":
        create_file(tmp_path / "alpha" / "0", make_pe(make_class_bytes("alpha", 77)))
    with pytest.raises(KeyboardInterrupt):
        train(
            tmp_path,
            settings={"dropout": 0.1 if change == "a setting" else 0.0},
            seed=1 if change == "the seed" else 0,
        )
    assert epochs == [0, 1, 0]


def test_images_with_the_wrong_input_format_or_recipe_are_rejected(tmp_path):
    create_class_directories(
        tmp_path,
        sample_count=3,
        wrap=lambda data: make_byteplot(data, image_format="JPEG"),
        suffix=".jpg",
    )
    with pytest.raises(DataError, match="input='picture'"):
        train(tmp_path, input="byteplot")
    with pytest.raises(RecipeError, match="takes pictures: grayscale, hrt-igoa, vgg-aro"):
        malsight.train(tmp_path, recipe="fbam", input="picture")


def test_training_stops_early_at_its_best_epoch(labels, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 2.0, 0.0])
    biases = []

    def validate(self):
        biases.append(self.network.dense.bias.detach().clone())
        return next(losses), 0.0

    monkeypatch.setattr(loop.TrainingLoop, "_validate", validate)
    model = train(labels, settings={"training.patience": 2})
    assert len(biases) == 4
    assert model.bundle.head.first.bias.tolist() == biases[1].tolist()


class ExportSensitiveNetwork(torch.nn.Module):
    def forward(self, images):
        offset = 0.05 if torch.compiler.is_exporting() else 0.0
        return images.mean((2, 3)) + offset


def test_an_export_that_scores_differently_is_not_saved(labels, tmp_path, monkeypatch):
    monkeypatch.setattr("builders.build_tiny_network", ExportSensitiveNetwork)
    with pytest.raises(ModelError, match="differ"):
        train(labels, tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_too_little_disk_is_an_error_before_any_epoch(labels, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(20_000))
    monkeypatch.delattr(loop.TrainingLoop, "run")
    with pytest.raises(MalsightError, match=r"too little disk.*MALSIGHT_CACHE"):
        train(labels)


def test_conflicting_and_unreadable_files_are_skipped_and_listed(tmp_path, caplog):
    create_class_directories(tmp_path, sample_count=3)
    shutil.copy(tmp_path / "benign" / "0", tmp_path / "alpha" / "twin")
    (tmp_path / "alpha" / "gone").symlink_to("nowhere")
    corpus = read_training_corpus(load_label_set(tmp_path), Workers())
    assert len(corpus) == 5
    assert len(corpus.skipped) == 3
    assert f"{tmp_path}/alpha/twin: the same bytes as {tmp_path}/benign/0" in caplog.text
    assert "gone: No such file" in caplog.text


def test_invalid_arguments_fail_before_training(labels, tmp_path):
    with pytest.raises(MalsightError, match="not a model"):
        train(labels, labels)
    with pytest.raises(DataError, match="two classes"):
        train(create_class_directories(tmp_path / "one", ["benign"]))
    with pytest.raises(DataError, match="no validation sample of benign"):
        train(create_class_directories(tmp_path / "few", sample_count=1))
    with pytest.raises(MalsightError, match="device='cuda:99'"):
        train(labels, device="cuda:99")
