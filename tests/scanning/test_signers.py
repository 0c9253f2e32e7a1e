"""The flag `invalid_signature`, and allowed signers."""

import hashlib
import pickle

import pytest
from builders import create_file, make_class_bytes, make_eicar, make_pe, make_zip
from signing import (
    build_trust_store,
    get_signature,
    issue_credential,
    replace_signature,
    sign_program,
)

import malsight
from malsight.parsers.pe.authenticode import roots
from malsight.samples import Sample
from malsight.scanning.signers import AllowedSigners

ROOT = issue_credential("Root", is_authority=True)
VENDOR = issue_credential("Vendor, Inc.", ROOT, roots.CODE_SIGNING)
MALICIOUS = make_pe(make_class_bytes("beta", 900))
OTHER_MALICIOUS = make_pe(make_class_bytes("beta", 901))
BENIGN = make_pe(make_class_bytes("benign", 900) * 40)  # so that a signature moves no score


@pytest.fixture(autouse=True)
def trust_test_root(monkeypatch):
    monkeypatch.setattr(roots, "load_microsoft_roots", lambda: build_trust_store(ROOT))


def scan_all(model, tmp_path, data, **options):
    with malsight.Scanner(model, allow_signer="Vendor, Inc.", **options) as scanner:
        return list(scanner.scan_many(create_file(tmp_path / "setup.exe", data)))


def flip_section_bit(program):
    return program[:1100] + bytes([program[1100] ^ 1]) + program[1101:]


def test_only_an_invalid_signature_is_flagged_and_it_changes_no_verdict(model):
    signed = sign_program(BENIGN, VENDOR)
    assert model.scan(BENIGN).flags == []
    assert model.scan(signed).flags == []
    assert model.scan(replace_signature(signed, b"not ASN.1")).flags == []
    result = model.scan(make_zip({"a.exe": flip_section_bit(signed)}))
    assert result.flags == ["invalid_signature"]
    assert result.verdict == "undetected"


def test_an_alert_on_an_invalid_signature_is_malicious(cli, model_file, tmp_path):
    create_file(tmp_path / "in" / "a.exe", flip_section_bit(sign_program(BENIGN, VENDOR)))
    plain = cli("scan", tmp_path / "in", "--model", model_file)
    assert plain.code == 0
    assert "a.exe  [invalid_signature]" in plain.out
    alerted = cli("scan", tmp_path / "in", "--model", model_file, "--alert", "invalid_signature")
    assert alerted.code == 1


def test_a_valid_signature_of_an_allowed_signer_overrides_the_model(model, tmp_path):
    (result,) = scan_all(model, tmp_path, sign_program(MALICIOUS, VENDOR))
    assert result.verdict == "allowed"
    assert result.flags == ["allowed"]
    assert result.score > result.threshold
    assert "Vendor, Inc." in result.reason


@pytest.mark.parametrize("case", ["self-signed", "expired", "other name", "invalid"])
def test_a_name_without_a_valid_signature_allows_nothing(model, tmp_path, case):
    signer = {
        "self-signed": lambda: issue_credential("Vendor, Inc.", purpose=roots.CODE_SIGNING),
        "expired": lambda: issue_credential(
            "Vendor, Inc.", ROOT, roots.CODE_SIGNING, years=(2010, 2012)
        ),
        "other name": lambda: issue_credential("Vendor, Inc. 2", ROOT, roots.CODE_SIGNING),
        "invalid": lambda: VENDOR,
    }[case]()
    program = sign_program(MALICIOUS, signer)
    if case == "invalid":
        program = flip_section_bit(program)
    (result,) = scan_all(model, tmp_path, program)
    assert result.verdict == "malicious"


@pytest.mark.parametrize("payload", [OTHER_MALICIOUS, make_zip({"b.exe": OTHER_MALICIOUS})])
def test_members_inherit_only_within_the_signed_bytes(model, tmp_path, payload):
    installer = sign_program(BENIGN + make_zip({"a.exe": MALICIOUS}), VENDOR)
    modified = replace_signature(installer, get_signature(installer) + payload)
    results = scan_all(model, tmp_path, modified)
    assert {result.sha256: result.verdict for result in results} == {
        hashlib.sha256(modified).hexdigest(): "allowed",
        hashlib.sha256(MALICIOUS).hexdigest(): "allowed",
        hashlib.sha256(OTHER_MALICIOUS).hexdigest(): "malicious",
    }


def test_the_deny_list_wins_over_an_allowed_signer(model, tmp_path):
    installer = sign_program(BENIGN + make_zip({"test.com": make_eicar()}), VENDOR)
    verdicts = [result.verdict for result in scan_all(model, tmp_path, installer)]
    assert verdicts == ["allowed", "malicious"]
    deny_list = create_file(tmp_path / "deny", hashlib.sha256(installer).hexdigest().encode())
    assert scan_all(model, tmp_path, installer, deny=deny_list)[0].verdict == "malicious"


def test_allowed_signers_reach_a_worker_that_is_not_forked():
    signers = pickle.loads(pickle.dumps(AllowedSigners(["Vendor, Inc."])))
    assert signers.find_signer(Sample(sign_program(BENIGN, VENDOR))) == "Vendor, Inc."


def test_an_empty_signer_name_is_refused(cli, tmp_path):
    outcome = cli("scan", tmp_path, "--allow-signer", "")
    assert outcome.code == 2
    assert "--allow-signer needs a name" in outcome.err
