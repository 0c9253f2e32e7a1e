"""The `extract` command."""

import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import click

from malsight.cli import options
from malsight.errors import MalsightError
from malsight.result import Result
from malsight.samples import list_entries
from malsight.scanning.aggregation import get_category
from malsight.scanning.entry_reading import MemberContent
from malsight.scanning.member_output import (
    MANIFEST_NAME,
    FileWriter,
    open_member_output,
    write_standard_output,
)
from malsight.scanning.output import format_json_line, format_text_line
from malsight.scanning.scanner import Scanner
from malsight.text import escape_unprintable, format_count, format_list


@click.command()
@click.argument("paths", nargs=-1, required=True, callback=options.expand_wildcards)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A new directory, a new .zip with the password 'infected', or - for one member.",
)
@click.option(
    "--input",
    type=click.Choice(["file"]),
    expose_value=False,
    help="Only file: a byteplot is never turned back into a program on disk.",
)
@options.password
@options.max_size
@options.timeout
@options.jobs
def extract(paths: tuple[str, ...], output: str, **scanner_options: Any) -> int:
    """Save the members that a scan lists, named by SHA-256. A path may name one, as in a.zip!b.

    Exits with 2 after an error or with no member; otherwise 3 if a container is unopened;
    otherwise 0.
    """
    # Listed first, so that an output inside one of the directories is not read.
    entries = list(list_entries(paths))
    with Scanner(**scanner_options) as scanner, closing(scanner.extract_entries(entries)) as items:
        if output == "-":
            if len(entries) != 1:
                raise click.UsageError("-o - takes one path")
            write_standard_output(_select_member(items, entries[0].path))
            return 0
        with open_member_output(output) as write_file:
            saved_count, categories = _save_members(items, write_file)
    print(escape_unprintable(f"{format_count(saved_count, 'file')} in {output}"), file=sys.stderr)
    if "error" in categories:
        return 2
    if "unopened" in categories:
        return 3
    return 0 if saved_count else 2


def _save_members(
    items: Iterable[Result | MemberContent], write_file: FileWriter
) -> tuple[int, set[str]]:
    """Save each distinct member, and the manifest. Return their count and the failures' kinds."""
    saved_hashes: set[str] = set()
    manifest_lines = []
    failure_categories = set()
    for item in items:
        if isinstance(item, MemberContent):
            if item.sha256 not in saved_hashes:
                write_file(item.sha256, item.data)
                saved_hashes.add(item.sha256)
            continue
        manifest_lines.append(f"{format_json_line(item)}\n")
        if _is_failure(item):
            failure_categories.add(get_category(item))
            print(format_text_line(item), file=sys.stderr)
    write_file(MANIFEST_NAME, "".join(manifest_lines).encode())
    return len(saved_hashes), failure_categories


def _select_member(items: Iterable[Result | MemberContent], path: str) -> bytes:
    """Return the member that `path` names, or else the only member of the file at `path`."""
    member_paths: list[str] = []
    data = b""
    failure = None
    for item in items:
        if isinstance(item, Result):
            if failure is None and _is_failure(item):
                failure = item
        elif item.path == path:
            return item.data
        else:
            member_paths.append(item.path)
            data = item.data
    if len(member_paths) > 1:
        raise MalsightError(f"{path} has several members; name one: {format_list(member_paths, 5)}")
    if failure:
        raise MalsightError(f"{failure.path}: {failure.reason}")
    if not member_paths:
        raise MalsightError(f"{path} has no member")
    return data


def _is_failure(result: Result) -> bool:
    return get_category(result) in ("error", "unopened")
