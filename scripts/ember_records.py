"""Extracts EMBER2024's records and vectors from a label file's files, with its own extractor.

Usage: python scripts/ember_records.py LABELS OUTPUT_DIRECTORY

Requires EMBER2024's `thrember`, Pillow and py-tlsh. An interrupted run resumes.
"""

import csv
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import tlsh
from PIL import Image
from thrember.features import PEFeatureExtractor


def _extract_record(
    extractor: PEFeatureExtractor, path: Path, input_format: str | None
) -> dict[str, Any]:
    is_byteplot = input_format == "byteplot"
    data = Image.open(path).convert("L").tobytes() if is_byteplot else path.read_bytes()
    start_time = time.process_time()
    record: dict[str, Any] = extractor.raw_features(data)
    record["seconds"] = time.process_time() - start_time
    record["tlsh"] = tlsh.hash(data)
    return record


def main(label_file: Path, output_directory: Path) -> None:
    extractor = PEFeatureExtractor()
    output_directory.mkdir(parents=True, exist_ok=True)
    for row in csv.DictReader(label_file.read_text().splitlines()):
        name = row["path"].replace("/", "_")
        record_path = output_directory / f"{name}.json"
        vector_path = output_directory / f"{name}.npy"
        if not record_path.exists():
            record = _extract_record(extractor, label_file.parent / row["path"], row.get("input"))
            record_path.write_text(json.dumps(record))
        if not vector_path.exists():
            record = json.loads(record_path.read_text())
            np.save(vector_path, extractor.process_raw_features(record))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
