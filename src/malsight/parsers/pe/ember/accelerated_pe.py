"""pefile, without the work that cannot change an EMBER2024 feature.

Each override reads a regular structure directly, and leaves any other to pefile. They depend on
the internals of pefile 2024.8.26, the version that defines the features.
"""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import pefile

from malsight.parsers.pe.ember.directory_checks import (
    ResourceChecker,
    check_exceptions,
    check_relocations,
)
from malsight.parsers.pe.ember.section_reader import (
    IrregularLayoutError,
    SectionReader,
    require_regular,
)
from malsight.parsers.pe.ember.symbols import (
    read_exported_symbols,
    read_imported_symbols,
    read_thunks,
)

# The indices of the data directories that pefile parses, in its order.
_DIRECTORY_ORDER = (1, 0, 2, 6, 5, 9, 10, 13, 11, 3)
_AMD64 = 0x8664


class AcceleratedPE(pefile.PE):  # type: ignore[misc]
    """A parsed PE whose imports, exports, Rich header and classes of warnings are pefile's.

    Attributes:
        rich_values: The identifiers and counts in the Rich header, alternating.
    """

    _PE__total_import_symbols: int

    def __init__(self, data: bytes) -> None:
        """Parse a file.

        Args:
            data: The whole file.

        Raises:
            pefile.PEFormatError: It is not a PE.
            AttributeError: pefile fails on it, and EMBER2024 then treats it as not a PE.
        """
        self._reader = SectionReader(data, [])
        super().__init__(data=data, fast_load=True)
        self._reader = SectionReader(data, self.sections)
        for index in _DIRECTORY_ORDER:
            # Any other failure of pefile stops the publisher's extractor, and so defines no
            # features. Only that directory is then incomplete.
            try:
                self.parse_data_directories([index])
            except AttributeError:
                raise
            except Exception:
                continue
        self.rich_values: list[int] = []
        with suppress(IndexError):
            self.rich_values = (self.parse_rich_header() or {}).get("values", [])

    def close(self) -> None:
        """Break the reference cycles that hold the file. pefile runs a full collection instead."""
        self.__dict__.clear()

    def parse_imports(
        self,
        original_first_thunk: int,
        first_thunk: int,
        forwarder_chain: int | None,
        max_length: int = 0,
        contains_addresses: bool = False,
    ) -> Any:
        """Return the functions that are imported from one library."""
        with suppress(IrregularLayoutError):
            require_regular(not contains_addresses)
            code = "Q" if self.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else "I"
            tables = [
                read_thunks(self._reader, rva, code, max_length)
                for rva in (original_first_thunk, first_thunk)
                if rva
            ]
            thunk_count = self._PE__total_import_symbols + sum(len(table) + 1 for table in tables)
            require_regular(tables and thunk_count <= pefile.MAX_IMPORT_SYMBOLS)
            symbols = read_imported_symbols(self._reader, tables[0], code)
            self._PE__total_import_symbols = thunk_count
            return symbols
        return super().parse_imports(
            original_first_thunk, first_thunk, forwarder_chain, max_length, contains_addresses
        )

    def parse_export_directory(self, rva: int, size: int) -> Any:
        """Return an object whose `symbols` are the exported functions."""
        with suppress(IrregularLayoutError):
            return SimpleNamespace(symbols=read_exported_symbols(self._reader, rva, size))
        return super().parse_export_directory(rva, size)

    def parse_resources_directory(self, rva: int, size: int = 0, **subtree: Any) -> Any:
        """Add the warnings about the resource tree. pefile passes `subtree` when it recurses."""
        with suppress(IrregularLayoutError):
            require_regular(not subtree)
            checker = ResourceChecker(self._reader, rva, self.get_section_by_rva)
            for leaf in checker.find_version_leaves():
                self.parse_version_information(leaf)
            return None
        return super().parse_resources_directory(rva, size, **subtree)

    def parse_relocations_directory(self, rva: int, size: int) -> bool:
        """Add the warnings about base relocations, and return whether there is a block."""
        image_size = self.OPTIONAL_HEADER.SizeOfImage
        next_rva, warnings = check_relocations(self._reader, rva, rva + size, image_size)
        self.get_warnings().extend(warnings)
        other_blocks = super().parse_relocations_directory(next_rva, rva + size - next_rva)
        return next_rva > rva or bool(other_blocks)

    def parse_exceptions_directory(self, rva: int, size: int) -> None:
        """Add the warnings about the exception directory."""
        with suppress(IrregularLayoutError):
            require_regular(self.FILE_HEADER.Machine == _AMD64)
            self.get_warnings().extend(check_exceptions(self._reader, rva, size))
            return
        super().parse_exceptions_directory(rva, size)
