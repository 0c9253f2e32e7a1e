"""MIME, mailboxes, TNEF and S/MIME."""

import base64
import binascii
import hashlib

import pytest
from builders import make_random_bytes, make_zip
from document_builders import (
    MAIL_HEADER,
    assert_found,
    build_eicar,
    build_multipart_body,
    build_multipart_mail,
    build_part,
    build_signed_data,
    contains_eicar,
    encode_segments,
    measure_peak_memory,
    wrap_lines,
)
from listing import HOST_PROGRAM, PAYLOAD, flip_bit, get_errors, list_samples
from wrappers import build_with_tool, make_mail, make_tnef

BASE64_PART = build_part(base64.encodebytes(PAYLOAD))
QUOTED_PART = build_part(
    binascii.b2a_qp(PAYLOAD, quotetabs=True, istext=False), b"quoted-printable"
)
EICAR_PART = build_part(build_eicar(), b"7bit")


@pytest.mark.parametrize("segment_size", [1000, 10, 1])
@pytest.mark.parametrize("is_rewrapped", [False, True])
def test_base64_in_segments(segment_size, is_rewrapped):
    segments = encode_segments(PAYLOAD, segment_size)
    body = wrap_lines(b"".join(segments), 76) if is_rewrapped else b"\r\n".join(segments)
    assert_found(build_multipart_mail([build_part(body)]), PAYLOAD)


MAILS = {
    "malformed line": build_multipart_mail([QUOTED_PART], b"this is no field\r\n"),
    "malformed first line": b"this is no field\r\n" + build_multipart_mail([QUOTED_PART]),
    "malformed line in a part": build_multipart_mail([b"no field\r\n" + QUOTED_PART]),
    "single part": MAIL_HEADER + b"no field\r\n" + QUOTED_PART,
    "long header": b"X-Long: 1\r\n" * 9000 + MAIL_HEADER + QUOTED_PART,
    "space before the colon": MAIL_HEADER + QUOTED_PART.replace(b"Encoding:", b"Encoding :"),
    "comment in the encoding": MAIL_HEADER + QUOTED_PART.replace(b"able\r", b"able (a)\r"),
    "footer": MAIL_HEADER + BASE64_PART + b"\r\n-- \r\nThe mailing list\r\n",
    "no closing delimiter": build_multipart_mail([QUOTED_PART]).removesuffix(b"--\r\n"),
    "after the closing delimiter": build_multipart_mail([]) + build_multipart_body([QUOTED_PART]),
    "after a program": HOST_PROGRAM + build_multipart_mail([QUOTED_PART]),
    "after a program, base64": HOST_PROGRAM + make_mail({"x": PAYLOAD}),
    "after a program, large": HOST_PROGRAM
    + make_mail({"a": make_random_bytes(0, 4 << 20), "x": PAYLOAD}),
    "after a program and padding": HOST_PROGRAM + bytes(16) + build_multipart_mail([QUOTED_PART]),
}


@pytest.mark.parametrize("case", MAILS)
def test_attachment_is_found(case):
    assert_found(MAILS[case], PAYLOAD)


EICAR_MAILS = {
    "text type first": build_multipart_mail([EICAR_PART], b"Content-Type: text/plain\r\n"),
    "other boundary first": build_multipart_mail(
        [EICAR_PART], b"Content-Type: multipart/mixed; boundary=other\r\n"
    ),
    "unused boundary": MAIL_HEADER + b"Content-Type: multipart/mixed; boundary=a\r\n" + EICAR_PART,
    "two encodings": MAIL_HEADER + b"Content-Transfer-Encoding: base64\r\n" + EICAR_PART,
    "epilogue": build_multipart_mail([]) + build_eicar(),
    "upload body": build_multipart_body(
        [b'Content-Disposition: form-data; name="a"; filename="a.com"\r\n\r\n' + build_eicar()],
        b"----WebKitFormBoundary7MA4YWxk",
    ),
}


@pytest.mark.parametrize("case", EICAR_MAILS)
def test_eicar_is_found(case):
    assert contains_eicar(EICAR_MAILS[case])


def test_content_md5_is_verified():
    field = b"Content-MD5: %b\r\n" % base64.b64encode(hashlib.md5(PAYLOAD).digest())
    assert_found(MAIL_HEADER + field + BASE64_PART, PAYLOAD)
    (reason,) = get_errors(
        list_samples(MAIL_HEADER + field + build_part(base64.encodebytes(HOST_PROGRAM)))
    )
    assert "Content-MD5" in reason


def test_tnef_checksum_is_verified():
    tnef = make_tnef({"g": HOST_PROGRAM, "x": PAYLOAD})
    results = list_samples(flip_bit(tnef, tnef.find(HOST_PROGRAM) + 1100))
    assert "checksum" in results["a!g"]
    assert results["a!x"] == PAYLOAD


def test_mail_fragment_is_reported():
    mail = MAIL_HEADER + b"Content-Type: message/partial; id=a; number=2\r\n\r\nAAAA"
    (reason,) = get_errors(list_samples(mail))
    assert reason.startswith("unopened")


def test_parts_past_the_depth_limit_are_an_error():
    mail = MAIL_HEADER + b"Content-Type: message/rfc822\r\n\r\n" * 70 + BASE64_PART
    (reason,) = get_errors(list_samples(mail))
    assert "limit of 64" in reason


def run_openssl_cms(arguments, content):
    script = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=a;"
    return build_with_tool(
        "openssl", f"{script} openssl cms -in in/a -out out {arguments}", {"a": content}
    )


@pytest.mark.parametrize(
    "options", ["-nodetach -stream", "-nodetach", "-nodetach -stream -outform PEM", ""]
)
def test_signed_content_is_found(options):
    archive = make_zip(
        {"a": make_random_bytes(0, 9000), "x": PAYLOAD, "b": make_random_bytes(1, 9000)}
    )
    assert_found(
        run_openssl_cms(f"-sign -binary -signer cert -inkey key {options}", archive), PAYLOAD
    )


def test_encrypted_content_is_unopened():
    results = list_samples(run_openssl_cms("-encrypt -binary -aes128 cert", PAYLOAD))
    assert get_errors(results) == ["unopened: encrypted S/MIME content is not opened"]


def test_truncated_signed_content_is_an_error():
    assert "truncated" in list_samples(build_signed_data(PAYLOAD, 1000)[:2500])["a!content"]


@pytest.mark.parametrize("header", [b"\r\n", b""], ids=["body", "header"])
def test_memory_is_at_most_five_times_the_input(header):
    mail = MAIL_HEADER + header + b"a: b\r\n" * 700_000
    peak_size, results = measure_peak_memory(mail)
    assert get_errors(results) == []
    assert len(mail) + peak_size <= 5 * len(mail)
