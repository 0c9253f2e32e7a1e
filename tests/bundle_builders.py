"""Builds the formats that bundle a program's files: PyInstaller, .NET, asar and AutoIt."""

import bz2
import hashlib
import importlib.util
import json
import lzma
import marshal
import struct
import zlib

from autoit_ripper.utils import EA05Decryptor, EA06Decryptor
from programs import make_program

PYC_HEADER = importlib.util.MAGIC_NUMBER + bytes(12)
DOTNET_SIGNATURE = hashlib.sha256(b".net core bundle\n").digest()
INNO_SETUP_PROGRAM = make_program(b"\xe8\1\2\3\0" * 120)
AUTOIT_MAGIC = bytes.fromhex("a3484bbe986c4aa9994c530a86d6487d")


def make_pyz(entries, marshal_version=marshal.version, table_type=list):
    """Return a PYZ. `entries` maps a name to its type (module 0, package 1, data 2) and bytes."""
    body = b""
    table = []
    for name, (item_type, data) in entries.items():
        compressed = zlib.compress(data)
        table.append((name, (item_type, 17 + len(body), len(compressed))))
        body += compressed
    header = b"PYZ\0" + importlib.util.MAGIC_NUMBER + struct.pack(">I5x", 17 + len(body))
    return header + body + marshal.dumps(table_type(table), marshal_version)


def make_pyinstaller(members, level=9, type_codes=None, library=b"python314.dll"):
    """Return a bootloader and a CArchive. A `level` of None stores the members."""
    body = b""
    table = b""
    for name, data in members.items():
        type_code = (type_codes or {}).get(name, b"b")
        is_compressed = level is not None and type_code != b"z"
        stored = zlib.compress(data, level) if is_compressed else data
        name_field = name.encode() + bytes(16 - (len(name.encode()) + 2) % 16)
        sizes = (18 + len(name_field), len(body), len(stored), len(data))
        table += struct.pack(">IIIIBc", *sizes, is_compressed, type_code) + name_field
        body += stored
    library_field = library.ljust(64, b"\0") if library else b""
    archive_size = len(body) + len(table) + 24 + len(library_field)
    cookie = b"MEI\x0c\x0b\x0a\x0b\x0e" + struct.pack(
        ">IIII", archive_size, len(body), len(table), 314
    )
    return make_program(data=b"_MEIPASS\0") + body + table + cookie + library_field


def _encode_dotnet_string(text):
    data = text.encode()
    if len(data) < 128:
        return bytes([len(data)]) + data
    return bytes([len(data) & 127 | 128, len(data) >> 7]) + data


def make_dotnet_host(manifest_offset=0):
    return make_program(data=struct.pack("<Q", manifest_offset) + DOTNET_SIGNATURE)


def make_dotnet_bundle(members, version=6, is_compressed=False):
    host_size = len(make_dotnet_host())
    body = b""
    manifest = struct.pack("<III", version, 0, len(members)) + _encode_dotnet_string("identifier")
    manifest += bytes(40) if version >= 2 else b""
    for name, data in members.items():
        stored = zlib.compress(data, wbits=-15) if is_compressed else data
        body += bytes(-len(body) % 16)
        manifest += struct.pack("<QQ", host_size + len(body), len(data))
        if version >= 6:
            manifest += struct.pack("<Q", len(stored) if is_compressed else 0)
        manifest += b"\1" + _encode_dotnet_string(name)
        body += stored
    return make_dotnet_host(host_size + len(body)) + body + manifest


def build_asar(root, body):
    text = json.dumps(root, separators=(",", ":"), ensure_ascii=False).encode()
    padded = text + bytes(-len(text) % 4)
    return struct.pack("<IIII", 4, len(padded) + 8, len(padded) + 4, len(text)) + padded + body


def make_asar(members, has_integrity=True):
    root = {}
    body = b""
    for path, data in members.items():
        entry = root
        for name in path.split("/"):
            entry = entry.setdefault("files", {}).setdefault(name, {})
        entry |= {"size": len(data), "offset": str(len(body))}
        if has_integrity:
            entry["integrity"] = {"algorithm": "SHA256", "hash": hashlib.sha256(data).hexdigest()}
        body += data
    return build_asar(root, body)


def _encode_match_length(length):
    bits = ""
    remainder = length - 3
    widths = iter((2, 3, 5))
    while True:
        width = next(widths, 8)
        value = min(remainder, (1 << width) - 1)
        bits += f"{value:0{width}b}"
        remainder -= value
        if value < (1 << width) - 1:
            return bits


def compress_autoit(data, version):
    """Return the LZSS stream of `data`, with a greedy match wherever three bytes recur."""
    literal_flag, match_flag = "01" if version == "EA05" else "10"
    tokens = []
    last_offsets = {}
    offset = 0
    while offset < len(data):
        prefix = data[offset : offset + 3]
        distance = offset - last_offsets.get(prefix, -(1 << 15))
        last_offsets[prefix] = offset
        length = 0
        while distance < 1 << 15 and offset + length < len(data):
            if data[offset + length] != data[offset + length - distance]:
                break
            length += 1
        if length >= 3:
            tokens.append(f"{match_flag}{distance:015b}{_encode_match_length(length)}")
            offset += length
        else:
            tokens.append(f"{literal_flag}{data[offset]:08b}")
            offset += 1
    bits = "".join(tokens)
    bits += "0" * (-len(bits) % 16)
    return version.encode() + len(data).to_bytes(4) + int(bits or "0", 2).to_bytes(len(bits) // 8)


def make_autoit_script(members, version="EA06", is_compressed=True):
    """Return an `.a3x` file. It is encrypted with autoit-ripper's implementation of the ciphers."""
    cipher = EA05Decryptor() if version == "EA05" else EA06Decryptor()
    password_hash = bytes(range(120, 136))
    content_seed = cipher.au3_ResContent + (sum(password_hash) if version == "EA05" else 0)

    def encrypt_string(text, keys):
        data = text.encode("cp1252" if version == "EA05" else "utf-16-le")
        return struct.pack("<I", len(text) ^ keys[0]) + cipher.decrypt(data, len(text) + keys[1])

    output = AUTOIT_MAGIC + b"AU3!" + version.encode() + password_hash
    for name, data in members.items():
        stored = compress_autoit(data, version) if is_compressed else data
        output += cipher.decrypt(b"FILE", cipher.au3_ResType)
        output += encrypt_string(name, cipher.au3_ResSubType)
        output += encrypt_string("C:\\Temp\\a.tmp", cipher.au3_ResName)
        sizes = (len(stored) ^ cipher.au3_ResSize, len(data) ^ cipher.au3_ResSize)
        checksum = zlib.adler32(stored) ^ cipher.au3_ResCrcCompressed
        output += struct.pack("<BIII16x", is_compressed, *sizes, checksum)
        output += cipher.decrypt(stored, content_seed)
    return output + b"AU3!" + version.encode()


def make_autoit(members, version="EA06", is_compressed=True):
    """Return a program with the script in a resource, or for EA05 in its overlay."""
    script = make_autoit_script(members, version, is_compressed)
    return make_program() + script if version == "EA05" else make_program(resources={10: [script]})


def _compress_inno_lzma(data):
    stream = lzma.compress(data, lzma.FORMAT_ALONE, preset=0)
    return stream[:5] + stream[13:]


def _compress_inno_lzma2(data):
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 0}]
    return b"\x10" + lzma.compress(data, lzma.FORMAT_RAW, filters=filters)


INNO_COMPRESSORS = {
    "lzma2": _compress_inno_lzma2,
    "lzma": _compress_inno_lzma,
    "zip": zlib.compress,
    "bzip": bz2.compress,
    "none": bytes,
}


def _encode_branches(data):
    """Make the targets of x86 calls and jumps absolute, within blocks of 64 KiB."""
    output = bytearray(data)
    offset = 0
    while offset + 5 <= len(data):
        if data[offset] not in b"\xe8\xe9" or offset % 65536 > 65531:
            offset += 1
            continue
        offset += 5
        if data[offset - 1] in (0, 255):
            distance = int.from_bytes(data[offset - 4 : offset - 1], "little")
            output[offset - 4 : offset - 1] = struct.pack("<I", distance + offset)[:3]
            output[offset - 1] ^= 255 if distance >> 23 else 0
    return bytes(output)


def _build_inno_block(data, version):
    stream = _compress_inno_lzma(data)
    segments = (stream[offset : offset + 4096] for offset in range(0, len(stream), 4096))
    body = b"".join(struct.pack("<I", zlib.crc32(segment)) + segment for segment in segments)
    fields = len(body).to_bytes(8 if version >= (6, 7) else 4, "little") + b"\1"
    return struct.pack("<I", zlib.crc32(fields)) + fields + body


def _build_inno_location(data, offsets, chunk_size, version, is_compressed, is_encrypted):
    digest = hashlib.new("sha256" if version >= (6, 4) else "sha1", data).digest()
    layout = "<8xQQQQ" if version >= (6, 5, 2) else "<8xIQQQ"
    fields = struct.pack(layout, *offsets, len(data), chunk_size) + digest + bytes(16)
    if version >= (6, 4, 3):
        return fields + bytes([4 | is_encrypted << 3 | is_compressed << 4])
    flags = bytes([16 | is_encrypted << 6 | is_compressed << 7])
    return fields + flags + bytes(2 if version >= (6, 3) else 1)


def make_inno_setup(members, version=(6, 4, 3), method="lzma2", is_solid=True, is_encrypted=False):
    """Return an installer whose header has only file entries. The compiler needs Windows."""
    chunks = b""
    locations = b""
    contents = list(members.values())
    for group in [contents] if is_solid else [[data] for data in contents]:
        stream = INNO_COMPRESSORS[method](b"".join(map(_encode_branches, group)))
        offset = 0
        for data in group:
            locations += _build_inno_location(
                data, (len(chunks), offset), len(stream), version, method != "none", is_encrypted
            )
            offset += len(data)
        chunks += b"zlb\x1a" + stream
    header = b""
    for index, name in enumerate(members):
        destination = f"{{app}}\\{name}".encode("utf-16-le")
        header += struct.pack("<4xI", len(destination)) + destination
        header += bytes(109 if version >= (6, 5) else 52) + struct.pack("<I20x", index)
    headers = (b"Inno Setup Setup Data (%d.%d.%d)" % version).ljust(64, b"\0")
    headers += bytes(53 if version >= (6, 5) else 0)
    headers += _build_inno_block(header, version) + _build_inno_block(locations, version)
    program = _build_inno_block(_encode_branches(INNO_SETUP_PROGRAM), version)
    chunks_offset = len(make_program(resources={10: [bytes(64)]}))
    headers_offset = chunks_offset + len(chunks)
    program_offset = headers_offset + len(headers)
    table = b"rDlPtS\xcd\xe6\xd7\x7b\x0b\x2a" + struct.pack(
        "<IQQIIQQ4x" if version >= (6, 5) else "<7I",
        2 if version >= (6, 5) else 1,
        program_offset + len(program),
        program_offset,
        len(INNO_SETUP_PROGRAM),
        zlib.crc32(INNO_SETUP_PROGRAM),
        headers_offset,
        chunks_offset,
    )
    table += struct.pack("<I", zlib.crc32(table))
    return make_program(resources={10: [table]}) + chunks + headers + program
