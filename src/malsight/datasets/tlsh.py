"""Trend Micro's TLSH (Oliver, Cheng and Chen, 2013), with 128 buckets and a window of 5 bytes."""

import math

import numpy as np

from malsight.arrays import Ints, Pixels
from malsight.parsers.entropy import compute_histogram

_PEARSON = bytes.fromhex(
    "0157310cb0b266a679c10654f9e62ca30ec5d5b5a155da5040ef18e2ec8e26c8"
    "6eb168678dfdff324d6551122d601fde196bbe4656edf02248f214d6f4e395eb"
    "61ea39163cfa52afd0057fc76f3e87f8aea9d33a429a6ac3f5ab11bbb6b300f3"
    "8438944b80859e64827e5b0d99f6d8db7744df4e5358c9637a0b5c208872340a"
    "8a1e30b79c233d1a8f4afb5e81a23f98aa0773a7f1ce0396373b97dc5a351783"
    "7dad0fee4f5f59106989e1e0d9a0257b7649029d2e74099186e4cfd4cad745e5"
    "1bbc437ca8fc2a041d6c15f713cd27cbe928ba93c6c09b21a4bf62cca5b4754c"
    "8c24d2ac29369f08b9e871c4e72f927833411c90fedd5dbdc28b702b476db8d1"
)
_PEARSON_ARRAY = np.frombuffer(_PEARSON, np.uint8)
# Each triplet's salt, and the distances of its second and third bytes from the newest byte.
_TRIPLETS = ((2, 1, 2), (3, 1, 3), (5, 2, 3), (7, 2, 4), (11, 1, 4), (13, 3, 4))
_SALTED_TABLES = {
    salt: bytes(_PEARSON[_PEARSON[salt] ^ value] for value in range(256)) for salt, *_ in _TRIPLETS
}
_CHUNK_SIZE = 1 << 17
_MIN_LENGTH = 50
_BUCKET_COUNT = 128


def compute_tlsh(data: memoryview) -> str:
    """Compute a TLSH.

    The checksum, the first two digits, is always 00. It cannot be vectorized, and it adds only 1
    to the distance between different files, which `distances.py` adds unconditionally.

    Args:
        data: The bytes to hash.

    Returns:
        `T1` and 70 hexadecimal digits, or an empty string if `data` is too short or too uniform.
    """
    buckets = _count_triplets(data)[:_BUCKET_COUNT]
    if len(data) < _MIN_LENGTH or np.count_nonzero(buckets) <= _BUCKET_COUNT // 2:
        return ""
    quartiles = np.sort(buckets)[[31, 63, 95]]
    symbols = quartiles.searchsorted(buckets)[::-1].reshape(-1, 4)
    body = (symbols @ [64, 16, 4, 1]).astype(np.uint8).tobytes()
    first, second, third = quartiles.tolist()
    ratios = f"{100 * first // third % 16:X}{100 * second // third % 16:X}"
    length = f"{_encode_length(len(data)):02X}"[::-1]  # TLSH swaps these two digits
    return f"T100{length}{ratios}{body.hex().upper()}"


def _count_triplets(data: memoryview) -> Ints:
    """Return the histogram of the Pearson hashes of all triplets in all windows."""
    counts = np.zeros(256, np.intp)
    for start in range(0, len(data) - 4, _CHUNK_SIZE):
        chunk = bytes(data[start : start + _CHUNK_SIZE + 4])
        values = np.frombuffer(chunk, np.uint8)
        newest_bytes = chunk[4:]
        for salt, second, third in _TRIPLETS:
            state = _translate_bytes(newest_bytes, _SALTED_TABLES[salt])
            state = state ^ values[4 - second : -second]
            state = _translate_bytes(state.tobytes(), _PEARSON) ^ values[4 - third : -third]
            counts[_PEARSON_ARRAY] += compute_histogram(state.data)
    return counts


def _translate_bytes(data: bytes, table: bytes) -> Pixels:
    return np.frombuffer(data.translate(table), np.uint8)


def _encode_length(length: int) -> int:
    if length <= 656:
        return int(math.log(length, 1.5))
    if length <= 3199:
        return int(math.log(length, 1.3) - 8.72777)
    return int(math.log(length, 1.1) - 62.5472)
