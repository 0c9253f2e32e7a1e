"""Finds the flags that follow from a file's name and structure."""

from collections.abc import Iterator, Sequence

from malsight.errors import OversizeError, SampleError, UnopenedError
from malsight.inspection.file_formats import OFFICE_FORMATS
from malsight.inspection.file_names import (
    SCRIPT_FORMATS,
    SHORTCUT_FORMATS,
    is_misleading_name,
    split_extension,
)
from malsight.inspection.storage import create_context

_FLAG_ORDER = (
    "macro",
    "remote_template",
    "pdf_javascript",
    "pdf_launch",
    "script",
    "shortcut",
    "misleading_name",
    "unopened",
)
_PROGRAM_FORMATS = frozenset({"exe", "dll", "elf", "macho", "msi", "jar"})


def find_flags(
    data: bytes, name: str, file_format: str, passwords: Sequence[str] = ()
) -> list[str]:
    """Find a file's flags. Damage never raises an error.

    Args:
        data: The file, or no bytes if it cannot be read.
        name: The last component of its path.
        file_format: The result of `identify_file_format`.
        passwords: The passwords to try on an encrypted PDF, after the empty one.

    Returns:
        The flags. `unopened` is among them if part of a document could not be examined, for a
        reason that the extraction of its members does not report.
    """
    flags = set(_find_name_flags(name, file_format))
    try:
        for flag in _find_content_flags(data, file_format, passwords):
            flags.add(flag)  # those before a fault are kept
    except OversizeError, UnopenedError:
        flags.add("unopened")
    except SampleError:
        pass  # extraction uses the same parser, and gives this error a result
    except Exception:  # each library fails in its own way
        flags.add("unopened")
    return [flag for flag in _FLAG_ORDER if flag in flags]


def _find_name_flags(name: str, file_format: str) -> Iterator[str]:
    """Windows chooses an interpreter by name, and most of them skip content that they reject."""
    _, extension = split_extension(name)
    is_shortcut = extension in SHORTCUT_FORMATS or file_format in ("lnk", "url")
    if extension in SCRIPT_FORMATS:
        yield "script"
    if is_shortcut:
        yield "shortcut"
    if is_misleading_name(name, is_shortcut or file_format in _PROGRAM_FORMATS):
        yield "misleading_name"


def _find_content_flags(data: bytes, file_format: str, passwords: Sequence[str]) -> Iterator[str]:
    if file_format == "pdf":
        from malsight.inspection.pdf_actions import find_pdf_flags

        yield from find_pdf_flags(data, create_context(passwords))
    elif file_format in OFFICE_FORMATS:
        from malsight.inspection.office_documents import find_office_flags

        yield from find_office_flags(data, file_format, create_context())
