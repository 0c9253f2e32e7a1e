"""Reads a `LabelSet` into a `Corpus` in one pass, and drops what cannot be trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from malsight.datasets.builtin import BUILTIN_FILE_TYPE, read_builtin_programs
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_builder import CorpusBuilder
from malsight.datasets.labels.label_set import LabelSet
from malsight.datasets.labels.row import BUILTIN_PATH, LabelRow
from malsight.datasets.repeated_records import RepeatedRecordFilter
from malsight.datasets.sample_batch import (
    FEATURE_DTYPE,
    FILE_ROLE,
    NO_REPORT,
    ExtractorIds,
    RenderRequest,
    SampleBatch,
    load_feature_set,
)
from malsight.datasets.sandbox_coverage import require_balanced_reports
from malsight.datasets.shards import (
    BatchMessage,
    Shard,
    ShardEndMessage,
    ShardMessage,
    ShardReader,
    plan_shards,
)
from malsight.datasets.skipped import SkippedSample, describe_label_conflicts
from malsight.datasets.store import Store
from malsight.errors import DataError, Parameter, format_error
from malsight.parallel import Job, Workers, build_batch_function
from malsight.progress import log_status, log_warning, show_progress_bar
from malsight.recipes import Recipe
from malsight.recipes.renderers import (
    FeaturesSettings,
    RendererSettings,
    get_atlas_version,
    uses_sandbox_reports,
)
from malsight.samples import Entry
from malsight.text import format_count, format_list

_MAX_SHARD_MEMORY = 256 << 20  # a larger file is an archive or records, and is streamed


def read_corpus(
    label_set: LabelSet,
    workers: Workers,
    *,
    read_reports: bool = False,
    atlas_version: int = 0,
    feature_sets: Sequence[ExtractorIds] = (),
    add_builtin: bool = False,
) -> Corpus:
    """Read each sample once.

    Args:
        label_set: The paths to read.
        workers: The processes or cluster nodes that read them.
        read_reports: Whether to read sandbox reports.
        atlas_version: The version of the atlas to render for each sample, or 0 for none.
        feature_sets: The lists of feature extractors to run on each sample.
        add_builtin: Whether to add the built-in programs to a benign class of the same file type.

    Returns:
        Every readable, labeled sample of the requested types.

    Raises:
        DataError: Most samples are unreadable, or none is usable.
        MalsightError: The store cannot be used.
    """
    request = RenderRequest(atlas_version, tuple(feature_sets))
    store = Store.open(label_set.store) if label_set.store else None
    shards = []
    for row_index, row in enumerate(label_set.rows):
        if row.sandbox and not read_reports:
            row = replace(row, sandbox="")
        if not row.is_builtin:
            shards += plan_shards(row_index, row, label_set.max_size)

    builder = CorpusBuilder(request.feature_sets, request.atlas_version)
    read_options = replace(label_set, rows=[], unlabeled_paths=[])  # each worker gets a copy
    _read_shards(shards, ShardReader(read_options, request, store), workers, builder)
    if add_builtin:
        label_set = _append_builtin_row(label_set, builder)
    _add_builtin_programs(label_set, request, builder)
    corpus = builder.build(label_set, store)
    _log_empty_reports(corpus)
    return corpus


def read_renderable_corpus(
    label_set: LabelSet,
    workers: Workers,
    renderers: Sequence[tuple[str, RendererSettings]],
    add_builtin: bool = False,
) -> Corpus:
    """Read what some renderers need, and drop inconsistent samples.

    Args:
        label_set: The paths to read.
        workers: The processes or cluster nodes that read them.
        renderers: Each renderer's settings, after the name of its recipe or model for errors.
        add_builtin: Whether to add the built-in programs to a benign class of the same file type.

    Returns:
        The corpus without samples that have conflicting labels and, if any sample has a sandbox
        report, without those that have none.

    Raises:
        DataError: A renderer needs bytes that the data lacks, or too few samples are usable.
    """
    for owner_name, settings in renderers:
        _require_renderable(label_set, settings, owner_name)
    feature_sets = {
        settings.extractors for _, settings in renderers if isinstance(settings, FeaturesSettings)
    }
    corpus = read_corpus(
        label_set,
        workers,
        read_reports=any(uses_sandbox_reports(settings) for _, settings in renderers),
        atlas_version=max((get_atlas_version(settings) for _, settings in renderers), default=0),
        feature_sets=sorted(feature_sets),
        add_builtin=add_builtin,
    )
    return _drop_inconsistent_samples(corpus)


def read_training_corpus(label_set: LabelSet, workers: Workers, *recipes: Recipe) -> Corpus:
    """Read the samples that some recipes can train on.

    Args:
        label_set: The paths to read.
        workers: The processes or cluster nodes that read them.
        *recipes: The recipes that will use the corpus.

    Returns:
        A corpus of at least two classes, with only the file types that several classes have.

    Raises:
        DataError: The data cannot be trained on with one of the recipes.
    """
    if any(uses_sandbox_reports(recipe.renderer) for recipe in recipes):
        require_balanced_reports(label_set)
    renderers = [(f"the recipe {recipe.name}", recipe.renderer) for recipe in recipes]
    add_builtin = any(recipe.takes_builtin for recipe in recipes)
    corpus = read_renderable_corpus(label_set, workers, renderers, add_builtin)

    classes = sorted(set(corpus.labels))
    if len(classes) < 2:
        raise DataError(f"training needs at least two classes, and found only {classes[0]}")
    if label_set.benign is not None and label_set.benign not in classes:
        raise DataError(f"no usable sample is left in the class {label_set.benign}")
    return _drop_unlearnable_types(corpus)


def _read_shards(
    shards: list[Shard], reader: ShardReader, workers: Workers, builder: CorpusBuilder
) -> None:
    """Add each shard's batches to `builder`, and new ones to the reader's store."""
    job = Job[Shard, ShardMessage](
        build_batch_function(reader),
        lambda shard, error: SkippedSample(shard.path, format_error(error)),
        lambda shard: min(Entry(shard.row.path).estimate_size(), _MAX_SHARD_MEMORY),
    )
    store = reader.store
    rows_by_index = {shard.row_index: shard.row for shard in shards}
    repeat_filter = RepeatedRecordFilter()
    stored_count = 0
    with show_progress_bar("Reading", len(shards)) as advance:
        try:
            for message in workers.run(job, shards):
                if isinstance(message, BatchMessage):
                    batch = SampleBatch.decode(message.data)
                    batch = repeat_filter.filter_batch(rows_by_index[message.row_index], batch)
                    stored_count += _receive_batch(message, batch, builder, store)
                elif isinstance(message, ShardEndMessage):
                    advance()
                    if store and message.new_entry:
                        store.put(*message.new_entry)
                else:
                    builder.skipped.append(message)
        finally:
            if store:
                store.flush()
    if store:
        log_status(f"{format_count(stored_count, 'sample')} came from the store")


def _receive_batch(
    message: BatchMessage, batch: SampleBatch, builder: CorpusBuilder, store: Store | None
) -> int:
    """Add a batch to `builder` and `store`, and return how many samples came from the store."""
    builder.add_batch(message.row_index, message.path, batch)
    if message.new_key is None:
        return int(np.count_nonzero(batch.table["role"] == FILE_ROLE))
    if store:
        store.put(message.new_key, message.data)
    return 0


def _append_builtin_row(label_set: LabelSet, builder: CorpusBuilder) -> LabelSet:
    """Add a row for the built-in programs, unless the data has them, or has records."""
    if any(row.is_builtin or row.input == "ember" for row in label_set.rows):
        return label_set
    if not label_set.benign or not builder.has_benign_sample(label_set, BUILTIN_FILE_TYPE):
        return label_set
    builtin_row = LabelRow(BUILTIN_PATH, label_set.benign, part="extra", is_builtin=True)
    return replace(label_set, rows=[*label_set.rows, builtin_row])


def _add_builtin_programs(
    label_set: LabelSet, request: RenderRequest, builder: CorpusBuilder
) -> None:
    row_indices = [index for index, row in enumerate(label_set.rows) if row.is_builtin]
    if not row_indices:
        return
    batch, sources = read_builtin_programs()
    for extractors in request.feature_sets:  # only their atlases are available
        shape = len(sources), len(load_feature_set(extractors).features)
        batch.features.append(np.full(shape, np.nan, FEATURE_DTYPE).tobytes())
    builder.add_batch(row_indices[0], BUILTIN_PATH, batch, sources)


def _log_empty_reports(corpus: Corpus) -> None:
    label_rows = corpus.label_rows[corpus.report_checksums == 0]  # the CRC-32 of no bytes
    if len(label_rows):
        paths = [corpus.label_set.rows[index].sandbox for index in label_rows]
        log_warning(
            f"no calls, so an empty sequence, in {format_count(len(paths), 'report')}: "
            f"{format_list(paths)}"
        )


def _require_renderable(label_set: LabelSet, settings: RendererSettings, owner_name: str) -> None:
    """Reject records and built-in programs, which have no bytes, if the renderer needs bytes."""
    if get_atlas_version(settings):
        return
    if any(row.is_builtin for row in label_set.rows):
        description = "the built-in programs"
        alternatives = "atlas does not"
    elif any(row.input == "ember" for row in label_set.rows):
        description = "EMBER2024's records"
        alternatives = "ember and atlas do not"
        if isinstance(settings, FeaturesSettings):
            _require_record_extractors(settings, owner_name)
            return
    else:
        return
    raise DataError(
        f"{owner_name} needs each file's bytes, which {description} lack; {alternatives}"
    )


def _require_record_extractors(settings: FeaturesSettings, owner_name: str) -> None:
    extractors = load_feature_set(settings.extractors).extractors
    if names := [extractor.name for extractor in extractors if not extractor.supports_records]:
        raise DataError(
            f"{owner_name} needs each file's bytes, which EMBER2024's records lack; "
            f"remove {format_list(names)} from renderer.extractors"
        )


def _drop_inconsistent_samples(corpus: Corpus) -> Corpus:
    reasons = describe_label_conflicts(corpus.paths, corpus.labels, corpus.digests)
    lacks_report = corpus.report_checksums == NO_REPORT
    if not lacks_report.all():
        rows = np.flatnonzero(lacks_report & (corpus.parts != "extra"))
        reasons |= dict.fromkeys(rows.tolist(), "no sandbox report")
    return corpus.drop_rows(reasons)


def _drop_unlearnable_types(corpus: Corpus) -> Corpus:
    is_user_sample = corpus.parts != "extra"
    types = corpus.find_learnable_types(np.flatnonzero(is_user_sample))
    if not types:
        pairs = Counter(zip(corpus.labels, corpus.types, strict=True))
        descriptions = format_list(f"{label}: {file_type}" for label, file_type in pairs)
        raise DataError(f"no file type has both benign and other samples ({descriptions})")
    if "picture" in types and len(types) > 1:
        raise DataError(
            "one model cannot take both ",
            Parameter("input", "picture"),
            " rows and rows that have bytes",
        )
    rows = np.flatnonzero(~np.isin(corpus.types, types) & is_user_sample).tolist()
    return corpus.drop_rows(
        {row: f"the type {corpus.types[row]} has too few classes to learn from" for row in rows}
    )
