"""Parses the `.bytes` files of Microsoft's BIG 2015 set: an address and up to 16 bytes a line."""

import re

from malsight.errors import SampleError

_ADDRESS = re.compile(r"\n[0-9A-Fa-f]{8,16}(?!\S)")
_FORMAT_ERROR = "not a hex dump with lines such as '00401000 56 8D ?? 24'"


def decode_hexdump(data: bytes) -> bytes:
    """Decode a hex dump.

    Args:
        data: The text of the dump.

    Returns:
        The bytes that it lists. `??`, a byte that the disassembler did not know, is zero.

    Raises:
        SampleError: `data` is not a hex dump.
    """
    try:
        text, line_count = _ADDRESS.subn(" ", "\n" + data.decode("utf-8-sig"))
        decoded = bytes.fromhex(text.replace("??", "00"))
    except ValueError as error:
        raise SampleError(_FORMAT_ERROR) from error
    if not line_count and not text.isspace():
        raise SampleError(_FORMAT_ERROR)
    return decoded
