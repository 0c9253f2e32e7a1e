"""Input formats, size limits, and the directory walk."""

import io
import os

import numpy as np
import pytest
from builders import create_file, make_byteplot, make_hexdump, make_random_bytes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from malsight.errors import NotASampleError, SampleError
from malsight.samples import Entry, Sample, SampleReader, list_entries


@given(st.binary(max_size=50), st.sampled_from([0, 1, 16383, 16384, 16385, 50_000]))
def test_unpadded_is_the_data_without_trailing_zeros(data, zero_count):
    assert Sample(data + bytes(zero_count)).unpadded == data.rstrip(b"\0")


@given(st.binary(min_size=1), st.integers(1, 300), st.sampled_from(["L", "RGB", "RGBA", "P", "LA"]))
def test_a_byteplot_holds_its_file(data, width, mode):
    sample = SampleReader("byteplot").decode(make_byteplot(data, width, mode), "")
    assert sample.unpadded == data.rstrip(b"\0")
    assert len(sample.data) % width == 0


def test_lossy_and_colored_images_are_not_byteplots():
    colored = io.BytesIO()
    Image.new("RGB", (4, 4), (1, 2, 3)).save(colored, "PNG")
    for data in (colored.getvalue(), make_byteplot(make_random_bytes(0), image_format="JPEG")):
        with pytest.raises(SampleError, match="input='picture'"):
            SampleReader("byteplot").decode(data, "")
    image = SampleReader("picture").decode(colored.getvalue(), "").image
    assert np.array_equal(image[:, 0, 0], [1, 2, 3])


def test_a_truncated_image_is_an_error():
    with pytest.raises(SampleError, match="cannot be decoded"):
        SampleReader("byteplot").decode(make_byteplot(make_random_bytes(0))[:500], "")


@given(st.binary(min_size=1))
def test_a_hex_dump_holds_its_file(data):
    assert SampleReader("hexdump").decode(make_hexdump(data), "").data == data


def test_unknown_bytes_of_a_hex_dump_are_zero():
    assert SampleReader("hexdump").decode(b"00401000 56 ?? 8d\n", "").data == b"\x56\0\x8d"


@pytest.mark.parametrize(
    "data", [b"hello", b"00000000: 4d5a 9000  MZ..", b"00401000 5", make_random_bytes(0)]
)
def test_other_text_is_not_a_hex_dump(data):
    with pytest.raises(SampleError, match="not a hex dump"):
        SampleReader("hexdump").decode(data, "")


def test_limits_name_their_parameter(tmp_path):
    with pytest.raises(SampleError, match="max_size"):
        SampleReader(max_size=10).read(
            Entry(str(create_file(tmp_path / "a", make_random_bytes(0))))
        )
    with pytest.raises(SampleError, match="max_size"):
        SampleReader("byteplot", 5000).decode(make_byteplot(bytes(100_000)), "")


def test_walk_is_sorted_and_follows_only_named_links(tmp_path):
    for name in ("b/2", "b/1", "a", "c"):
        create_file(tmp_path / name, "x")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    entries = list(list_entries(tmp_path / "loop"))
    names = [os.path.relpath(entry.path, tmp_path / "loop") for entry in entries]
    assert names == ["a", "b/1", "b/2", "c", "loop", "pipe"]
    assert [bool(entry.error) for entry in entries] == [False] * 4 + [True] * 2
    with pytest.raises(NotASampleError, match="not a regular file"):
        SampleReader().read(Entry(str(tmp_path / "pipe")))
