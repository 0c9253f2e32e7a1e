"""The named features of an explanation."""

import json

import pytest
from builders import create_file, make_random_bytes
from programs import make_program

import malsight

INJECTION_FUNCTIONS = ["WriteProcessMemory", "CreateRemoteThread", "VirtualAllocEx"]
BENIGN_FUNCTIONS = ["Beep", "MulDiv", "GetACP"]


def build_program(seed, functions):
    return make_program(make_random_bytes(seed), imports=[("KERNEL32.dll", ["Sleep", *functions])])


@pytest.fixture(scope="module")
def injection_model(tmp_path_factory):
    root = tmp_path_factory.mktemp("injectors")
    for seed in range(0, 60, 2):
        create_file(root / "benign" / str(seed), build_program(seed, BENIGN_FUNCTIONS))
        create_file(root / "malware" / str(seed + 1), build_program(seed + 1, INJECTION_FUNCTIONS))
    return malsight.train(root, root / "m", quick=True, settings={"builtin_benign": False})


def test_features_have_a_text_and_byte_ranges(cli, injection_model, tmp_path):
    data = build_program(99, INJECTION_FUNCTIONS)
    arguments = ["explain", create_file(tmp_path / "a.exe", data), "--model", injection_model.path]
    document = json.loads(cli(*arguments, "--format=json").out)
    feature = {feature["name"]: feature for feature in document["features"]}["imports.inject"]
    names = ", ".join(INJECTION_FUNCTIONS)
    assert feature["text"] == f"imports 3 functions that write into other processes: {names}"
    assert feature["value"] == 3
    assert feature["typical"] == 0
    assert feature["effect"] > 0
    range_texts = [data[offset : offset + length].decode() for offset, length in feature["ranges"]]
    assert range_texts == INJECTION_FUNCTIONS
    magnitudes = [abs(feature["effect"]) for feature in document["features"]]
    assert magnitudes == sorted(magnitudes, reverse=True)
    assert "KERNEL32.dll" in document["ranges"][0]["holds"]
    assert "For malware" in cli(*arguments).out
