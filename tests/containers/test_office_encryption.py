"""Office documents that a password opens."""

import functools
import hashlib
import io
import struct
import tempfile

import pytest
from builders import make_random_bytes
from Crypto.Cipher import ARC4
from listing import PAYLOAD, flip_bit, get_errors, list_samples
from msoffcrypto.method.ecma376_agile import ECMA376Agile
from office_builders import build_biff_record, build_package
from wrappers import make_compound

UNOPENED = "unopened: an encrypted Office document is not opened"


@functools.cache
def build_plain_package():
    return build_package({"word/a.exe": PAYLOAD, "word/b.bin": make_random_bytes(0, 5000)})


def encrypt_package(password):
    return ECMA376Agile.encrypt(password, io.BytesIO(build_plain_package()), spin_count=10)


def encrypt_workbook(password, content):
    """Encrypt one record with RC4 (MS-OFFCRYPTO 2.3.6). The key changes every 1,024 bytes."""
    salt = bytes(range(16))
    password_hash = hashlib.md5(password.encode("utf-16-le")).digest()[:5]
    base_key = hashlib.md5((password_hash + salt) * 16).digest()[:5]
    keys = [hashlib.md5(base_key + struct.pack("<I", block)).digest() for block in range(8)]
    key_stream = b"".join(ARC4.new(key).encrypt(bytes(1024)) for key in keys)
    verifier = ARC4.new(keys[0]).encrypt(salt + hashlib.md5(salt).digest())
    header = build_biff_record(0x809, bytes(16))
    header += build_biff_record(0x2F, struct.pack("<HHH", 1, 1, 1) + salt + verifier)
    record_key = key_stream[len(header) + 4 :]
    ciphertext = bytes(byte ^ key for byte, key in zip(content, record_key, strict=False))
    records = build_biff_record(0xEB, ciphertext) + build_biff_record(0x0A)
    return make_compound({"Workbook": header + records})


@pytest.mark.parametrize("password", ["VelvetSweatshop", "infected", "sécret"])
def test_decrypted_package_is_a_member(password):
    results = list_samples(encrypt_package(password), password=["wrong", "sécret"])
    assert get_errors(results) == []
    assert results["a!decrypted"] == build_plain_package()
    assert results["a!decrypted!word/a.exe"] == PAYLOAD


@pytest.mark.parametrize("password", ["VelvetSweatshop", "secret"])
def test_binary_workbook_is_decrypted_without_a_temporary_file(password, monkeypatch):
    workbook = encrypt_workbook(password, PAYLOAD)
    monkeypatch.delattr(tempfile, "TemporaryFile")
    results = list_samples(workbook, password=["secret"])
    assert get_errors(results) == []
    assert PAYLOAD in results.values()


def test_wrong_password_leaves_a_package_unopened():
    assert get_errors(list_samples(encrypt_package("secret"), password=["wrong"])) == [UNOPENED]


def test_wrong_password_leaves_a_workbook_unopened():
    assert get_errors(list_samples(encrypt_workbook("secret", PAYLOAD))) == [UNOPENED]


def test_excessive_spin_count_is_unopened_at_once():
    document = encrypt_package("secret")
    old_attributes = b'spinCount="10" saltSize="16"'
    assert old_attributes in document
    document = document.replace(old_attributes, b'spinCount="4000000000"'.ljust(28))
    assert get_errors(list_samples(document, password=["secret"])) == [UNOPENED]


def test_damaged_ciphertext_is_an_error():
    document = encrypt_package("infected")
    start = document.index(struct.pack("<Q", len(build_plain_package())))
    (reason,) = get_errors(list_samples(flip_bit(document, start + 3000)))
    assert reason.startswith("error: damaged")
