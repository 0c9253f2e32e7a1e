"""Builds harmless PE files that have imports, resources and the other tables of real ones."""

import hashlib
import struct

CODE = 0x60000020
READ = 0x40000040
WRITE = 0xC0000040
_PAGE_SIZE = 0x1000
_SECTOR_SIZE = 0x200
_HEADERS_SIZE = 1024
_HIGH_BIT = 1 << 31
_EXPORT, _IMPORT, _RESOURCE, _CERTIFICATE, _DELAY_IMPORT = 0, 1, 2, 4, 13


def make_stable_random_bytes(size, seed="malsight"):
    """Return pseudorandom bytes that are the same under every release of NumPy."""
    return hashlib.shake_128(str(seed).encode()).digest(size)


def _align_up(size, alignment):
    return size + -size % alignment


class SectionBuilder(bytearray):
    """A section's bytes. `add` appends data, and returns its address."""

    def __init__(self, name, flags, address):
        super().__init__()
        self.name = name
        self.flags = flags
        self.address = address

    def add(self, data):
        self += bytes(-len(self) % 8)
        address = self.address + len(self)
        self += data
        return address


def _add_thunk_tables(section, functions, bits):
    code = "I" if bits == 32 else "Q"
    thunks = []
    for function in functions:
        if isinstance(function, int):
            thunks.append(1 << (bits - 1) | function)
        else:
            thunks.append(section.add(b"\0\0" + function.encode() + b"\0"))
    table = struct.pack(f"<{len(thunks) + 1}{code}", *thunks, 0)
    return section.add(table), section.add(table)


def _add_import_table(section, libraries, bits, is_delayed):
    table = b""
    for library, functions in libraries:
        name_address = section.add(library.encode() + b"\0")
        lookup_address, iat_address = _add_thunk_tables(section, functions, bits)
        if is_delayed:
            table += struct.pack("<8I", 1, name_address, 0, iat_address, lookup_address, 0, 0, 0)
        else:
            table += struct.pack("<5I", lookup_address, 0, 0, name_address, iat_address)
    table += bytes(32 if is_delayed else 20)
    return section.add(table), len(table)


def _add_export_table(section, names):
    count = len(names)
    name_addresses = [section.add(name.encode() + b"\0") for name in sorted(names)]
    array_addresses = (
        section.add(struct.pack(f"<{count}I", *range(_PAGE_SIZE, _PAGE_SIZE + count))),
        section.add(struct.pack(f"<{count}I", *name_addresses)),
        section.add(struct.pack(f"<{count}H", *range(count))),
    )
    library_address = section.add(b"a.dll\0")
    directory = struct.pack("<12x7I", library_address, 1, count, count, *array_addresses)
    return section.add(directory), len(directory)


def _add_resource_directory(section, tree):
    """Add a directory from a dict whose keys are numbers or names, and return its offset."""
    keys = sorted(tree, key=lambda key: (isinstance(key, int), key))
    named_count = len([key for key in keys if isinstance(key, str)])
    header = struct.pack("<12xHH", named_count, len(keys) - named_count)
    offset = section.add(header + bytes(8 * len(keys))) - section.address
    for index, key in enumerate(keys):
        name = key
        if isinstance(key, str):
            text = struct.pack("<H", len(key)) + key.encode("utf-16-le")
            name = _HIGH_BIT | (section.add(text) - section.address)
        child = tree[key]
        if isinstance(child, dict):
            link = _HIGH_BIT | _add_resource_directory(section, child)
        else:
            data_entry = struct.pack("<II8x", section.add(child), len(child))
            link = section.add(data_entry) - section.address
        struct.pack_into("<II", section, offset + 16 + 8 * index, name, link)
    return offset


def _add_section(sections, name, flags):
    address = _PAGE_SIZE
    if sections:
        address = sections[-1].address + _align_up(len(sections[-1]) + 1, _PAGE_SIZE)
    sections.append(SectionBuilder(name, flags, address))
    return sections[-1]


def _build_optional_header(code_size, image_size, directories, bits, subsystem):
    word = "I" if bits == 32 else "Q"
    magic = 0x10B if bits == 32 else 0x20B
    header = struct.pack("<HBB5I", magic, 14, 2, code_size, 4096, 0, _PAGE_SIZE, _PAGE_SIZE)
    if bits == 32:
        header += struct.pack("<I", 2 * _PAGE_SIZE)  # BaseOfData
    header += struct.pack(f"<{word}2I6H", 0x400000, _PAGE_SIZE, _SECTOR_SIZE, 6, 1, 2, 3, 5, 1)
    header += struct.pack("<4I2H", 0, image_size, _HEADERS_SIZE, 0x1234, subsystem, 0x8140)
    header += struct.pack(f"<4{word}2I", 1 << 20, _PAGE_SIZE, 1 << 21, 2 * _PAGE_SIZE, 0, 16)
    for index in range(16):
        header += struct.pack("<II", *directories.get(index, (0, 0)))
    return header


def _link_program(sections, directories, certificate, bits, subsystem):
    table = b""
    content = b""
    for section in sections:
        raw_data = bytes(section).ljust(_align_up(len(section), _SECTOR_SIZE), b"\0")
        geometry = len(section), section.address, len(raw_data), _HEADERS_SIZE + len(content)
        table += struct.pack("<8sIIII12xI", section.name, *geometry, section.flags)
        content += raw_data
    if certificate:
        directories[_CERTIFICATE] = _HEADERS_SIZE + len(content), 8 + len(certificate)
        content += struct.pack("<IHH", 8 + len(certificate), 0x200, 2) + certificate
    code_size = _align_up(len(sections[0]), _SECTOR_SIZE)
    image_size = sections[-1].address + _align_up(len(sections[-1]), _PAGE_SIZE)
    optional = _build_optional_header(code_size, image_size, directories, bits, subsystem)
    machine, flags = (0x14C, 0x102) if bits == 32 else (0x8664, 0x22)
    coff = struct.pack("<HHI8xHH", machine, len(sections), 10**9, len(optional), flags)
    dos = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 128).ljust(68, b"\0")
    return (dos + b"PE\0\0" + coff + optional + table).ljust(_HEADERS_SIZE, b"\0") + content


def make_program(
    code=b"\x90" * 600,
    data=b"",
    *,
    imports=(),
    delay_imports=(),
    exports=(),
    resources=None,
    certificate=b"",
    bits=32,
    subsystem=2,
):
    """Build a PE. `imports` pairs a library with its functions; `resources` maps type to items."""
    sections = []
    directories = {}
    _add_section(sections, b".text", CODE).add(code)
    if data:
        _add_section(sections, b".data", WRITE).add(data)
    if imports or delay_imports or exports:
        section = _add_section(sections, b".rdata", READ)
        if imports:
            directories[_IMPORT] = _add_import_table(section, imports, bits, is_delayed=False)
        if delay_imports:
            table = _add_import_table(section, delay_imports, bits, is_delayed=True)
            directories[_DELAY_IMPORT] = table
        if exports:
            directories[_EXPORT] = _add_export_table(section, exports)
    if resources:
        section = _add_section(sections, b".rsrc", READ)
        tree = {
            resource_type: {number: {1033: item} for number, item in enumerate(items, 1)}
            for resource_type, items in resources.items()
        }
        _add_resource_directory(section, tree)
        directories[_RESOURCE] = section.address, len(section)
    return _link_program(sections, directories, certificate, bits, subsystem)


def make_assembly_code():
    """Return the first section of a .NET assembly with 11 types and 97 methods."""
    header = struct.pack("<8xI4xI8xI40x", _PAGE_SIZE + 72, 0b1001, 5000)
    root = b"BSJB" + struct.pack("<8xI4s2xH", 4, b"v4", 2)
    root += struct.pack("<II4sII12s", 56, 32, b"#~", 88, 12, b"#Strings")
    tables = struct.pack("<8xQ8xII", 1 << 2 | 1 << 6, 11, 97)
    return header + root + tables + b"Main\0Form1\0\0"
