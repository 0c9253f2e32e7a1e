"""The views of `render --view`."""

import numpy as np
import pytest
from builders import LAUNCHERS, make_pe, make_random_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from malsight.analysis.views import PALETTE, VIEWS, compute_hilbert_indices
from malsight.samples import Sample


def draw_grayscale_view(name, data):
    return np.asarray(VIEWS[name](Sample(data)).convert("L"))


@pytest.mark.parametrize("name", VIEWS)
@settings(max_examples=12)
@given(length=st.integers(1, 120_000))
def test_each_view_draws_a_file_truncated_at_any_length(name, length):
    image = VIEWS[name](Sample(LAUNCHERS[0].read_bytes()[:length]))
    assert image.width >= 512


def test_the_hilbert_curve_moves_one_cell_at_a_time():
    cells = np.argsort(compute_hilbert_indices(5), axis=None)
    step_distances = np.abs(np.diff(np.divmod(cells, 32))).sum(axis=0)
    assert step_distances.tolist() == [1] * 1023


def test_entropy_is_bright_where_bytes_are_random():
    image = draw_grayscale_view("entropy", b"a" * 20_000 + make_random_bytes(0, 20_000))
    assert image[10, 10] < 30
    assert image[-10, 10] > 180


def test_a_byte_pair_sets_only_its_own_pixel():
    image = draw_grayscale_view("pairs", b"\x10\x80")[::2, :512:2]
    assert np.argwhere(image > 100).tolist() == [[0x10, 0x80]]


def test_each_section_has_its_own_color():
    image = VIEWS["sections"](Sample(make_pe(b"\xff" * 4096, b"\xff" * 4096)))
    assert [image.getpixel((5, y)) for y in (300, 900)] == list(PALETTE[1:3])


def test_the_render_command_saves_a_view(cli, tmp_path):
    assert cli("render", LAUNCHERS[0], "-o", tmp_path, "--view", "hilbert").code == 0
    assert Image.open(next(tmp_path.iterdir())).size == (762, 512)
