import numpy as np
import pytest
from builders import make_pe

from malsight.images import create_renderer
from malsight.recipes.renderers import ChannelsSettings
from malsight.samples import Sample

CODE = bytes.fromhex("55 89e5 90 31c0 c3")  # push, mov, nop, xor, ret
RENDERER = create_renderer(ChannelsSettings(40, ("mov", "push", "xor", "ret", "dec")))


def test_bytes_are_red_and_opcode_pairs_green():
    data = make_pe(CODE, b"\x55" * 50)
    red, green, blue = RENDERER.render(Sample(data)).reshape(3, -1)
    assert red[1024:].tobytes() == data[1024:1600]
    assert green[:4].tolist() == [0x10, 0x02, 0x23, 0]
    assert not blue.any()
    second_pair = np.zeros(RENDERER.shape, bool)
    second_pair[1, 0, 1] = True
    assert RENDERER.locate(Sample(data), second_pair) == [range(1025, 1027), range(1028, 1030)]


def test_code_is_decoded_at_its_own_width():
    code = bytes.fromhex("55 4889e5 c3")  # 0x48 is dec in 32 bits, and a prefix in 64
    row_32 = RENDERER.render(Sample(make_pe(code, bits=32)))[1, 0, :3]
    row_64 = RENDERER.render(Sample(make_pe(code, bits=64)))[1, 0, :3]
    assert row_32.tolist() == [0x14, 0x40, 0x03]
    assert row_64.tolist() == [0x10, 0x03, 0]


@pytest.mark.parametrize(
    "data", [make_pe(CODE, dotnet=True), make_pe(CODE, bits=64, machine=0xAA64), CODE]
)
def test_other_code_leaves_green_empty(data):
    assert not RENDERER.render(Sample(data))[1].any()


def test_opcodes_are_counted_on_the_training_samples():
    fitted = create_renderer(ChannelsSettings()).fit([Sample(make_pe(b"\xf4" * 9 + b"\x90" * 5))])
    assert fitted.opcodes[:2] == ("hlt", "nop")
    assert len(set(fitted.opcodes)) == 16
    assert fitted.reports is False
