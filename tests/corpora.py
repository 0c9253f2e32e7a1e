"""Builds corpora for the tests of data sets and evaluation."""

import hashlib

import numpy as np
from builders import create_file, make_pe

# The methods whose arrays `stored/store-1-renderers.sqlite` contains.
STORED_COMPARISON = {"quick": True, "test_size": 0.3, "split": "random"}
STORED_BYTEPLOT = {"renderer.kind": "byteplot", "renderer.size": 8}
_STORED_PDF = b"%%PDF-1.7\n1 0 obj\nstream\n%b\nendstream\nendobj\n%%%%EOF\n"


def build_corpus(rows):
    """Build a corpus from label rows that have no files. Rows with equal paths are duplicates."""
    from malsight.datasets import LabelSet
    from malsight.datasets.corpus_builder import CorpusBuilder
    from malsight.datasets.sample_batch import NO_REPORT, ROW_DTYPE, SampleBatch

    builder = CorpusBuilder()
    for row_index, row in enumerate(rows):
        table = np.zeros(1, ROW_DTYPE)
        table["digest"] = hashlib.sha256(row.path.encode()).digest()
        table["type"] = "pe"
        table["pe_kind"] = "32-bit"
        table["date"] = "NaT"
        table["calls"] = NO_REPORT
        builder.add_batch(row_index, row.path, SampleBatch([""], [""], table.tobytes(), b""))
    return builder.build(LabelSet(rows, "benign"))


def write_stored_samples(root):
    """Write the 16 files of `stored/store-1-renderers.sqlite`. Their bytes must never change."""
    for label in ("benign", "malware"):
        for index in range(8):
            content = hashlib.shake_256(f"{label} {index}".encode()).digest(600)
            create_file(
                root / label / str(index), _STORED_PDF % content if index % 2 else make_pe(content)
            )
    return root
