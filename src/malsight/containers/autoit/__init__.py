"""Compiled AutoIt 3 scripts, EA05 and EA06: the script, and the files that it installs."""

from collections.abc import Iterator

from malsight.containers.budget import ExtractionBudget
from malsight.containers.source import Source
from malsight.containers.stored_files import PayloadFormat, StoredFile

_MAGIC = b"\xa3HK\xbe\x98lJ\xa9\x99LS\n\x86\xd6H}"


def _list_files(
    source: Source, magic_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    from malsight.containers.autoit.records import list_records

    return list_records(source, magic_offset + len(_MAGIC), budget)


AUTOIT = PayloadFormat(_MAGIC, _list_files)
