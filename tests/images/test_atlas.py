import json

import numpy as np
import pytest
from builders import LAUNCHERS, make_pdf, make_random_bytes
from programs import make_program, make_stable_random_bytes
from records import make_elf, make_record

from malsight.errors import RecipeError
from malsight.features import Feature, Scale
from malsight.images import create_renderer
from malsight.images.atlas import RECORD_TILES, TILES, WIDTH
from malsight.images.quantization import FeatureQuantizer
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample
from malsight.samples.records import RecordSample

DEFAULT_ATLAS = create_renderer(AtlasSettings())
FULL_ATLAS = create_renderer(AtlasSettings(version=2, tiles=tuple(TILES)))
PROGRAMS = [path.read_bytes() for path in LAUNCHERS]
IMPORTER = make_program(
    data=b"cmd.exe",
    imports=[
        ("KERNEL32.dll", ["WriteProcessMemory", "CreateRemoteThread"]),
        ("ws2_32.dll", [4, 23]),
        ("other.dll", [7, "Named"]),
        ("KERNEL32.dll", ["VirtualAllocEx", "Sleep"]),
    ],
    delay_imports=[("user32.dll", ["GetAsyncKeyState"])],
    exports=["a", "b", "c"],
    certificate=make_stable_random_bytes(200),
)
ABSOLUTE_TOLERANCES = {Scale.ENTROPY: 0.04, Scale.FRACTION: 0.005, Scale.SMALL_FRACTION: 0.01}


def test_each_tile_has_the_rows_and_the_record_support_of_its_extractor():
    next_row = 0
    for extractor in FULL_ATLAS.feature_set.extractors:
        rows = TILES[extractor.name].rows
        assert rows.start == next_row
        assert WIDTH * (len(rows) - 1) < len(extractor.features) <= WIDTH * len(rows)
        assert extractor.supports_records == (extractor.name in RECORD_TILES)
        next_row = rows.stop
    assert FULL_ATLAS.shape == (1, next_row, WIDTH)


def test_a_pixel_without_a_name_is_black():
    is_unnamed = np.ones(FULL_ATLAS.shape, bool)
    is_unnamed.flat[list(FULL_ATLAS.feature_names)] = False
    for data in (*PROGRAMS, make_random_bytes(0)):
        assert not FULL_ATLAS.render(Sample(data))[is_unnamed].any()


@pytest.mark.parametrize(
    "data", [*PROGRAMS[:2], IMPORTER, make_pdf(make_random_bytes(1))], ids=range(4)
)
def test_a_pixel_decodes_to_its_value(data):
    pixels = FULL_ATLAS.render(Sample(data)).ravel()
    for item in FULL_ATLAS.list_features(Sample(data)):
        if pixels[item.index] < 255:
            tolerance = ABSOLUTE_TOLERANCES.get(item.feature.scale, 0)
            value = FULL_ATLAS.decode_element(item.feature, pixels[item.index])
            assert value == pytest.approx(item.value, rel=0.06, abs=tolerance)


def test_a_value_is_not_rounded_to_float32_before_it_is_quantized():
    data = bytearray(IMPORTER)
    span = Sample(IMPORTER).headers.spans["size_of_stack_reserve"]
    quantizer = FeatureQuantizer([Feature("size", Scale.SIZE, "{}")])
    candidates = np.arange(2 ** (241 / 8) - 400, 2 ** (241 / 8) + 400).round()[:, None]
    exact_pixels = quantizer.quantize(candidates)
    rounded_pixels = quantizer.quantize(candidates.astype(np.float32).astype(np.float64))
    index = np.flatnonzero(exact_pixels != rounded_pixels)[0]
    value = int(candidates[index, 0])
    data[span.start : span.stop] = value.to_bytes(4, "little")
    pixel_indices = {name: index for index, name in DEFAULT_ATLAS.feature_names.items()}
    image = DEFAULT_ATLAS.render(Sample(bytes(data)))
    assert image.flat[pixel_indices["header.size_of_stack_reserve"]] == exact_pixels[index, 0]


@pytest.mark.parametrize(
    "data",
    [
        *PROGRAMS,
        IMPORTER,
        make_elf(b"/usr/lib GET /x\0" + make_random_bytes(2, 9000, 128)),
        make_pdf(b"/JavaScript"),
    ],
    ids=len,
)
def test_a_record_and_its_file_give_the_same_image(data):
    renderer = create_renderer(AtlasSettings(version=2, tiles=RECORD_TILES))
    record = RecordSample(json.dumps(make_record(data)).encode(), "")
    assert record.type == Sample(data).type
    assert record.size == len(data)
    assert renderer.render(record).any()
    assert np.array_equal(renderer.render(record), renderer.render(Sample(data)))


@pytest.mark.parametrize("data", PROGRAMS, ids=[path.name for path in LAUNCHERS])
def test_appended_bytes_the_entry_point_and_the_timestamp_change_no_pixel(data):
    changed = bytearray(data + PROGRAMS[0] * 12)
    spans = Sample(data).headers.spans
    for field in ("entry_point", "timestamp"):
        changed[spans[field].start : spans[field].stop] = b"\xee\xff\0\xcc"
    assert np.array_equal(
        FULL_ATLAS.render(Sample(bytes(changed))), FULL_ATLAS.render(Sample(data))
    )


def test_an_omitted_tile_is_black():
    expected = DEFAULT_ATLAS.render(Sample(PROGRAMS[0]))
    assert expected[0, TILES["sections"].rows].any()
    expected[0, TILES["sections"].rows] = 0
    renderer = create_renderer(AtlasSettings(omit=("sections",)))
    assert np.array_equal(renderer.render(Sample(PROGRAMS[0])), expected)


def test_an_unknown_tile_is_an_error():
    with pytest.raises(RecipeError, match="no tile code, but header"):
        create_renderer(AtlasSettings(omit=("code",)))


def test_masking_a_full_image_equals_rendering_again():
    renderer = create_renderer(AtlasSettings(version=2, omit=("strings",), disarmed=True))
    samples = [Sample(data) for data in PROGRAMS]
    masked_images = renderer.apply_mask(FULL_ATLAS.render_batch(samples))
    assert np.array_equal(masked_images, renderer.render_batch(samples))


def test_an_image_does_not_depend_on_its_batch():
    samples = [Sample(data) for data in (*PROGRAMS, make_random_bytes(0), IMPORTER, b"")]
    expected = [FULL_ATLAS.render(sample) for sample in samples]
    assert np.array_equal(FULL_ATLAS.render_batch(samples), expected)
