"""Builds the files whose records and vectors, from EMBER2024's own extractor, the tests pin.

Run it with `tests` on the path, where EMBER2024's `thrember` is installed, to pin them again.
"""

import json
import struct
from datetime import UTC, datetime
from pathlib import Path

from asn1crypto import cms, core, parser, tsp, x509
from programs import make_program, make_stable_random_bytes

REFERENCE_PATH = Path(__file__).parent / "features" / "ember_references.jsonl"
CODE_RVA = 0x1000
CODE_OFFSET = 1024
EXCEPTION_DIRECTORY = 3
RELOCATION_DIRECTORY = 5

TEXT = b"\0".join(
    [
        b"see http://example.com and ftp://example.org, not xhttp://a or http:///",
        b"10.0.0.1 once, 10.0.0.2 twice",
        b"999.1.1.1000",
        b"2001:db8:0:0:0:0:0:1",
        b"at fe80::x",
        b"label:ab:cd here",
        b"std::vector",
        b"00:1A:2B:3C:4D:5E",
        b"x00-1A-2B-3C-4D-5E",
        b"1" + b"A" * 30,
        b"go to C:/Users",
        b"ABC:/Users",
        b"HKCU\\Software",
        b"HKLM\\Software",
        b"a KHEY_ b",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/",
        b"click here",
        b"a.OnClick()",
        b"!This program cannot",
        b"Invoke-Expression; Invoke-Command; Start-process",
        b"invoke-expression",
        b"Crypt and CRYPT",
        b"decrypt file, FILE and File",
        b"file",
        b"get /\x7f",
        b"/usr/bin/env /tmp/x",
    ]
)
_INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
_SHA256 = {"algorithm": "sha256"}


def _encode_sequence(*elements):
    return parser.emit(0, 1, 16, b"".join(elements))


def _build_name(name):
    return x509.Name.build({"common_name": name})


def _build_certificate(subject, issuer):
    time = {"utc_time": datetime(2020, 1, 1, tzinfo=UTC)}
    key = {"modulus": 3233, "public_exponent": 17}
    algorithm = {"algorithm": "sha256_rsa"}
    body = {
        "serial_number": 1,
        "signature": algorithm,
        "issuer": _build_name(issuer),
        "validity": {"not_before": time, "not_after": time},
        "subject": _build_name(subject),
        "subject_public_key_info": {"algorithm": {"algorithm": "rsa"}, "public_key": key},
    }
    fields = {"tbs_certificate": body, "signature_algorithm": algorithm, "signature_value": b"1"}
    return x509.Certificate(fields).dump()


def _encode_attribute(oid, value):
    return _encode_sequence(core.ObjectIdentifier(oid).dump(), parser.emit(0, 1, 17, value))


def _encode_signer(content_type, signed=(), unsigned=()):
    identifier = cms.IssuerAndSerialNumber({"issuer": _build_name("Root"), "serial_number": 1})
    signed = [
        _encode_attribute("1.2.840.113549.1.9.3", core.ObjectIdentifier(content_type).dump()),
        _encode_attribute("1.2.840.113549.1.9.4", core.OctetString(bytes(32)).dump()),
        *signed,
    ]
    return _encode_sequence(
        core.Integer(1).dump(),
        identifier.dump(),
        cms.DigestAlgorithm(_SHA256).dump(),
        parser.emit(2, 1, 0, b"".join(signed)),
        cms.SignedDigestAlgorithm({"algorithm": "rsassa_pkcs1v15"}).dump(),
        core.OctetString(b"not verified").dump(),
        parser.emit(2, 1, 1, b"".join(unsigned)) if unsigned else b"",
    )


def _encode_envelope(version, content_type, content, certificates, signer):
    signed_data = _encode_sequence(
        core.Integer(version).dump(),
        cms.DigestAlgorithms([_SHA256]).dump(),
        _encode_sequence(core.ObjectIdentifier(content_type).dump(), parser.emit(2, 1, 0, content)),
        parser.emit(2, 1, 0, b"".join(certificates)),
        parser.emit(0, 1, 17, signer),
    )
    return _encode_sequence(
        cms.ContentType("signed_data").dump(), parser.emit(2, 1, 0, signed_data)
    )


def _encode_signature(certificates, signed=(), unsigned=()):
    image_type = core.ObjectIdentifier("1.3.6.1.4.1.311.2.1.15").dump()
    image = _encode_sequence(image_type, _encode_sequence(core.BitString(()).dump()))
    digest = _encode_sequence(cms.DigestAlgorithm(_SHA256).dump(), core.OctetString(b"0").dump())
    signer = _encode_signer(_INDIRECT_DATA, signed, unsigned)
    return _encode_envelope(
        1, _INDIRECT_DATA, _encode_sequence(image, digest), certificates, signer
    )


def _encode_timestamp_token(year):
    content_type = "1.2.840.113549.1.9.16.1.4"
    timestamp = tsp.TSTInfo(
        {
            "version": "v1",
            "policy": "1.2.3",
            "message_imprint": {"hash_algorithm": _SHA256, "hashed_message": bytes(32)},
            "serial_number": 1,
            "gen_time": datetime(year, 1, 1, tzinfo=UTC),
        }
    )
    content = core.OctetString(timestamp.dump()).dump()
    certificates = [_build_certificate("Clock", "Root")]
    envelope = _encode_envelope(
        3, content_type, content, certificates, _encode_signer(content_type)
    )
    return _encode_attribute("1.3.6.1.4.1.311.3.3.1", envelope)


def _encode_countersignature(year):
    time = core.UTCTime(datetime(year, 1, 1, tzinfo=UTC)).dump()
    signed = [_encode_attribute("1.2.840.113549.1.9.5", time)]
    return _encode_attribute("1.2.840.113549.1.9.6", _encode_signer("1.2.840.113549.1.7.1", signed))


def _build_signed_programs():
    root = _build_certificate("Root", "Root")
    leaf = _build_certificate("Publisher", "Root")
    opus_info = _encode_sequence(parser.emit(2, 1, 0, parser.emit(2, 0, 1, b"Setup")))
    named = [_encode_attribute("1.3.6.1.4.1.311.2.1.12", opus_info)]
    nested = _encode_signature([root, leaf, leaf], named, [_encode_timestamp_token(2019)])
    unsigned = [_encode_countersignature(2021), _encode_attribute("1.3.6.1.4.1.311.2.4.1", nested)]
    two_timestamps = [_encode_countersignature(2021), _encode_timestamp_token(2019)]
    return {
        "signed_twice": make_program(certificate=_encode_signature([leaf], named, unsigned)),
        "signed_without_timestamp": make_program(certificate=_encode_signature([leaf, root])),
        "two_timestamps": make_program(certificate=_encode_signature([leaf], (), two_timestamps)),
        "damaged_signature": make_program(certificate=b"\x30\x82 not DER"),
    }


def _set_directory(program, index, rva, size):
    (pe_offset,) = struct.unpack_from("<I", program, 0x3C)
    is_64_bit = program[pe_offset + 25] == 2
    table_offset = pe_offset + 24 + (112 if is_64_bit else 96)
    struct.pack_into("<II", program, table_offset + 8 * index, rva, size)


def _insert_rich_header(program):
    key = 0x12345678
    words = [0x536E6144, 0, 0, 0, 0x1047809, 12, 0x1057809, 3, 0x10000, 97]
    header = struct.pack("<10I4sI", *(word ^ key for word in words), b"Rich", key)
    program[128:CODE_OFFSET] = header + program[128 : CODE_OFFSET - len(header)]
    struct.pack_into("<I", program, 0x3C, 128 + len(header))


def _encode_version_resource():
    key = "VS_VERSION_INFO\0\0".encode("utf-16-le")
    return struct.pack("<3H", 92, 52, 0) + key + struct.pack("<I48x", 0xFEEF04BD)


def build_complete_program(bits):
    """Build a program with each of the directories that malsight checks in place of pefile."""
    relocations = struct.pack("<II4H", 0x1000, 16, 0x3000, 0x3004, 0x3008, 0)
    relocations += struct.pack("<II4H", 0x2000, 16, 0x3000, 0x3004, 0x3000, 0)
    plain = bytes([1, 9, 4, 0, 9, 0x01, 2, 0, 2, 0x30, 1, 0x50, 0, 0, 0, 0])
    epilog = bytes([2 | 1 << 3, 4, 3, 0, 2, 0x16, 0, 0x06, 4, 0x42, 0, 0, 0, 0x10, 0, 0])
    chained = bytes([1 | 4 << 3, 0, 0, 0]) + struct.pack("<3I", 0x1100, 0x1110, 0x1020)
    orphaned = bytes([1 | 4 << 3, 0, 0, 0]) + struct.pack("<3I", 0x1999, 0x19A0, 0x1020)
    unwind_rvas = (0x1020, 0x1030, 0x1040, 0x1040, 0x1050, 0x1061)
    functions = b"".join(
        struct.pack("<3I", 0x1100 + 16 * index, 0x1110 + 16 * index, rva)
        for index, rva in enumerate(unwind_rvas)
    )
    code = (
        relocations
        + plain
        + epilog
        + chained
        + orphaned
        + functions
        + make_stable_random_bytes(3000)
    )
    imports = [
        ("KERNEL32.dll", ["Sleep"]),
        ("ws2_32.dll", [23, 9999]),
        ("kernel32.dll", ["LoadLibraryA", "GetProcAddress"]),
        ("KERNEL32.dll", ["CreateFileW", "ExitProcess"]),
    ]
    program = make_program(
        code,
        TEXT,
        imports=imports,
        delay_imports=[("user32.dll", ["MessageBoxW"])],
        exports=["Install", "?Run@@YAXXZ"],
        resources={"DATA": [b"a" * 40], 6: [b"\1\0a\0"], 16: [_encode_version_resource()]},
        bits=bits,
    )
    program = bytearray(program)
    _set_directory(program, RELOCATION_DIRECTORY, CODE_RVA, len(relocations))
    _set_directory(program, EXCEPTION_DIRECTORY, 0x1060, len(functions))
    _set_directory(program, 15, 0x1234, 56)
    _insert_rich_header(program)
    return bytes(program)


def build_ember_files():
    """Build each file, by name."""
    return {
        "pe32": build_complete_program(32),
        "pe64_with_overlay": build_complete_program(64) + make_stable_random_bytes(700, "overlay"),
        "truncated": build_complete_program(32)[:5000],
        "dos_program": b"MZ" + make_stable_random_bytes(300),
        **_build_signed_programs(),
        "elf": b"\x7fELF" + make_stable_random_bytes(2500) + TEXT,
        "pdf": b"%PDF-1.7\n<< /URI (https://example.com) /FlateDecode /EmbeddedFile >>\n%%EOF",
        "one_byte": b"A",
    }


def _write_references():
    from thrember.features import PEFeatureExtractor

    extractor = PEFeatureExtractor()
    with REFERENCE_PATH.open("w") as file:
        for name, data in build_ember_files().items():
            record = extractor.raw_features(data)
            vector = extractor.process_raw_features(record)
            values = {index: float(str(value)) for index, value in enumerate(vector) if value}
            reference = {"name": name, "record": record, "nonzero_values": values}
            print(json.dumps(reference, separators=(",", ":")), file=file)


if __name__ == "__main__":
    _write_references()
