"""Pins every tile of each released atlas. A changed hash breaks stored models: never edit one."""

import hashlib
import json
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from builders import make_pe
from programs import make_program, make_stable_random_bytes

from malsight.features import strings
from malsight.features.pe import api_categories, imports, sections
from malsight.images import atlas, create_renderer
from malsight.images.quantization import PIXEL_MAPPINGS
from malsight.parsers.byte_statistics import KEYWORDS
from malsight.parsers.pe.packers import PACKER_SECTION_NAMES
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample

VOCABULARY = json.loads((Path(__file__).parents[1] / "stored/atlas-1-vocabulary.json").read_text())
FUNCTIONS = VOCABULARY["functions"].split()
LIBRARIES = VOCABULARY["libraries"].split()
WORDS = VOCABULARY["words"].split("|")
TYPES = ["NAMED", 1, 2, 3, 4, 5, 6, 9, 10, 11, 14, 16, 23, 24]


def build_program(number):
    """Build one of 20 programs that together have every function, library, word and resource."""
    bodies = [
        bytes(b & mask for b in make_stable_random_bytes(9000 + 700 * number, mask))
        for mask in (255, 63, 7, 1)
    ]
    functions = [name + ("", "A", "W")[number % 3] for name in FUNCTIONS[number::20]]
    libraries = [name if "." in name else f"{name}.dll" for name in LIBRARIES[number::20]]
    text = " ".join(WORDS[number::20] * (number + 1)).encode(("ascii", "utf-16-le")[number % 2])
    return make_program(
        b"".join(bodies[number % 4 :]),
        text + bodies[number % 3],
        imports=[(libraries[0], functions), *((name, ["Other", number + 1]) for name in libraries)],
        delay_imports=[("user32.dll", FUNCTIONS[number : number + 3])] * (number % 2),
        exports=[f"f{n}" for n in range(number % 5)],
        resources={
            kind: [
                b"MZ" * (number % 2) + make_stable_random_bytes(40 * n + 99 * type_index)
                for n in range(number % 4 + 1)
            ]
            for type_index, kind in enumerate(TYPES[number % 3 :: number % 5 + 1])
        },
        bits=64 if number % 4 == 3 else 32,
    )


FILES = [
    *map(build_program, range(20)),
    b"%PDF-1.7\n1 0 obj\nstream\n"
    + " ".join(WORDS).encode()
    + make_stable_random_bytes(50_000)
    + b"\nendstream\nendobj\n%%EOF\n",
]
ASSEMBLY = struct.pack(
    "<8xI4xI8xI40x4s8xI4s2xH", 0x1048, 9, 5000, b"BSJB", 4, b"v4", 2
) + struct.pack(
    "<II4sII12s8xQ8x44I", 56, 200, b"#~", 256, 300, b"#Strings", (1 << 44) - 1, *range(9, 53)
)
RICH = struct.pack(
    "<4I60I4sI", 0, 0, 0, 0, *(n * 5 << 16 if n % 2 == 0 else n for n in range(60)), b"Rich", 0
)
PLAIN = make_pe(make_stable_random_bytes(900))
VERSION_2_FILES = [
    make_pe(ASSEMBLY + make_stable_random_bytes(300), dotnet=True),
    PLAIN[:60]
    + struct.pack("<I", 128 + 264)
    + PLAIN[64:128]
    + RICH
    + PLAIN[128:760]
    + PLAIN[1024:],
    b"\x7fELF/usr/bin/shell GET /file " + make_stable_random_bytes(3000),
    *(
        bytes.fromhex(path.read_text())
        for path in sorted(Path(__file__).parents[1].glob("containers/upx/*.hex"))
    ),
]
TILES = {1: None, 2: tuple(atlas.TILES)}
PINNED = {
    (1, "header", 0, 2): "e1b3b877b290bddc",
    (1, "sections", 2, 4): "796d3441c0ff1491",
    (1, "code", 4, 6): "31a11a99fb2dd094",
    (1, "data", 6, 7): "ef082db04d02c037",
    (1, "resources", 7, 8): "6c6069a66937505f",
    (1, "imports", 8, 10): "4131ef9b22fa343c",
    (1, "strings", 10, 11): "8f3c6b935a05b28e",
    (1, "generic", 11, 20): "bd113781b5f6cfc4",
    (2, "header", 0, 2): "2f86f50c5cde97c4",
    (2, "toolchain", 2, 3): "b29255e8648660be",
    (2, "sections", 3, 4): "7a4c7e1bf6728d21",
    (2, "imports", 4, 7): "39589f4032033d36",
    (2, "layout", 7, 8): "62bcf275bb9b0ab4",
    (2, "all_imports", 8, 10): "1938af1d4a9e4de6",
    (2, "texture", 10, 14): "54e3f1f7723f86ac",
    (2, "resources", 14, 15): "2f57c465ded79f56",
    (2, "dotnet", 15, 16): "4c3320c6a33b0a83",
    (2, "strings", 16, 17): "c0320aa85b8316dd",
    (2, "entropies", 17, 18): "c04aefb479c9abc2",
    (2, "hashed_imports", 18, 26): "3a5f538f86d04473",
    (2, "generic", 26, 27): "780b82a449bc434b",
    (2, "bytes", 27, 35): "5e83a743ad9aed63",
    (2, "byte_entropy", 35, 43): "33506e4bc751d999",
    (2, "text", 43, 46): "2e984910bbf1151c",
}


@cache
def render_files(version):
    renderer = create_renderer(AtlasSettings(version=version, tiles=TILES[version]))
    files = FILES if version == 1 else FILES + VERSION_2_FILES
    return renderer.render_batch([Sample(data) for data in files])


@pytest.mark.parametrize("tile", PINNED, ids=lambda tile: f"{tile[0]}-{tile[1]}")
def test_a_tile_is_drawn_as_it_was_released(tile):
    version, _, first_row, stop_row = tile
    pixels = render_files(version)[:, 0, first_row:stop_row]
    varying_pixel_count = np.count_nonzero(np.ptp(pixels, axis=0))
    assert varying_pixel_count >= (12 if version == 1 else 7)  # so that the hash pins something
    assert hashlib.sha256(pixels.tobytes()).hexdigest()[:16] == PINNED[tile]


def test_the_tables_of_version_2_are_as_they_were_released():
    """No small set of files holds every function and word, or changes every pixel."""
    hashed_curve_names = {"linear": "line", "log2": "log", "sqrt": "root"}
    features = []
    for feature in create_renderer(AtlasSettings(version=2, tiles=TILES[2])).feature_set.features:
        curve, factor = PIXEL_MAPPINGS[feature.scale]
        features.append((feature.name, (hashed_curve_names[curve], factor)))
    tables = [
        features,
        sorted(api_categories.CATEGORIZED_FUNCTIONS.items()),
        api_categories.WINSOCK_ORDINALS,
        imports._COMMON_LIBRARY_INDICES,
        strings._KEYWORDS,
        sections._LINKER_SECTION_NAME.pattern,
        sorted(PACKER_SECTION_NAMES),
        KEYWORDS,
    ]
    assert hashlib.sha256(repr(tables).encode()).hexdigest()[:16] == "db8cb35d97a44f16"
