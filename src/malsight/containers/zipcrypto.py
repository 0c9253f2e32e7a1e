"""Decrypts a ZipCrypto member without inflating it, so that a faster library can inflate it."""

import struct

from malsight.containers.sevenzip.archive import ArchiveHandler
from malsight.containers.sevenzip.callbacks import ForwardingSink
from malsight.containers.source import MemorySource

_ENCRYPTION_HEADER_SIZE = 12


def decrypt_zipcrypto(data: bytes, check_byte: int, password: str) -> bytes:
    """Decrypt a member, by presenting it to 7-Zip as the only stored member of a zip.

    Args:
        data: The encryption header and the encrypted bytes.
        check_byte: The expected plaintext of the encryption header's last byte.
        password: The password to try.

    Returns:
        The compressed bytes. A wrong password gives none or, once in 256 times, incorrect ones.
    """
    if not _ENCRYPTION_HEADER_SIZE <= len(data) < 1 << 31:
        return b""
    plaintext_size = len(data) - _ENCRYPTION_HEADER_SIZE
    # The version, the encryption flag, the CRC, both sizes, and the lengths of name and extra.
    fields = struct.pack("<HH6xIIIHH", 20, 1, check_byte << 24, len(data), plaintext_size, 1, 0)
    local_header = b"PK\3\4%ba" % fields
    central_header = b"PK\1\2\x14\0%b%ba" % (fields, bytes(14))
    directory_offset = len(local_header) + len(data)
    end_record = struct.pack("<4s4xHHII2x", b"PK\5\6", 1, 1, len(central_header), directory_offset)
    source = MemorySource(b"".join([local_header, data, central_header, end_record]))
    archive = ArchiveHandler("zip")
    chunks: list[bytes] = []
    if archive.open(source, password):
        archive.extract([0], ForwardingSink(chunks.append))  # the CRC is expected to mismatch
    return b"".join(chunks)
