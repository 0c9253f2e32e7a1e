import random
from collections import Counter

import pytest
from programs import make_program
from signing import (
    add_countersignature,
    add_timestamp_token,
    build_trust_store,
    get_date,
    get_signature,
    issue_credential,
    replace_signature,
    sign_program,
)

from malsight.parsers.pe.authenticode import Authenticode
from malsight.parsers.pe.authenticode.roots import (
    CODE_SIGNING,
    TIMESTAMPING,
    TrustStore,
    load_microsoft_roots,
)
from malsight.parsers.pe.headers import parse_pe_headers

SERVER_AUTHENTICATION = "1.3.6.1.5.5.7.3.1"
PROGRAM = make_program()
ROOT = issue_credential("Root", is_authority=True)
INTERMEDIATE = issue_credential("Intermediate", ROOT, is_authority=True)
SIGNER = issue_credential("Vendor", INTERMEDIATE, CODE_SIGNING)
EXPIRED_SIGNER = issue_credential("Old Vendor", INTERMEDIATE, CODE_SIGNING, years=(2010, 2012))
SELF_SIGNED = issue_credential("Vendor", purpose=CODE_SIGNING)
TIMESTAMPER = issue_credential("Timestamps", ROOT, TIMESTAMPING)
TRUST_STORE = build_trust_store(ROOT)
NOW = get_date(2027)


def parse_authenticode(program):
    return Authenticode(program, parse_pe_headers(memoryview(program)))


def get_status(program, trust_store=TRUST_STORE):
    return parse_authenticode(program).get_status(trust_store, NOW)


def flip_bit(data, offset):
    modified = bytearray(data)
    modified[offset] ^= 1
    return bytes(modified)


@pytest.fixture(scope="module")
def signed_program():
    return sign_program(PROGRAM, SIGNER)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("hash_name", ["md5", "sha1", "sha256", "sha384", "sha512"])
def test_signature_is_valid_with_each_digest(hash_name, bits):
    program = sign_program(make_program(bits=bits), SIGNER, "-h", hash_name)
    assert get_status(program) == "valid"
    assert parse_authenticode(program).get_best_signer(TRUST_STORE, NOW).common_name == "Vendor"


def test_ecdsa_signature_is_verified():
    signer = issue_credential("Vendor", ROOT, CODE_SIGNING, use_ecdsa=True)
    program = sign_program(PROGRAM, signer)
    assert get_status(program) == "valid"
    assert get_status(flip_bit(program, -16)) == "invalid"


def test_program_without_table_is_unsigned():
    assert get_status(PROGRAM) == "unsigned"


def test_modified_code_or_signature_is_invalid(signed_program):
    assert get_status(flip_bit(signed_program, len(PROGRAM) // 2)) == "invalid"
    assert get_status(flip_bit(signed_program, -40)) == "invalid"


def test_copied_signature_is_invalid(signed_program):
    other_program = make_program(code=b"\xcc" * 600)
    assert get_status(replace_signature(other_program, get_signature(signed_program))) == "invalid"


def test_checksum_is_not_signed(signed_program):
    offset = parse_pe_headers(memoryview(signed_program)).spans["checksum"].start
    assert get_status(flip_bit(signed_program, offset)) == "valid"


def test_only_zeros_may_follow_the_table(signed_program):
    assert get_status(signed_program + bytes(1000)) == "valid"
    assert get_status(signed_program + b"payload") == "invalid"


def test_data_hidden_in_the_table_is_counted(signed_program):
    program = replace_signature(signed_program, get_signature(signed_program) + b"x" * 100)
    assert get_status(program) == "valid"
    assert parse_authenticode(program).hidden_byte_count == 100
    assert parse_authenticode(signed_program).hidden_byte_count == 0


@pytest.mark.parametrize("missing_size", [9, 500, 2000])
def test_truncated_table_is_unreadable(signed_program, missing_size):
    assert get_status(signed_program[:-missing_size]) == "unreadable"


def test_table_without_asn1_is_unreadable():
    assert get_status(replace_signature(PROGRAM, b"not a signature")) == "unreadable"


@pytest.mark.parametrize(
    "create_signer",
    [
        lambda: SELF_SIGNED,
        lambda: issue_credential("Site", ROOT, SERVER_AUTHENTICATION),
        lambda: issue_credential("Forged", SIGNER, CODE_SIGNING),
        lambda: issue_credential("Forged", issue_credential("Root", is_authority=True)),
        lambda: issue_credential(
            "Vendor",
            issue_credential("Sites", ROOT, SERVER_AUTHENTICATION, is_authority=True),
            CODE_SIGNING,
        ),
    ],
    ids=["self-signed", "wrong purpose", "issued by a leaf", "root's name", "issuer's purpose"],
)
def test_signer_without_permitted_chain_is_untrusted(create_signer):
    assert get_status(sign_program(PROGRAM, create_signer())) == "untrusted"


def test_root_must_be_trusted_for_code_signing(signed_program):
    assert get_status(signed_program, build_trust_store(ROOT, (TIMESTAMPING,))) == "untrusted"


def test_expired_signature_is_still_trusted():
    program = sign_program(PROGRAM, EXPIRED_SIGNER)
    assert get_status(program) == "expired"
    assert parse_authenticode(program).is_trusted(TRUST_STORE)


@pytest.mark.parametrize(
    ("is_authority_trusted", "year", "expected"),
    [(True, 2011, "valid"), (True, 2015, "expired"), (False, 2011, "expired")],
)
def test_both_kinds_of_timestamp(is_authority_trusted, year, expected):
    authority = TIMESTAMPER
    if not is_authority_trusted:
        authority = issue_credential("Timestamps", purpose=TIMESTAMPING)
    with_token = add_timestamp_token(sign_program(PROGRAM, EXPIRED_SIGNER), authority, year)
    countersigned = add_countersignature(sign_program(PROGRAM, EXPIRED_SIGNER), authority, year)
    assert get_status(with_token) == expected
    assert get_status(countersigned) == expected


def test_timestamp_of_another_signature_or_by_a_code_signer_is_ignored():
    program = sign_program(PROGRAM, EXPIRED_SIGNER)
    assert get_status(add_countersignature(program, TIMESTAMPER, 2011, b"other")) == "expired"
    assert get_status(add_countersignature(program, SIGNER, 2011)) == "expired"


def test_damaged_timestamp_counts_as_absent():
    program = add_timestamp_token(sign_program(PROGRAM, EXPIRED_SIGNER), TIMESTAMPER, 2011)
    assert get_status(flip_bit(program, -40)) == "expired"


def test_best_nested_signature_counts():
    program = sign_program(sign_program(PROGRAM, SELF_SIGNED, "-h", "sha1"), SIGNER, "-nest")
    assert get_status(program) == "valid"
    assert get_status(flip_bit(program, -40)) == "untrusted"


def test_mutated_table_gives_a_status(signed_program):
    generator = random.Random(0)
    table_span = parse_authenticode(signed_program).table_span
    statuses = Counter()
    for _ in range(1500):
        program = bytearray(signed_program)
        program[generator.choice(table_span)] = generator.randrange(256)
        statuses[get_status(program)] += 1
        signer = parse_authenticode(program).get_best_signer(TRUST_STORE, NOW)
        assert signer is None or isinstance(signer.common_name, str)
    assert set(statuses) == {"valid", "untrusted", "invalid", "unreadable"}


def test_microsoft_roots_round_trip_and_reject_other_roots(signed_program):
    encoded = load_microsoft_roots().encode()
    assert b"Microsoft Root Certificate Authority 2011" in encoded
    assert TrustStore.decode(encoded).encode() == encoded
    assert get_status(signed_program, TrustStore.decode(encoded)) == "untrusted"
