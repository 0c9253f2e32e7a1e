"""Navigation in ASN.1 encodings that keeps their exact bytes, which signatures cover."""

from collections.abc import Iterator

from asn1crypto import parser

ASN1_ERRORS = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError)
"""What asn1crypto raises for malformed input. It parses lazily, so any access can raise."""


def split_elements(contents: bytes) -> Iterator[bytes]:
    """Yield the encoding of each element in the contents of a SEQUENCE or a SET.

    Raises:
        ValueError: If an element is malformed.
    """
    while contents:
        size = parser.peek(contents)
        yield contents[:size]
        contents = contents[size:]


def get_contents(element: bytes) -> bytes:
    """Return an encoded element without its tag and length.

    Raises:
        ValueError: If the element is malformed.
    """
    return bytes(parser.parse(element)[4])
