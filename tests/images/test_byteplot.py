import numpy as np
import pytest
from builders import create_file, make_random_bytes
from PIL import Image

from malsight import render_files
from malsight.images import create_renderer
from malsight.recipes.renderers import ByteplotSettings
from malsight.samples import Sample


@pytest.mark.parametrize(("kib", "width"), [(9, 32), (10, 64), (99, 256), (300, 512), (1000, 1024)])
def test_it_is_the_bicubic_resize_of_natarajs_plot(kib, width):
    data = make_random_bytes(kib, kib * 1024)
    plot = Image.frombytes("L", (width, len(data) // width), data)
    expected = np.asarray(plot.resize((224, 224), Image.Resampling.BICUBIC))
    actual = create_renderer(ByteplotSettings()).render(Sample(data))[0]
    # Before 13, Pillow takes the axes in another order, and so rounds and clips otherwise.
    tolerance = 0 if int(Image.__version__.split(".")[0]) >= 13 else 1
    assert np.abs(actual.astype(int) - expected).mean() <= tolerance


def test_one_pixel_of_an_unresized_plot_is_one_byte():
    pixels = np.zeros((1, 32, 32), bool)
    pixels[0, 3, 5] = True
    spans = create_renderer(ByteplotSettings(32)).locate(Sample(make_random_bytes(0, 1024)), pixels)
    assert spans == [range(101, 102)]


def test_each_sample_gets_a_file_of_its_own_and_none_is_overwritten(tmp_path):
    names = ["a/x.exe", "b/x.exe", "b/X.EXE", "c/x\n.exe", "c/x_.exe", "c/" + "é" * 120]
    for seed, name in enumerate(names):
        create_file(tmp_path / "in" / name, make_random_bytes(seed))
    existing_file = create_file(tmp_path / "out" / "x.exe.png", "the user's own")
    image_paths = [
        r.picture for r in render_files(tmp_path / "in", existing_file.parent, ByteplotSettings())
    ]
    assert len({path.read_bytes() for path in image_paths}) == len(names)
    assert {path.parent for path in image_paths} == {existing_file.parent}
    assert existing_file.read_text() == "the user's own"
    second_paths = [
        r.picture for r in render_files(tmp_path / "in", existing_file.parent, ByteplotSettings())
    ]
    assert second_paths == image_paths
