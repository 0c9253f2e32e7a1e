import numpy as np
from builders import make_pe, make_random_bytes
from programs import make_program

from malsight.images import create_renderer
from malsight.recipes.renderers import FeaturesSettings
from malsight.samples import Sample

RENDERER = create_renderer(FeaturesSettings(("header:1", "imports:1", "bytes:1")))
INDICES = {name: index for index, name in RENDERER.feature_names.items()}
PROGRAM = make_program(make_random_bytes(0, 70_000), imports=[("kernel32.dll", ["WinExec"])])


def test_values_are_not_quantized():
    values = RENDERER.render(Sample(PROGRAM))
    assert values.dtype == RENDERER.dtype == np.float32
    assert values.shape == RENDERER.shape
    assert values.flat[INDICES["header.size_of_code"]] == 70_144
    assert np.isnan(values.flat[INDICES["bytes.size"]])


def test_a_value_is_located():
    mask = np.zeros(RENDERER.shape, bool)
    mask.flat[INDICES["imports.run"]] = True
    (span,) = RENDERER.locate(Sample(PROGRAM), mask)
    assert PROGRAM[span.start : span.stop] == b"WinExec"


def test_disarming_changes_no_value_of_a_disarmed_renderer():
    data = make_pe(make_random_bytes(0), bits=64, machine=0xAA64)
    disarmed_data = bytearray(data)
    for field in ("machine", "subsystem"):
        span = Sample(data).headers.spans[field]
        disarmed_data[span.start : span.stop] = bytes(2)
    extractors = ("header:1", "header_fields:1")
    renderer = create_renderer(FeaturesSettings(extractors, disarmed=True))
    expected = renderer.render(Sample(data))
    np.testing.assert_array_equal(renderer.render(Sample(bytes(disarmed_data))), expected)
    unmasked = create_renderer(FeaturesSettings(extractors)).render(Sample(data))
    np.testing.assert_array_equal(renderer.apply_mask(unmasked), expected)


def test_records_are_supported_only_if_every_extractor_supports_them():
    assert RENDERER.supports_records
    assert not create_renderer(FeaturesSettings(("header:1", "strings:1"))).supports_records
