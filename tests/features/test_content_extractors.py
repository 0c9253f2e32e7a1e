import math
import random
import struct

import numpy as np
import pytest
from assemblies import build_assembly
from builders import LAUNCHERS
from programs import make_program, make_stable_random_bytes

from malsight.features import FeatureSet
from malsight.parsers.pe.content_tokens import find_token_occurrences, hash_content_tokens
from malsight.parsers.pe.toolchains import identify_toolchain
from malsight.samples import Sample

FEATURE_SET = FeatureSet(["instructions:1", "managed:1", "payloads:1", "provenance:1"])
PAYLOAD = make_stable_random_bytes(20_000)
ASSEMBLY = build_assembly(
    types=("a", "b", "\u200e\u200f", "Program"),
    members=[("Assembly", "Load"), ("Convert", "FromBase64String")],
    literals=["QUJD" * 30, "schtasks /create"],
    resources={"payload.bin": PAYLOAD},
    array_size=4096,
)


def extract_features(data):
    return {item.name: item for item in FEATURE_SET.iter_values(Sample(data))}


def read_evidence(data, item):
    (span,) = item.evidence.spans
    return data[span.start : span.stop]


def list_tokens(data):
    pe = Sample(data).metadata.pe
    return list(find_token_occurrences(pe, hash_content_tokens(pe)).values())


def test_instruction_idioms_and_call_targets_are_counted():
    valid_call = b"\xe8" + struct.pack("<i", 16)
    stray_call = b"\xe8" + struct.pack("<i", 1 << 20)
    code = bytes.fromhex("64a130000000") * 2 + valid_call * 3 + stray_call
    features = extract_features(make_program(code=code.ljust(1024, b"\x90")))
    assert features["instructions.peb_reads"].value == 2 * 64
    assert features["instructions.valid_calls"].value == 0.75
    assert math.isnan(features["payloads.managed_size"].value)
    assert math.isnan(features["managed.namespaces"].value)


def test_managed_names_literals_and_resources_are_measured():
    features = extract_features(ASSEMBLY)
    assert features["managed.type_short"].value == 0.5
    assert features["managed.type_garbled"].value == 0.25
    assert features["managed.name_is_namespace"].value == 1
    assert features["managed.libraries"].value == 0
    assert features["managed.longest_base64"].value == 120
    assert features["payloads.array_size"].value == 4096
    assert read_evidence(ASSEMBLY, features["payloads.managed_size"]) == PAYLOAD


@pytest.mark.parametrize(("prefix", "expected_size"), [(b"data", 20_004), (b"\x89PNG", 0)])
def test_random_resource_is_a_payload_unless_it_is_a_media_file(prefix, expected_size):
    features = extract_features(make_program(resources={10: [prefix + PAYLOAD]}))
    assert features["payloads.native_size"].value == expected_size


@pytest.mark.parametrize(("template", "expected"), [(b"<a %s/>", 1), (b"<!-- <a %s/> -->", 0)])
def test_manifest_comments_are_ignored(template, expected):
    manifest = template % b'level="requireAdministrator"'
    features = extract_features(make_program(resources={24: [manifest]}))
    assert features["provenance.administrator"].value == expected


def test_provenance_of_a_real_program():
    data = next(path for path in LAUNCHERS if path.name == "t64.exe").read_bytes()
    features = extract_features(data)
    assert features["provenance.original_name_length"].value == len("t64.exe")
    assert features["provenance.symbol_name_agrees"].value == 1
    assert read_evidence(data, features["provenance.symbol_path_length"]).endswith(b"t64.pdb")


def test_tokens_have_their_text_and_bytes():
    tokens = {(token.kind, token.text): token.span for token in list_tokens(ASSEMBLY)}
    member_span = tokens["member", "Assembly::Load"]
    literal_span = tokens["string", "schtasks"]
    assert ASSEMBLY[member_span.start : member_span.stop] == b"Load"
    assert ASSEMBLY[literal_span.start : literal_span.stop] == "schtasks".encode("utf-16-le")
    assert ("resource", "payload.bin") in tokens


@pytest.mark.parametrize("data", [ASSEMBLY, make_program(data=b"some_words here")])
def test_appended_bytes_and_lost_zeros_change_nothing(data):
    original = Sample(data)
    for variant in (Sample(data + b" appended words " + PAYLOAD), Sample(data.rstrip(b"\0"))):
        np.testing.assert_array_equal(FEATURE_SET.extract(variant), FEATURE_SET.extract(original))
        np.testing.assert_array_equal(
            hash_content_tokens(variant.metadata.pe), hash_content_tokens(original.metadata.pe)
        )


@pytest.mark.parametrize("data", [ASSEMBLY, LAUNCHERS[0].read_bytes()], ids=["managed", "native"])
def test_mutated_programs_give_finite_values_and_tokens_inside_the_file(data):
    generator = random.Random(0)
    first_offset = Sample(data).headers.offset + 4  # the signature stays, so that it is still a PE
    for _ in range(150):
        mutated = bytearray(data)
        for _ in range(6):
            mutated[generator.randrange(first_offset, 1700)] = generator.choice([0, 1, 127, 255])
        mutated = bytes(mutated[: generator.choice([len(data), len(data) // 2, 1200])])
        values = [item.value for item in extract_features(mutated).values()]
        assert not np.isinf(values).any()
        assert not (np.array(values) < 0).any()
        strings = [token for token in list_tokens(mutated) if token.kind == "string"]
        assert all(token.span.stop <= len(mutated) + 1 for token in strings)
        assert len(identify_toolchain(Sample(mutated).metadata.pe)) <= 3
