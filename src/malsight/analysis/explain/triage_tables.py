"""Formats a triage sheet as tables, for the terminal and for the pages."""

from malsight.analysis.explain.triage_sheet import TriageSheet
from malsight.parsers.identity import FileIdentity
from malsight.reporting.tables import Table, build_notes_tables
from malsight.result import Result
from malsight.text import format_list

_NO_HEADER = ("", "")
_MAX_FUNCTION_COUNT = 60


def build_finding_tables(sheet: TriageSheet, result: Result) -> list[Table]:
    """Build the tables that precede the model's explanation.

    Args:
        sheet: The sheet.
        result: The result of its file.

    Returns:
        Those of the mail, the other results and the shortcuts that have rows.
    """
    mail_rows = []
    if sheet.mail:
        fields = zip(("From", "Subject", "Message-ID"), sheet.mail, strict=True)
        mail_rows = [(heading, value) for heading, value in fields if value is not None]
    result_rows = [
        (
            other.verdict,
            _get_relative_path(other.path, result.root_path),
            ", ".join([other.file_format or "unknown", *other.flags, *other.matches]),
        )
        for other in sheet.other_results
    ]
    tables = [
        Table("Mail, as its sender wrote it", _NO_HEADER, mail_rows),
        Table("Other results", ("Verdict", "Member", "Format, flags and rules"), result_rows),
    ]
    for path, target in sheet.shortcuts:
        title = f"Target of the shortcut {_get_relative_path(path, result.root_path)}"
        tables += build_notes_tables(title, [target])
    return [table for table in tables if table.rows]


def build_content_tables(sheet: TriageSheet, result: Result, identity: FileIdentity) -> list[Table]:
    """Build the tables that follow the identity.

    Args:
        sheet: The sheet.
        result: The result of its file.
        identity: The identity of its file.

    Returns:
        Those of the imports, URLs, addresses, macros and omissions that have rows.
    """
    import_rows = [
        (
            f"{library.name} (delayed)" if library.is_delayed else library.name,
            format_list(library.functions, _MAX_FUNCTION_COUNT),
        )
        for library in identity.imports
    ]
    tables = [Table("Imports", _NO_HEADER, import_rows)] if import_rows else []
    tables += build_notes_tables("URLs", sheet.urls)
    tables += build_notes_tables("IP addresses", sheet.ip_addresses)
    tables += build_notes_tables("Email addresses", sheet.email_addresses)
    for path, source in sheet.macros:
        title = f"Macro {_get_relative_path(path, result.root_path)}"
        tables += build_notes_tables(title, source.expandtabs(4).split("\n"))
    return tables + build_notes_tables("Omitted", sheet.omissions)


def format_result_rows(result: Result) -> list[tuple[str, str]]:
    """Format the fields of a result that the identity's table shows.

    Args:
        result: The result.

    Returns:
        A heading and a value for each of its format, flags and rule matches that is set.
    """
    values = {
        "Format": result.file_format,
        "Flags": ", ".join(result.flags),
        "Rule matches": ", ".join(result.matches),
    }
    return [(heading, value) for heading, value in values.items() if value]


def _get_relative_path(path: str, root_path: str) -> str:
    return path.removeprefix(f"{root_path}!")
