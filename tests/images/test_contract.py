"""Tests every image renderer against the contract of `Renderer`."""

import hashlib
from itertools import pairwise

import numpy as np
import pytest
from builders import make_byteplot, make_pe
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import make_stable_random_bytes

from malsight.images import RENDERERS, create_renderer
from malsight.recipes import renderers
from malsight.samples import Sample, SampleReader

# A changed hash breaks stored models: it needs a new version, with the old one kept.
GOLDEN = {
    renderers.ByteplotSettings(): "1:f6969369a5717cc3",
    renderers.ByteplotSettings(32, "nearest"): "1:247543cec45e2abb",
    renderers.ByteplotSettings(64, "lanczos"): "1:c9dbf14e0fa348d5",
    renderers.PairsSettings(): "1:b078f0a7df180f24",
    renderers.VolumeSettings(): "1:b127a43eb100ef6c",
    renderers.VolumeSettings(16, 32, colour=True): "1:69a01749dd4b3a61",
    renderers.ChannelsSettings(): "1:5e73289183d1211a",
    renderers.AtlasSettings(version=1): "1:dac02d0a8e1019b8",
    renderers.AtlasSettings(version=2): "2:98becf8e31c52c4c",
    renderers.AtlasSettings(version=3): "3:870069dbda0ca33b",
    renderers.PrerenderedImageSettings(): "1:879df0118937a1d4",
}
BYTE_RENDERERS = [s for s in GOLDEN if not isinstance(s, renderers.PrerenderedImageSettings)]


def get_test_id(settings):
    return type(settings).__name__


PROGRAM = make_pe(make_stable_random_bytes(20_000), make_stable_random_bytes(9000)[::-1])


def create_sample(settings, data):
    if isinstance(settings, renderers.PrerenderedImageSettings):
        return SampleReader("picture").decode(make_byteplot(data, 300), "")
    return Sample(data)


def test_every_renderer_is_held_to_the_contract():
    assert {(s.__struct_config__.tag, s.version) for s in GOLDEN} == RENDERERS.keys() - {
        ("function", 1),
        ("features", 1),
    }


@pytest.mark.parametrize("settings", GOLDEN, ids=get_test_id)
def test_output_is_pinned(settings):
    renderer = create_renderer(settings)
    digest = hashlib.sha256()
    for data in (
        b"x",
        make_stable_random_bytes(5000),
        PROGRAM,
        make_pe(make_stable_random_bytes(700_000), bits=64),
        make_stable_random_bytes(9 << 20),
    ):
        image = renderer.render(create_sample(settings, data))
        assert image.shape == renderer.shape
        assert image.dtype == renderer.dtype == np.uint8
        digest.update(image.tobytes())
    assert f"{settings.version}:{digest.hexdigest()[:16]}" == GOLDEN[settings]


@pytest.mark.parametrize("table", BYTE_RENDERERS, ids=get_test_id)
@settings(max_examples=40)
@given(
    changes=st.dictionaries(st.integers(0, 500), st.integers(0, 255), max_size=20),
    length=st.integers(0, len(PROGRAM)),
    zeros=st.integers(1, 40_000),
)
def test_padding_changes_nothing_even_in_a_damaged_file(table, changes, length, zeros):
    damaged = bytearray(PROGRAM)
    for offset, value in changes.items():
        damaged[offset] = value
    renderer = create_renderer(table)
    data = bytes(damaged[:length])
    plain = Sample(data)
    padded = Sample(data + bytes(zeros))
    assert np.array_equal(renderer.render(plain), renderer.render(padded))
    spans = renderer.locate(padded, np.ones(renderer.shape, bool))
    assert all(0 <= span.start < span.stop <= len(plain.unpadded) for span in spans)
    assert all(before.stop < after.start for before, after in pairwise(spans))


@pytest.mark.parametrize("settings", BYTE_RENDERERS, ids=get_test_id)
def test_the_entry_point_is_not_drawn(settings):
    renderer = create_renderer(settings)
    real, overwritten = (
        Sample(make_pe(make_stable_random_bytes(600), entry_point=entry))
        for entry in (0x1010, 0xCC00FFEE)
    )
    assert np.array_equal(renderer.render(real), renderer.render(overwritten))


@pytest.mark.parametrize("settings", BYTE_RENDERERS, ids=get_test_id)
@pytest.mark.parametrize("size", [30_000, 5 << 20])
def test_locate_leads_from_changed_pixels_to_changed_bytes(settings, size):
    renderer = create_renderer(settings)
    data = make_pe(make_stable_random_bytes(size))
    all_spans = renderer.locate(Sample(data), np.ones(renderer.shape, bool))
    located_end = all_spans[-1].stop
    changed = range(located_end // 2, located_end // 2 + located_end // 8)
    after = Sample(data[: changed.start] + b"\x50" * len(changed) + data[changed.stop :])
    spans = renderer.locate(after, renderer.render(Sample(data)) != renderer.render(after))

    def count_changed_bytes(spans):
        return sum(
            len(range(max(s.start, changed.start), min(s.stop, changed.stop))) for s in spans
        )

    assert count_changed_bytes(spans) > count_changed_bytes(all_spans) / 2
    assert sum(map(len, spans)) < sum(map(len, all_spans))
    assert renderer.locate(after, np.zeros(renderer.shape, bool)) == []
