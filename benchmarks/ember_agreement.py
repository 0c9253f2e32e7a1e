"""Compares the feature extractor `ember` with EMBER2024's own, value by value and in CPU time.

Usage: python -m benchmarks.ember_agreement LABELS RECORDS, with RECORDS from ember_records.py.
It exits with 1 if any vector differs.
"""

import csv
import json
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from malsight.features import FeatureSet
from malsight.samples import Sample

_MAX_LISTED_FEATURES = 5


@dataclass
class _TypeTotals:
    file_count: int = 0
    signed_count: int = 0
    equal_count: int = 0
    seconds: float = 0.0
    reference_seconds: float = 0.0

    def format_summary(self) -> str:
        milliseconds = 1000 * self.seconds / self.file_count
        return (
            f"{self.equal_count:,} of {self.file_count:,} equal ({self.signed_count:,} signed); "
            f"{milliseconds:.1f} ms a file, {self.reference_seconds / self.seconds:.0f}x as fast"
        )


def _read_bytes(path: Path, input_format: str | None) -> bytes:
    if input_format == "byteplot":
        return Image.open(path).convert("L").tobytes()
    return path.read_bytes()


def main(label_file: Path, record_directory: Path) -> int:
    feature_set = FeatureSet(["ember:1"])
    totals_by_type = defaultdict[str, _TypeTotals](_TypeTotals)
    for row in csv.DictReader(label_file.read_text().splitlines()):
        stem = record_directory / row["path"].replace("/", "_")
        record = json.loads(Path(f"{stem}.json").read_text())
        expected = np.load(f"{stem}.npy")
        data = _read_bytes(label_file.parent / row["path"], row.get("input"))
        start_time = time.process_time()
        sample = Sample(data)
        vector = feature_set.extract(sample)
        totals = totals_by_type[sample.type]
        totals.seconds += time.process_time() - start_time
        totals.reference_seconds += record["seconds"]
        totals.file_count += 1
        if record["authenticode"].get("num_certs"):
            totals.signed_count += 1
        columns = np.flatnonzero(vector != expected)
        if not len(columns):
            totals.equal_count += 1
        for column in columns[:_MAX_LISTED_FEATURES]:
            name = feature_set.names[column]
            print(f"{row['path']}: {name} is {vector[column]!s}, expected {expected[column]!s}")
    for file_type, totals in totals_by_type.items():
        print(f"{file_type}: {totals.format_summary()}")
    return int(any(totals.equal_count < totals.file_count for totals in totals_by_type.values()))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
