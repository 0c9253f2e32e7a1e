import onnxruntime
import pytest
import torch
from builders import LAUNCHERS, TINY_SETTINGS, make_class_bytes, make_pe

import malsight

HAS_CUDA_PROVIDER = "CUDAExecutionProvider" in onnxruntime.get_available_providers()


@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_unavailable_device_is_an_error(cli, device):
    outcome = cli("scan", LAUNCHERS[0], "--device", device)
    assert outcome.code == 2
    assert outcome.out == ""
    assert device in outcome.err


@pytest.mark.skipif(HAS_CUDA_PROVIDER, reason="needs an ONNX Runtime without CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_failed_provider_does_not_fall_back_to_the_cpu(monkeypatch, model_file):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(malsight.MalsightError, match="'cuda' did not start"):
        malsight.load(model_file, device="cuda")


@pytest.mark.skipif(not (HAS_CUDA_PROVIDER and torch.cuda.is_available()), reason="needs a GPU")
def test_gpu_scores_match_cpu_scores(model, model_file, labels):
    gpu_results = malsight.load(model_file, device="cuda").scan_many(labels.parent / "alpha")
    expected = [result.score for result in model.scan_many(labels.parent / "alpha")]
    assert [result.score for result in gpu_results] == pytest.approx(expected, abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_runs_on_a_gpu(labels):
    model = malsight.train(labels, recipe="grayscale", settings=TINY_SETTINGS, device="cuda")
    assert model.scan(make_pe(make_class_bytes("beta", 999))).verdict == "malicious"
