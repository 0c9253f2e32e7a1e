"""Groups similar files into star clusters."""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from malsight.analysis.similarity.embedding import SampleEmbedding, embed_entries
from malsight.arrays import Floats, Ints
from malsight.errors import format_error
from malsight.io.files import PathLike
from malsight.models import ModelSource, load_predictor
from malsight.progress import log_status, track_progress
from malsight.samples import ReadOptions, list_entries

MIN_SIMILARITY = 0.8
MAX_EXACT_SAMPLE_COUNT = 20_000
"""The maximum number of samples for which every pair is compared."""

_BLOCK_ROW_COUNT = 256
_MEAN_CELL_SIZE = 400
_PROBE_COUNT = 8


def cluster(
    paths: PathLike | Iterable[PathLike],
    model: ModelSource = None,
    *,
    jobs: int | None = None,
    **options: Unpack[ReadOptions],
) -> list[dict[str, Any]]:
    """Group files by the similarity of their embeddings.

    Args:
        paths: Files and directories.
        model: A model or its file. By default, the built-in one.
        jobs: The number of worker processes. By default, one for each core.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Returns:
        Each file's `path`, `sha256`, `cluster` (1 is the largest; None if it is in no cluster),
        and the `reason` if it has no embedding.

    Example:
        >>> [row["cluster"] for row in malsight.cluster(["setup.exe", "downloads/setup.exe"])]
        [1, 1]
    """
    model = load_predictor(model)
    reader = model.create_reader(**options)
    rows = []
    embedded_rows = []
    vectors = []
    for path, outcome in embed_entries(model, reader, list_entries(paths), jobs):
        row: dict[str, Any] = {"path": path, "sha256": None, "cluster": None, "reason": None}
        rows.append(row)
        if isinstance(outcome, SampleEmbedding):
            row["sha256"] = outcome.sha256
            embedded_rows.append(row)
            vectors.append(outcome.vector)
        else:
            row["reason"] = format_error(outcome)
    cluster_numbers = assign_star_clusters(np.array(vectors, np.float32)).tolist()
    for row, cluster_number in zip(embedded_rows, cluster_numbers, strict=True):
        row["cluster"] = cluster_number or None
    return rows


def assign_star_clusters(vectors: Floats, min_similarity: float = MIN_SIMILARITY) -> Ints:
    """Assign vectors to star clusters.

    In descending order of neighbor count, each unassigned vector forms a cluster with its
    unassigned neighbors. Every member is similar to its center, so a chain of neighbors cannot
    join dissimilar vectors.

    Args:
        vectors: Unit vectors, one in each row.
        min_similarity: The minimum cosine between neighbors.

    Returns:
        Each vector's cluster number, from 1 in descending order of size, or 0 for a singleton.
    """
    primary_cells, cell_members = _partition_vectors(vectors)
    neighbor_counts = _count_neighbors(vectors, primary_cells, cell_members, min_similarity)
    is_available = neighbor_counts > 1  # each vector is its own neighbor
    clusters = []
    for center in np.argsort(-neighbor_counts, kind="stable"):
        if not is_available[center]:
            continue
        candidates = cell_members[primary_cells[center]]
        candidates = candidates[is_available[candidates]]
        members = candidates[vectors[candidates] @ vectors[center] >= min_similarity]
        if len(members) > 1:
            is_available[members] = False
            clusters.append(members)
    cluster_numbers = np.zeros(len(vectors), np.intp)
    for cluster_number, members in enumerate(sorted(clusters, key=len, reverse=True), 1):
        cluster_numbers[members] = cluster_number
    return cluster_numbers


def _count_neighbors(
    vectors: Floats, primary_cells: Ints, cell_members: list[Ints], min_similarity: float
) -> Ints:
    """Count each vector's neighbors among the members of its primary cell."""
    neighbor_counts = np.zeros(len(vectors), np.intp)
    for cell, members in enumerate(track_progress(cell_members, "Clustering", len(cell_members))):
        query_rows = np.flatnonzero(primary_cells == cell)
        member_vectors = vectors[members].T
        for block in np.array_split(query_rows, len(query_rows) // _BLOCK_ROW_COUNT + 1):
            neighbor_counts[block] = (vectors[block] @ member_vectors >= min_similarity).sum(axis=1)
    return neighbor_counts


def _partition_vectors(vectors: Floats) -> tuple[Ints, list[Ints]]:
    """Return each vector's primary cell, and the indices of each cell's members.

    A small set is one cell. In a large set, random vectors are the centroids. A vector's primary
    cell is that of the nearest centroid, and it is a member of the nearest `_PROBE_COUNT` cells.
    """
    vector_count = len(vectors)
    if vector_count <= MAX_EXACT_SAMPLE_COUNT:
        return np.zeros(vector_count, np.intp), [np.arange(vector_count)]
    log_status(
        f"Clustering {vector_count:,} samples, approximately: a few neighbours may be missed"
    )
    cell_count = vector_count // _MEAN_CELL_SIZE
    centroids = np.random.default_rng(0).choice(vectors, cell_count, replace=False)
    block_results = []
    for block in np.array_split(vectors, vector_count // _BLOCK_ROW_COUNT):
        ranked_cells = np.argpartition(-(block @ centroids.T), (0, _PROBE_COUNT - 1), axis=1)
        block_results.append(ranked_cells[:, :_PROBE_COUNT].copy())  # a view would keep the block
    nearest_cells = np.concatenate(block_results)
    members_by_cell = np.argsort(nearest_cells, axis=None, kind="stable") // _PROBE_COUNT
    cell_ends = np.bincount(nearest_cells.ravel(), minlength=cell_count).cumsum()
    return nearest_cells[:, 0], np.split(members_by_cell, cell_ends[:-1])
