"""Finds the start and the end of a PE file inside other data."""

import re
import struct
from functools import cached_property

from malsight.containers.budget import MAX_MEMBERS
from malsight.containers.source import Source
from malsight.parsers.pe.address_space import AddressSpace
from malsight.parsers.pe.headers import PEHeaders, parse_pe_headers
from malsight.parsers.pe.resources import parse_resources

PE_MAGIC = b"PE\0\0"
"""Far rarer in other data than "MZ", which precedes it by a variable distance."""

# The signature, the section count, the size of the optional header, and that header's magic.
_NT_HEADERS = struct.Struct("<6xH12xH2xH")
_OPTIONAL_HEADER_OFFSET = 24
_OPTIONAL_HEADER_MAGICS = (0x10B, 0x20B)
_SECTION_RAW_DATA = struct.Struct("<16xII16x")
_DOS_HEADER_SIZE = 64
_PE_POINTER_OFFSET = 0x3C  # e_lfanew
_MAX_USUAL_STUB_SIZE = 1 << 16
_CHUNK_SIZE = 4 << 20
_SYMBOL_SIZE = 18
_ELF_CLASS_64 = 2
_ELF_BIG_ENDIAN = 2
_CERTIFICATE_MAGIC = b"\0\2\2\0"  # revision 2.0, and the type of PKCS #7 signed data
_ONENOTE_OBJECT_GUID = bytes.fromhex("e716e3bd65261145a4c48d4d0b7a9eac")
_ONENOTE_HEADER_SIZE = 36


class ProgramLocator:
    """Locates the PE files in one source.

    Args:
        source: The data to search.
        host: The source's own headers, if it is a PE.
    """

    def __init__(self, source: Source, host: PEHeaders | None) -> None:
        self._source = source
        self._host = host

    def locate_program(self, magic_offset: int, min_start: int) -> range | None:
        """Find the PE that a signature belongs to.

        Within the sections of a PE or an ELF only a complete PE counts, because compilers,
        packers and unpackers store bare headers there.

        Args:
            magic_offset: The offset of `PE_MAGIC`.
            min_start: The lowest offset at which the PE may start.

        Returns:
            Its byte range, or None if the signature belongs to no PE.
        """
        source = self._source
        fields = source.read(magic_offset, _NT_HEADERS.size).ljust(_NT_HEADERS.size, b"\0")
        section_count, optional_header_size, magic = _NT_HEADERS.unpack(fields)
        if magic not in _OPTIONAL_HEADER_MAGICS or not section_count:
            return None
        start = self._find_dos_header(magic_offset, min_start)
        if start is None:
            return None
        table_offset = magic_offset + _OPTIONAL_HEADER_OFFSET + optional_header_size
        raw_spans = self._read_raw_spans(table_offset, section_count)
        headers_size = table_offset - start + _SECTION_RAW_DATA.size * section_count
        headers = parse_pe_headers(memoryview(source.read(start, max(headers_size, 8192))))
        if not headers or not raw_spans:
            return None
        size = max(headers.sections_end, *(span.stop for span in raw_spans))
        available_size = source.size - start
        if start < self._host_end:
            if size > min(available_size, self._host_end - start):
                return None
        elif min(span.start for span in raw_spans) >= available_size:
            return None
        size = max(size, self._find_tables_end(start, headers))
        for declared_size in self._list_declared_sizes(start):
            if size <= declared_size <= available_size:
                return range(start, start + declared_size)
        return range(start, start + min(size, available_size))

    @cached_property
    def _host_end(self) -> int:
        """The end of the source's own sections, or 0 if it is not a program."""
        if self._host:
            return self._host.sections_end
        header = self._source.read(0, 64).ljust(64, b"\0")
        if not header.startswith(b"\x7fELF"):
            return 0
        # Linkers place the section header table after the sections. This is its offset, e_shoff.
        field = header[40:48] if header[4] == _ELF_CLASS_64 else header[32:36]
        return int.from_bytes(field, "big" if header[5] == _ELF_BIG_ENDIAN else "little")

    def _find_dos_header(self, magic_offset: int, min_start: int) -> int | None:
        window_start = max(min_start, magic_offset - _MAX_USUAL_STUB_SIZE)
        magic_index = magic_offset - window_start
        window = self._source.read(window_start, magic_index + _DOS_HEADER_SIZE)
        index = window.rfind(b"MZ", 0, magic_index + 1)
        while index >= 0:
            if _read_pe_pointer(window, index) == magic_index - index:
                return window_start + index
            index = window.rfind(b"MZ", 0, index)
        if window_start == min_start:
            return None
        start = self._starts_of_long_stubs.get(magic_offset)
        return start if start is not None and start >= min_start else None

    @cached_property
    def _starts_of_long_stubs(self) -> dict[int, int]:
        """The start of each PE with an unusually long DOS stub, by the offset of its signature.

        One pass finds them all. A search backwards from each signature would be quadratic.
        """
        starts = {}
        for chunk_start in range(0, self._source.size, _CHUNK_SIZE):
            chunk = self._source.read(chunk_start, _CHUNK_SIZE + _DOS_HEADER_SIZE)
            for match in re.finditer(b"MZ", chunk):
                start = chunk_start + match.start()
                magic_offset = start + _read_pe_pointer(chunk, match.start())
                is_long = start + _MAX_USUAL_STUB_SIZE < magic_offset < self._source.size
                if is_long and self._source.read(magic_offset, 4) == PE_MAGIC:
                    starts[magic_offset] = start
        return starts

    def _read_raw_spans(self, table_offset: int, section_count: int) -> list[range]:
        """Return the stored range of every section. `read_headers` reads only the first 96."""
        table = self._source.read(table_offset, _SECTION_RAW_DATA.size * section_count)
        entries = _SECTION_RAW_DATA.iter_unpack(
            table[: len(table) - len(table) % _SECTION_RAW_DATA.size]
        )
        return [range(offset, offset + size) for size, offset in entries if offset and size]

    def _find_tables_end(self, start: int, headers: PEHeaders) -> int:
        """Return the end of the certificate table and the symbols, which follow the sections."""
        source = self._source
        ends = [0]
        offset, size = headers.directories["certificate"]
        if offset and source.read(start + offset + 4, 4) == _CERTIFICATE_MAGIC:
            ends.append(offset + size)
        if symbols_offset := headers.fields["symbol_table"]:
            strings_offset = symbols_offset + _SYMBOL_SIZE * headers.fields["number_of_symbols"]
            strings_size = int.from_bytes(source.read(start + strings_offset, 4), "little")
            ends.append(strings_offset + strings_size)
        return max(end for end in ends if start + end <= source.size)

    def _list_declared_sizes(self, start: int) -> list[int]:
        """Return the sizes that the enclosing format may declare, which include any overlay."""
        prefix_size = min(start, _ONENOTE_HEADER_SIZE)
        prefix = self._source.read(start - prefix_size, prefix_size)
        if prefix.startswith(_ONENOTE_OBJECT_GUID):
            return [int.from_bytes(prefix[16:24], "little")]
        host = self._host
        if not host or start >= host.sections_end:
            return []
        sizes = []
        for section in host.sections:
            address = section.address + start - section.raw_offset
            if start in section.span and address in self._resource_sizes:
                sizes.append(self._resource_sizes[address])
        if host.kind == ".NET":  # a managed resource is prefixed with its size
            sizes.append(int.from_bytes(prefix[-4:], "little"))
        return [size for size in sizes if start + size <= host.sections_end]

    @cached_property
    def _resource_sizes(self) -> dict[int, int]:
        """The size of each of the host's resources, by its address."""
        assert self._host is not None
        image = AddressSpace(self._source.read_all(), self._host)
        resources = parse_resources(image, MAX_MEMBERS, MAX_MEMBERS, None)
        return {resource.address: resource.size for resource in resources.items}


def _read_pe_pointer(data: bytes, dos_header_index: int) -> int:
    index = dos_header_index + _PE_POINTER_OFFSET
    return int.from_bytes(data[index : index + 4], "little")
