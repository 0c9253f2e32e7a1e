"""One Authenticode signature, with its timestamps and nested signatures."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice

from asn1crypto import algos, cms, core

from malsight.parsers.pe.authenticode.der import ASN1_ERRORS, get_contents, split_elements
from malsight.parsers.pe.authenticode.roots import CODE_SIGNING, TIMESTAMPING, TrustStore
from malsight.parsers.pe.authenticode.signers import (
    SignerInfo,
    get_hash_name,
    parse_certificates,
)

_INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
_NESTED_SIGNATURE = "1.3.6.1.4.1.311.2.4.1"
_COUNTERSIGNATURE = "1.2.840.113549.1.9.6"
_RFC_3161_TIMESTAMP = "1.3.6.1.4.1.311.3.3.1"
_TIMESTAMP_INFO = "1.2.840.113549.1.9.16.1.4"
_SIGNING_TIME = "1.2.840.113549.1.9.5"
_LIFETIME_SIGNING = "1.3.6.1.4.1.311.10.3.13"  # such a signature expires with its certificate


class Signature:
    """A SignedData structure whose content states the digest of a file.

    Attributes:
        signer: Its one signer.
        hash_name: The algorithm of `file_digest`.
        file_digest: The digest that the file must have.
    """

    def __init__(self, der: bytes) -> None:
        """Parse a signature.

        Args:
            der: The encoded ContentInfo.

        Raises:
            ValueError: If it is malformed. The other `ASN1_ERRORS` can occur too.
        """
        self.signer, self._content = _parse_signed_data(der, _INDIRECT_DATA)
        _, encoded_digest = islice(split_elements(self._content), 2)
        digest_info = algos.DigestInfo.load(encoded_digest)
        self.hash_name = get_hash_name(digest_info["digest_algorithm"])
        self.file_digest: bytes = digest_info["digest"].native

    def verify_signer(self) -> bool:
        """Return whether the signer's signature covers `file_digest`."""
        return self.signer.verify_content(self._content)

    def get_nested_signatures(self) -> list[bytes]:
        """Return the encoding of each signature that is nested directly in this one."""
        return self.signer.get_attribute_values(_NESTED_SIGNATURE, signed=False)

    def is_trusted(self, trust_store: TrustStore) -> bool:
        """Return whether the signer chains to a root for code signing, whatever the dates."""
        return _has_chain(self.signer, trust_store, CODE_SIGNING, None)

    def is_valid(self, trust_store: TrustStore, now: datetime) -> bool:
        """Return whether that chain holds at `now`, or at the time of a verified timestamp."""
        if not self.is_trusted(trust_store):
            return False
        if _has_chain(self.signer, trust_store, CODE_SIGNING, now):
            return True
        if _LIFETIME_SIGNING in (self.signer.certificate.purposes or ()):
            return False
        return any(
            _has_chain(self.signer, trust_store, CODE_SIGNING, time)
            for authority, time in self._iter_timestamps()
            if _has_chain(authority, trust_store, TIMESTAMPING, time)
        )

    def _iter_timestamps(self) -> Iterator[tuple[SignerInfo, datetime]]:
        """Yield the authority and time of each timestamp that covers this signature."""
        parsers = {
            _COUNTERSIGNATURE: self._verify_countersignature,
            _RFC_3161_TIMESTAMP: self._verify_timestamp_token,
        }
        for oid, verify_timestamp in parsers.items():
            for der in self.signer.get_attribute_values(oid, signed=False):
                with suppress(*ASN1_ERRORS):  # a damaged timestamp counts as absent
                    yield verify_timestamp(der)

    def _verify_countersignature(self, der: bytes) -> tuple[SignerInfo, datetime]:
        authority = SignerInfo(cms.SignerInfo.load(der), self.signer.certificates)
        if not authority.verify_content(self.signer.signature):
            raise ValueError("the countersignature does not cover the signature")
        (encoded_time,) = authority.get_attribute_values(_SIGNING_TIME, signed=True)
        return authority, cms.Time.load(encoded_time).native

    def _verify_timestamp_token(self, der: bytes) -> tuple[SignerInfo, datetime]:
        authority, content = _parse_signed_data(der, _TIMESTAMP_INFO)
        _, _, encoded_imprint, _, encoded_time = islice(split_elements(get_contents(content)), 5)
        imprint = algos.DigestInfo.load(encoded_imprint)
        hash_name = get_hash_name(imprint["digest_algorithm"])
        digest = hashlib.new(hash_name, self.signer.signature, usedforsecurity=False).digest()
        if imprint["digest"].native != digest or not authority.verify_content(content):
            raise ValueError("the timestamp token does not cover the signature")
        return authority, core.GeneralizedTime.load(encoded_time).native


def _has_chain(
    signer: SignerInfo, trust_store: TrustStore, purpose: str, time: datetime | None
) -> bool:
    try:
        return trust_store.has_chain(signer.certificate, signer.certificates, purpose, time)
    except ASN1_ERRORS:  # a malformed date
        return False


def _parse_signed_data(der: bytes, content_type: str) -> tuple[SignerInfo, bytes]:
    """Return the signer of a ContentInfo, and the bytes of its content that are signed."""
    content_info = cms.ContentInfo.load(der)
    if content_info["content_type"].native != "signed_data":
        raise ValueError("the content type is not SignedData")
    signed_data = content_info["content"]
    # Authenticode embeds its content directly, and CMS inside an OCTET STRING.
    _, _, encapsulated = islice(split_elements(signed_data.contents), 3)
    encoded_type, tagged_content = split_elements(get_contents(encapsulated))
    if core.ObjectIdentifier.load(encoded_type).dotted != content_type:
        raise ValueError(f"the signed content's type is not {content_type}")
    signer = SignerInfo(signed_data["signer_infos"][0], parse_certificates(signed_data))
    return signer, get_contents(get_contents(tagged_content))
