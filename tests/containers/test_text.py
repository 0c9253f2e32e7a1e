"""Files that a text holds as base64, hex, a byte array or another standard encoding."""

import base64
import binascii
import json
import lzma
import random
from urllib.parse import quote, quote_plus

import pytest
from builders import make_random_bytes, make_zip
from document_builders import (
    assert_found,
    build_eicar,
    contains_eicar,
    encode_segments,
    measure_peak_memory,
    wrap_lines,
)
from listing import HOST_PROGRAM, PAYLOAD, get_errors, list_samples
from services import run_with_resource_limits
from wrappers import encode_uu

from malsight.containers.text.digit_runs import find_digit_runs
from malsight.containers.text.escapes import UnescapedText

BASE64 = base64.b64encode(PAYLOAD)
URL_SAFE = base64.urlsafe_b64encode(PAYLOAD)
WRAPPED = base64.encodebytes(PAYLOAD)
SCRIPT = f"$bytes = [Convert]::FromBase64String('{BASE64.decode()}')"


def format_values(template, separator, values=PAYLOAD):
    return separator.join(template % value for value in values)


TEXTS = {
    "JSON, escaped slashes": b'{"a": "%b"}' % BASE64.replace(b"/", b"\\/"),
    "JSON, escaped plus signs": b'{"a": "%b"}' % BASE64.replace(b"+", b"\\u002B"),
    "JSON, script with quotes": json.dumps(
        'a = "' + '" +\n "'.join(WRAPPED.decode().split())
    ).encode(),
    "XML, hex references": b"<a>%b</a>" % WRAPPED.replace(b"\n", b"&#xD;\n"),
    "XML, decimal references": b'<a b="%b"/>' % WRAPPED.replace(b"\n", b"&#13;&#10;"),
    "URL, escaped base64": b"https://example.com/?a=%b&b=1" % quote_plus(BASE64).encode(),
    "URL, escaped bytes": b"https://example.com/?a=%b&b=1" % quote(PAYLOAD).encode(),
    "URL-safe": b"token=" + URL_SAFE,
    "URL-safe, unpadded lines": wrap_lines(URL_SAFE.rstrip(b"="), 70),
    "URL-safe, after a path": b"https://example.com/files/" + URL_SAFE,
    "after a hyphenated word": b"attachment-data-" + BASE64,
    **{
        f"lines that start with {prefix!r}": wrap_lines(BASE64, 64, b"\r\n", prefix.encode())
        for prefix in ("#", "# ", "::", ":: ", "//", "// ", "REM ", "' ", " * ", "-- ", "> > ")
    },
    **{f"lines of {width}": wrap_lines(BASE64, width) for width in (4, 10, 16, 24, 31, 75, 1000)},
    "after a heading": b"ALongHeadingWithNoSpace\n" + WRAPPED,
    "PEM with no known magic": b"-----BEGIN CERTIFICATE-----\n"
    + base64.encodebytes(lzma.compress(PAYLOAD)),
    "folded at a column": wrap_lines(
        b"a label that is long enough to fill most of a line: " + BASE64, 72
    ),
    "after another file": base64.encodebytes(HOST_PROGRAM) + WRAPPED,
    "after another line": base64.b64encode(HOST_PROGRAM) + b"\n" + BASE64,
    "segments on lines": b"\n".join(encode_segments(PAYLOAD, 1000)),
    "segments on one line": b"".join(encode_segments(PAYLOAD, 1000)),
    "powershell -enc": b"powershell -enc " + base64.b64encode(SCRIPT.encode("utf-16-le")),
    "array, unpadded hex": b"$a = " + format_values(b"0x%X", b","),
    "array, C": b"char a[] = {\n  %b\n};" % format_values(b"0x%02x", b",\n  "),
    "array, Visual Basic": b"a = Array(%b)" % format_values(b"&H%X", b", "),
    "array, decimal": b"[byte[]] $a = %b" % format_values(b"%d", b","),
    "array, signed": b"{%b}" % format_values(b"%d", b", ", memoryview(PAYLOAD).cast("b")),
    "array, zip": b"$a = " + format_values(b"0x%X", b",", make_zip({"x": PAYLOAD})),
    "hex with hyphens": b"= " + PAYLOAD.hex("-").encode(),
}


@pytest.mark.parametrize("encoding", ["ascii", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("case", TEXTS)
def test_encoded_program_is_found(case, encoding):
    assert_found(f"Some words.\n{TEXTS[case].decode()}\n".encode(encoding), PAYLOAD)


@pytest.mark.parametrize("seed", range(200))
def test_random_lines_decode_exactly(seed):
    rng = random.Random(seed)
    data = bytes(rng.choice([0, 300])) + rng.randbytes(rng.randrange(200, 1500))
    digits = rng.choice([base64.b64encode, base64.urlsafe_b64encode])(data)
    lines = wrap_lines(digits, 4 * rng.randrange(5, 60), b"\n", rng.choice([b"", b"# ", b"::"]))
    heading = rng.choice([b"", b"-----BEGIN CERTIFICATE-----\n", b"some_long_identifier_name\n"])
    footer = rng.choice([b"", b"\n-----END CERTIFICATE-----\n", b"\n\nRegards\n"])
    runs = find_digit_runs(b"Hello\n" + heading + lines + footer)
    assert [decoded for _, decoded in runs] == [data]


def test_member_is_named_by_its_offset_before_unescaping():
    prefix = b'{"a": "%b", "b": "' % (b"line\\n &amp; %20" * 9000)
    results = list_samples(prefix + BASE64.replace(b"/", b"\\/") + b'"}')
    assert results[f"a!0x{len(prefix):X}"] == PAYLOAD


def test_escapes_are_decoded_once_across_windows():
    escapes = {b"\\\\": b"\\", b"\\/": b"/", b"&amp;": b"&", b"%25": b"%", b"n": b"n", b"41": b"41"}
    tokens = random.Random(0).choices(list(escapes), k=100_000)
    assert UnescapedText(b"".join(tokens)).data == b"".join(map(escapes.get, tokens))


@pytest.mark.parametrize("encoding", ["ascii", "utf-16-le"])
def test_text_is_found_in_a_large_binary_file(encoding):
    text = f" {BASE64.decode()} ".encode(encoding)
    assert_found(bytes(99) + make_random_bytes(0, 5 << 20) + text + make_random_bytes(1), PAYLOAD)


def test_text_is_found_between_the_symbols_of_a_library():
    symbols = b"_ZN4llvm%bE\0" % (b"6detail" * 20) * 500
    assert list_samples(symbols + URL_SAFE + b"\0" + symbols)[f"a!0x{len(symbols):X}"] == PAYLOAD


@pytest.mark.parametrize("boundary", [16 << 10, 128 << 10])
@pytest.mark.parametrize("filler", [b"\xff", b" "])
def test_shortest_file_is_found_across_window_boundaries(boundary, filler):
    text = base64.encodebytes(build_eicar())
    for offset in range(boundary - 100, boundary + 2, 6):
        assert contains_eicar(filler * offset + text + filler * 40_000), offset


def test_eicar_is_found_in_a_data_uri():
    assert contains_eicar(b'<a href="data:text/plain;base64,%b">' % base64.b64encode(build_eicar()))


def test_text_is_found_in_an_overlay_and_in_an_archive_comment():
    assert_found(HOST_PROGRAM + bytes(16) + WRAPPED, PAYLOAD)
    assert_found(
        make_zip({"g": HOST_PROGRAM})[:-2] + len(WRAPPED).to_bytes(2, "little") + WRAPPED, PAYLOAD
    )


def test_damaged_uuencoding_is_an_error():
    text = encode_uu({"a": make_random_bytes(0, 900) + PAYLOAD})
    line = binascii.b2a_uu(make_random_bytes(0, 900)[450:495])
    (reason,) = get_errors(list_samples(text.replace(line, line.lower())))
    assert "uuencoded data breaks off" in reason


SLOW_PATTERNS = {
    "XML": b"<AnElementNameOfMoreThan32Characters>1</AnElementNameOfMoreThan32Characters>",
    "redirections": b"A" * 40 + b">",
    "quotes": b"A" * 40 + b"'" + b" " * 200,
    "padding": b"A" * 94 + b"==",
    "mixed alphabets": b"A" * 80 + b"+" + b"A" * 80 + b"-",
    "short arrays": b"10, " * 60 + b";",
    "begin lines": b"begin 644 a\n",
    "escapes": b"\\\\&#%",
    "MIME fields": b"\nContent-Transfer-Encoding: quoted-printable",
}


def test_search_does_not_take_quadratic_time(tmp_path):
    """Each file needs less than a second if the search is linear, and minutes if it is not."""
    for name, pattern in SLOW_PATTERNS.items():
        (tmp_path / name).write_bytes(b"<a>\n\n" + pattern * (600_000 // len(pattern)))
    process = run_with_resource_limits(tmp_path, "scan", ".", "--jobs=1", "--ignore-unsupported")
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    "encode",
    [
        lambda data: data.hex(" ").encode(),
        lambda data: data.hex().encode(),
        lambda data: base64.encodebytes(data).replace(b"\n", b"\\n"),
    ],
    ids=["spaced hex", "hex", "escaped base64"],
)
def test_memory_is_at_most_five_times_the_input(encode):
    program = PAYLOAD + make_random_bytes(0, 1 << 20)
    text = encode(program)
    peak_size, results = measure_peak_memory(text)
    assert program in results.values()
    assert len(text) + peak_size <= 5 * len(text)
