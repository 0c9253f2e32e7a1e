"""Builds a minimal .NET assembly, with the tables that the feature extractors read."""

import struct

from programs import make_program

from malsight.parsers.pe.headers import parse_pe_headers

_CODE_ADDRESS = 0x1000
_CLR_HEADER_SIZE = 72


def build_assembly(
    name="App", types=("Program",), members=(), literals=(), resources=None, array_size=0
):
    """Return a PE. `members` are `(type, member)` pairs, and `resources` maps names to bytes."""
    strings = bytearray(b"\0")

    def intern(text):
        offset = len(strings)
        strings.extend(text.encode() + b"\0")
        return offset

    resource_data = b""
    resource_rows = []
    for resource_name, content in (resources or {}).items():
        resource_rows.append(struct.pack("<IIHH", len(resource_data), 1, intern(resource_name), 0))
        resource_data += struct.pack("<I", len(content)) + content
    tables = {
        0x00: [struct.pack("<5H", 0, intern(name), 0, 0, 0)],
        0x01: [struct.pack("<3H", 6, intern(owner), 0) for owner, _ in members],
        0x02: [
            struct.pack("<I5H", 0, intern(type_name), intern(name), 0, 1, 1)
            for type_name in ("<Module>", *types)
        ],
        0x06: [struct.pack("<I5H", 0, 0, 0, intern("Main"), 0, 1)],
        0x0A: [
            struct.pack("<3H", row << 3 | 1, intern(member), 0)
            for row, (_, member) in enumerate(members, 1)
        ],
        0x0F: [struct.pack("<HIH", 1, array_size, 1)],
        0x20: [struct.pack("<I4HI3H", 0, 1, 0, 0, 0, 0, 0, intern(name), 0)],
        0x23: [struct.pack("<4HI4H", 4, 0, 0, 0, 0, 0, intern("mscorlib"), 0, 0)],
        0x28: resource_rows,
    }
    table_stream = struct.pack("<IBBBBQQ", 0, 2, 0, 0, 1, sum(1 << number for number in tables), 0)
    table_stream += b"".join(struct.pack("<I", len(rows)) for rows in tables.values())
    table_stream += b"".join(row for rows in tables.values() for row in rows)
    literal_heap = b"".join(b"\x80\xff" + text.encode("utf-16-le") + b"\0" for text in literals)
    metadata = _build_root({b"#~": table_stream, b"#Strings": strings, b"#US": literal_heap})

    metadata_address = _CODE_ADDRESS + _CLR_HEADER_SIZE
    header = struct.pack(
        "<IHH6I40x",
        *(_CLR_HEADER_SIZE, 2, 5, metadata_address, len(metadata), 1, 0),
        *(metadata_address + len(metadata), len(resource_data)),
    )
    program = bytearray(make_program(code=header + metadata + resource_data))
    offset = parse_pe_headers(memoryview(program)).spans["clr"].start
    struct.pack_into("<II", program, offset, _CODE_ADDRESS, _CLR_HEADER_SIZE)
    return bytes(program)


def _build_root(streams):
    root = b"BSJB" + struct.pack("<HHII12sHH", 1, 1, 0, 12, b"v4.0.30319", 0, len(streams))
    names = [name + bytes(4 - len(name) % 4) for name in streams]
    offset = len(root) + sum(8 + len(name) for name in names)
    for name, content in zip(names, streams.values(), strict=True):
        root += struct.pack("<II", offset, len(content)) + name
        offset += len(content)
    return root + b"".join(streams.values())
