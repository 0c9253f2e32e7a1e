"""The certificate table of a PE file, and the digest of the bytes that its signatures cover."""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import suppress

from asn1crypto import parser

from malsight.parsers.pe.authenticode.der import ASN1_ERRORS
from malsight.parsers.pe.authenticode.signatures import Signature
from malsight.parsers.pe.headers import PEHeaders

_ENTRY_HEADER = struct.Struct("<IHH")  # WIN_CERTIFICATE: length, revision and type
_ENTRY_ALIGNMENT = 8
_PKCS_SIGNED_DATA = 2
_MAX_SIGNATURES = 16


class CertificateTable:
    """The signatures in a certificate table.

    Attributes:
        signatures: The readable ones, nested ones included.
        hidden_byte_count: The number of non-zero bytes in the table outside its ASN.1 structures.
    """

    def __init__(self, data: memoryview, headers: PEHeaders, span: range) -> None:
        """Parse the table.

        Args:
            data: The whole file.
            headers: The headers of `data`.
            span: The declared file offsets of the table.
        """
        self._data = data
        self._headers = headers
        self._span = span
        self._digests: dict[str, bytes] = {}
        self.signatures: list[Signature] = []
        self.hidden_byte_count = 0
        # A collection that strips trailing zeros removes at most the table's padding.
        if span.stop - len(data) >= _ENTRY_ALIGNMENT:
            return
        table = bytes(data[span.start : span.stop])
        self.hidden_byte_count = _count_nonzero_bytes(table)
        pending = []
        for entry_header, der in _iter_entries(table):
            self.hidden_byte_count -= _count_nonzero_bytes(entry_header + der)
            pending.append(der)
        self._parse_signatures(pending)

    def is_intact(self, signature: Signature) -> bool:
        """Return whether the digest and the signer's signature of `signature` match the file."""
        if signature.hash_name not in self._digests:
            self._digests[signature.hash_name] = self._compute_digest(signature.hash_name)
        digest = self._digests[signature.hash_name]
        return signature.file_digest == digest and signature.verify_signer()

    def _parse_signatures(self, pending: list[bytes]) -> None:
        for _ in range(_MAX_SIGNATURES):
            if not pending:
                break
            with suppress(*ASN1_ERRORS):  # a damaged signature counts as absent
                signature = Signature(pending.pop(0))
                self.signatures.append(signature)
                pending.extend(signature.get_nested_signatures())

    def _compute_digest(self, hash_name: str) -> bytes:
        """Hash all but the checksum, the table's directory entry, the table and zeros after it."""
        digest = hashlib.new(hash_name, usedforsecurity=False)
        offset = 0
        for field in ("checksum", "certificate"):
            field_span = self._headers.spans[field]
            digest.update(self._data[offset : field_span.start])
            offset = field_span.stop
        digest.update(self._data[offset : self._span.start])
        trailer = bytes(self._data[self._span.stop :])
        if _count_nonzero_bytes(trailer):
            digest.update(trailer)
        return digest.digest()


def _iter_entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the header and the ASN.1 structure of each entry that holds a signature."""
    offset = 0
    for _ in range(_MAX_SIGNATURES):
        start = offset + _ENTRY_HEADER.size
        if start > len(table):
            return
        length, _, entry_type = _ENTRY_HEADER.unpack_from(table, offset)
        if length <= _ENTRY_HEADER.size:
            return
        if entry_type == _PKCS_SIGNED_DATA:
            # Some signers leave the header out of `length`, so the structure states its own.
            with suppress(*ASN1_ERRORS):
                yield table[offset:start], table[start : start + parser.peek(table[start:])]
        offset += length + -length % _ENTRY_ALIGNMENT


def _count_nonzero_bytes(data: bytes) -> int:
    return len(data) - data.count(0)
