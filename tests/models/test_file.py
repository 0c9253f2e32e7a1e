import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from builders import LAUNCHERS, create_file, make_random_bytes, make_zip
from hypothesis import given, settings
from hypothesis import strategies as st

import malsight
from malsight.arrays import encode_npy
from malsight.errors import MalsightError, ModelError
from malsight.images import RENDERERS
from malsight.models import BUILTIN_MODEL_PATH


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_saving_a_loaded_model_gives_the_same_bytes(model, model_file, tmp_path):
    model.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == model_file.read_bytes()


def test_model_file_contains_no_path_or_digest(model_file, labels):
    digest = model_file.with_suffix(".malsight.digests").read_text().split()[5]
    assert len(digest) == 64
    for data in (*read_members(model_file).values(), *read_members(BUILTIN_MODEL_PATH).values()):
        for secret in (str(labels.parent), "site-packages", "builders.py", ".exe", digest):
            assert secret.encode() not in data


def test_the_builtin_model_is_small_and_scores_real_programs():
    assert BUILTIN_MODEL_PATH.stat().st_size <= 2_500_000
    results = list(malsight.load().scan_many(LAUNCHERS))
    assert len(results) >= 4
    assert all(0 <= result.score <= 1 for result in results)


def build_pickled_array():
    buffer = io.BytesIO()
    np.save(buffer, np.array([print], object))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"manifest.json": json.dumps({"format": 99})}, "newer"),
        ({"manifest.json": "{"}, "damaged"),
        ({"encoder.onnx": make_random_bytes(0)}, "ONNX graph"),
        ({"head/bias.npy": build_pickled_array()}, "damaged"),
        ({"floor_scores/0.npy": encode_npy(np.array([np.nan]))}, "outside 0 to 1"),
        ({"floor_scores/0.npy": encode_npy(np.empty(0))}, "is empty"),
    ],
)
def test_corrupt_member_is_rejected(model_file, tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        malsight.load(create_file(tmp_path / "m", make_zip(read_members(model_file) | changes)))


def test_truncated_or_oversized_file_gives_a_one_line_error(cli, model_file, tmp_path):
    with zipfile.ZipFile(tmp_path / "huge", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("encoder.onnx", bytes(300 << 20))
    truncated = create_file(tmp_path / "cut", model_file.read_bytes()[:-99])
    for path, message in [(truncated, "cut short"), (tmp_path / "huge", "would unpack to more")]:
        outcome = cli("scan", LAUNCHERS[0], "--model", path)
        assert outcome.code == 2
        assert outcome.err.count("\n") == 1
        assert message in outcome.err


def test_renderer_is_selected_by_version(model_file, tmp_path, monkeypatch):
    members = read_members(model_file)
    manifest = json.dumps(json.loads(members["manifest.json"]) | {"renderer_version": 99})
    newer = create_file(tmp_path / "m", make_zip(members | {"manifest.json": manifest}))
    with pytest.raises(ModelError, match=r"version 99 of .* upgrade"):
        malsight.load(newer)
    monkeypatch.setitem(RENDERERS, ("byteplot", 99), RENDERERS["byteplot", 1])
    assert malsight.load(model_file).manifest.renderer.version == 1
    assert malsight.load(newer).manifest.renderer.version == 99


def test_trees_with_cyclic_links_are_rejected(tmp_path):
    members = read_members(BUILTIN_MODEL_PATH)
    links = np.load(io.BytesIO(members["head/links.npy"]))
    looping = {"head/links.npy": encode_npy(np.zeros_like(links))}
    with pytest.raises(ModelError, match="links loop"):
        malsight.load(create_file(tmp_path / "m", make_zip(members | looping)))


def test_graph_cannot_read_external_files(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = onnx.load_from_string(read_members(model_file)["encoder.onnx"])
    onnx.save(graph, "g.onnx", save_as_external_data=True, location="w.bin", size_threshold=200)
    assert (tmp_path / "w.bin").stat().st_size
    changes = {"encoder.onnx": (tmp_path / "g.onnx").read_bytes()}
    with pytest.raises(ModelError, match="ONNX graph"):
        malsight.load(create_file(tmp_path / "m", make_zip(read_members(model_file) | changes)))


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_flipped_byte_is_rejected_or_harmless(model, model_file, position, xor_mask):
    data = bytearray(model_file.read_bytes())
    data[int(position * len(data))] ^= xor_mask
    try:
        name = malsight.load(create_file(model_file.with_name("flipped"), data)).name
    except ModelError:
        return
    assert name == model.name


def test_failed_save_preserves_the_existing_file(model, tmp_path, monkeypatch):
    def fail_with_full_disk(_):
        raise OSError(28, "No space left on device")

    existing_file = create_file(tmp_path / "m", BUILTIN_MODEL_PATH.read_bytes())
    monkeypatch.setattr("os.fsync", fail_with_full_disk)
    with pytest.raises(MalsightError, match="No space left"):
        model.save(existing_file)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [BUILTIN_MODEL_PATH.read_bytes()]
