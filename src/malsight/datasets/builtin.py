"""The benign programs whose atlases ship with malsight. `data/benign` lists them."""

import lzma
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from malsight.datasets.sample_batch import ROW_DTYPE, TOKEN_DTYPE, SampleBatch

BUILTIN_PROGRAMS_PATH = Path(__file__).with_name("benign.readings")
BUILTIN_FILE_TYPE = "pe"

_LZMA_FILTER = {
    "id": lzma.FILTER_LZMA2,
    "preset": 9 | lzma.PRESET_EXTREME,
    "pb": 0,
    "lc": 4,
    "dict_size": 1 << 20,
}


class _BuiltinFile(msgspec.Struct):
    """The file's contents. The arrays are transposed, which compresses better."""

    sources: list[str]
    rows: bytes
    atlases: bytes = msgspec.field(name="pictures")
    common_tokens: bytes = b""
    """The differences between the ascending hashes."""


def read_builtin_programs() -> tuple[SampleBatch, list[str]]:
    """Return the built-in programs as one batch, and the source of each row."""
    contents = _read_file()
    row_count = len(contents.sources)
    rows = _transpose_bytes(contents.rows, len(contents.rows) // row_count)
    atlases = _transpose_bytes(contents.atlases, len(contents.atlases) // row_count)
    digests = np.frombuffer(rows, ROW_DTYPE)["digest"].tolist()
    path_suffixes = [
        f"/{source}/{digest.hex()[:16]}"
        for source, digest in zip(contents.sources, digests, strict=True)
    ]
    return SampleBatch(path_suffixes, [""] * row_count, rows, atlases), contents.sources


@cache
def read_common_tokens() -> np.ndarray:
    """Return the hashes of the tokens that built-in programs of several sources have, ascending."""
    data = _transpose_bytes(_read_file().common_tokens, TOKEN_DTYPE.itemsize)
    return np.frombuffer(data, TOKEN_DTYPE).cumsum(dtype=np.uint32)


def encode_builtin_programs(
    rows: np.ndarray, atlases: np.ndarray, sources: list[str], common_tokens: np.ndarray
) -> bytes:
    """Encode the file that `read_builtin_programs` reads.

    Args:
        rows: An array of `ROW_DTYPE`.
        atlases: The atlas of each row.
        sources: The source of each row.
        common_tokens: The result of `read_common_tokens`.

    Returns:
        The compressed file.
    """
    differences = np.diff(common_tokens, prepend=0).astype(TOKEN_DTYPE)
    contents = _BuiltinFile(
        common_tokens=_transpose_bytes(differences.tobytes(), len(differences)),
        sources=sources,
        rows=_transpose_bytes(rows.tobytes(), len(sources)),
        atlases=_transpose_bytes(atlases.tobytes(), len(sources)),
    )
    return lzma.compress(msgspec.msgpack.encode(contents), filters=[_LZMA_FILTER])


def _read_file() -> _BuiltinFile:
    data = lzma.decompress(BUILTIN_PROGRAMS_PATH.read_bytes())
    return msgspec.msgpack.decode(data, type=_BuiltinFile)


def _transpose_bytes(data: bytes, row_count: int) -> bytes:
    return np.frombuffer(data, np.uint8).reshape(row_count, -1).T.tobytes()
