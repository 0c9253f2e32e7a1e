"""The `similar` command."""

import json
from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.text import escape_unprintable, format_count, format_list

_MAX_STRING_COUNT = 3
_MAX_STRING_LENGTH = 40


@click.command()
@click.option("--index", required=True, metavar="INDEX", help="A file that `malsight index` wrote.")
@click.option("--top", type=click.IntRange(1), default=5, show_default=True, metavar="K")
@options.create_format_option("text", "jsonl")
@options.file_options
def similar(form: str, **arguments: Any) -> int:
    """List the indexed samples most similar to each file. Exits with 2 if no file has any."""
    exit_code = 2
    for query in malsight.similar(**arguments):
        if query["neighbours"]:
            exit_code = 0
        if form == "jsonl":
            print(json.dumps(query))
        else:
            _print_query(query)
    return exit_code


def _print_query(query: dict[str, Any]) -> None:
    heading = query["path"]
    if query["reason"]:
        heading += f"  ({query['reason']})"
    print(escape_unprintable(heading))
    for neighbor in query["neighbours"]:
        labels = ", ".join(name for name in (neighbor["label"], neighbor["family"]) if name)
        print(
            escape_unprintable(
                f"  {neighbor['similarity']:6.3f}  {neighbor['path']}  {labels}"
            ).rstrip()
        )
        evidence = _format_evidence(neighbor)
        if evidence:
            print(escape_unprintable(f"          {evidence}"))


def _format_evidence(neighbor: dict[str, Any]) -> str:
    clauses = []
    if neighbor["weak"]:
        clauses.append("too weak to mean anything")
    shared_ranges = neighbor["shared"]
    if shared_ranges:
        shared_size = sum(span["length"] for span in shared_ranges)
        longest_range = max(shared_ranges, key=lambda span: span["length"])
        clauses.append(
            f"shares at least {shared_size:,} bytes in "
            f"{format_count(len(shared_ranges), 'range')}, "
            f"such as {longest_range['length']:,} at 0x{longest_range['offset']:X}"
        )
    if neighbor["strings"]:
        quoted_strings = [f'"{string[:_MAX_STRING_LENGTH]}"' for string in neighbor["strings"]]
        clauses.append(f"strings {format_list(quoted_strings, _MAX_STRING_COUNT)}")
    return "; ".join(clauses)
