"""Rebuilds a PE file from the memory image that UPX compressed.

UPX removes the imports and relocations from the image and appends them in its own encodings,
followed by the original headers and a trailer of parameters. Exports, and the resources that
Windows needs before unpacking, stay in the packed file.
"""

import struct
from itertools import groupby

from malsight.parsers.pe.address_space import AddressSpace
from malsight.parsers.pe.headers import PEHeaders, parse_pe_headers
from malsight.parsers.pe.resources import ICON_GROUP, parse_resources

_RELOCATIONS_STRIPPED = 1
_MAX_HEADERS_SIZE = 4400
_MAX_RESOURCES = 1 << 14
_IMPORT_DESCRIPTOR_SIZE = 20
_IMPORT_BY_NAME = 1
_IMPORT_BY_ORDINAL = 0xFF


class ProgramRebuilder:
    """Restores the tables of a memory image in place.

    Its methods raise `ValueError`, `LookupError` or `struct.error` for an invalid image.

    Args:
        image: The decompressed memory image.
        packed_file: The packed PE.
        packed_headers: Its headers.

    Attributes:
        code_span: The byte range of `image` to which UPX applied its filter.
    """

    def __init__(
        self, image: bytearray, packed_file: bytes | bytearray, packed_headers: PEHeaders
    ) -> None:
        self._image = image
        self._packed = AddressSpace(packed_file, packed_headers)
        headers_offset = int.from_bytes(image[-4:], "little")
        self._file = bytearray(self._packed.read(0, packed_headers.offset))
        self._file += image[headers_offset : headers_offset + _MAX_HEADERS_SIZE]
        headers = parse_pe_headers(memoryview(bytes(self._file)))
        if headers is None:
            raise ValueError("the image has no PE headers")
        del self._file[headers.section_table.stop :]
        self._headers = headers
        self._base_address = headers.sections[0].address  # the RVA of the image's first byte
        self._trailer_offset = headers_offset + len(self._file) - packed_headers.offset
        self._pointer_size = headers.bits // 8
        self._next_name_address = 0
        code_offset = headers.fields["base_of_code"] - self._base_address
        self.code_span = range(max(code_offset, 0), code_offset + headers.fields["size_of_code"])

    def build_file(self, max_size: int) -> bytes:
        """Restore the tables, and lay out the sections.

        Args:
            max_size: The maximum size of the file, in bytes.

        Returns:
            The file, as close to the original as the data that UPX preserves allows.

        Raises:
            ValueError: If the file would exceed `max_size`, or the image is invalid.
        """
        self._restore_imports()
        self._restore_relocations()
        self._restore_exports()
        self._restore_resources()
        for section in sorted(self._headers.sections, key=lambda section: section.raw_offset):
            if not (section.raw_offset and section.raw_size):
                continue
            if section.raw_offset + section.raw_size > max_size:
                raise ValueError(f"a section ends past {max_size} bytes")
            offset = section.address - self._base_address
            data = self._image[offset : offset + section.raw_size].ljust(section.raw_size, b"\0")
            self._file += bytes(max(section.raw_offset - len(self._file), 0))
            self._file[section.raw_offset : section.raw_offset + len(data)] = data
        return bytes(self._file)

    def _read_trailer(self, struct_format: str) -> tuple[int, ...]:
        """Read the next parameters of the trailer."""
        values = struct.unpack_from(struct_format, self._image, self._trailer_offset)
        self._trailer_offset += struct.calcsize(struct_format)
        return values

    def _read_integer(self, offset: int, size: int = 4) -> int:
        return int.from_bytes(self._image[offset : offset + size], "little")

    def _write_bytes(self, address: int, data: bytes | bytearray) -> None:
        offset = address - self._base_address
        if not 0 <= offset <= len(self._image) - len(data):
            raise ValueError(f"address {address:#x} is outside the image")
        self._image[offset : offset + len(data)] = data

    def _write_name(self, name: bytes | bytearray, original_address: int) -> int:
        """Write an import's name, and return its address.

        Names are consecutive if the trailer gives their start. Otherwise the tables still hold
        their original addresses.
        """
        address = self._next_name_address or original_address
        self._write_bytes(address, name)
        if self._next_name_address:
            self._next_name_address += len(name)
        return address

    def _restore_imports(self) -> None:
        descriptor_address, size = self._headers.directories["import"]
        if not descriptor_address or size <= _IMPORT_DESCRIPTOR_SIZE:
            return
        offset, self._next_name_address = self._read_trailer("<II")
        packed_imports = self._packed.headers.directories["import"].address
        while name_offset := self._read_integer(offset):
            name = (
                self._packed.read_address(packed_imports + name_offset, 256).partition(b"\0")[0]
                + b"\0"
            )
            thunks_address = self._read_integer(offset + 4) + self._base_address
            name_field = descriptor_address + 12
            name_address = self._write_name(
                name, self._read_integer(name_field - self._base_address)
            )
            self._write_bytes(name_field, struct.pack("<II", name_address, thunks_address))
            offset = self._restore_thunks(offset + 8, thunks_address, packed_imports)
            descriptor_address += _IMPORT_DESCRIPTOR_SIZE

    def _restore_thunks(self, offset: int, thunk_address: int, packed_imports: int) -> int:
        """Restore one library's import address table, and return the offset after its list."""
        image = self._image
        pointer_size = self._pointer_size
        while import_type := image[offset]:
            if import_type == _IMPORT_BY_NAME:
                name = image[offset + 1 : image.index(0, offset) + 1]
                offset += 1 + len(name)
                # The two-byte hint overlaps the end of the previous name, so that all names fit.
                original = self._read_integer(thunk_address - self._base_address, pointer_size)
                thunk = self._write_name(name, original + 2) - 2
            elif import_type == _IMPORT_BY_ORDINAL:
                thunk = self._read_integer(offset + 1, 2) | 1 << 8 * pointer_size - 1
                offset += 3
            else:  # an ordinal of kernel32, which the packed file imports
                address = packed_imports + self._read_integer(offset + 1)
                thunk = int.from_bytes(self._packed.read_address(address, pointer_size), "little")
                offset += 5
            self._write_bytes(thunk_address, thunk.to_bytes(pointer_size, "little"))
            thunk_address += pointer_size
        self._write_bytes(thunk_address, bytes(pointer_size))
        return offset + 1

    def _restore_relocations(self) -> None:
        address, size = self._headers.directories["relocation"]
        # If the packed file has none, UPX left the image unrelocated.
        flags = self._packed.headers.fields["characteristics"]
        flags |= self._headers.fields["characteristics"]
        if flags & _RELOCATIONS_STRIPPED or not address or size <= 8:
            return
        if self._trailer_offset + 5 > len(self._image) - 4:  # the table was empty
            return
        list_offset, _ = self._read_trailer("<IB")
        targets = self._apply_relocations(list_offset)
        relocation_type = 0xA000 if self._pointer_size == 8 else 0x3000
        table = bytearray()
        for page, page_targets in groupby(targets, lambda target: target & -0x1000):
            entries = [relocation_type | target & 0xFFF for target in page_targets]
            if len(entries) % 2:
                entries.append(0)
            table += struct.pack(f"<II{len(entries)}H", page, 8 + 2 * len(entries), *entries)
        self._write_bytes(address, table[:size])

    def _apply_relocations(self, offset: int) -> list[int]:
        """Restore each pointer in the delta-encoded list at `offset`, and return their RVAs."""
        image = self._image
        pointer_size = self._pointer_size
        load_address = self._headers.fields["image_base"] + self._base_address
        pointer_mask = (1 << 8 * pointer_size) - 1
        position = -4
        targets = []
        while delta := image[offset]:
            offset += 1
            if delta >= 0xF0:
                delta = (delta & 15) << 16 | self._read_integer(offset, 2)
                offset += 2
                if not delta:
                    delta = self._read_integer(offset)
                    offset += 4
            position += delta
            end = position + pointer_size
            if delta < 4 or end > len(image):
                raise ValueError(f"an invalid relocation at {position:#x}")
            pointer = int.from_bytes(image[position:end], "big") + load_address
            image[position:end] = (pointer & pointer_mask).to_bytes(pointer_size, "little")
            targets.append(position + self._base_address)
        return targets

    def _restore_exports(self) -> None:
        address, size = self._headers.directories["export"]
        packed_address, packed_size = self._packed.headers.directories["export"]
        if not size or not packed_address or packed_address == address:
            return
        table = bytearray(self._packed.read_address(packed_address, packed_size))
        function_count, name_count, functions, names = struct.unpack_from("<4I", table, 20)
        pointer_offsets = [12, 28, 32, 36]
        pointer_offsets += range(functions - packed_address, len(table), 4)[:function_count]
        pointer_offsets += range(names - packed_address, len(table), 4)[:name_count]
        for offset in pointer_offsets:
            (pointer,) = struct.unpack_from("<I", table, offset)
            if packed_address <= pointer <= packed_address + packed_size:
                struct.pack_into("<I", table, offset, pointer - packed_address + address)
        self._write_bytes(address, table)

    def _restore_resources(self) -> None:
        address, size = self._headers.directories["resource"]
        packed_address, packed_size = self._packed.headers.directories["resource"]
        if not size or not packed_size:
            return
        (icon_count,) = self._read_trailer("<H")
        resources = parse_resources(self._packed, _MAX_RESOURCES, _MAX_RESOURCES, None)
        moved_addresses = [
            item.address for item in resources.items if item.address > packed_address
        ]
        # The original address of each moved resource immediately precedes its data.
        tree_end = min(moved_addresses, default=packed_address + packed_size + 4) - 4
        tree = bytearray(self._packed.read_address(packed_address, tree_end - packed_address))
        original_addresses = []
        for item in resources.items:
            original_address = item.address
            if item.address > packed_address:
                original_address = int.from_bytes(
                    self._packed.read_address(item.address - 4, 4), "little"
                )
                self._write_bytes(
                    original_address, self._packed.read_address(item.address, item.size)
                )
                struct.pack_into("<I", tree, item.entry, original_address)
                if icon_count and item.type == ICON_GROUP:
                    self._write_bytes(original_address + 4, struct.pack("<H", icon_count))
                    icon_count = 0
            original_addresses.append(original_address)
        if not self._read_integer(address - self._base_address + 12):  # UPX zeroed the tree
            data_addresses = (start for start in original_addresses if start > address)
            data_start = min(data_addresses, default=address + size)
            self._write_bytes(address, tree[: max(data_start - address, resources.size)])
