"""Offline verification of Authenticode signatures.

The format is that of Microsoft's "Windows Authenticode Portable Executable Signature Format".
This module imports no ASN.1 or cryptography library, so an unsigned file costs nothing.
"""

from collections.abc import Buffer
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from malsight.parsers.pe.headers import PEHeaders

if TYPE_CHECKING:
    from datetime import datetime

    from malsight.parsers.pe.authenticode.certificates import Certificate
    from malsight.parsers.pe.authenticode.roots import TrustStore
    from malsight.parsers.pe.authenticode.signatures import Signature
    from malsight.parsers.pe.authenticode.table import CertificateTable

type SignatureStatus = Literal["valid", "expired", "untrusted", "invalid", "unreadable", "unsigned"]


class Authenticode:
    """The embedded signatures of one PE file. Each check runs on first use, and only once."""

    def __init__(self, data: Buffer, headers: PEHeaders) -> None:
        """Initialize the checks.

        Args:
            data: The whole file.
            headers: The headers of `data`.
        """
        self._data = memoryview(data)
        self._headers = headers
        offset, size = headers.directories["certificate"]
        self.table_span = range(offset, offset + size) if offset and size else range(0)
        """The declared file offsets of the certificate table, which no signature covers."""

    @property
    def is_invalid(self) -> bool:
        """Whether there is a readable signature, and none matches the file."""
        return bool(self._signatures) and not self._intact_signatures

    @property
    def hidden_byte_count(self) -> int:
        """The number of non-zero bytes in the certificate table that belong to no signature."""
        return self._table.hidden_byte_count if self._table else 0

    def remove_signatures(self) -> bytes:
        """Return the file without its certificate table, unless that holds more than signatures."""
        if not self._signatures or self.hidden_byte_count:
            return bytes(self._data)
        return b"".join((self._data[: self.table_span.start], self._data[self.table_span.stop :]))

    def is_trusted(self, trust_store: TrustStore) -> bool:
        """Return whether the status is `valid` or `expired`, which does not depend on the date.

        Args:
            trust_store: The trusted roots.
        """
        return any(signature.is_trusted(trust_store) for signature in self._intact_signatures)

    def get_status(self, trust_store: TrustStore, now: datetime) -> SignatureStatus:
        """Return the status of the best signature.

        Args:
            trust_store: The trusted roots.
            now: The time of verification, with a time zone.
        """
        if not self.table_span:
            return "unsigned"
        if not self._signatures:
            return "unreadable"
        if self.is_invalid:
            return "invalid"
        if not self.is_trusted(trust_store):
            return "untrusted"
        return "valid" if self.get_valid_signers(trust_store, now) else "expired"

    def get_valid_signers(self, trust_store: TrustStore, now: datetime) -> list[Certificate]:
        """Return the signer's certificate of each `valid` signature.

        Args:
            trust_store: The trusted roots.
            now: The time of verification, with a time zone.
        """
        return [
            signature.signer.certificate
            for signature in self._intact_signatures
            if signature.is_valid(trust_store, now)
        ]

    def get_best_signer(self, trust_store: TrustStore, now: datetime) -> Certificate | None:
        """Return the certificate of the signature that decides the status.

        Unless that status is `valid` or `expired`, the certificate's names are unverified.

        Args:
            trust_store: The trusted roots.
            now: The time of verification, with a time zone.

        Returns:
            The certificate, or None if the file has no readable signature.
        """
        if valid_signers := self.get_valid_signers(trust_store, now):
            return valid_signers[0]
        intact = self._intact_signatures
        trusted = [signature for signature in intact if signature.is_trusted(trust_store)]
        candidates = trusted or intact or self._signatures
        return candidates[0].signer.certificate if candidates else None

    @cached_property
    def _table(self) -> CertificateTable | None:
        if not self.table_span:
            return None
        from malsight.parsers.pe.authenticode.table import CertificateTable

        return CertificateTable(self._data, self._headers, self.table_span)

    @property
    def _signatures(self) -> list[Signature]:
        return self._table.signatures if self._table else []

    @cached_property
    def _intact_signatures(self) -> list[Signature]:
        if self._table is None:
            return []
        return list(filter(self._table.is_intact, self._table.signatures))
