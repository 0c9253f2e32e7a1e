"""Builds certificate authorities, and signs programs with osslsigncode."""

import hashlib
import shutil
import struct
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest
from asn1crypto import cms, tsp
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from malsight.parsers.pe.authenticode.roots import (
    CODE_SIGNING,
    TIMESTAMPING,
    TrustedRoot,
    TrustStore,
)
from malsight.parsers.pe.headers import parse_pe_headers

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER


class Credential(NamedTuple):
    key: object
    chain: list
    """Its own certificate, and then its issuers'."""


def get_date(year):
    return datetime(year, 1, 1, tzinfo=UTC)


def issue_credential(
    name, issuer=None, purpose=None, *, is_authority=False, years=(2000, 2100), use_ecdsa=False
):
    """Create a key and its certificate, which is self-signed if there is no `issuer`."""
    key = (
        ec.generate_private_key(ec.SECP256R1())
        if use_ecdsa
        else rsa.generate_private_key(65537, 2048)
    )
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer_name=issuer.chain[0].subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=get_date(years[0]),
        not_valid_after=get_date(years[1]),
    ).add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    if purpose:
        usage = x509.ExtendedKeyUsage([x509.ObjectIdentifier(purpose)])
        builder = builder.add_extension(usage, critical=True)
    certificate = builder.sign(issuer.key if issuer else key, hashes.SHA256())
    return Credential(key, [certificate, *(issuer.chain if issuer else [])])


def build_trust_store(root, purposes=(CODE_SIGNING, TIMESTAMPING)):
    key_format = serialization.PublicFormat.SubjectPublicKeyInfo
    public_key = root.key.public_key().public_bytes(DER, key_format)
    return TrustStore([TrustedRoot(root.chain[0].subject.public_bytes(), public_key, purposes)])


def sign_program(program, signer, *options):
    """Sign `program`. `options` are passed to osslsigncode."""
    if not shutil.which("osslsigncode"):
        pytest.skip("needs osslsigncode")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "input").write_bytes(program)
        _write_credential(Path(directory, "signer"), signer)
        command = ["osslsigncode", "sign", "-certs", "signer.crt", "-key", "signer.key", *options]
        command += ["-in", "input", "-out", "output"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        return Path(directory, "output").read_bytes()


def get_signature(program):
    """Return the first entry of the certificate table, with its padding."""
    return program[parse_pe_headers(memoryview(program)).directories["certificate"].address + 8 :]


def replace_signature(program, content):
    """Return `program` with `content` as the only entry of its certificate table."""
    headers = parse_pe_headers(memoryview(program))
    offset = headers.directories["certificate"].address or len(program)
    content += bytes(-len(content) % 8)
    result = bytearray(program[:offset] + struct.pack("<IHH", 8 + len(content), 0x200, 2) + content)
    struct.pack_into("<II", result, headers.spans["certificate"].start, offset, 8 + len(content))
    return bytes(result)


def add_countersignature(program, authority, year, signed_value=None):
    """Add a PKCS #9 timestamp over `signed_value`, which defaults to the program's signature."""
    content_info = cms.ContentInfo.load(get_signature(program))
    signed_data = content_info["content"]
    signer_info = signed_data["signer_infos"][0]
    content = signed_value or signer_info["signature"].native
    countersignature = _build_signer_info(authority, content, year)
    signer_info["unsigned_attrs"] = [{"type": "counter_signature", "values": [countersignature]}]
    signed_data["certificates"].append(_convert_certificate(authority))
    return replace_signature(program, content_info.dump())


def add_timestamp_token(program, authority, year):
    """Add an RFC 3161 timestamp. Debian's osslsigncode 2.5 needs a server for that."""
    content_info = cms.ContentInfo.load(get_signature(program))
    signer_info = content_info["content"]["signer_infos"][0]
    digest = hashlib.sha1(signer_info["signature"].native).digest()
    timestamp = tsp.TSTInfo(
        {
            "version": "v1",
            "policy": "1.2.3",
            "message_imprint": {"hash_algorithm": {"algorithm": "sha1"}, "hashed_message": digest},
            "serial_number": 1,
            "gen_time": get_date(year),
        }
    )
    signed_data = {
        "version": "v3",
        "digest_algorithms": [{"algorithm": "sha1"}],
        "encap_content_info": {"content_type": "tst_info", "content": timestamp},
        "certificates": [_convert_certificate(authority)],
        "signer_infos": [_build_signer_info(authority, timestamp.dump(), year)],
    }
    token = {"content_type": "signed_data", "content": signed_data}
    signer_info["unsigned_attrs"] = [{"type": "microsoft_time_stamp_token", "values": [token]}]
    return replace_signature(program, content_info.dump())


def _convert_certificate(credential):
    return asn1_x509.Certificate.load(credential.chain[0].public_bytes(DER))


def _build_signer_info(credential, content, year):
    attributes = cms.CMSAttributes(
        [
            {"type": "signing_time", "values": [cms.Time({"utc_time": get_date(year)})]},
            {"type": "message_digest", "values": [hashlib.sha1(content).digest()]},
        ]
    )
    certificate = _convert_certificate(credential)
    identifier = {"issuer": certificate.issuer, "serial_number": certificate.serial_number}
    return {
        "version": "v1",
        "sid": {"issuer_and_serial_number": identifier},
        "digest_algorithm": {"algorithm": "sha1"},
        "signed_attrs": attributes,
        "signature_algorithm": {"algorithm": "rsassa_pkcs1v15"},
        "signature": credential.key.sign(attributes.dump(), padding.PKCS1v15(), hashes.SHA1()),
    }


def _write_credential(stem, credential):
    key_format = serialization.PrivateFormat.PKCS8
    key = credential.key.private_bytes(PEM, key_format, serialization.NoEncryption())
    stem.with_suffix(".key").write_bytes(key)
    chain = b"".join(certificate.public_bytes(PEM) for certificate in credential.chain)
    stem.with_suffix(".crt").write_bytes(chain)
