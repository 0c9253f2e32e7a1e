import numpy as np
from builders import create_file, make_pe, make_random_bytes
from PIL import Image

from malsight.images import create_renderer
from malsight.recipes.renderers import VolumeSettings
from malsight.samples import Sample


def test_64_bytes_are_a_cube_of_4():
    volume = create_renderer(VolumeSettings(4, 4)).render(Sample(bytes(range(1, 65))))
    assert volume.ravel().tolist() == list(range(1, 65))


def test_headers_are_red_code_green_and_the_rest_blue():
    renderer = create_renderer(VolumeSettings(16, 16, True))
    data = make_pe(make_random_bytes(0, 2048), make_random_bytes(1, 1024))
    red, green, blue = renderer.render(Sample(data)).reshape(3, -1).astype(bool)
    assert red[:1024].any()
    assert not red[1024:].any()
    assert np.flatnonzero(green).tolist() == list(range(1024, 3072))
    assert np.flatnonzero(blue).tolist() == list(range(3072, 4096))
    only_green = np.zeros(renderer.shape, bool)
    only_green[1] = True
    assert renderer.locate(Sample(data), only_green) == [range(1024, 3072)]
    assert renderer.render(Sample(make_random_bytes(0))).any(axis=(1, 2, 3)).tolist() == [
        False,
        False,
        True,
    ]


def test_one_voxel_of_an_unresized_cube_is_one_byte():
    voxels = np.zeros((1, 4, 4, 4), bool)
    voxels[0, 1, 2, 3] = True
    assert create_renderer(VolumeSettings(4, 4)).locate(
        Sample(make_random_bytes(0, 64)), voxels
    ) == [range(27, 28)]


def test_a_volume_is_saved_as_a_sheet_or_an_array(cli, tmp_path):
    path = create_file(tmp_path / "a", make_pe(make_random_bytes(0)))
    for file_format in ("png", "npy"):
        assert (
            cli("render", path, "-o", tmp_path, "--recipe=volume-rgb", "--format", file_format).code
            == 0
        )
    volume = np.load(tmp_path / "a.npy")
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    assert volume.shape == (3, 32, 64, 64)
    assert sheet.shape == (4 * 65 - 1, 8 * 65 - 1, 3)
    assert np.array_equal(sheet[65:129, 65:129], np.moveaxis(volume[:, 9], 0, -1))
