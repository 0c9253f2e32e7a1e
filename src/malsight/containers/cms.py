"""The Cryptographic Message Syntax (RFC 5652), in which S/MIME signs and encrypts content."""

import io
import re
from collections.abc import Iterator

from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.source import Source
from malsight.errors import SampleError, UnopenedEncryptedError

_LENGTH = rb"(?:[\0-\x80]|\x81.|\x82..|\x83...|\x84....)"
_PKCS7 = rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07"
_SMIME = rb"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01"
_DATA_CONTENT = _PKCS7 + rb"\x01\xa0" + _LENGTH + rb"(?=[\x04\x24])"
# Plain, signed, digested or compressed data, up to its content. A detached signature, a
# certificate bundle and a catalog have no such content, and are no containers.
_ENCAPSULATING = re.compile(
    rb"\x30%b(?:(?:%b[\x02\x05]|%b\x09)\xa0.*?)?%b" % (_LENGTH, _PKCS7, _SMIME, _DATA_CONTENT),
    re.DOTALL,
)
_ENVELOPED = re.compile(
    rb"\x30%b(?:%b[\x03\x06]|%b\x17)\xa0" % (_LENGTH, _PKCS7, _SMIME), re.DOTALL
)
_END_OF_CONTENTS = 0x00
_OCTET_STRING = 0x04
_CONSTRUCTED_OCTET_STRING = 0x24
_INDEFINITE_LENGTH = 0x80


def _extract_content(source: Source, context: ExtractionContext) -> Iterator[Member]:
    data = source.read_all()
    header = _ENCAPSULATING.match(data)
    assert header is not None
    try:
        content, stop = _read_octet_string(data, header.end())
    except SampleError as error:
        yield Member(context.assign_name("content"), error)
        return
    source.mark_covered(header.end(), stop)
    yield Member(context.assign_name("content"), content)


def _read_octet_string(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return a BER octet string, which a streaming encoder writes in segments, and its end."""
    output = io.BytesIO()
    indefinite_depth = 0
    definite_stop = offset + 1
    while indefinite_depth or offset < definite_stop:
        tag, length, offset = _read_element_header(data, offset)
        if tag == _OCTET_STRING and length is not None:
            output.write(data[offset : offset + length])
            offset += length
        elif tag == _CONSTRUCTED_OCTET_STRING and length is not None:
            definite_stop = max(definite_stop, offset + length)
        elif tag == _CONSTRUCTED_OCTET_STRING:
            indefinite_depth += 1
        elif tag == _END_OF_CONTENTS and length == 0 and indefinite_depth:
            indefinite_depth -= 1
        else:
            raise SampleError(f"damaged: the tag 0x{tag:02X} is no part of an octet string")
    return output.getvalue(), offset


def _read_element_header(data: bytes, offset: int) -> tuple[int, int | None, int]:
    """Return the tag, the length or None if it is indefinite, and the offset of the value."""
    tag, length = data[offset : offset + 2].ljust(2, b"\0")
    start = offset + 2
    if length == _INDEFINITE_LENGTH:
        return tag, None, start
    if length > _INDEFINITE_LENGTH:
        start += length - _INDEFINITE_LENGTH
        length = int.from_bytes(data[offset + 2 : start])
    if start + length > len(data):
        raise SampleError(f"truncated: the segment at offset {offset:,} ends past the file")
    return tag, length, start


def _report_encryption(source: Source, context: ExtractionContext) -> Iterator[Member]:
    yield Member(
        context.assign_name("content"),
        UnopenedEncryptedError("encrypted S/MIME content is not opened"),
    )


SIGNED_DATA = ContainerFormat(
    "CMS", lambda head, _: _ENCAPSULATING.match(head), _extract_content, is_archive=False
)
ENVELOPED_DATA = ContainerFormat(
    "encrypted CMS", lambda head, _: _ENVELOPED.match(head), _report_encryption, is_archive=False
)
