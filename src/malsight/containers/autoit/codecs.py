"""AutoIt's key streams and its LZSS compression.

autoit-ripper has them too, but takes seconds for each megabyte, and refuses more than 10 MB.
"""

from collections import deque

import numpy as np

from malsight.containers import failures
from malsight.errors import SampleError

_WORD_MASK = 0xFFFFFFFF
_CHUNK_SIZE = 1 << 20
_RANROT_LONG_LAG = 17
_RANROT_SHORT_LAG = 10
_RANROT_SKIPPED_WORDS = 9
_MIN_MATCH_LENGTH = 3
_LENGTH_FIELD_BITS = (2, 3, 5)  # a field of all ones is followed by another; later ones have 8 bits


def decrypt_ea05(data: bytes, seed: int) -> bytes:
    """Return `data` XORed with bits 1 to 8 of each word of MT19937, initialized with `seed`."""
    generator = np.random.RandomState(seed & _WORD_MASK)
    output = np.frombuffer(data, np.uint8).copy()
    for start in range(0, len(output), _CHUNK_SIZE):
        chunk = output[start : start + _CHUNK_SIZE]
        words = generator.randint(1 << 32, size=len(chunk), dtype=np.uint32)
        chunk ^= (words >> 1).astype(np.uint8)
    return output.tobytes()


def decrypt_ea06(data: bytes, seed: int) -> bytes:
    """Return `data` XORed with the high byte of every second word of RANROT-B, from `seed`."""
    initial_words = []
    for _ in range(_RANROT_LONG_LAG):
        seed = (1 - seed * 0x53A9B4FB) & _WORD_MASK
        initial_words.append(seed)
    history = deque([initial_words[0], *initial_words[:0:-1]], _RANROT_LONG_LAG)
    high_bytes = bytearray()
    for _ in range(_RANROT_SKIPPED_WORDS + 2 * len(data)):
        older = history[0]
        newer = history[-_RANROT_SHORT_LAG]
        word = ((older << 9 | older >> 23) + (newer << 13 | newer >> 19)) & _WORD_MASK
        history.append(word)
        high_bytes.append(word >> 24)
    key = np.frombuffer(high_bytes, np.uint8)[_RANROT_SKIPPED_WORDS + 1 :: 2]
    return (np.frombuffer(data, np.uint8) ^ key).tobytes()


def decompress_lzss(data: bytes, size: int, literal_flag: int) -> bytes:
    """Decompress a bit stream, in which the most significant bit of a byte comes first.

    Args:
        data: The stream, after its header.
        size: The declared size of the output.
        literal_flag: The value of the bit that precedes a literal byte.

    Returns:
        Exactly `size` bytes.

    Raises:
        SampleError: If the stream ends early, or a match lies outside the output.
    """
    output = bytearray()
    position = 0  # in bits
    bit_count = 8 * len(data)
    data += bytes(8)
    while len(output) < size and position < bit_count:
        index = position >> 3
        token = int.from_bytes(data[index : index + 3]) >> (8 - (position & 7)) & 0xFFFF
        if token >> 15 == literal_flag:
            output.append(token >> 7 & 0xFF)
            position += 9
            continue
        distance = token & 0x7FFF
        length, position = _read_match_length(data, position + 16)
        if not 0 < distance <= len(output) or length > size - len(output):
            raise SampleError(failures.CORRUPT_DATA)
        start = len(output) - distance
        if length <= distance:
            output += output[start : start + length]
        else:
            output += (output[start:] * (length // distance + 1))[:length]
    if len(output) < size or position > bit_count:
        raise SampleError(failures.CORRUPT_DATA)
    return bytes(output)


def _read_match_length(data: bytes, position: int) -> tuple[int, int]:
    """Return the length that starts at bit `position`, and the position after it."""
    length = _MIN_MATCH_LENGTH
    widths = iter(_LENGTH_FIELD_BITS)
    while True:
        width = next(widths, 8)
        mask = (1 << width) - 1
        index = position >> 3
        value = int.from_bytes(data[index : index + 2]) >> (16 - width - (position & 7)) & mask
        length += value
        position += width
        if value != mask:
            return length, position
