"""The metadata tables of a .NET assembly (ECMA-335, partition II, sections 22 and 24.2.6)."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

# Each table's columns, in the order of the table numbers. A column is a size in bytes, a heap,
# a table that it indexes, or a coded index.
_SCHEMAS = {
    "Module": "2 string guid guid guid",
    "TypeRef": "ResolutionScope string string",
    "TypeDef": "4 string string TypeDefOrRef Field MethodDef",
    "FieldPtr": "Field",
    "Field": "2 string blob",
    "MethodPtr": "MethodDef",
    "MethodDef": "4 2 2 string blob Param",
    "ParamPtr": "Param",
    "Param": "2 2 string",
    "InterfaceImpl": "TypeDef TypeDefOrRef",
    "MemberRef": "MemberRefParent string blob",
    "Constant": "2 HasConstant blob",
    "CustomAttribute": "HasCustomAttribute CustomAttributeType blob",
    "FieldMarshal": "HasFieldMarshal blob",
    "DeclSecurity": "2 HasDeclSecurity blob",
    "ClassLayout": "2 4 TypeDef",
    "FieldLayout": "4 Field",
    "StandAloneSig": "blob",
    "EventMap": "TypeDef Event",
    "EventPtr": "Event",
    "Event": "2 string TypeDefOrRef",
    "PropertyMap": "TypeDef Property",
    "PropertyPtr": "Property",
    "Property": "2 string blob",
    "MethodSemantics": "2 MethodDef HasSemantics",
    "MethodImpl": "TypeDef MethodDefOrRef MethodDefOrRef",
    "ModuleRef": "string",
    "TypeSpec": "blob",
    "ImplMap": "2 MemberForwarded string ModuleRef",
    "FieldRVA": "4 Field",
    "EncLog": "4 4",
    "EncMap": "4",
    "Assembly": "4 2 2 2 2 4 blob string string",
    "AssemblyProcessor": "4",
    "AssemblyOS": "4 4 4",
    "AssemblyRef": "2 2 2 2 4 blob string string blob",
    "AssemblyRefProcessor": "4 AssemblyRef",
    "AssemblyRefOS": "4 4 4 AssemblyRef",
    "File": "4 string blob",
    "ExportedType": "4 4 string string Implementation",
    "ManifestResource": "4 4 string Implementation",
    "NestedClass": "TypeDef TypeDef",
    "GenericParam": "2 2 TypeOrMethodDef string",
    "MethodSpec": "MethodDefOrRef blob",
    "GenericParamConstraint": "GenericParam TypeDefOrRef",
}
# The tables that each coded index can refer to, in the order of their tags.
_CODED_INDEXES = {
    "TypeDefOrRef": "TypeDef TypeRef TypeSpec",
    "HasConstant": "Field Param Property",
    "HasCustomAttribute": (
        "MethodDef Field TypeRef TypeDef Param InterfaceImpl MemberRef Module DeclSecurity "
        "Property Event StandAloneSig ModuleRef TypeSpec Assembly AssemblyRef File ExportedType "
        "ManifestResource GenericParam GenericParamConstraint MethodSpec"
    ),
    "HasFieldMarshal": "Field Param",
    "HasDeclSecurity": "TypeDef MethodDef Assembly",
    "MemberRefParent": "TypeDef TypeRef ModuleRef MethodDef TypeSpec",
    "HasSemantics": "Event Property",
    "MethodDefOrRef": "MethodDef MemberRef",
    "MemberForwarded": "Field MethodDef",
    "Implementation": "File AssemblyRef ExportedType",
    "CustomAttributeType": "unused unused MethodDef MemberRef unused",
    "ResolutionScope": "Module ModuleRef AssemblyRef TypeRef",
    "TypeOrMethodDef": "TypeDef MethodDef",
}
_WIDE_HEAP_FLAGS = {"string": 0x01, "guid": 0x02, "blob": 0x04}
_EXTRA_DATA_FLAG = 0x40  # undocumented, but the runtime honors it, and obfuscators set it
_HEADER_SIZE = 24
_MAX_NAME_LENGTH = 128
_TYPE_REF_TAG = 1


class MetadataTables:
    """The `#~` stream of an assembly. A truncated table has fewer rows, and nothing raises."""

    def __init__(self, stream: memoryview, strings: bytes, row_counts: Mapping[int, int]) -> None:
        """Compute the layout of the tables.

        Args:
            stream: The bytes of the `#~` or `#-` stream.
            strings: The bytes of the `#Strings` heap.
            row_counts: The declared number of rows of each present table, by its number.
        """
        self._stream = stream
        self._strings = strings
        counts = {name: row_counts.get(number, 0) for number, name in enumerate(_SCHEMAS)}
        heap_flags = stream[6] if len(stream) > 6 else 0
        column_sizes = _compute_column_sizes(counts, heap_flags)
        offset = _HEADER_SIZE + 4 * len(row_counts)
        if heap_flags & _EXTRA_DATA_FLAG:
            offset += 4
        self._layouts: dict[str, tuple[range, list[int]]] = {}
        for name, schema in _SCHEMAS.items():
            sizes = [column_sizes[column] for column in schema.split()]
            span = range(offset, offset + counts[name] * sum(sizes))
            self._layouts[name] = span, sizes
            offset = span.stop

    def read_column(self, table: str, column_index: int) -> NDArray[np.uint32]:
        """Return one column of a table, such as column 1, the name, of `TypeRef`."""
        span, sizes = self._layouts[table]
        stored = self._stream[span.start : span.stop]
        row_count = len(stored) // sum(sizes)
        if not row_count:
            return np.empty(0, np.uint32)
        dtype = f"<u{sizes[column_index]}"
        column = np.ndarray(row_count, dtype, stored, sum(sizes[:column_index]), (sum(sizes),))
        return column.astype(np.uint32)

    def get_string(self, heap_offset: int) -> bytes:
        """Return the name at an offset of the `#Strings` heap, up to 128 bytes of it."""
        return self._strings[heap_offset : heap_offset + _MAX_NAME_LENGTH].partition(b"\0")[0]

    def iter_member_references(self, max_count: int) -> Iterator[tuple[int, int]]:
        """Yield the heap offsets of the type's and the member's name of each external member.

        Args:
            max_count: The maximum number of rows of `MemberRef` to read.
        """
        type_names = self.read_column("TypeRef", 1)
        parents = self.read_column("MemberRef", 0)[:max_count].tolist()
        member_names = self.read_column("MemberRef", 1)[:max_count].tolist()
        for parent, member_name in zip(parents, member_names, strict=True):
            type_row, tag = divmod(parent, 8)
            if tag == _TYPE_REF_TAG and 0 < type_row <= len(type_names):
                yield int(type_names[type_row - 1]), member_name


def _compute_column_sizes(row_counts: Mapping[str, int], heap_flags: int) -> dict[str, int]:
    """Return the size in bytes of each kind of column in `_SCHEMAS`."""
    sizes = {"2": 2, "4": 4}
    for heap, flag in _WIDE_HEAP_FLAGS.items():
        sizes[heap] = 4 if heap_flags & flag else 2
    for table, row_count in row_counts.items():
        sizes[table] = 4 if row_count >= 1 << 16 else 2
    for coded_index, table_names in _CODED_INDEXES.items():
        tables = table_names.split()
        tag_bits = (len(tables) - 1).bit_length()
        largest = max(row_counts.get(table, 0) for table in tables)
        sizes[coded_index] = 4 if largest >= 1 << (16 - tag_bits) else 2
    return sizes
