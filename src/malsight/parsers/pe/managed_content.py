"""The names and the embedded resources of a .NET assembly."""

from collections.abc import Iterator
from typing import NamedTuple

from malsight.parsers.pe.address_space import AddressSpace
from malsight.parsers.pe.dotnet import Assembly
from malsight.parsers.pe.dotnet_tables import MetadataTables

# The table and the column index of each kind of name.
_NAME_COLUMNS = {
    "referenced_type": ("TypeRef", 1),
    "type": ("TypeDef", 1),
    "namespace": ("TypeDef", 2),
    "method": ("MethodDef", 3),
    "native_import": ("ImplMap", 2),
    "assembly": ("Assembly", 7),
    "referenced_assembly": ("AssemblyRef", 6),
    "resource": ("ManifestResource", 2),
}
_MAX_NAME_COUNT = 1024
_MAX_MEMBER_COUNT = 4096
_MAX_RESOURCE_COUNT = 64
_RESOURCES_ADDRESS_OFFSET = 24  # in the CLR header


class ManagedName(NamedTuple):
    """A name, and the file offset of its last component."""

    text: bytes
    offset: int


class ManagedContent:
    """Reads an assembly's tables. Damaged metadata gives fewer items, and never an error.

    Attributes:
        strings_span: The bytes of the `#Strings` heap.
    """

    def __init__(self, address_space: AddressSpace, assembly: Assembly) -> None:
        self._address_space = address_space
        self._assembly = assembly
        self.strings_span = assembly.find_stream(b"#Strings")
        start = assembly.row_counts_span.start
        tables_span = next((span for _, span in assembly.streams if span.start == start), range(0))
        strings = bytes(address_space.get_view(self.strings_span))
        stream = address_space.get_view(tables_span)
        self._tables = MetadataTables(stream, strings, assembly.row_counts)

    def list_names(self, kind: str) -> list[ManagedName]:
        """Return the first 1,024 names of a kind, which is a key of `_NAME_COLUMNS`."""
        offsets = self._tables.read_column(*_NAME_COLUMNS[kind])[:_MAX_NAME_COUNT].tolist()
        start = self.strings_span.start
        return [ManagedName(self._tables.get_string(offset), start + offset) for offset in offsets]

    def iter_referenced_members(self) -> Iterator[ManagedName]:
        """Yield the first 4,096 members of other assemblies that it uses, as `Type::Member`."""
        get_string = self._tables.get_string
        for type_offset, member_offset in self._tables.iter_member_references(_MAX_MEMBER_COUNT):
            text = get_string(type_offset) + b"::" + get_string(member_offset)
            yield ManagedName(text, self.strings_span.start + member_offset)

    def iter_resources(self) -> Iterator[range]:
        """Yield the bytes of each of the first 64 resources that the assembly itself holds."""
        address_space = self._address_space
        field_offset = self._assembly.header_span.start + _RESOURCES_ADDRESS_OFFSET
        base_address = int.from_bytes(address_space.read(field_offset, 4), "little")
        offsets = self._tables.read_column("ManifestResource", 0)[:_MAX_RESOURCE_COUNT]
        implementations = self._tables.read_column("ManifestResource", 3)[:_MAX_RESOURCE_COUNT]
        for offset in offsets[implementations == 0].tolist():
            size = int.from_bytes(address_space.read_address(base_address + offset, 4), "little")
            yield address_space.locate(base_address + offset + 4, size)

    def get_largest_layout_size(self) -> int:
        """Return the largest explicit size of a type. Compilers store array data in such types."""
        return int(self._tables.read_column("ClassLayout", 1).max(initial=0))
