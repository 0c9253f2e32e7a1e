"""Adds samples to an index, and searches it for a file's nearest neighbors."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Unpack

from malsight.analysis.similarity.embedding import IndexEntry, embed_entries
from malsight.analysis.similarity.index import Index, load_index
from malsight.analysis.similarity.labeled_samples import embed_labeled_samples
from malsight.datasets import DataOptions
from malsight.errors import DataError, ModelError, Parameter, SampleError, format_error
from malsight.io import storage
from malsight.io.files import PathLike, hold_lock, iterate_paths
from malsight.io.outputs import INDEX, check_outputs
from malsight.models import ModelSource, Predictor, load_predictor
from malsight.progress import log_skipped_files
from malsight.samples import DEFAULT_MAX_SIZE, Entry, ReadOptions, SampleReader, list_entries


def index(
    paths: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    labels: PathLike | Iterable[PathLike] = (),
    model: ModelSource = None,
    sandbox: PathLike | None = None,
    jobs: int | None = None,
    **options: Unpack[DataOptions],
) -> Index:
    """Add samples to an index, which is created if it does not exist.

    The index stores each hash once, with its most recent label. Several processes may add to one
    index concurrently.

    Args:
        paths: Files and directories, without labels.
        output: The index's file.
        labels: Directories of class directories, and label files, to add with their labels.
        model: For a new index, a model or its file. By default, the built-in one.
        sandbox: A sandbox report for `paths`, or a directory of them.
        jobs: The number of worker processes. By default, one for each core.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `max_size` and `password`.

    Returns:
        The updated index.

    Raises:
        DataError: There is no sample to add.
        ModelError: `output` is damaged, or was created with a model other than `model`.

    Example:
        >>> len(malsight.index([], "new.index", labels="labels.csv"))
        100
    """
    check_outputs((output, INDEX))
    index_path = Path(output).resolve()
    lock_path = index_path.with_name(f".{index_path.name}.lock")
    opened_version = storage.get_file_version(str(index_path)) if index_path.exists() else None
    sample_index = _open_or_create_index(
        index_path, None if model is None else load_predictor(model)
    )
    files = [
        entry
        for entry in list_entries(paths)
        if not _is_any_of(entry.path, (index_path, lock_path))
    ]
    reader = sample_index.model.create_reader(
        input=options.get("input") or "file",
        sandbox=sandbox,
        max_size=options.get("max_size", DEFAULT_MAX_SIZE),
        password=options.get("password"),
    )
    label_paths = list(iterate_paths(labels))
    labeled_entries = []
    if label_paths:
        labeled_entries = embed_labeled_samples(sample_index.model, label_paths, options, jobs)
    entries = _embed_unlabeled_samples(sample_index.model, reader, files, jobs) + labeled_entries
    if not entries:
        raise DataError("there is no sample to index")
    with hold_lock(lock_path, f"another run is updating {output}; waiting for it"):
        if index_path.exists() and storage.get_file_version(str(index_path)) != opened_version:
            sample_index = _open_or_create_index(index_path, sample_index.model)
        sample_index.add_entries(entries)
        sample_index.save(output)
    return sample_index


def similar(
    paths: PathLike | Iterable[PathLike],
    index: Index | PathLike,
    *,
    top: int = 5,
    jobs: int | None = None,
    **options: Unpack[ReadOptions],
) -> Iterator[dict[str, Any]]:
    """Find the indexed samples that are most similar to each file.

    Args:
        paths: Files and directories.
        index: An index or its file.
        top: The number of neighbors.
        jobs: The number of worker processes. By default, one for each core.
        **options: How to read files: `input`, `sandbox`, `max_size` and `password`.

    Yields:
        Each file's `path`, its `neighbours` nearest first, and the `reason` if it has none.

    Raises:
        ModelError: The index cannot be opened.

    Example:
        >>> (query,) = malsight.similar("setup.exe", "known.index", top=1)
        >>> round(query["neighbours"][0]["similarity"], 3)
        1.0
    """
    if not isinstance(index, Index):
        index = load_index(index)
    reader = index.model.create_reader(**options)
    include_sketch = index.postings is not None
    for path, outcome in embed_entries(
        index.model, reader, list_entries(paths), jobs, include_sketch
    ):
        if isinstance(outcome, SampleError):
            yield {"path": path, "neighbours": [], "reason": format_error(outcome)}
        else:
            neighbors = index.find_neighbors(outcome.vector, top, outcome.sketch)
            yield {"path": path, "neighbours": neighbors, "reason": None}


def _embed_unlabeled_samples(
    model: Predictor, reader: SampleReader, files: list[Entry], jobs: int | None
) -> list[IndexEntry]:
    """Embed and sketch the samples in `files`, and report those that are skipped."""
    entries = []
    skip_reasons = []
    for path, outcome in embed_entries(model, reader, files, jobs, include_sketch=True):
        if isinstance(outcome, SampleError):
            skip_reasons.append(format_error(outcome))
        else:
            entries.append(IndexEntry(path, outcome))
    log_skipped_files(skip_reasons)
    return entries


def _open_or_create_index(path: Path, model: Predictor | None) -> Index:
    if not path.exists() or path.stat().st_size == 0:
        return Index.create_empty(model or load_predictor())
    sample_index = load_index(path)
    if model is not None and model.weights_checksum != sample_index.model.weights_checksum:
        raise ModelError(f"index {path} was created with another model; omit ", Parameter("model"))
    return sample_index


def _is_any_of(path: str, resolved_paths: Iterable[Path]) -> bool:
    """Compare names first, since resolving a path needs system calls."""
    candidate = Path(path)
    return any(
        candidate.name == other.name and candidate.resolve() == other for other in resolved_paths
    )
