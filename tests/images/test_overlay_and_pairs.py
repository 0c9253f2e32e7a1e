"""Tests the setting `renderer.overlay`, and the renderer `pairs`."""

import msgspec
import numpy as np
import pytest
from builders import TINY_SETTINGS, make_class_bytes, make_pdf, make_pe, make_random_bytes

import malsight
from malsight.errors import RecipeError
from malsight.images import create_renderer, pairs
from malsight.recipes import renderers
from malsight.recipes.saving import save_recipe
from malsight.samples import Sample

PROGRAM = make_pe(make_random_bytes(0, 9000), make_random_bytes(1))
APPENDED = make_random_bytes(2, 40_000, 1, 9)
SETTINGS_CLASSES = [
    renderers.ByteplotSettings,
    renderers.VolumeSettings,
    renderers.ChannelsSettings,
    renderers.PairsSettings,
]


def render_bytes(settings, data):
    return create_renderer(settings).render(Sample(data))


@pytest.mark.parametrize("disarmed", [False, True])
@pytest.mark.parametrize("settings_class", SETTINGS_CLASSES)
def test_appended_bytes_change_pixels_only_if_the_overlay_is_drawn(settings_class, disarmed):
    hidden = settings_class(overlay=False, disarmed=disarmed)
    drawn = settings_class(overlay=True, disarmed=disarmed)
    expected = render_bytes(drawn, PROGRAM)
    assert np.array_equal(render_bytes(hidden, PROGRAM + APPENDED), expected)
    assert not np.array_equal(render_bytes(drawn, PROGRAM + APPENDED), expected)
    renderer = create_renderer(hidden)
    spans = renderer.locate(Sample(PROGRAM + APPENDED), np.ones(renderer.shape, bool))
    assert spans[-1].stop <= len(PROGRAM)


def test_a_document_is_drawn_whole():
    document = make_pdf(APPENDED)
    expected = render_bytes(renderers.ByteplotSettings(), document)
    actual = render_bytes(renderers.ByteplotSettings(overlay=False), document)
    assert np.array_equal(actual, expected)


def test_an_unset_overlay_is_absent_from_ids_and_store_keys():
    expected = b'{"kind":"volume","depth":32,"size":64,"colour":false,"version":1,"disarmed":false}'
    assert msgspec.json.encode(renderers.VolumeSettings()) == expected


@pytest.mark.parametrize("settings", [{}, {"overlay": "false"}, {"renderer.kind": "pairs"}])
def test_the_setting_survives_a_saved_recipe(tmp_path, settings):
    recipe = malsight.load_recipe("grayscale", settings)
    save_recipe(recipe, {}, tmp_path / "saved.toml", seed=0)
    assert malsight.load_recipe(tmp_path / "saved.toml").renderer.hides_overlay == bool(settings)


def test_a_prerendered_image_has_no_overlay_to_hide(labels):
    with pytest.raises(RecipeError, match="needs a file's bytes"):
        malsight.train(
            labels, recipe="grayscale", settings=TINY_SETTINGS | {"overlay": False}, input="picture"
        )


def test_a_stored_pairs_model_ignores_appended_bytes(labels, tmp_path):
    settings = {"renderer.kind": "pairs", "renderer.size": 16}
    malsight.train(labels, tmp_path / "pairs.malsight", settings=settings, quick=True)
    model = malsight.load(tmp_path / "pairs.malsight")
    program = make_pe(make_class_bytes("alpha", 500))
    result = model.scan(program)
    assert result.verdict == "malicious"
    assert model.scan(program + APPENDED).score == result.score


def test_a_pixel_is_the_logarithm_of_its_pairs_frequency():
    (image,) = render_bytes(renderers.PairsSettings(), b"ababa")
    assert np.argwhere(image).tolist() == [[ord("a"), ord("b")], [ord("b"), ord("a")]]
    assert image[ord("a"), ord("b")] == 244  # 1 + 254 * 23 // 24, for a frequency of one half
    assert render_bytes(renderers.PairsSettings(), b"aaa").max() == 255


def test_pairs_across_chunks_count_once(monkeypatch):
    expected = render_bytes(renderers.PairsSettings(), PROGRAM)
    monkeypatch.setattr(pairs, "_CHUNK_SIZE", 7)
    assert np.array_equal(render_bytes(renderers.PairsSettings(), PROGRAM), expected)
