"""Embeds many files with one model."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from malsight.analysis.similarity.sketch import Sketch, compute_sketch
from malsight.arrays import Floats
from malsight.errors import SampleError
from malsight.models import Predictor
from malsight.parallel import Workers
from malsight.progress import track_progress
from malsight.samples import Entry, Sample, SampleReader


class SampleEmbedding(NamedTuple):
    """A sample's hash, its embedding vector and, optionally, the sketch of its content."""

    sha256: str
    vector: Floats
    sketch: Sketch | None = None


class IndexEntry(NamedTuple):
    """A sample to add to an index. `label` and `family` are empty if they are unknown."""

    path: str
    embedding: SampleEmbedding
    label: str = ""
    family: str = ""


def embed_sample(model: Predictor, sample: Sample, include_sketch: bool = False) -> SampleEmbedding:
    """Embed one sample.

    Args:
        model: The model that computes the vector.
        sample: The sample.
        include_sketch: Whether to compute the sketch too.

    Returns:
        The embedding.

    Raises:
        SampleError: The model does not support the sample, or it is severely truncated.
    """
    unsupported_reason = model.get_unsupported_reason(sample)
    if unsupported_reason:
        raise SampleError(unsupported_reason)
    sample.require_complete()
    content_sketch = compute_sketch(sample) if include_sketch else None
    return SampleEmbedding(sample.compute_sha256(), model.embed(sample), content_sketch)


def embed_entries(
    model: Predictor,
    reader: SampleReader,
    entries: Iterable[Entry],
    jobs: int | None,
    include_sketch: bool = False,
) -> Iterator[tuple[str, SampleEmbedding | SampleError]]:
    """Embed every sample in some files, in worker processes.

    Args:
        model: The model that computes the vectors.
        reader: How to read the files.
        entries: The files.
        jobs: The number of worker processes, or None for one for each core.
        include_sketch: Whether to compute the sketches too.

    Returns:
        Each sample's path, with its embedding or the error that prevented one.
    """
    embed = partial(embed_sample, model, include_sketch=include_sketch)
    return track_progress(
        reader.map(embed, entries, Workers(jobs), model.is_fork_safe), "Embedding"
    )
