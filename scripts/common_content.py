"""Writes the keys of the content that benign programs share, which `similar` discounts.

Usage: python scripts/common_content.py LABELS, where LABELS is benign.py's label file.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from malsight.analysis.similarity.sketch import COMMON_KEYS_PATH, extract_entries

_MAX_KEY_COUNT = 250_000
_MAX_BYTES_PER_FILE = 1 << 20


def main(label_file: Path) -> None:
    keys_by_source = defaultdict[str, list[np.ndarray]](list)
    for row in csv.DictReader(label_file.read_text().splitlines()):
        data = memoryview((label_file.parent / row["path"]).read_bytes())[:_MAX_BYTES_PER_FILE]
        keys_by_source[row["source"]] += [batch["key"] for batch in extract_entries(data)]
    unique_keys_by_source = [np.unique(np.concatenate(keys)) for keys in keys_by_source.values()]
    keys, source_counts = np.unique(np.concatenate(unique_keys_by_source), return_counts=True)
    top_indices = np.argsort(-source_counts, kind="stable")[:_MAX_KEY_COUNT]
    np.save(COMMON_KEYS_PATH, np.sort(keys[top_indices]))
    print(f"{len(top_indices):,} keys, each in at least {source_counts[top_indices].min()} sources")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
