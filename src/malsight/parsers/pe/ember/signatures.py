"""EMBER2024's summary of a file's Authenticode signatures. Nothing here verifies a signature.

The publisher reads them with signify 0.7.1, so a structure that signify rejects is a parse error.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from asn1crypto import algos, cms, core, tsp, x509

from malsight.parsers.pe.ember.schema import EmberSignatures

_INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
_PE_IMAGE_DATA = "1.3.6.1.4.1.311.2.1.15"
_STATEMENT_TYPE = "1.3.6.1.4.1.311.2.1.11"
_OPUS_INFO = "1.3.6.1.4.1.311.2.1.12"
_NESTED_SIGNATURE = "1.3.6.1.4.1.311.2.4.1"
_TIMESTAMP_TOKEN = "1.3.6.1.4.1.311.3.3.1"
_TIMESTAMP_INFO = "1.2.840.113549.1.9.16.1.4"
_CONTENT_TYPE = "1.2.840.113549.1.9.3"
_MESSAGE_DIGEST = "1.2.840.113549.1.9.4"
_SIGNING_TIME = "1.2.840.113549.1.9.5"
_COUNTERSIGNATURE = "1.2.840.113549.1.9.6"
_HASH_NAMES = ("md5", "sha1", "sha256", "sha384", "sha512")
_PARSE_ERRORS = (
    ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError,
)  # fmt: skip
_MAX_CACHED_CERTIFICATE_SIZE = 1 << 13

type _Attributes = dict[str, list[Any]]


class _SpcString(core.Choice):  # type: ignore[misc]
    _alternatives: ClassVar = [
        ("unicode", core.BMPString, {"implicit": 0}),
        ("ascii", core.IA5String, {"implicit": 1}),
    ]


class _SpcSerializedObject(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [("class_id", core.OctetString), ("data", core.OctetString)]


class _SpcLink(core.Choice):  # type: ignore[misc]
    _alternatives: ClassVar = [
        ("url", core.IA5String, {"implicit": 0}),
        ("moniker", _SpcSerializedObject, {"implicit": 1}),
        ("file", _SpcString, {"explicit": 2}),
    ]


class _SpcOpusInfo(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [
        ("program_name", _SpcString, {"explicit": 0, "optional": True}),
        ("more_info", _SpcLink, {"explicit": 1, "optional": True}),
        ("publisher", _SpcLink, {"explicit": 2, "optional": True}),
    ]


class _SpcImageData(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [
        ("flags", core.BitString, {"optional": True}),
        ("file", _SpcLink, {"explicit": 0, "optional": True}),
    ]


class _SpcImageAttribute(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [("type", core.ObjectIdentifier), ("value", _SpcImageData)]


class _SpcIndirectData(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [("data", _SpcImageAttribute), ("digest", algos.DigestInfo)]


class _SpcStatementTypes(core.SequenceOf):  # type: ignore[misc]
    _child_spec = core.ObjectIdentifier


class _SignatureSummary(NamedTuple):
    has_program_name: bool
    signing_time: datetime | None
    self_issued_flags: list[bool | None]  # one for each certificate


def summarize_signatures(envelopes: Iterator[bytes], link_time: int) -> EmberSignatures:
    """Summarize a certificate table, up to the first signature that cannot be parsed.

    Args:
        envelopes: The PKCS #7 structure in each of its entries.
        link_time: The COFF header's TimeDateStamp.

    Returns:
        The `authenticode` field of a record.
    """
    summary = EmberSignatures()
    try:
        for envelope in envelopes:
            for signature in _parse_signature(cms.ContentInfo.load(envelope)):
                _add_signature(summary, signature, link_time)
    except _PARSE_ERRORS:
        summary.parse_error = 1
    return summary


def _add_signature(summary: EmberSignatures, signature: _SignatureSummary, link_time: int) -> None:
    summary.num_certs += 1
    summary.chain_max_depth = max(summary.chain_max_depth, len(signature.self_issued_flags))
    if not signature.has_program_name:
        summary.empty_program_name = 1
    if signature.signing_time is None:
        summary.no_countersigner = 1
    else:
        seconds = signature.signing_time.timestamp()
        summary.latest_signing_time = max(summary.latest_signing_time, seconds)
        summary.signing_time_diff = seconds - link_time
    for is_self_issued in signature.self_issued_flags[:-1]:  # EMBER2024 skips the last
        _require_valid(is_self_issued is not None)
        if is_self_issued:
            summary.self_signed = 1


def _parse_signature(envelope: Any) -> list[_SignatureSummary]:
    """Return a signature, followed by those that are nested in it."""
    signed_data = _get_signed_data(envelope, _INDIRECT_DATA)
    content = _SpcIndirectData.load(_get_content_encoding(signed_data)).native
    _require_valid(content["data"]["type"] == _PE_IMAGE_DATA and not signed_data["crls"])
    _check_hash_algorithm(content["digest"]["digest_algorithm"])
    signed, unsigned = _parse_signer(_get_only_item(signed_data["signer_infos"]), _INDIRECT_DATA)
    if _STATEMENT_TYPE in signed:
        _check_encodings(_SpcStatementTypes.load(_get_only_item(signed[_STATEMENT_TYPE]).dump()))
    program_name = None
    if _OPUS_INFO in signed:
        opus_info = _SpcOpusInfo.load(_get_only_item(signed[_OPUS_INFO]).dump())
        program_name = opus_info.native["program_name"]
    signatures = [
        _SignatureSummary(
            program_name is not None, _find_signing_time(unsigned), _parse_certificates(signed_data)
        )
    ]
    for nested_envelope in unsigned.get(_NESTED_SIGNATURE, ()):
        signatures += _parse_signature(nested_envelope)
    return signatures


def _find_signing_time(unsigned: _Attributes) -> datetime | None:
    """Return the time in a countersignature or in an RFC 3161 timestamp."""
    if _COUNTERSIGNATURE in unsigned:
        _require_valid(_TIMESTAMP_TOKEN not in unsigned)
        signed, _ = _parse_signer(_get_only_item(unsigned[_COUNTERSIGNATURE]), None)
        signing_time: datetime = signed[_SIGNING_TIME][0].native
        return signing_time
    if _TIMESTAMP_TOKEN not in unsigned:
        return None
    signed_data = _get_signed_data(_get_only_item(unsigned[_TIMESTAMP_TOKEN]), _TIMESTAMP_INFO)
    _parse_certificates(signed_data)
    _parse_signer(_get_only_item(signed_data["signer_infos"]), _TIMESTAMP_INFO)
    timestamp = tsp.TSTInfo.load(_get_content_encoding(signed_data))
    _require_valid(timestamp["version"].native == "v1")
    _check_hash_algorithm(timestamp["message_imprint"]["hash_algorithm"].native)
    _check_encodings(timestamp["policy"], timestamp["serial_number"], timestamp["accuracy"])
    generation_time: datetime = timestamp["gen_time"].native
    return generation_time


def _get_signed_data(envelope: Any, content_type: str) -> Any:
    _require_valid(envelope["content_type"].native == "signed_data")
    signed_data = envelope["content"]
    _check_hash_algorithm(_get_only_item(signed_data["digest_algorithms"]).native)
    _require_valid(signed_data["encap_content_info"]["content_type"].dotted == content_type)
    return signed_data


def _get_content_encoding(signed_data: Any) -> bytes:
    """Return the signed content, which CMS wraps in an OCTET STRING and PKCS #7 does not."""
    content = signed_data["encap_content_info"]["content"]
    if isinstance(content, core.ParsableOctetString):
        return bytes(content)
    if isinstance(content, core.Any):
        return bytes(content.parsed.untag().dump())
    return bytes(content.untag().dump())


def _parse_signer(signer: Any, content_type: str | None) -> tuple[_Attributes, _Attributes]:
    """Return a SignerInfo's signed and unsigned attributes by OID."""
    _require_valid(signer["sid"].name == "issuer_and_serial_number")
    _check_hash_algorithm(signer["digest_algorithm"].native)
    _require_valid(signer["sid"].chosen["issuer"] is not None)
    signed = _index_attributes(signer["signed_attrs"])
    _check_encodings(
        signer["sid"].chosen["serial_number"],
        signer["signature_algorithm"]["algorithm"],
        signer["signature"],
        _get_only_item(signed[_MESSAGE_DIGEST]),
    )
    declared_type = _get_only_item(signed[_CONTENT_TYPE]).dotted
    _require_valid(content_type in (None, declared_type))
    if _SIGNING_TIME in signed:
        _require_valid(_get_only_item(signed[_SIGNING_TIME]).native)
    return signed, _index_attributes(signer["unsigned_attrs"])


def _index_attributes(attributes: Any) -> _Attributes:
    return {attribute["type"].dotted: list(attribute["values"]) for attribute in attributes}


def _parse_certificates(signed_data: Any) -> list[bool | None]:
    """Return whether each X.509 certificate is its own issuer."""
    flags = []
    for choice in signed_data["certificates"]:
        if choice.name != "certificate":
            continue
        contents = choice.chosen.contents
        is_small = len(contents) <= _MAX_CACHED_CERTIFICATE_SIZE
        parse = _is_self_issued if is_small else _is_self_issued.__wrapped__
        flags.append(parse(contents))
    return flags


@lru_cache(1024)
def _is_self_issued(contents: bytes) -> bool | None:
    """Parse a certificate, and compare its two names. Return None if a name is malformed."""
    certificate = x509.Certificate(contents=contents)
    body = certificate["tbs_certificate"]
    _check_encodings(
        certificate["signature_algorithm"],
        certificate["signature_value"],
        body["subject_public_key_info"]["algorithm"],
        *(body[field] for field in ("version", "serial_number", "validity", "extensions")),
    )
    body["subject_public_key_info"]["public_key"].dump()  # parses only its tag and length
    issuer = body["issuer"]
    subject = body["subject"]
    try:
        return _list_name_components(issuer) == _list_name_components(subject)
    except _PARSE_ERRORS:
        return None


def _list_name_components(name: Any) -> list[tuple[str, Any]]:
    """Return the first attribute of each part of a name, which is all that signify compares."""
    return [(part[0]["type"].dotted, part[0]["value"].native) for part in name.chosen]


def _check_encodings(*values: Any) -> None:
    """Raise asn1crypto's error for a malformed value, which it parses only on use."""
    for value in values:
        _ = value.native


def _check_hash_algorithm(algorithm: dict[str, Any]) -> None:
    _require_valid(algorithm["algorithm"] in _HASH_NAMES and not algorithm["parameters"])


def _get_only_item(items: Any) -> Any:
    (item,) = items
    return item


def _require_valid(condition: object) -> None:
    if not condition:
        raise ValueError("the structure is not an Authenticode signature")
