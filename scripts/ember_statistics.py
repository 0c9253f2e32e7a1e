"""Writes the statistics of benign files that imported LightGBM models lack.

Usage: python scripts/ember_statistics.py DIRECTORY...

`explain` compares a file with their median, and `similar` and `cluster` standardize by their mean
and deviation. No score depends on them.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np

from malsight.arrays import Floats
from malsight.features import FeatureSet
from malsight.models.lightgbm_import import FILE_TYPES, STATISTICS_PATH
from malsight.models.projection import compress_features
from malsight.samples import Sample

_MAX_FILES_PER_TYPE = 500
_MAX_FILE_SIZE = 8 << 20


def _list_files(directories: list[str]) -> list[Path]:
    """Return the regular files, in a fixed pseudorandom order."""
    paths = [
        path
        for directory in directories
        for path in Path(directory).rglob("*")
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_FILE_SIZE
    ]
    return sorted(paths, key=lambda path: hashlib.sha256(path.name.encode()).digest())


def _compute_statistics(features: Floats) -> Floats:
    median = np.quantile(features, 0.5, axis=0, method="lower")
    compressed = compress_features(features.astype(float))
    deviations = compressed.std(axis=0)
    scales = 1 / (deviations + np.median(deviations[deviations > 0]) / 2)
    return np.stack([median, compressed.mean(axis=0), scales])


def main(directories: list[str]) -> None:
    feature_set = FeatureSet(["ember:1"])
    rows_by_type: dict[str, list[Floats]] = {file_type: [] for file_type in FILE_TYPES}
    for path in _list_files(directories):
        sample = Sample(path.read_bytes())
        rows = rows_by_type.get(sample.type)
        if rows is not None and len(rows) < _MAX_FILES_PER_TYPE:
            rows.append(feature_set.extract(sample))
    for file_type, rows in rows_by_type.items():
        print(f"{file_type}: {len(rows)} files")
        if not rows:
            sys.exit(f"no file has the type {file_type}")
    statistics = [_compute_statistics(np.array(rows)) for rows in rows_by_type.values()]
    np.save(STATISTICS_PATH, np.array(statistics, np.float32))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])
