"""The `cluster` command."""

import json
import math
import sys
from typing import Any

import click

import malsight
from malsight.analysis.result_reports import write_cluster_report
from malsight.cli import options
from malsight.io.outputs import PAGE, check_outputs
from malsight.samples import SampleReader
from malsight.text import escape_unprintable, format_count


@click.command()
@options.model
@options.create_format_option("text", "jsonl")
@options.report
@options.file_options
def cluster(form: str, report: str | None, **arguments: Any) -> int:
    """Group similar files. Exits with 2 if none could be embedded."""
    check_outputs((report, PAGE))
    rows = malsight.cluster(**arguments)
    embedded_rows = [row for row in rows if row["sha256"]]
    if form == "jsonl":
        for row in rows:
            print(json.dumps(row))
    else:
        for row in sorted(embedded_rows, key=lambda row: row["cluster"] or math.inf):
            print(escape_unprintable(f"{row['cluster'] or '-':>5}  {row['path']}"))
    summary = _format_summary(embedded_rows, skipped_count=len(rows) - len(embedded_rows))
    print(summary, file=sys.stderr)
    if report:
        reader = SampleReader(arguments["input"], arguments["max_size"], arguments["password"])
        write_cluster_report(rows, report, reader, summary)
    return 0 if embedded_rows else 2


def _format_summary(embedded_rows: list[dict[str, Any]], skipped_count: int) -> str:
    cluster_numbers = [row["cluster"] for row in embedded_rows]
    cluster_count = len(set(cluster_numbers) - {None})
    singleton_count = cluster_numbers.count(None)
    return (
        f"{format_count(cluster_count, 'cluster')} and {format_count(singleton_count, 'loner')} "
        f"among {format_count(len(embedded_rows), 'file')}; {skipped_count:,} left out."
    )
