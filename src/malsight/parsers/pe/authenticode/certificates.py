"""X.509 certificates, and the verification of a signature with a public key."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from asn1crypto import algos, keys, x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.serialization import load_der_public_key

from malsight.parsers.pe.authenticode.der import ASN1_ERRORS, get_contents, split_elements

HASH_ALGORITHMS: dict[str, hashes.HashAlgorithm] = {
    "md5": hashes.MD5(),
    "sha1": hashes.SHA1(),
    "sha256": hashes.SHA256(),
    "sha384": hashes.SHA384(),
    "sha512": hashes.SHA512(),
}

_CACHE_SIZE = 1024
_VERSION_TAG = b"\xa0"


@dataclass(frozen=True, eq=False)
class Certificate:
    """A parsed certificate. Its names are available at once, and the rest on first use.

    Attributes:
        subject: The DER encoding of the subject's name.
        issuer: The DER encoding of the issuer's name.
        serial_number: The encoded serial number, which identifies it together with `issuer`.
        public_key: The DER encoding of its SubjectPublicKeyInfo.
        signed_bytes: The TBSCertificate, which its issuer signed.
    """

    subject: bytes
    issuer: bytes
    serial_number: bytes
    public_key: bytes
    signed_bytes: bytes
    _parsed: Any

    @cached_property
    def common_name(self) -> str:
        """The subject's common name or, if it has none, its whole name; empty if malformed."""
        return _format_name(self.subject)

    @cached_property
    def issuer_name(self) -> str:
        """The issuer's name, in the form of `common_name`."""
        return _format_name(self.issuer)

    @cached_property
    def is_authority(self) -> bool:
        """Whether it may issue certificates."""
        key_usage = self._parsed.key_usage_value
        if key_usage is not None and "key_cert_sign" not in key_usage.native:
            return False
        return bool(self._parsed.ca)

    @cached_property
    def max_path_length(self) -> int | None:
        """The maximum number of authorities below this one, or None if there is no limit."""
        limit: int | None = self._parsed.max_path_length
        return limit

    @cached_property
    def purposes(self) -> frozenset[str] | None:
        """The OIDs of its extended key usage, or None if it has no such extension."""
        usage = self._parsed.extended_key_usage_value
        if usage is None:
            return None
        return frozenset(purpose.dotted for purpose in usage)

    def is_current(self, time: datetime) -> bool:
        """Return whether `time` lies in its validity period."""
        return bool(self._parsed.not_valid_before <= time <= self._parsed.not_valid_after)


@lru_cache(_CACHE_SIZE)
def parse_certificate(der: bytes) -> Certificate:
    """Parse a certificate. Equal bytes return the same object, which the other caches rely on.

    Args:
        der: The encoded certificate.

    Raises:
        ValueError: If it is malformed. The other `ASN1_ERRORS` can occur too.
    """
    parsed = x509.Certificate.load(der)
    (signed_bytes,) = islice(split_elements(parsed.contents), 1)
    fields = list(islice(split_elements(get_contents(signed_bytes)), 7))
    if fields[0].startswith(_VERSION_TAG):
        del fields[0]
    serial_number, _, issuer, _, subject, public_key = fields[:6]
    return Certificate(subject, issuer, serial_number, public_key, signed_bytes, parsed)


@lru_cache(_CACHE_SIZE)
def is_issued_by(certificate: Certificate, public_key: bytes) -> bool:
    """Return whether `public_key`, a SubjectPublicKeyInfo, verifies `certificate`."""
    parsed = certificate._parsed
    signed_bytes = certificate.signed_bytes
    algorithm = parsed["signature_algorithm"]
    return verify_signature(public_key, parsed.signature, signed_bytes, algorithm, parsed.hash_algo)


def verify_signature(
    public_key: bytes, signature: bytes, message: bytes, algorithm: Any, hash_name: str
) -> bool:
    """Return whether `signature` signs `message`.

    Args:
        public_key: A SubjectPublicKeyInfo with an RSA or ECDSA key.
        signature: The signature's value.
        message: The signed bytes.
        algorithm: The signature's `asn1crypto.algos.SignedDigestAlgorithm`.
        hash_name: A key of `HASH_ALGORITHMS`.

    Raises:
        ValueError: If the key is malformed or of an unsupported kind.
        KeyError: If `hash_name` is unsupported.
    """
    key = load_public_key(public_key)
    hash_algorithm = HASH_ALGORITHMS[hash_name]
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, message, ec.ECDSA(hash_algorithm))
        elif algorithm["algorithm"].native == "rsassa_pss":
            scheme = padding.PSS(padding.MGF1(hash_algorithm), padding.PSS.AUTO)
            key.verify(signature, message, scheme, hash_algorithm)
        else:
            return _verify_pkcs1(key, signature, message, hash_name)
    except InvalidSignature:
        return False
    return True


def _verify_pkcs1(key: rsa.RSAPublicKey, signature: bytes, message: bytes, hash_name: str) -> bool:
    """Accept a DigestInfo with or without its NULL parameter, or a bare digest.

    VeriSign's timestamp service signed bare digests, and Windows accepts them.
    """
    try:
        recovered = key.recover_data_from_signature(signature, padding.PKCS1v15(), None)
    except ValueError:
        return False
    digest = hashlib.new(hash_name, message, usedforsecurity=False).digest()
    return recovered.endswith(digest) and recovered[: -len(digest)] in _get_prefixes(hash_name)


@lru_cache
def _get_prefixes(hash_name: str) -> tuple[bytes, ...]:
    """Return the encodings that may precede a digest in a PKCS #1 v1.5 signature."""
    size = HASH_ALGORITHMS[hash_name].digest_size
    oid = algos.DigestAlgorithmId(hash_name).dump()
    prefixes = [b""]
    for identifier in (oid, oid + b"\x05\x00"):
        body = bytes([0x30, len(identifier)]) + identifier + bytes([0x04, size])
        prefixes.append(bytes([0x30, len(body) + size]) + body)
    return tuple(prefixes)


@lru_cache(_CACHE_SIZE)
def load_public_key(der: bytes) -> rsa.RSAPublicKey | ec.EllipticCurvePublicKey:
    """Parse a SubjectPublicKeyInfo.

    Raises:
        ValueError: If it is malformed, or neither an RSA nor an ECDSA key.
    """
    algorithm = keys.PublicKeyInfo.load(der).algorithm
    if algorithm in ("rsa", "rsassa_pss", "ec"):
        with suppress(UnsupportedAlgorithm):
            key = load_der_public_key(der)
            if isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey):
                return key
    raise ValueError(f"unsupported {algorithm} key")


def _format_name(der: bytes) -> str:
    try:
        name = x509.Name.load(der)
        common_name = name.native.get("common_name")
        if isinstance(common_name, list):
            return str(common_name[-1])
        return str(common_name or name.human_friendly)
    except ASN1_ERRORS:
        return ""
