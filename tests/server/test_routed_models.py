"""The service with a model for each of several file types."""

import pytest
from clamd_client import encode_instream, send_command
from lightgbm_models import SCORES_BY_TYPE, create_stump_files, make_typed_file
from services import run_service


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    model_paths = create_stump_files(tmp_path_factory.mktemp("models"))
    model_options = [f"--model={path}" for path in model_paths]
    with run_service(*model_options, "--jobs=1", "--clamd=127.0.0.1:0") as client:
        yield client


@pytest.mark.parametrize("file_type", SCORES_BY_TYPE)
def test_each_type_is_scanned_and_explained_by_its_model(client, file_type):
    data = make_typed_file(file_type, is_large=True)
    for route in ("/v1/scan", "/v1/explain"):
        result = client.post(route, content=data).json()
        assert result["model"].startswith(f"lightgbm-{file_type}-")
        assert result["score"] == pytest.approx(SCORES_BY_TYPE[file_type][1])


@pytest.mark.parametrize("file_type", SCORES_BY_TYPE)
@pytest.mark.parametrize(("is_large", "suffix"), [(False, b" OK\0"), (True, b" FOUND\0")])
def test_clamd_answers_for_each_type(client, file_type, is_large, suffix):
    message = encode_instream(make_typed_file(file_type, is_large))
    assert send_command(client.clamd_address, message).endswith(suffix)


def test_card_and_page_cover_every_model(client):
    card = client.get("/v1/model").json()
    assert card["types"] == ["pe", "elf", "pdf"]
    assert [model["types"] for model in card["models"]] == [["pe"], ["elf"], ["pdf"]]
    assert "not calibrated" in client.get("/").text
