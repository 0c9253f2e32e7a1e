"""Generates many records by perturbing real ones. They measure cost, and never accuracy.

As in EMBER2024, each is listed twice, and a line averages 23 KB, near its Win64 records' 25 KB.
"""

import random
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

type JsonObject = dict[str, Any]

RECORDS_PER_ZIP = 5000

# The first templates each stand for a family, and the others for benign programs.
_FAMILY_COUNT = 2000
_TEMPLATE_COUNT = 3000
_MAX_TEMPLATE_SIZE = 24_000
# Added export names bring a record to the real size.
_MEAN_ADDED_EXPORT_COUNT = 660
_CAPABILITIES = [{"Capability": "read file", "Namespace": "host-interaction/file-system"}] * 20
_LABEL_NOISE_RATE = 0.02
# A quarter of the records are near-copies of their templates.
_CHANGED_TLSH_DIGIT_COUNTS = (2, 40, 40, 64)
_FIRST_TIMESTAMP = 1_695_500_000
_SECONDS_BETWEEN_ZIPS = 2 * 86_400


def generate_record_zips(
    template_directory: Path, output_directory: Path, record_count: int
) -> list[Path]:
    """Generate those zips of records that do not exist yet.

    Args:
        template_directory: The output of `scripts/ember_records.py`.
        output_directory: The directory of the zips.
        record_count: The total number of records, a multiple of `RECORDS_PER_ZIP`.

    Returns:
        The zips, in the order of their records' dates.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    zip_count = record_count // RECORDS_PER_ZIP
    paths = [output_directory / f"week-{index:03}_train.zip" for index in range(zip_count)]
    missing_zips = [(index, path) for index, path in enumerate(paths) if not path.exists()]
    if missing_zips:
        shards = (missing_zips[0::2], missing_zips[1::2])
        with ProcessPoolExecutor() as executor:
            list(executor.map(partial(_write_zips, template_directory), shards))
    return paths


def _load_templates(directory: Path) -> list[JsonObject]:
    paths = sorted(directory.glob("*.json"))
    small_paths = [path for path in paths if path.stat().st_size < _MAX_TEMPLATE_SIZE]
    records = [msgspec.json.decode(path.read_bytes()) for path in small_paths]
    return random.Random(0).sample(
        [record for record in records if record["header"]], _TEMPLATE_COUNT
    )


def _write_zips(template_directory: Path, zips: list[tuple[int, Path]]) -> None:
    templates = _load_templates(template_directory)
    for zip_index, path in zips:
        rng = random.Random(zip_index)
        timestamp = _FIRST_TIMESTAMP + zip_index * _SECONDS_BETWEEN_ZIPS
        records = [_generate_record(templates, timestamp, rng) for _ in range(RECORDS_PER_ZIP)]
        records += [record | {"caps": _CAPABILITIES} for record in records]
        json_lines = b"\n".join(msgspec.json.encode(record) for record in records)
        temporary_path = path.with_suffix("")
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(f"{path.stem}.jsonl", json_lines)
        temporary_path.rename(path)


def _generate_record(templates: list[JsonObject], timestamp: int, rng: random.Random) -> JsonObject:
    """Perturb a random template. Half are malware, in families of very unequal sizes."""
    is_malware = rng.random() < 0.5
    if is_malware:
        template_index = int(_FAMILY_COUNT * rng.random() ** 2)
    else:
        template_index = rng.randrange(_FAMILY_COUNT, _TEMPLATE_COUNT)
    template = templates[template_index]
    random_digits = f"{rng.getrandbits(256):064X}"

    optional_header = dict(template["header"]["optional"])
    for field, value in optional_header.items():
        if "sizeof" in field:
            optional_header[field] = int(value * rng.uniform(0.6, 1.6))
    sections = [_perturb_section(section, rng) for section in template["section"]["sections"]]
    imports = template["imports"]
    if rng.random() < 0.2:
        imports = imports | rng.choice(templates)["imports"]
    changed_digit_count = rng.choice(_CHANGED_TLSH_DIGIT_COUNTS)
    is_mislabeled = rng.random() < _LABEL_NOISE_RATE
    retained_imports = {
        library: [function for function in functions if rng.random() < 0.85]
        for library, functions in imports.items()
    }
    export_count = int(rng.expovariate(1 / _MEAN_ADDED_EXPORT_COUNT))
    added_exports = [f"ExportedFunction{index}" for index in range(export_count)]
    return template | {
        "exports": template["exports"] + added_exports,
        "sha256": random_digits.lower(),
        "tlsh": template["tlsh"][:-changed_digit_count] + random_digits[:changed_digit_count],
        "label": int(is_malware != is_mislabeled),
        "family": f"family{template_index}" if is_malware else None,
        "first_submission_date": timestamp,
        "header": template["header"] | {"optional": optional_header},
        "section": template["section"] | {"sections": sections},
        "imports": retained_imports,
    }


def _perturb_section(section: JsonObject, rng: random.Random) -> JsonObject:
    return section | {
        "size": int(section["size"] * rng.uniform(0.5, 2)),
        "entropy": section["entropy"] * rng.uniform(0.85, 1),
    }
