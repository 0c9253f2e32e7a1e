"""Parses the encrypted records of a compiled AutoIt script."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from malsight.containers import failures
from malsight.containers.autoit.codecs import decompress_lzss, decrypt_ea05, decrypt_ea06
from malsight.containers.budget import ExtractionBudget
from malsight.containers.source import Source
from malsight.containers.stored_files import StoredFile, require_size
from malsight.containers.table_reader import TableReader
from malsight.errors import SampleError

_VERSION_SIZE = 8
_PASSWORD_HASH_SIZE = 16
_RECORD_MAGIC = b"FILE"
# The compression flag, the stored size, the size, the Adler-32 of the stored data, and two times.
_RECORD_FIELDS = struct.Struct("<BIII16x")
_COMPRESSION_HEADER = struct.Struct(">4sI")
_LITERAL_FLAGS = {b"EA05": 0, b"EA06": 1}
_MAX_NAME_LENGTH = 1 << 15
_MAX_TRAILER_SIZE = 40  # it ends with the version, and is shorter than any record
_OPTION_RECORD = ">>>AUTOIT NO CMDEXECUTE<<<"
_SCRIPT_NAME = "script.au3"


class _Scheme(NamedTuple):
    """The cipher and the constants of a version. A string has a length mask and a seed."""

    decrypt: Callable[[bytes, int], bytes]
    encoding: str
    character_size: int
    magic_seed: int
    name_keys: tuple[int, int]
    path_keys: tuple[int, int]
    size_mask: int
    checksum_mask: int
    content_seed: int


_EA05 = _Scheme(
    decrypt_ea05, "cp1252", 1, 0x16FA, (0x29BC, 0xA25E), (0x29AC, 0xF25E), 0x45AA, 0xC3D2, 0x22AF
)
_EA06 = _Scheme(
    decrypt_ea06, "utf-16-le", 2, 0x18EE, (0xADBC, 0xB33F), (0xF820, 0xF479), 0x87BC, 0xA685, 0x2477
)
_SCHEMES = {b"AU3!EA05": _EA05, b"AU3!EA06": _EA06}


def list_records(source: Source, offset: int, budget: ExtractionBudget) -> Iterator[StoredFile]:
    """List the script and its embedded files.

    Args:
        source: The file that holds the compiled script.
        offset: The offset after the magic bytes.
        budget: Counts the names that are decrypted.

    Yields:
        Each file, or none if no valid record follows the header.

    Raises:
        SampleError: If the records are damaged.
    """
    version = source.read(offset, _VERSION_SIZE)
    scheme = _SCHEMES.get(version)
    if scheme is None:
        return
    record_magic = scheme.decrypt(_RECORD_MAGIC, scheme.magic_seed)
    reader = TableReader(source, offset + _VERSION_SIZE + _PASSWORD_HASH_SIZE)
    if source.read(reader.offset, len(record_magic)) != record_magic:
        return
    if scheme is _EA05:
        password_hash = source.read(offset + _VERSION_SIZE, _PASSWORD_HASH_SIZE)
        scheme = scheme._replace(content_seed=scheme.content_seed + sum(password_hash))
    while source.read(reader.offset, len(record_magic)) == record_magic:
        reader.offset += len(record_magic)
        name = _read_string(reader, scheme, scheme.name_keys, budget)
        _read_string(reader, scheme, scheme.path_keys, budget)  # on the author's machine
        file = _read_record(reader, scheme, name)
        if name == _OPTION_RECORD and not file.size:
            budget.record_usage(1, 0)
        else:
            yield file
    if reader.offset > source.size:
        return  # the last file has reported the truncation
    if version not in source.read(reader.offset, _MAX_TRAILER_SIZE):
        raise failures.create_archive_error("AutoIt's records end without their trailer")


def _read_string(
    reader: TableReader, scheme: _Scheme, keys: tuple[int, int], budget: ExtractionBudget
) -> str:
    length_mask, seed = keys
    length = reader.read_integer() ^ length_mask
    if length > _MAX_NAME_LENGTH:
        raise failures.create_archive_error(failures.INVALID_HEADERS)
    budget.record_usage(0, length)
    encrypted = reader.read_bytes(length * scheme.character_size)
    return scheme.decrypt(encrypted, seed + length).decode(scheme.encoding, "replace")


def _read_record(reader: TableReader, scheme: _Scheme, name: str) -> StoredFile:
    is_compressed, masked_stored_size, masked_size, checksum = reader.read_fields(_RECORD_FIELDS)
    size = masked_size ^ scheme.size_mask
    span = range(reader.offset, reader.offset + (masked_stored_size ^ scheme.size_mask))
    reader.offset = span.stop
    convert_script = _SCRIPT_CONVERTERS.get(name)

    def decode(encrypted: bytes) -> bytes:
        data = scheme.decrypt(encrypted, scheme.content_seed)
        if zlib.adler32(data) != checksum ^ scheme.checksum_mask:
            raise SampleError(failures.CHECKSUM_MISMATCH)
        content = _decompress_data(data, size) if is_compressed else require_size(data, size)
        return convert_script(content) if convert_script else content

    path = _SCRIPT_NAME if convert_script else name.replace("\\", "/")
    return StoredFile(path, span, size, decode)


def _decompress_data(data: bytes, size: int) -> bytes:
    header = data[: _COMPRESSION_HEADER.size].ljust(_COMPRESSION_HEADER.size, b"\0")
    magic, header_size = _COMPRESSION_HEADER.unpack(header)
    if magic not in _LITERAL_FLAGS or header_size != size:
        raise SampleError(failures.CORRUPT_DATA)
    return decompress_lzss(data[_COMPRESSION_HEADER.size :], size, _LITERAL_FLAGS[magic])


def _convert_tokens(tokens: bytes) -> bytes:
    """Return the source of a tokenized script. Indentation would make its size quadratic."""
    from autoit_ripper.opcodes import deassemble_script

    try:
        text: str = deassemble_script(tokens, indent_lines=False)
    except Exception as error:  # the library raises plain `Exception`
        raise SampleError("damaged: the script has an invalid token") from error
    return text.encode()


def _convert_utf16(text: bytes) -> bytes:
    return text.decode("utf-16", "replace").encode()


_SCRIPT_CONVERTERS: dict[str, Callable[[bytes], bytes]] = {
    ">>>AUTOIT SCRIPT<<<": _convert_tokens,
    ">AUTOIT UNICODE SCRIPT<": _convert_utf16,
    ">AUTOIT SCRIPT<": bytes,
}
