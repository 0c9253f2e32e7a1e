"""URLs, addresses and mail headers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from malsight.parsers.indicators import MAX_URL_LENGTH, find_indicators
from malsight.parsers.mail_headers import MAX_FIELD_LENGTH, MailHeaders, parse_mail_headers


@pytest.mark.parametrize("encoding", ["ascii", "utf-16-le"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://a.example/x?y=1.", [("url", "https://a.example/x?y=1")]),
        ("/URI(HTTP://a.example/(1))/S", [("url", "HTTP://a.example/(1)")]),
        ('href="http://a.example/?a&amp;b"', [("url", "http://a.example/?a&b")]),
        ('xmlns="http://www.w3.org/1999/xhtml"', []),
        ("http://www.w3.org.example/", [("url", "http://www.w3.org.example/")]),
        ("from [192.0.2.7] by", [("ip_address", "192.0.2.7")]),
        ("connect 1.2.3.4:4444", [("ip_address", "1.2.3.4:4444")]),
        ("version 6.0.0.0, 2.5.4.3, 10.0.300.1 and 11.22.33.44.55", []),
        ("<a.b+c@mail.example.org>.", [("email_address", "a.b+c@mail.example.org")]),
    ],
)
def test_indicators_are_found_in_both_encodings(text, expected, encoding):
    assert list(find_indicators(b"\xff" + text.encode(encoding) + b"\xff")) == expected


def test_a_long_url_is_cut():
    ((_, url),) = find_indicators(b"https://" + b"a" * 100_000)
    assert len(url) == MAX_URL_LENGTH


FRAGMENTS = st.sampled_from([b"http://", b"a", b".", b"@", b"19", b"\0", b"\x1b", b"\xff", b")"])


@given(st.lists(FRAGMENTS, max_size=40).map(b"".join))
def test_an_indicator_is_printable_ascii(data):
    for _, text in find_indicators(data):
        assert text.isascii()
        assert text.isprintable()


def test_mail_fields_are_unfolded_and_decoded():
    message = (
        b"\xef\xbb\xbfFROM: =?utf-8?q?J=C3=BCrgen?= <j@example.org>\r\n"
        b"Subject: =?iso-8859-1?b?5A==?=\r\n and more\r\n\r\nMessage-ID: <in the body>\r\n"
    )
    assert parse_mail_headers(message) == MailHeaders("Jürgen <j@example.org>", "ä and more", None)


def test_a_long_mail_field_is_cut():
    assert len(parse_mail_headers(b"Subject: " + b"=?" * 100_000).subject) == MAX_FIELD_LENGTH


WORDS = [b"=?", b"?=", b"utf-7?q?+2AA-", b"utf-8?b?", b"hex?q?", b"idna?q?", b"\0", b"\xff", b" "]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map(b"".join))
def test_any_subject_decodes_to_valid_unicode(value):
    subject = parse_mail_headers(b"Subject: x" + value).subject
    assert subject.encode().startswith(b"x")
