"""A program is found by its hash within any nesting of containers and encodings."""

import base64
import binascii
import bz2
import gzip
import hashlib
import io
import lzma
import random
import zipfile
import zlib
from urllib.parse import quote_plus

import pytest
from document_builders import (
    append_pdf_revision,
    build_active_mime,
    build_multipart_body,
    build_multipart_mail,
    build_ole1_object,
    build_part,
    build_pdf,
    build_pdf_attachment,
    build_signed_data,
    encode_segments,
    wrap_lines,
)
from listing import HOST_PROGRAM, get_errors, list_samples
from programs import make_program
from wrappers import ARCHIVES, CARRIERS, STREAMS, build_ole_package


def wrap_in_base64(data, rng):
    encode = rng.choice([base64.b64encode, base64.urlsafe_b64encode])
    width = rng.choice([24, 64, 76, 4 * rng.randrange(2, 300)])
    prefix = rng.choice([b"", b"  ", b"# ", b"::", b"> ", b"// "])
    return b"Data:\n%b\n" % wrap_lines(encode(data), width, rng.choice([b"\n", b"\r\n"]), prefix)


def wrap_in_escaped_base64(data, rng):
    text = rng.choice([base64.b64encode, base64.encodebytes])(data)
    return rng.choice(
        [
            b'{"data": "%b"}' % text.replace(b"/", b"\\/").replace(b"\n", b"\\r\\n"),
            b"<data>%b</data>" % text.replace(b"\n", b"&#xD;\n"),
            b"name=a&data=%b" % quote_plus(text).encode(),
        ]
    )


def wrap_in_powershell(data, rng):
    script = f"[Convert]::FromBase64String('{base64.b64encode(data).decode()}')"
    command = b"powershell -enc " + base64.b64encode(script.encode("utf-16-le"))
    return command.decode().encode(rng.choice(["ascii", "utf-16", "utf-16-be"]))


def wrap_in_byte_array(data, rng):
    template = rng.choice([b"0x%X", b"0x%02x", b"&H%X", b"%d", b"%02X"])
    separator = rng.choice([b",", b", ", b",\n"])
    return b"array(%b)" % separator.join(template % byte for byte in data)


def wrap_in_mime(data, rng):
    segments = encode_segments(data, rng.choice([10, 57, 1000]))
    quoted = binascii.b2a_qp(data, quotetabs=True, istext=False)
    part = rng.choice(
        [
            build_part(b"\r\n".join(segments)),
            build_part(quoted, b"Quoted-Printable"),
            build_part(data, b"binary"),
        ]
    )
    boundary = rng.randbytes(8).hex().encode()
    if rng.random() < 0.3:
        return build_multipart_body([part], boundary)
    extra_fields = rng.choice([b"", b"no field\r\n", b"Content-Type: text/plain\r\n"])
    return build_multipart_mail([part], extra_fields, boundary)


def wrap_in_pdf(data, rng):
    document = build_pdf(build_pdf_attachment(data), rng.choice([[], [4]]))
    if rng.random() < 0.5:
        document = append_pdf_revision(document, {4: build_pdf_attachment(b"replaced")})
    return rng.choice([b"", b" " * 900, b" " * 3000, HOST_PROGRAM]) + document


def wrap_in_rtf(data, rng):
    digits = build_ole1_object(build_ole_package("a.bin", data)).hex().encode()
    text = wrap_lines(digits, rng.randrange(20, 300), rng.choice([b"\r\n", b"{}", b"{\\*\\a bc}"]))
    template = rng.choice([b"%b", b"12{\\*\\objdata %b}"])
    return b"{\\rtf1{\\object{\\*\\objdata %b}}}" % (template % text)


def wrap_in_zip(data, rng):
    output = io.BytesIO()
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
    with zipfile.ZipFile(output, "w", method) as archive:
        archive.comment = rng.choice([b"", b"A comment"])
        with archive.open(
            rng.choice(["a", "b/ü.exe"]), "w", force_zip64=rng.random() < 0.5
        ) as file:
            file.write(data)
    return rng.choice([b"", HOST_PROGRAM + bytes(16)]) + output.getvalue()


def wrap_in_compressor(data, rng):
    level = rng.randrange(1, 7)
    check = rng.choice([lzma.CHECK_NONE, lzma.CHECK_CRC32, lzma.CHECK_SHA256])
    compressors = [
        lambda: gzip.compress(data, level),
        lambda: bz2.compress(data, level),
        lambda: zlib.compress(data, level),
        lambda: lzma.compress(data, check=check, preset=0),
    ]
    return rng.choice(compressors)()


def create_container_wrapper(build):
    return lambda data, rng: build({rng.choice(["a.bin", "setup.exe"]): data})


def create_stream_wrapper(compress):
    return lambda data, rng: compress(data)


WRAPPERS = {
    **{name: create_container_wrapper(build) for name, build in (ARCHIVES | CARRIERS).items()},
    **{name: create_stream_wrapper(compress) for name, compress in STREAMS.items()},
    "random base64": wrap_in_base64,
    "random escaped base64": wrap_in_escaped_base64,
    "random PowerShell": wrap_in_powershell,
    "random byte array": wrap_in_byte_array,
    "random MIME": wrap_in_mime,
    "random PDF": wrap_in_pdf,
    "random RTF": wrap_in_rtf,
    "random zip": wrap_in_zip,
    "random compressor": wrap_in_compressor,
    "random CMS": lambda data, rng: build_signed_data(data, rng.choice([100, 1000, 4096])),
    "random ActiveMime": lambda data, rng: build_active_mime(data, rng.choice([4, 300])),
}
# The shortcut declares no size for the data after it, so only what can be carved is found there.
INNERMOST_ONLY = ["shortcut"]
OUTER_NAMES = [name for name in WRAPPERS if name not in INNERMOST_ONLY]
RANDOM_NAMES = [name for name in WRAPPERS if name.startswith("random")]
MAX_INNER_SIZE = 100_000  # larger data is compressed, to fit the smallest file system


def assert_nesting_is_extracted(names, rng):
    program = make_program(rng.randbytes(rng.randrange(300, 900)))
    data = program
    for name in names:
        if len(data) > MAX_INNER_SIZE:
            data = gzip.compress(data, 1)
        if len(data) > MAX_INNER_SIZE:
            break
        data = WRAPPERS[name](data, rng)
    results = list_samples(data)
    assert get_errors(results) == [], names
    hashes = [hashlib.sha256(content).hexdigest() for content in results.values()]
    assert hashlib.sha256(program).hexdigest() in hashes, names


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_wrapper_between_random_ones(name):
    rng = random.Random(name)
    inner_names = [] if name in INNERMOST_ONLY else [rng.choice(OUTER_NAMES)]
    assert_nesting_is_extracted([*inner_names, name, rng.choice(OUTER_NAMES)], rng)


@pytest.mark.parametrize("seed", range(100))
def test_random_options(seed):
    rng = random.Random(seed)
    assert_nesting_is_extracted(rng.choices(RANDOM_NAMES, k=rng.randrange(1, 5)), rng)
