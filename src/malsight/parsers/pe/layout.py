"""The structure of a PE file, in the terms that all file types share."""

from typing import override

from malsight.parsers.layout import FileLayout
from malsight.parsers.pe.headers import PE_OFFSET_SPAN, PEHeaders
from malsight.parsers.pe.packers import detect_packer
from malsight.parsers.pe.truncation import find_truncation
from malsight.parsers.regions import FileRegion
from malsight.parsers.truncation import Truncation

_X86_MACHINES = {32: 0x14C, 64: 0x8664}
_SYMBOL_SIZE = 18


class PELayout(FileLayout):
    """The layout of a PE file."""

    def __init__(self, data: bytes | bytearray, headers: PEHeaders) -> None:
        super().__init__(data)
        self._headers = headers

    @property
    @override
    def header_span(self) -> range:
        return self._headers.span

    @property
    @override
    def entry_point_span(self) -> range:
        return self._headers.spans["entry_point"]

    @property
    @override
    def executable_spans(self) -> list[range]:
        return [section.span for section in self._headers.sections if section.is_executable]

    @property
    @override
    def overlay_offset(self) -> int:
        return max(self._headers.sections_end, self._headers.span.stop)

    @property
    @override
    def x86_bits(self) -> int | None:
        # Stored models depend on this result, so only a declared .NET header counts.
        if self._headers.directories["clr"].address:
            return None
        for bits, machine in _X86_MACHINES.items():
            if self._headers.fields["machine"] == machine:
                return bits
        return None

    @property
    @override
    def packer(self) -> str | None:
        return detect_packer(self.data, self._headers)

    @override
    def find_truncation(self, length: int, unpadded_length: int) -> Truncation | None:
        return find_truncation(self._headers, length, unpadded_length)

    @override
    def list_regions(self) -> list[FileRegion]:
        """Where two declared regions overlap, the bytes belong to the one that starts first."""
        length = len(self.data)
        regions = []
        offset = 0
        for declared in sorted(self._list_declared_regions(), key=lambda region: region.start):
            start = min(declared.start, length)
            stop = min(declared.stop, length)
            if start > offset:
                regions.append(self._create_gap_region(offset, start))
                offset = start
            if stop > offset:
                regions.append(FileRegion(declared.name, offset, stop))
                offset = stop
        if offset < length:
            regions.append(self._create_gap_region(offset, length))
        return regions

    @override
    def list_header_fields(self) -> list[FileRegion]:
        headers = self._headers
        spans = {
            "pe_offset": PE_OFFSET_SPAN,
            **{name: headers.spans[name] for name in headers.fields},
            **{f"{name} directory": headers.spans[name] for name in headers.directories},
            "section table": headers.section_table,
        }
        return [FileRegion(name, span.start, span.stop) for name, span in spans.items()]

    @override
    def disarm(self) -> bytearray:
        """Set Machine to x86 of the same address size, and Subsystem to zero."""
        spans = self._headers.spans
        data = bytearray(self.data).ljust(spans["subsystem"].stop, b"\0")
        for field, value in (("machine", _X86_MACHINES[self._headers.bits]), ("subsystem", 0)):
            data[spans[field].start : spans[field].stop] = value.to_bytes(2, "little")
        return data

    def _list_declared_regions(self) -> list[FileRegion]:
        headers = self._headers
        regions = [FileRegion("headers", 0, headers.span.stop)]
        for section in headers.sections:
            if section.raw_offset:
                name = section.name.decode("latin-1") or "(no name)"
                regions.append(
                    FileRegion(name, section.raw_offset, section.raw_offset + section.raw_size)
                )
        offset, size = headers.directories["certificate"]  # the only directory with a file offset
        if offset:
            regions.append(FileRegion("certificate", offset, offset + size))
        symbols_offset = headers.fields["symbol_table"]
        strings_offset = symbols_offset + _SYMBOL_SIZE * headers.fields["number_of_symbols"]
        if symbols_offset and strings_offset < len(self.data):
            # The string table follows the symbols, and starts with its own size.
            size = int.from_bytes(self.data[strings_offset : strings_offset + 4], "little")
            regions.append(FileRegion("symbols", symbols_offset, strings_offset + size))
        return regions

    def _create_gap_region(self, start: int, stop: int) -> FileRegion:
        is_overlay = (
            start >= self._headers.sections_end and self.data.count(0, start, stop) < stop - start
        )
        return FileRegion("overlay" if is_overlay else "padding", start, stop)
