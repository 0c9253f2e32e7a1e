import json
import math

import numpy as np
import pytest
from builders import LAUNCHERS, make_docx, make_pdf, make_pe, make_random_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import make_assembly_code, make_program, make_stable_random_bytes
from records import make_elf, make_record

from malsight.errors import RecipeError
from malsight.features import EXTRACTORS, FeatureSet, load_extractor
from malsight.samples import Sample
from malsight.samples.records import RecordSample

# test_ember.py tests `ember` against its publisher's values, some of which are negative.
IDENTIFIERS = [identifier for identifier in EXTRACTORS if identifier != "ember:1"]
# The newest version of each extractor: a feature set takes only one.
ALL_FEATURES = FeatureSet({name.partition(":")[0]: name for name in IDENTIFIERS}.values())
PROGRAMS = [path.read_bytes() for path in LAUNCHERS]
INJECTOR = make_program(
    data=b"C:\\SVCHOST.EXE " + "cmd.exe".encode("utf-16-le"),
    imports=[
        ("KERNEL32.dll", ["WriteProcessMemory", "CreateRemoteThread"]),
        ("ws2_32.dll", [4, 23]),
        ("other.dll", [7, "Named"]),
        ("KERNEL32.dll", ["VirtualAllocEx", "Sleep"]),
    ],
    delay_imports=[("user32.dll", ["GetAsyncKeyState"])],
    exports=["a", "b", "c"],
    certificate=make_stable_random_bytes(200),
)
ASSEMBLY = make_pe(make_assembly_code(), dotnet=True)
PDF = make_pdf(b"/J#61vaScript /JavaScript")


def extract_features(data):
    return {item.name: item for item in ALL_FEATURES.iter_values(Sample(data))}


def read_evidence(data, item):
    return [data[span.start : span.stop] for span in item.evidence.spans]


def compute_entropy(data):
    probabilities = np.unique(np.frombuffer(data, np.uint8), return_counts=True)[1] / len(data)
    return float(-(probabilities * np.log2(probabilities)).sum())


def build_varying_content(seed, size):
    """Return blocks whose entropy is lowest and highest away from both ends."""
    alphabet_sizes = (16, 32, 255, 64, 2, 8, 20)
    block_size = size // len(alphabet_sizes)
    return b"".join(
        make_random_bytes([seed, count], block_size, 1, count + 1) for count in alphabet_sizes
    )


@pytest.mark.parametrize("identifier", EXTRACTORS)
def test_an_extractor_is_registered_by_its_name_and_version(identifier):
    extractor = load_extractor(identifier)
    assert f"{extractor.name}:{extractor.version}" == identifier


def test_feature_names_are_unique():
    assert len(set(ALL_FEATURES.names)) == len(ALL_FEATURES.features)


def test_an_unknown_or_repeated_extractor_is_an_error():
    with pytest.raises(RecipeError, match=r"no feature extractor header:9; it has .*header:1"):
        FeatureSet(["header:9"])
    with pytest.raises(RecipeError, match="header is listed twice"):
        FeatureSet(["header:1", "header:1"])


def test_values_are_missing_for_other_file_types_and_absent_tables():
    feature_set = FeatureSet(["dotnet:1"])
    values = feature_set.extract_batch([Sample(ASSEMBLY), Sample(PDF), Sample(INJECTOR)])
    assert values.dtype == np.float32
    assert not np.isnan(values[0]).any()
    assert np.isnan(values[1:]).all()


def test_imports_follow_pefile_and_all_imports_has_what_it_drops():
    features = extract_features(INJECTOR)
    assert features["imports.inject"].evidence.names == ["VirtualAllocEx"]
    assert features["all_imports.inject"].value == 3
    assert features["all_imports.watch_keys"].evidence.names == ["GetAsyncKeyState"]
    assert features["imports.exports"].value == 3
    assert features["header.certificate_size"].value == 208
    assert read_evidence(INJECTOR, features["all_imports.inject"])[0] == b"WriteProcessMemory"
    assert features["strings.system_programs"].evidence.names == ["SVCHOST", "cmd.exe"]


def test_a_version_string_gives_its_length_and_its_text():
    company = Sample(PROGRAMS[0]).metadata.pe.version_info.strings["CompanyName"]
    item = extract_features(PROGRAMS[0])["resources.company"]
    assert item.value == len(company)
    assert item.evidence.names == [company]


def test_dotnet_metadata_is_extracted():
    features = extract_features(ASSEMBLY)
    assert features["dotnet.types"].value == 11
    assert features["dotnet.methods"].value == 97
    assert features["dotnet.resources_size"].value == 5000
    assert features["dotnet.strong_name"].value == 1


def test_document_structure_counts_escaped_pdf_names_and_zip_members():
    item = extract_features(PDF)["document_structure.name_javascript"]
    assert item.value == 2
    assert read_evidence(PDF, item) == [b"/J#61vaScript", b"/JavaScript"]
    assert extract_features(make_docx("x"))["document_structure.zip_members"].value == 2


@pytest.mark.parametrize("extreme", ["highest", "lowest"])
@pytest.mark.parametrize(
    "prefix",
    [
        "texture.code_",
        "texture.data_",
        "texture.variables_",
        "texture.resources_",
        "generic.file_",
        "texture.",
        "entropies.",
    ],
)
def test_an_extreme_entropy_locates_the_bytes_that_have_it(prefix, extreme):
    data = make_program(
        build_varying_content(0, 7 * 4096),
        build_varying_content(1, 7 * 1024),
        resources={10: [build_varying_content(2, 7 * 2048)]},
        certificate=b"follows the padding",
    )
    if prefix.startswith("generic"):
        data = build_varying_content(3, 70_000)
    item = extract_features(data)[prefix + extreme]
    located_bytes = b"".join(read_evidence(data, item))
    assert compute_entropy(located_bytes) == pytest.approx(item.value, abs=0.05)
    if prefix.endswith("_"):
        assert len(located_bytes) == 512


def test_the_extremes_of_the_header_baseline_locate_their_sections():
    low_entropy = make_random_bytes(0, 1024, 1, 3)
    high_entropy = make_random_bytes(1, 1024)
    data = make_pe(make_random_bytes(2, 1024, 1, 30), low_entropy, high_entropy)
    features = extract_features(data)
    assert read_evidence(data, features["header_fields.highest_entropy"]) == [high_entropy]
    assert read_evidence(data, features["header_fields.lowest_entropy"]) == [low_entropy]


def test_a_largest_item_locates_itself():
    payload = b"MZ" + make_random_bytes(0, 9000)
    data = make_program(
        resources={2: [make_random_bytes(1, 100)], 10: [make_random_bytes(2, 500), payload]}
    )
    features = extract_features(data)
    assert read_evidence(data, features["resources.largest_size"]) == [payload]
    assert read_evidence(data, features["resources.largest_share"]) == [payload]
    assert read_evidence(data, features["resources.largest_entropy"]) == [payload[:2048]]
    assert features["sections.largest_share"].evidence.names == [".rsrc"]
    assert features["entropies.largest"].evidence.names == [".rsrc"]


@pytest.mark.parametrize(
    "data",
    [*PROGRAMS[:2], INJECTOR, make_elf(b"/usr/ GET /x\0" + make_random_bytes(2, 9000, 128))],
    ids=len,
)
def test_a_record_gives_its_files_values_or_none(data):
    record = RecordSample(json.dumps(make_record(data)).encode(), "")
    for identifier in IDENTIFIERS:
        feature_set = FeatureSet([identifier])
        values = feature_set.extract(record)
        if feature_set.supports_records:
            np.testing.assert_allclose(values, feature_set.extract(Sample(data)), rtol=1e-6)
        else:
            assert np.isnan(values).all()


@settings(max_examples=200)
@given(st.sampled_from([*PROGRAMS[:2], INJECTOR, ASSEMBLY]), st.integers(0, 2**32), st.floats(0, 2))
def test_a_damaged_program_has_valid_values_and_evidence(program, seed, length_fraction):
    rng = np.random.default_rng(seed)
    data = np.frombuffer(program, np.uint8).copy()
    offsets = np.append(rng.integers(130, 800, 25), rng.integers(len(data) // 2, len(data), 300))
    data[offsets] = rng.choice([0, 1, 0x7F, 0x80, 0xFF], len(offsets))
    sample = Sample(data[: int(length_fraction * len(data))].tobytes())
    for item in ALL_FEATURES.iter_values(sample):
        assert math.isnan(item.value) or 0 <= item.value < math.inf
        assert all(span.stop <= len(sample.data) for span in item.evidence.spans)
