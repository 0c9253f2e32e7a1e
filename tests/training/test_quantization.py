import logging

import onnx
import pytest
from builders import TINY_SETTINGS, make_class_bytes, make_pe

import malsight
from malsight.training.networks import quantization


@pytest.fixture
def train(labels, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(quantization, "_MIN_VALIDATION_ROWS", 20)
    caplog.set_level(logging.INFO, "malsight")

    def train_model():
        malsight.train(
            labels, tmp_path / "m", recipe="grayscale", settings=TINY_SETTINGS | {"int8": True}
        )
        model = malsight.load(tmp_path / "m")
        nodes = onnx.load_from_string(model.bundle.encoder.onnx).graph.node
        return model, any(node.op_type == "QuantizeLinear" for node in nodes)

    return train_model


def test_int8_that_agrees_is_kept(train, model, caplog, tmp_path):
    quantized, is_int8 = train()
    assert is_int8
    assert "int8 is kept" in caplog.text
    assert str(tmp_path.parent).encode() not in quantized.bundle.encoder.onnx
    for kind in ("benign", "alpha", "beta"):
        program = make_pe(make_class_bytes(kind, 999))
        int8_result = quantized.scan(program)
        float_result = model.scan(program)
        assert int8_result.score != float_result.score
        assert int8_result.score == pytest.approx(
            float_result.score, abs=quantization.SCORE_TOLERANCE
        )


def test_int8_that_moves_scores_is_dropped(train, model, caplog, monkeypatch):
    original_quantize = (
        quantization.quantize_encoder
    )  # ranges from black images clip everything else
    monkeypatch.setattr(
        quantization,
        "quantize_encoder",
        lambda encoder, images: original_quantize(encoder, 0 * images),
    )
    monkeypatch.setattr(quantization, "SCORE_TOLERANCE", 0.005)
    trained, is_int8 = train()
    assert not is_int8
    assert trained.name == model.name
    assert "int8 is not kept: it moves scores" in caplog.text


def test_int8_is_not_tried_with_too_few_validation_rows(train, caplog, monkeypatch):
    monkeypatch.setattr(quantization, "_MIN_VALIDATION_ROWS", 21)
    _, is_int8 = train()
    assert not is_int8
    assert "int8 is not tried" in caplog.text
