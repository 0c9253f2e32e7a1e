import json
import random
import re

import numpy as np
import pefile
import pytest
from ember_files import CODE_OFFSET, REFERENCE_PATH, TEXT, build_complete_program, build_ember_files
from programs import make_program
from sklearn.feature_extraction import FeatureHasher

from malsight.errors import SampleError
from malsight.features import FeatureSet
from malsight.features.hashing import count_tokens, sum_signed_weights
from malsight.parsers import ember_strings
from malsight.parsers.ember_strings import compute_ember_strings
from malsight.parsers.pe.ember.file_fields import compute_pe_fields, open_pe
from malsight.parsers.pe.ember.warning_classes import classify_warnings
from malsight.samples import Sample
from malsight.samples.records import RecordSample

FEATURE_SET = FeatureSet(["ember:1"])
FILES = build_ember_files()
REFERENCES = [json.loads(line) for line in REFERENCE_PATH.read_text().splitlines()]


def get_values(data):
    return {
        item.name.removeprefix("ember."): item for item in FEATURE_SET.iter_values(Sample(data))
    }


def mutate_bytes(data, rng, offsets):
    mutated = bytearray(data)
    for offset in rng.sample(offsets, rng.randint(1, 3)):
        choices = (0, 1, 0x10, 0x80, 0xFF, rng.randrange(256), (data[offset] + 1) % 256)
        mutated[offset] = rng.choice(choices)
    if rng.random() < 0.1:
        del mutated[rng.randrange(len(data)) :]
    return bytes(mutated)


def list_structure_offsets(program):
    """List the offsets at and near the bytes of a program's headers and tables."""
    filler = range(CODE_OFFSET + 168, CODE_OFFSET + 3168)
    text_start = program.index(TEXT)
    text = range(text_start, text_start + len(TEXT))
    return [
        offset
        for offset in range(len(program))
        if offset not in filler
        and offset not in text
        and any(program[max(offset - 7, 0) : offset + 1])
    ]


def summarize_full_parse(pe):
    imports = [
        (entry.dll, [symbol.name or symbol.ordinal for symbol in entry.imports])
        for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
    ]
    symbols = getattr(getattr(pe, "DIRECTORY_ENTRY_EXPORT", None), "symbols", ())
    return {
        "imports": imports,
        "exports": [symbol.name or symbol.ordinal for symbol in symbols],
        "has_relocations": pe.has_relocs(),
        "overlay": pe.get_overlay_data_start_offset(),
    }


def test_there_are_2568_distinct_names():
    assert len(FEATURE_SET.names) == 2568
    assert len(set(FEATURE_SET.names)) == 2568


@pytest.mark.parametrize("reference", REFERENCES, ids=lambda reference: reference["name"])
def test_a_file_and_its_record_give_the_publishers_vector(reference):
    expected = np.zeros(2568, np.float32)
    for index, value in reference["nonzero_values"].items():
        expected[int(index)] = value
    samples = [Sample(FILES[reference["name"]])]
    assert samples[0].compute_sha256() == reference["record"]["sha256"]
    if reference["name"] != "dos_program":  # a record of an unparsed program is skipped
        samples.append(RecordSample(json.dumps(reference["record"]).encode(), ""))
    for vector in FEATURE_SET.extract_batch(samples):
        assert [FEATURE_SET.names[index] for index in np.flatnonzero(vector != expected)] == []


def test_a_record_that_lacks_a_field_is_an_error():
    record = dict(REFERENCES[0]["record"])
    del record["authenticode"]
    with pytest.raises(SampleError, match="missing required field `authenticode`"):
        FEATURE_SET.extract(RecordSample(json.dumps(record).encode(), ""))


def test_a_character_count_above_float32_precision_is_rounded_as_by_the_publisher():
    vector = FEATURE_SET.extract(Sample(b"A" * (2**24 + 1) + b"BC"))
    assert vector[FEATURE_SET.names.index("ember.strings.entropy")] == np.float32(3.1189963e-06)


def test_an_empty_file_has_only_zeros():
    assert not FEATURE_SET.extract(Sample(b"")).any()


@pytest.mark.parametrize("bits", [32, 64])
def test_a_mutated_program_is_parsed_as_by_pefile_alone(bits, monkeypatch):
    monkeypatch.setattr(pefile.PE, "close", lambda _: None)  # it runs a full garbage collection
    program = build_complete_program(bits)
    offsets = list_structure_offsets(program)
    rng = random.Random(bits)
    warning_classes = set()
    for _ in range(400):
        data = mutate_bytes(program, rng, offsets)
        with open_pe(data) as pe:
            try:
                expected = pefile.PE(data=data)
            except pefile.PEFormatError, AttributeError:
                assert pe is None
                continue
            assert summarize_full_parse(pe) == summarize_full_parse(expected)
            fields, _ = compute_pe_fields(pe)
        assert fields.pefilewarnings == sorted(classify_warnings(expected.get_warnings()))
        expected_entropies = [section.get_entropy() for section in expected.sections]
        entropies = [section.entropy for section in fields.section.sections]
        assert entropies == pytest.approx(expected_entropies, abs=1e-12)
        warning_classes.update(fields.pefilewarnings)
    assert len(warning_classes) > 20


def test_a_regular_program_needs_none_of_pefiles_slow_parsers(monkeypatch):
    calls = []
    for name in (
        "get_import_table", "parse_export_directory", "parse_resources_directory",
        "parse_relocations", "parse_exceptions_directory",
    ):  # fmt: skip
        monkeypatch.setattr(pefile.PE, name, lambda *_, name=name: calls.append(name))
    FEATURE_SET.extract(Sample(FILES["pe64_with_overlay"]))
    assert calls == []


@pytest.mark.parametrize("name", ["pe64_with_overlay", "signed_twice"])
def test_a_mutated_file_has_finite_values_and_evidence(name):
    rng = random.Random(name)
    offsets = [offset for offset, byte in enumerate(FILES[name]) if byte not in (0, 0x90)]
    for index in range(150):
        sample = Sample(mutate_bytes(FILES[name], rng, offsets))
        assert np.isfinite(FEATURE_SET.extract(sample)).all()
        if index % 10 == 0:
            assert len(list(FEATURE_SET.iter_values(sample))) == 2568


def test_patterns_are_counted_as_by_a_search_in_each_string(monkeypatch):
    monkeypatch.setattr(ember_strings, "_CHUNK_SIZE", 1000)
    group = "[0-9A-Fa-f]{1,4}"
    octet = "(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)"
    patterns = {
        "ipv4_addr": rf"\b({octet}\.){{3}}{octet}\b",
        "ipv6_addr": rf"\b({group}:){{7}}{group}\b|\b({group}:){{1,7}}:\b|\b(:{group}){{2,7}}\b",
        "mac_addr": r"\b([0-9A-Fa-f]{2}[:-]){5}[0-9A-Fa-f]{2}\b",
        "url": r"\b(http|https|ftp)://[a-zA-Z0-9._~:?#@!$&*+,;=-]",
        "file_path": r"\bC:/",
        ".click(": "(?i).click",
        "file": "(?i)file",
    }
    tokens = [
        "1.", "25.", "256.", "1.2.3", "ab:", "0f:1A-", "c:", ":", "7", "e0", "x", " ", "/", "C:/",
        "http://", "CLICK", "File", "\0", "\n", "\xff", "\x7f",
    ]  # fmt: skip
    text = "".join(random.Random(0).choices(tokens, [4] * 10 + [1] * 11, k=60_000))
    strings = re.findall("[ -\x7f]{5,}", text)
    statistics = compute_ember_strings(text.encode("latin-1"))
    assert statistics.string_count == len(strings)
    assert statistics.character_counts.sum() == len("".join(strings))
    for key, pattern in patterns.items():
        expected = len([string for string in strings if re.search(pattern, string)])
        assert expected > 0, key
        assert statistics.pattern_counts[key] == expected, key


def test_tokens_are_hashed_as_by_scikit_learn():
    tokens = ["", ".text", "é", *(f"kernel32.dll:Function{index}" for index in range(200))]
    items = [(token, len(token) + 0.5) for token in tokens]
    unsigned_hasher = FeatureHasher(50, input_type="string", alternate_sign=False)
    signed_hasher = FeatureHasher(50, input_type="pair")
    assert count_tokens(tokens, 50) == unsigned_hasher.transform([tokens]).toarray()[0].tolist()
    assert sum_signed_weights(items, 50) == signed_hasher.transform([items]).toarray()[0].tolist()


def test_a_warning_that_fits_two_classes_gets_the_longer():
    warning = "Export directory contains more than 8192 symbol entries. Assuming corrupt."
    assert list(classify_warnings([warning, "unknown"])) == ["...symbol entries. Assuming corrupt."]


@pytest.mark.parametrize(
    ("prefix", "name", "content"),
    [
        ("imports.function_", "kernel32.dll:CreateFileW", b"CreateFileW"),
        ("imports.library_", "ws2_32.dll", b"ws2_32.dll"),
        ("exports.function_", "Install", b"Install"),
        ("sections.size_", ".data", TEXT),
        ("sections.flags_", ".data:MEM_WRITE", TEXT),
        ("rich.tool_", "product 1 build 0", (97 ^ 0x12345678).to_bytes(4, "little")),
    ],
)
def test_a_hashed_feature_names_the_tokens_in_its_bucket(prefix, name, content):
    data = FILES["pe32"]
    buckets = [item for key, item in get_values(data).items() if re.fullmatch(rf"{prefix}\d+", key)]
    (bucket,) = [item for item in buckets if name in item.evidence.names]
    assert bucket.value != 0
    assert any(content in data[span.start : span.stop] for span in bucket.evidence.spans)
    assert all(item.evidence.names for item in buckets if item.value)


def test_a_pattern_quotes_its_strings():
    item = get_values(FILES["elf"])["patterns.mac_addr"]
    assert item.evidence.names == ["00:1A:2B:3C:4D:5E"]
    assert [FILES["elf"][span.start : span.stop] for span in item.evidence.spans] == [
        b"00:1A:2B:3C:4D:5E"
    ]


def test_a_header_field_points_at_its_bytes():
    data = make_program(bits=64)
    for name in ("header.timestamp", "header.image_base", "header.e_lfanew", "header.checksum"):
        item = get_values(data)[name]
        (span,) = item.evidence.spans
        assert int.from_bytes(data[span.start : span.stop], "little") == item.value
