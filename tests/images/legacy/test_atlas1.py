import struct

import numpy as np
import pefile
import pytest
from builders import LAUNCHERS, make_pdf, make_pe, make_random_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

import malsight
from malsight.images import create_renderer
from malsight.images.legacy.atlas1 import TILES
from malsight.images.legacy.atlas1.view import SampleView, encode_magnitude
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample

ATLAS = create_renderer(AtlasSettings(version=1))
PROGRAMS = [path.read_bytes() for path in LAUNCHERS]


def draw_tile(name, data):
    return [value for values, _ in TILES[name].draw(SampleView(Sample(data))) for value in values]


@pytest.mark.parametrize("data", PROGRAMS, ids=[path.name for path in LAUNCHERS])
def test_appended_bytes_and_build_fields_change_no_pixel(data):
    changed = bytearray(data + PROGRAMS[0] * 12)
    headers = Sample(data).headers
    for field in ("entry_point", "timestamp", "major_linker_version", "minor_linker_version"):
        span = headers.spans[field]
        changed[span.start : span.stop] = struct.pack("<I", 0xCC00FFEE)[: len(span)]
    assert np.array_equal(ATLAS.render(Sample(bytes(changed))), ATLAS.render(Sample(data)))


@pytest.mark.parametrize("data", PROGRAMS, ids=[path.name for path in LAUNCHERS])
def test_imports_and_entropies_agree_with_pefile(data):
    parsed = pefile.PE(data=data)
    names = [f.name for library in parsed.DIRECTORY_ENTRY_IMPORT for f in library.imports]
    (
        libraries,
        functions,
        *_,
        narrow_share,
    ) = draw_tile("imports", data)[:60]
    assert libraries == 2 * encode_magnitude(len(parsed.DIRECTORY_ENTRY_IMPORT))
    assert functions == 2 * encode_magnitude(len(names))
    narrow, wide = (sum(name.endswith(end) for name in names) for end in (b"A", b"W"))
    assert narrow_share == 255 * (narrow + 1) // (narrow + wide + 2)
    for region, section in zip(SampleView(Sample(data)).regions, parsed.sections, strict=True):
        tolerance = 0.04 if region.size <= 4096 else 1
        assert region.entropy / 32 == pytest.approx(section.get_entropy(), abs=tolerance)


def test_words_count_in_either_case_and_in_utf16():
    text = b"C:\\SVCHOST.EXE " + "cmd.exe".encode("utf-16-le")
    run, processes, programs, *_ = draw_tile("strings", make_pe(b"\x90" * 99, text))
    assert run == 0
    assert processes == 3 * encode_magnitude(2)
    assert programs == 3 * encode_magnitude(2)


def test_other_files_get_the_generic_layout():
    image = ATLAS.render(Sample(make_pdf(b"/OpenAction " + make_random_bytes(0))))[0]
    assert not image[:10].any()
    assert image[10:].any(axis=1).all()
    assert not ATLAS.render(Sample(PROGRAMS[0]))[0, 11:].any()


def test_an_omitted_tile_is_black_and_moves_no_other():
    expected = ATLAS.render(Sample(PROGRAMS[0]))
    expected[0, 2:4] = 0
    assert np.array_equal(
        create_renderer(AtlasSettings(omit=("sections",), version=1)).render(Sample(PROGRAMS[0])),
        expected,
    )


def test_a_header_pixel_is_its_field():
    sample = Sample(PROGRAMS[0])
    pixels = np.zeros(ATLAS.shape, bool)
    pixels[0, 0, 0] = True
    assert ATLAS.locate(sample, pixels) == [sample.headers.spans["size_of_code"]]


@pytest.mark.parametrize("data", PROGRAMS[:2], ids=["32-bit", "64-bit"])
def test_bytes_that_no_pixel_shows_change_nothing(data):
    sample = Sample(data)
    is_located = np.zeros(len(data), bool)
    is_located[: sample.headers.span.stop] = is_located[len(sample.unpadded) :] = True
    for span in ATLAS.locate(sample, np.ones(ATLAS.shape, bool)):
        is_located[span.start : span.stop] = True
    scrambled = np.where(is_located, np.frombuffer(data, np.uint8), 0xAA).astype(np.uint8)
    assert is_located.mean() < 0.7
    assert np.array_equal(ATLAS.render(Sample(scrambled.tobytes())), ATLAS.render(sample))


@settings(max_examples=300)
@given(st.sampled_from(range(len(PROGRAMS))), st.integers(0, 2**32), st.floats(0, 2))
def test_a_damaged_program_stays_inside_its_tiles(program_index, seed, length):
    rng = np.random.default_rng(seed)
    data = np.frombuffer(PROGRAMS[program_index], np.uint8).copy()
    offsets = np.append(rng.integers(250, 800, 25), rng.integers(len(data) // 2, len(data), 900))
    data[offsets] = rng.choice([0, 1, 0x7F, 0x80, 0xFF], len(offsets))
    sample = Sample(data[: int(length * len(data))].tobytes())
    for name, (rows, _) in TILES.items():
        values = draw_tile(name, sample.data)
        assert len(values) <= 32 * rows
        assert min(values, default=0) >= 0
    assert ATLAS.render(sample).shape == ATLAS.shape


def test_the_builtin_model_flags_none_of_the_demos_programs():
    assert {result.verdict for result in malsight.load().scan_many(LAUNCHERS)} == {"undetected"}
