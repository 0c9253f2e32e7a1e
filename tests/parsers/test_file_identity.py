"""A file's hashes, signature, toolchain and sections."""

from dataclasses import asdict

import pefile
import pytest
from builders import LAUNCHERS
from hypothesis import given
from hypothesis import strategies as st
from programs import make_program
from signing import (
    build_trust_store,
    get_signature,
    issue_credential,
    replace_signature,
    sign_program,
)

from malsight.parsers.identity import read_identity
from malsight.parsers.pe.authenticode import roots
from malsight.parsers.pe.identity import Signer
from malsight.samples import Sample

ROOT = issue_credential("An authority", is_authority=True)
SIGNER = issue_credential("Example Ltd", ROOT, roots.CODE_SIGNING)
EXPIRED_SIGNER = issue_credential("Example Ltd", ROOT, roots.CODE_SIGNING, years=(2010, 2012))
UNVERIFIED_ROW = ("Claimed signer", "NOT VERIFIED: Example Ltd, issued by An authority")


def identify_bytes(data):
    sample = Sample(data)
    return read_identity(sample.metadata, sample.compute_sha256())


@pytest.fixture(scope="module")
def signed_program():
    return sign_program(make_program(), SIGNER)


@pytest.fixture
def trusted_root(monkeypatch):
    monkeypatch.setattr(roots, "load_microsoft_roots", lambda: build_trust_store(ROOT))


def test_identity_agrees_with_pefile():
    imports = [("WS2_32.dll", [4, 999]), ("a.ocx", [7, "F"]), ("b.drv", ["G"])]
    for data in (make_program(imports=imports), *(path.read_bytes() for path in LAUNCHERS)):
        identity = identify_bytes(data)
        reference = pefile.PE(data=data)
        assert identity.imphash == reference.get_imphash()
        assert identity.signer is None
        assert identity.signature == "unsigned"
        expected_entropies = [round(section.get_entropy(), 2) for section in reference.sections]
        assert [section.entropy for section in identity.sections] == expected_entropies


@pytest.mark.parametrize(("signer", "status"), [(SIGNER, "valid"), (EXPIRED_SIGNER, "expired")])
def test_a_trusted_signer_is_verified(trusted_root, signer, status):
    identity = identify_bytes(sign_program(make_program(), signer))
    assert identity.signature == status
    assert identity.signer == Signer("Example Ltd", "An authority", verified=True)
    assert ("Signer", "Example Ltd, issued by An authority") in identity.format_rows()


def test_an_untrusted_signer_is_marked_unverified(signed_program):
    identity = identify_bytes(signed_program)
    assert identity.signature == "untrusted"
    assert identity.signer == Signer("Example Ltd", "An authority", verified=False)
    assert UNVERIFIED_ROW in identity.format_rows()
    assert "Signer" not in dict(identity.format_rows())


def test_a_copied_signature_is_invalid_and_unverified(trusted_root, signed_program):
    forgery = replace_signature(make_program(data=b"other"), get_signature(signed_program))
    identity = identify_bytes(forgery)
    assert identity.signature == "invalid"
    assert UNVERIFIED_ROW in identity.format_rows()


def test_hidden_bytes_are_counted(trusted_root, signed_program):
    data = replace_signature(signed_program, get_signature(signed_program) + b"payload!" * 8)
    identity = identify_bytes(data)
    assert identity.hidden_byte_count == 64
    assert dict(identity.format_rows())["Hidden data"].startswith("64 bytes")


def test_an_unreadable_signature_has_no_name():
    identity = identify_bytes(replace_signature(make_program(), b"not ASN.1"))
    assert identity.signature == "unreadable"
    assert identity.signer == Signer(None)


def test_only_a_pe_has_a_signature_status():
    assert identify_bytes(b"text").signature is None


def test_a_stock_stub_is_called_no_evidence():
    marks = "WinRAR SFX\0RarHtmlClassName".encode("utf-16-le")
    identity = identify_bytes(make_program(data=marks.ljust(60_000, b"x")))
    expected = [{"role": "self-extractor", "name": "WinRAR", "version": None}]
    assert asdict(identity)["toolchain"] == expected
    assert "no evidence" in dict(identity.format_rows())["Self-extractor"]


@given(changes=st.dictionaries(st.integers(1, 1500), st.integers(0, 255), max_size=4))
def test_a_damaged_signature_never_raises(signed_program, changes):
    data = bytearray(signed_program)
    for distance, value in changes.items():
        data[-distance] = value
    assert identify_bytes(bytes(data)).signer.verified is False
