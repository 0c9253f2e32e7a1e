"""Finds the problems of a data set before anything is trained on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

import numpy as np

from malsight.arrays import Ints, Texts
from malsight.datasets import DataOptions, load_label_set
from malsight.datasets.corpus import Corpus
from malsight.datasets.corpus_loader import read_corpus
from malsight.datasets.sample_batch import NO_REPORT
from malsight.datasets.sandbox_coverage import require_balanced_reports
from malsight.datasets.shortcut_features import TraitValue, extract_traits
from malsight.datasets.shortcuts import (
    MIN_FINDING_SAMPLES,
    describe_findings,
    find_constant_fields,
    find_shortcuts,
    subsample_rows,
)
from malsight.datasets.skipped import find_label_conflicts
from malsight.errors import DataError, format_error
from malsight.evaluation.documents import Audit, DocumentFields
from malsight.io.files import PathLike
from malsight.parallel import Workers
from malsight.text import format_count, format_list, format_percent

_MIN_DOMINANT_TOOLCHAIN_FRACTION = 0.8


def audit(data: PathLike | Iterable[PathLike], **options: Unpack[DataOptions]) -> Audit:
    """Count a data set's classes and duplicates, and find conflicting labels and shortcuts.

    Args:
        data: Parents of class directories, label files, `LABEL=PATH` strings, or records.
        **options: How to read the data: `input`, `benign`, `types`, `columns`, `path_pattern`,
            `metadata`, `store`, `max_size` and `password`.

    Returns:
        The counts, and the `findings` as sentences.

    Raises:
        DataError: The labels are invalid, or most samples are unreadable.

    Example:
        >>> malsight.audit("labels.csv").classes["benign"].samples
        60
    """
    corpus = read_corpus(load_label_set(data, **options), Workers(), read_reports=True)
    labels = corpus.labels
    sampled_rows = subsample_rows(corpus, np.arange(len(corpus)))
    fields: DocumentFields = {
        "samples": len(corpus),
        "groups": len(set(corpus.groups)),
        "skipped": [{"path": sample.path, "reason": sample.reason} for sample in corpus.skipped],
        "classes": {
            label: _count_class(corpus, np.flatnonzero(labels == label))
            for label in sorted(set(labels))
        },
        "copies": _count_duplicates(corpus, corpus.digests.tolist()),
        "near_copies": _count_duplicates(corpus, corpus.content_groups.tolist()),
        "conflicts": [
            [{"path": corpus.paths[row], "label": labels[row]} for row in rows]
            for rows in find_label_conflicts(labels, corpus.digests)
        ],
        "chance": 1 / len(set(labels[sampled_rows])),
        "shortcuts": find_shortcuts(corpus, sampled_rows),
        "odd_fields": find_constant_fields(corpus, sampled_rows),
        "size_multiple": int(np.gcd.reduce(corpus.sizes)),
    }
    fields["findings"] = [
        *(f"{message}." for message in corpus.notes),
        *_describe_counts(fields),
        *describe_findings(corpus, fields["odd_fields"], fields["shortcuts"], fields["chance"]),
        *_describe_low_diversity(extract_traits(corpus, sampled_rows), labels[sampled_rows]),
        *_describe_report_coverage(corpus),
    ]
    return Audit.from_mapping(fields)


def _count_class(corpus: Corpus, rows: Ints) -> DocumentFields:
    def count_values(column: Texts) -> dict[str, int]:
        return dict(Counter(filter(None, column[rows])).most_common())

    return {
        "samples": len(rows),
        "groups": len(set(corpus.groups[rows])),
        "types": count_values(corpus.types),
        "families": count_values(corpus.families),
        "sources": count_values(corpus.sources),
    }


def _count_duplicates(corpus: Corpus, keys: Sequence[object]) -> DocumentFields:
    """Return the fields of a `DuplicateCounts`. Samples with equal `keys` are duplicates."""
    rows_by_key = defaultdict(list)
    for row, key in enumerate(keys):
        rows_by_key[key].append(row)
    duplicate_sets = [rows for rows in rows_by_key.values() if len(rows) > 1]
    duplicate_sets.sort(key=len, reverse=True)

    def count_spanning_samples(column: Texts) -> int:
        return sum(len(rows) for rows in duplicate_sets if len(set(column[rows])) > 1)

    return {
        "repeats": len(keys) - len(rows_by_key),
        "within_classes": sum(len(rows) - len(set(corpus.labels[rows])) for rows in duplicate_sets),
        "across_classes": count_spanning_samples(corpus.labels),
        "across_splits": count_spanning_samples(corpus.parts),
        "sets": [corpus.paths[rows].tolist() for rows in duplicate_sets],
    }


def _describe_counts(fields: DocumentFields) -> Iterator[str]:
    if fields["skipped"]:
        yield f"{format_count(len(fields['skipped']), 'file')} cannot be used."
    if fields["conflicts"]:
        yield f"The same bytes have two labels in {format_count(len(fields['conflicts']), 'case')}."
    near_duplicates = fields["near_copies"]
    if near_duplicates["repeats"]:
        yield (
            f"{near_duplicates['repeats']:,} of {fields['samples']:,} samples repeat another, "
            f"{fields['copies']['repeats']:,} of them exactly: a random split would leak."
        )
    for scope in ("classes", "splits"):
        if sample_count := near_duplicates[f"across_{scope}"]:
            yield f"{sample_count:,} samples have a copy or near-copy across {scope}."
    if fields["size_multiple"] > 1 and fields["samples"] >= MIN_FINDING_SAMPLES:
        yield (
            f"Every size is a multiple of {fields['size_multiple']:,} bytes, as after padding: "
            "real files have any length."
        )


def _describe_low_diversity(traits: dict[str, list[TraitValue]], labels: Texts) -> Iterator[str]:
    """Describe the kinds of program that the data lacks, on which a model is unreliable."""
    kinds = [kind for kind in traits.get("bitness", []) if kind]
    if not kinds:
        return
    if len(kinds) >= MIN_FINDING_SAMPLES and len(set(kinds)) == 1:
        yield f"Every PE file is {kinds[0]}: nothing is trained of other kinds."
    for label in sorted(set(labels)):
        linkers = [traits["linker"][index] for index in np.flatnonzero(labels == label)]
        major_versions = [str(linker).partition(".")[0] for linker in linkers if linker]
        if len(major_versions) < MIN_FINDING_SAMPLES:
            continue
        top_versions = dict(Counter(major_versions).most_common(2))
        fraction = sum(top_versions.values()) / len(major_versions)
        if fraction >= _MIN_DOMINANT_TOOLCHAIN_FRACTION:
            yield (
                f"{format_percent(fraction)} of class {label} is from "
                f"{format_count(len(top_versions), 'toolchain')} (linker version "
                f"{format_list(top_versions)}): a model may take any other for the other class."
            )


def _describe_report_coverage(corpus: Corpus) -> Iterator[str]:
    """Describe what a recipe that renders sandbox reports would drop or reject."""
    missing_count = int(np.count_nonzero(corpus.report_checksums == NO_REPORT))
    if 0 < missing_count < len(corpus):
        samples = format_count(missing_count, "sample")
        yield f"{samples} without a sandbox report, which fbam would leave out."
    try:
        require_balanced_reports(corpus.label_set)
    except DataError as error:
        yield f"For fbam, {format_error(error)}."
