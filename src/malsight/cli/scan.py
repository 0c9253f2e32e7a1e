"""The `scan` command."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO

import click

from malsight.cli import options
from malsight.io.exclusions import Exclusions
from malsight.io.outputs import PAGE, check_outputs
from malsight.io.path_lists import read_path_list
from malsight.progress import track_progress
from malsight.result import Result
from malsight.samples import Entry, SampleReader, list_entries
from malsight.scanning.aggregation import get_category
from malsight.scanning.output import CSV_HEADER, format_csv_line, format_json_line, format_text_line
from malsight.scanning.scanner import Scanner
from malsight.scanning.selection import FILTER_WORDS, filter_results, select_text_results
from malsight.scanning.summary import ScanSummary
from malsight.text import escape_unprintable, format_list


@click.command()
@options.routed_models
@options.fpr
@options.create_format_option("text", "jsonl", "csv")
@click.option(
    "--only",
    multiple=True,
    metavar="WORD,...",
    callback=options.parse_word_list,
    help="List only these verdicts, or results with these flags.",
)
@options.report
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Skip matching names or paths in directories and archives.",
)
@click.option(
    "--files-from",
    type=click.File("rb"),
    help="Also scan the paths in this file, or - for standard input: one a line, or NUL-ended.",
)
@click.option(
    "--ignore-unsupported",
    is_flag=True,
    help="Exit with 0 despite files of other types, or no files.",
)
@options.policy_and_log_options
@options.timeout
@click.argument("paths", nargs=-1, callback=options.expand_wildcards)
@options.read_options
@options.jobs
@options.device
@options.ray
def scan(
    paths: tuple[str, ...],
    form: str,
    only: list[str],
    report: str | None,
    files_from: BinaryIO | None,
    exclude: tuple[str, ...],
    ignore_unsupported: bool,
    **scanner_options: Any,
) -> int:
    """Classify files, and everything in directories and archives. The path - is standard input.

    Exits with 1 if anything is malicious; otherwise 2 after an error or with no sample;
    otherwise 3 if anything is unsupported or classified; otherwise 0.
    """
    _check_usage(paths, only, files_from)
    check_outputs((report, PAGE))
    listed_paths = read_path_list(files_from, files_from.name) if files_from else ()
    start_time = time.perf_counter()
    scanner = Scanner(**scanner_options)
    exclusions = Exclusions(exclude)
    summary = ScanSummary()
    named_paths: set[str] = set()
    report_results: list[Result] = []
    entries = _list_entries(scanner, paths, listed_paths, exclusions)
    entries = _record_entries(entries, summary, named_paths)
    with scanner, closing(scanner.scan_entries(entries, exclusions)) as scanned:
        results = _record_results(scanned, summary, report_results if report else None)
        if only:
            results = filter_results(results, only)
        elif form == "text":
            results = select_text_results(results, named_paths)
        printed_categories = _print_results(results, form)

    counts = summary.format_counts(time.perf_counter() - start_time)
    explanation = summary.explain_exit_code(printed_categories, ignore_unsupported)
    caveat = scanner.model.caveat if _has_model_verdict(summary) else None
    for line in filter(None, (counts, explanation, caveat)):
        print(escape_unprintable(line), file=sys.stderr)
    if report:
        description = " ".join(filter(None, (counts, caveat)))
        _write_report(report_results, report, scanner.settings.reader, description)
    return summary.get_exit_code(ignore_unsupported)


def _check_usage(paths: tuple[str, ...], only: list[str], files_from: BinaryIO | None) -> None:
    if set(only) - set(FILTER_WORDS):
        raise click.UsageError(f"--only takes {format_list(FILTER_WORDS)}")
    if not (paths or files_from):
        raise click.UsageError("give PATH... or --files-from")
    if "-" in paths and files_from and files_from.name == "<stdin>":
        raise click.UsageError("standard input cannot be both a sample and the list")


def _list_entries(
    scanner: Scanner, paths: Iterable[str], listed_paths: Iterable[str], exclusions: Exclusions
) -> Iterator[Entry]:
    for path in paths:
        if path == "-":
            # Unbuffered: Python cannot exit while an abandoned thread holds a buffer's lock.
            stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            yield scanner.buffer_stream(Entry(path), stream)
        else:
            yield from list_entries(path, exclusions)
    # A pipe in a list belongs to another program, whose data reading it would consume.
    yield from list_entries(listed_paths, exclusions, read_pipes=False)


def _record_entries(
    entries: Iterable[Entry], summary: ScanSummary, named_paths: set[str]
) -> Iterator[Entry]:
    """Count each entry, and add to `named_paths` those that were not found in a directory."""
    for entry in entries:
        summary.file_count += 1
        if entry.root is None:
            named_paths.add(entry.path)
        yield entry


def _record_results(
    results: Iterable[Result], summary: ScanSummary, report_results: list[Result] | None
) -> Iterator[Result]:
    """Count each result, and keep it if there is to be a report."""
    for result in track_progress(results, "Scanning"):
        summary.add(result)
        if report_results is not None:
            report_results.append(result)
        yield result


def _print_results(results: Iterable[Result], output_format: str) -> set[str]:
    """Print each result as it arrives, and return the categories of those printed."""
    format_result = _get_formatter(output_format)
    if output_format == "csv":
        print(CSV_HEADER)
    categories = set()
    for result in results:
        print(format_result(result), flush=True)
        categories.add(get_category(result))
    return categories


def _get_formatter(output_format: str) -> Callable[[Result], str]:
    is_terminal = sys.stdout.isatty()
    if output_format == "jsonl":
        return format_json_line
    if output_format == "text":
        return partial(format_text_line, color=is_terminal and not os.environ.get("NO_COLOR"))
    if is_terminal:
        return lambda result: escape_unprintable(format_csv_line(result))
    return format_csv_line


def _has_model_verdict(summary: ScanSummary) -> bool:
    return any(summary.verdicts[verdict] for verdict in ("malicious", "undetected", "classified"))


def _write_report(results: list[Result], path: str, reader: SampleReader, description: str) -> None:
    from malsight.analysis.result_reports import write_scan_report

    thumbnail_reader = SampleReader(reader.input, reader.max_size, reader.password)
    write_scan_report(results, path, thumbnail_reader, description)
