"""Finds the URLs, IP addresses and email addresses that a file contains as plain text.

Every repetition in these patterns is bounded or possessive, so a search takes linear time.
"""

import re
from collections.abc import Iterator
from typing import Literal

type IndicatorType = Literal["url", "ip_address", "email_address"]

MAX_URL_LENGTH = 2048

_UTF16_RUN = re.compile(rb"(?:[\t-~]\0){7,}+")
_URL = re.compile(
    rb"(?i:https?|ftps?|wss?|file)://[!#-&(-;=?-\[\]_a-z|~]{1,%d}+" % (MAX_URL_LENGTH - 8)
)
_IP_ADDRESS = re.compile(rb"(?<![\w.])((?:\d{1,3}+\.){3}\d{1,3}+)(:\d{2,5}+)?(?!\w|\.\d)")
_EMAIL_ADDRESS = re.compile(
    rb"(?<![\w.+-])\w[\w.+-]{0,63}+@(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}+(?![\w-])"
)
# XML namespaces, which name a vocabulary and are never fetched.
_NAMESPACE_PREFIXES = (
    "http://ns.adobe.com/",
    "http://purl.org/dc/",
    "http://schemas.microsoft.com/",
    "http://schemas.openxmlformats.org/",
    "http://schemas.xmlsoap.org/",
    "http://www.w3.org/",
)
_BRACKET = re.compile(r"[()\[\]]")
_MAX_VERSION_NUMBER = 9


def find_indicators(data: bytes | bytearray) -> Iterator[tuple[IndicatorType, str]]:
    """Search ASCII and UTF-16LE text.

    Args:
        data: The bytes to search.

    Yields:
        The type and the text of each occurrence. The text is printable ASCII.
    """
    utf16_text = bytearray()
    for run in _UTF16_RUN.finditer(data):
        utf16_text += run[0][::2] + b"\n"
    for text in (data, utf16_text):
        for match in _URL.finditer(text):
            url = _trim_url(match[0].decode())
            if not url.endswith("://") and not url.startswith(_NAMESPACE_PREFIXES):
                yield "url", url
        for match in _IP_ADDRESS.finditer(text):
            if _is_ip_address(match[1], has_port=bool(match[2])):
                yield "ip_address", match[0].decode()
        for match in _EMAIL_ADDRESS.finditer(text):
            yield "email_address", match[0].decode()


def _trim_url(url: str) -> str:
    """Remove what belongs to the surrounding text: a bracket that it closes, and punctuation."""
    depth = 0
    for bracket in _BRACKET.finditer(url):
        depth += 1 if bracket[0] in "([" else -1
        if depth < 0:
            url = url[: bracket.start()]
            break
    return url.replace("&amp;", "&").rstrip(".,;!?")


def _is_ip_address(text: bytes, has_port: bool) -> bool:
    """Tell an IPv4 address from a version number or an object identifier, such as 2.5.4.3."""
    octets = [int(octet) for octet in text.split(b".")]
    if max(octets) > 255:
        return False
    if has_port:
        return True
    return octets[0] > 0 and octets[-1] > 0 and max(octets[:2]) > _MAX_VERSION_NUMBER
