"""Renders the benign set, and writes the images that are distributed with malsight.

Usage: python scripts/builtin_benign.py LABELS [STORE], where LABELS is labels.py's shipped.csv.
"""

import sys

import numpy as np

from malsight.datasets import load_label_set
from malsight.datasets.builtin import BUILTIN_PROGRAMS_PATH, encode_builtin_programs
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_corpus
from malsight.datasets.sample_batch import (
    FILE_ROLE,
    MEMBER_ROLE,
    NO_LABEL,
    NO_REPORT,
    ROW_DTYPE,
    UNPACKED_ROLE,
)
from malsight.parallel import Workers
from malsight.training.heads.token_weights import get_item_tokens

_MIN_COMMON_SOURCES = 3


def _find_common_tokens(corpus: Corpus) -> np.ndarray:
    """Return the hashes of the tokens that programs of several sources have, ascending."""
    token_sets = []
    for source in sorted(set(corpus.sources)):
        items, _ = corpus.select_training_items(np.flatnonzero(corpus.sources == source))
        tokens = np.concatenate([get_item_tokens(corpus, item) for item in items])
        token_sets.append(np.unique(tokens))
    hashes, source_counts = np.unique(np.concatenate(token_sets), return_counts=True)
    return hashes[source_counts >= _MIN_COMMON_SOURCES]


def main(label_file: str, store: str | None = None) -> None:
    corpus = read_corpus(load_label_set(label_file, store=store), Workers(), atlas_version=3)
    assert corpus.atlases
    file_count = len(corpus)
    members = corpus.members
    sample_indices, owner_indices = corpus.select_scanned_items(np.arange(file_count), ["pe"])
    member_indices = sample_indices[file_count:] - file_count

    rows = np.zeros(len(sample_indices), ROW_DTYPE)
    rows["role"][:file_count] = FILE_ROLE
    rows["role"][file_count:] = np.where(
        members.is_unpacked[member_indices], UNPACKED_ROLE, MEMBER_ROLE
    )
    rows["type"] = "pe"
    rows["label"] = NO_LABEL
    rows["calls"] = NO_REPORT
    rows["date"] = "NaT"
    rows["digest"] = [bytes.fromhex(corpus.get_digest(index)) for index in sample_indices]
    rows["fingerprint"] = [*corpus.fingerprints, *members.fingerprints[member_indices]]
    rows["pe_kind"][:file_count] = corpus.pe_kinds
    rows["size"][:file_count] = corpus.sizes
    rows["fields"][:file_count] = corpus.header_fields
    images = corpus.atlases.images[np.append(corpus.slots, members.slots)[sample_indices]]

    # Sorting by source improves compression. A file's members follow it.
    sources = corpus.sources[owner_indices]
    order = np.lexsort([sample_indices, owner_indices, sources.astype(str)])
    BUILTIN_PROGRAMS_PATH.write_bytes(
        encode_builtin_programs(
            rows[order], images[order], list(sources[order]), _find_common_tokens(corpus)
        )
    )
    size = BUILTIN_PROGRAMS_PATH.stat().st_size
    print(f"{file_count:,} programs and {len(member_indices):,} members: {size:,} bytes")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
