"""The signer of a PKCS #7 SignedData structure (RFC 2315, section 9)."""

import hashlib
from contextlib import suppress
from itertools import islice
from typing import Any

from asn1crypto import cms, parser

from malsight.parsers.pe.authenticode.certificates import (
    HASH_ALGORITHMS,
    Certificate,
    load_public_key,
    parse_certificate,
    verify_signature,
)
from malsight.parsers.pe.authenticode.der import ASN1_ERRORS, get_contents, split_elements

_MESSAGE_DIGEST = "1.2.840.113549.1.9.4"
_MAX_CERTIFICATES = 32
_MAX_ATTRIBUTES = 32
_SET_TAG = 17


def get_hash_name(algorithm: Any) -> str:
    """Return the key of `HASH_ALGORITHMS` for an AlgorithmIdentifier.

    Some signers state a signature algorithm, such as sha1WithRSA, where a digest's belongs.

    Raises:
        ValueError: If the algorithm is unsupported.
    """
    name: str = algorithm["algorithm"].native
    if name not in HASH_ALGORITHMS:
        name = cms.SignedDigestAlgorithm({"algorithm": algorithm["algorithm"].dotted}).hash_algo
    if name not in HASH_ALGORITHMS:
        raise ValueError(f"unsupported digest algorithm {name}")
    return name


def parse_certificates(signed_data: Any) -> tuple[Certificate, ...]:
    """Return the well-formed X.509 certificates of a SignedData structure."""
    certificates = []
    for der in islice(split_elements(signed_data["certificates"].contents), _MAX_CERTIFICATES):
        with suppress(*ASN1_ERRORS):  # attribute certificates, which timestamps carry, fail too
            certificates.append(parse_certificate(der))
    return tuple(certificates)


class SignerInfo:
    """A SignerInfo, with the certificate that it names.

    Attributes:
        certificate: The signer's certificate.
        certificates: All certificates that came with it.
        signature: The signature's value.
    """

    def __init__(self, signer_info: Any, certificates: tuple[Certificate, ...]) -> None:
        """Find the signer's certificate.

        Args:
            signer_info: An `asn1crypto.cms.SignerInfo`.
            certificates: The certificates of the enclosing SignedData.

        Raises:
            ValueError: If the certificate is missing, or its key or the digest is unsupported.
                The other `ASN1_ERRORS` can occur too.
        """
        self._info = signer_info
        self._hash_name = get_hash_name(signer_info["digest_algorithm"])
        self.certificates = certificates
        self.signature: bytes = signer_info["signature"].native
        _, identifier = islice(split_elements(signer_info.contents), 2)
        issuer, serial_number = split_elements(get_contents(identifier))
        for certificate in certificates:
            if certificate.serial_number == serial_number and certificate.issuer == issuer:
                load_public_key(certificate.public_key)
                self.certificate = certificate
                return
        raise ValueError("the signer's certificate is missing")

    def verify_content(self, content: bytes) -> bool:
        """Return whether the signature covers `content`."""
        try:
            return verify_signature(
                self.certificate.public_key,
                self.signature,
                self._get_signed_bytes(content),
                self._info["signature_algorithm"],
                self._hash_name,
            )
        except ASN1_ERRORS:
            return False

    def get_attribute_values(self, oid: str, *, signed: bool) -> list[bytes]:
        """Return the encoded values of an attribute, up to the first malformed one.

        Args:
            oid: The attribute's type.
            signed: Whether to search the signed attributes, or else the unsigned ones.
        """
        encoded_oid = cms.CMSAttributeType(oid).dump()
        values: list[bytes] = []
        with suppress(*ASN1_ERRORS):
            attributes = self._info["signed_attrs" if signed else "unsigned_attrs"].contents
            for attribute in islice(split_elements(attributes), _MAX_ATTRIBUTES):
                attribute_type, value_set = islice(split_elements(get_contents(attribute)), 2)
                if attribute_type == encoded_oid:
                    values.extend(islice(split_elements(get_contents(value_set)), _MAX_ATTRIBUTES))
        return values

    def _get_signed_bytes(self, content: bytes) -> bytes:
        """Return the signed attributes, if they hold the digest of `content`, or else raise."""
        attributes = self._info["signed_attrs"]
        if not attributes.contents:
            return content
        (encoded_digest,) = self.get_attribute_values(_MESSAGE_DIGEST, signed=True)
        digest = hashlib.new(self._hash_name, content, usedforsecurity=False).digest()
        if get_contents(encoded_digest) != digest:
            raise ValueError("the message digest differs from that of the content")
        return bytes(parser.emit(0, 1, _SET_TAG, attributes.contents))
