"""The similarity index and its file, which includes the model that computed its vectors."""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malsight import models
from malsight.analysis.similarity.embedding import IndexEntry
from malsight.analysis.similarity.postings import Postings
from malsight.analysis.similarity.sketch import Sketch
from malsight.arrays import Floats, Ints
from malsight.io.files import PathLike
from malsight.io.outputs import INDEX, open_output
from malsight.models.bundle import read_bundle, write_bundles
from malsight.models.store import ZipStore, open_store
from malsight.scanning.model import Model, load

FORMAT_VERSION = 2

# A similarity below the threshold is flagged as weak.
_WEAK_THRESHOLD = 0.4
_STRUCTURE_ONLY_WEAK_THRESHOLD = 0.8
_MAX_SQUARED_NORM = 1.01
_POSTINGS_ARRAY_NAMES = ("keys", "checks", "rows")
_COLUMN_NAMES = ("path", "sha256", "label", "family")

type _Columns = dict[str, list[str | None]]


@dataclass
class Index:
    """Samples' embeddings and labels, with the model that computed them. `len` counts samples."""

    model: Model
    vectors: NDArray[np.float32]
    columns: _Columns
    """`path`, `sha256`, `label` and `family`, each with one entry for each vector."""
    postings: Postings | None
    """The samples' sketches. An index of format 1 has none, even after samples are added."""

    @classmethod
    def create_empty(cls, model: models.Predictor) -> Index:
        """Create an index without samples.

        Args:
            model: The model that computes the vectors.

        Returns:
            The index.
        """
        vectors = np.empty((0, model.embedding_size), np.float32)
        columns: _Columns = {name: [] for name in _COLUMN_NAMES}
        return cls(load(model), vectors, columns, Postings.create_empty())

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} samples, by {self.model.name}>"

    def __len__(self) -> int:
        return len(self.vectors)

    def add_entries(self, entries: Iterable[IndexEntry]) -> None:
        """Add samples. For a hash that is already present, only a new label is stored.

        Args:
            entries: The samples, each with a sketch.
        """
        rows_by_hash = {sha256: row for row, sha256 in enumerate(self.columns["sha256"])}
        new_vectors = []
        new_sketches = []
        for path, embedding, label, family in entries:
            if embedding.sha256 not in rows_by_hash:
                rows_by_hash[embedding.sha256] = len(self.columns["sha256"])
                cells = {"path": path, "sha256": embedding.sha256}
                for name, column in self.columns.items():
                    column.append(cells.get(name))
                assert embedding.sketch is not None
                new_vectors.append(embedding.vector)
                new_sketches.append(embedding.sketch)
            if label:
                row = rows_by_hash[embedding.sha256]
                self.columns["label"][row] = label
                self.columns["family"][row] = family or None
        if self.postings is not None:
            self.postings = self.postings.merge_sketches(new_sketches, len(self))
        self.vectors = np.vstack([self.vectors, *new_vectors])

    def find_neighbors(
        self, vector: Floats, top: int, sketch: Sketch | None = None
    ) -> list[dict[str, Any]]:
        """Find the samples that are most similar to a query. An exact copy has a similarity of 1.

        Args:
            vector: The query's embedding.
            top: The maximum number of neighbors.
            sketch: The query's sketch. Without one, only the vectors are compared.

        Returns:
            Each neighbor's columns, `similarity`, `weak`, `shared` and `strings`, nearest first.
        """
        similarities = self.vectors @ vector
        weak_threshold = _STRUCTURE_ONLY_WEAK_THRESHOLD
        matches = None
        if self.postings is not None and sketch is not None and len(sketch.entries) > 0:
            matches = self.postings.find_matches(sketch)
            weak_threshold = _WEAK_THRESHOLD
            similarities = (similarities + np.sqrt(matches.compute_cosines(len(self)))) / 2
        neighbors = []
        for row in _select_top_rows(similarities, top):
            neighbor: dict[str, Any] = {name: self.columns[name][row] for name in _COLUMN_NAMES}
            neighbor["similarity"] = min(round(float(similarities[row]), 6), 1.0)
            neighbor["weak"] = bool(similarities[row] < weak_threshold)
            if matches is None:
                neighbor |= {"shared": [], "strings": []}
            else:
                neighbor |= matches.describe_shared_content(row)
            neighbors.append(neighbor)
        return neighbors

    def save(self, path: PathLike) -> None:
        """Write the index atomically.

        Args:
            path: The output file.

        Raises:
            MalsightError: `path` is not writable, or is a file other than an index.
        """
        model_file = io.BytesIO()
        write_bundles([self.model.bundle], model_file)
        format_version = 1
        arrays = {"vectors": self.vectors}
        if self.postings is not None:
            format_version = FORMAT_VERSION
            for name in _POSTINGS_ARRAY_NAMES:
                arrays[f"content/{name}"] = getattr(self.postings, name)
        with open_output(path, INDEX) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("index.json", json.dumps({"format": format_version}))
            archive.writestr("model.malsight", model_file.getvalue())
            archive.writestr("samples.json", json.dumps(self.columns))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def load_index(path: PathLike) -> Index:
    """Open an index.

    Args:
        path: The file that `index` wrote.

    Returns:
        The index.

    Raises:
        ModelError: The file is missing, damaged, or of a newer format.

    Example:
        >>> len(malsight.load_index("known.index"))
        1
    """
    with open_store(path, "index") as store:
        format_version = store.require_format("index.json", FORMAT_VERSION)
        model = Model(read_bundle(ZipStore(io.BytesIO(store.read("model.malsight")), "model")))
        stored_columns = json.loads(store.read("samples.json"))
        columns = {name: list(stored_columns[name]) for name in _COLUMN_NAMES}
        vectors = store.read_array("vectors")
        _validate_samples(vectors, columns, model.embedding_size)
        postings = None
        if format_version > 1:
            postings = Postings(
                *(store.read_array(f"content/{name}") for name in _POSTINGS_ARRAY_NAMES)
            )
            postings.validate(len(vectors))
        return Index(model, vectors, columns, postings)


def _validate_samples(vectors: Floats, columns: _Columns, embedding_size: int) -> None:
    """Raise `ValueError`, which `open_store` reports as damage, if the arrays are inconsistent."""
    expected_shapes = {(len(column), embedding_size) for column in columns.values()}
    if expected_shapes != {vectors.shape} or vectors.dtype != np.float32:
        raise ValueError("the shape or type of its vectors does not match its samples and model")
    squared_norms = np.einsum("ij,ij->i", vectors, vectors)
    if not (squared_norms <= _MAX_SQUARED_NORM).all():  # false for NaN too
        raise ValueError("a vector is not finite, or has a norm above 1")
    cell_types = {type(cell) for column in columns.values() for cell in column}
    if not cell_types <= {str, type(None)}:
        raise ValueError("a sample's path, hash, label or family is not a string")


def _select_top_rows(similarities: Floats, max_count: int) -> Ints:
    """Return the rows with the highest similarities, in descending order."""
    rows = np.arange(len(similarities))
    if max_count < len(similarities):
        rows = np.sort(np.argpartition(-similarities, max_count)[:max_count])
    return rows[np.argsort(-similarities[rows], kind="stable")]
