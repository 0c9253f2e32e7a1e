"""Inno Setup installers, since version 5.3.9."""

from collections.abc import Iterator

from malsight.containers.budget import ExtractionBudget
from malsight.containers.source import Source
from malsight.containers.stored_files import PayloadFormat, StoredFile

_MAGIC = b"rDlPtS\xcd\xe6\xd7\x7b\x0b\x2a"  # of the loader's table of offsets


def _list_files(
    source: Source, magic_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    from malsight.containers.inno.tables import list_installer_files

    return list_installer_files(source, magic_offset, budget)


INNO_SETUP = PayloadFormat(_MAGIC, _list_files)
