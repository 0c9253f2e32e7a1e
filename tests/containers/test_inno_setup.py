"""Inno Setup installers give their files, or say why not."""

import random

import pytest
from builders import make_random_bytes
from bundle_builders import INNO_COMPRESSORS, INNO_SETUP_PROGRAM, make_inno_setup
from listing import PAYLOAD, PROGRAMS_BY_NAME, flip_bit, get_errors, list_members, list_samples

from malsight.containers import budget

VERSIONS = [(5, 3, 9), (5, 5, 7), (6, 3, 0), (6, 4, 0), (6, 4, 3), (6, 5, 0), (6, 5, 2), (6, 7, 0)]


@pytest.mark.parametrize("seed", range(30))
def test_random_files_are_extracted_exactly(seed):
    rng = random.Random(seed)
    files = {
        f"é/{index}.bin": bytes(rng.choices(b"\xe8\xe9\0\xff\x80a", k=rng.choice([0, 9, 70_000])))
        for index in range(rng.randrange(1, 4))
    }
    method = rng.choice(list(INNO_COMPRESSORS))
    members = list_members(make_inno_setup(files, rng.choice(VERSIONS), method, rng.random() < 0.5))
    assert members.pop("setup.tmp") == INNO_SETUP_PROGRAM
    assert isinstance(members.pop("setup-0.bin"), bytes)
    assert members == {f"{{app}}/{name}": data for name, data in files.items()}


def test_solid_chunk_is_decompressed_once(monkeypatch):
    files = {str(index): make_random_bytes(index, 5000) for index in range(100)}
    monkeypatch.setattr(budget, "MIN_OUTPUT_LIMIT", 3 * 100 * 5000)
    assert list_members(make_inno_setup(files))["{app}/99"] == files["99"]


def test_checksum_is_verified_and_damage_hides_no_other_file():
    files = {"a": make_random_bytes(0, 9000), "x": PAYLOAD}
    results = list_samples(flip_bit(make_inno_setup(files, method="none"), 6000))
    assert results["a!{app}/a"] == "error: damaged: its checksum does not match"
    assert results["a!{app}/x"] == PAYLOAD


@pytest.mark.parametrize(
    "options", [{"is_encrypted": True}, {"version": (5, 2, 0)}, {"version": (9, 0, 0)}]
)
def test_encrypted_or_unknown_installer_is_unopened(options):
    reasons = get_errors(list_samples(make_inno_setup(PROGRAMS_BY_NAME, **options)))
    assert {reason.partition(":")[0] for reason in reasons} == {"unopened"}


def test_loader_with_no_valid_table_is_no_installer():
    loader = make_inno_setup({}).partition(b"zlb\x1a")[0]
    loader = flip_bit(loader, loader.find(b"rDlPtS") + 20)
    assert list_samples(loader) == {"a": loader}
