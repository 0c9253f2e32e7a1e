"""Finds the words in binary data, in ASCII and UTF-16, and hashes them with numpy.

A token is a run of 5 to 40 ASCII letters, digits or underscores, in lower case. Stored models hold
the hashes, so neither that definition nor the hash function can change.
"""

import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_TOKEN_LENGTH = 5
MAX_TOKEN_LENGTH = 40

_WORD_CHARACTERS = (string.ascii_letters + string.digits + "_").encode()
_NORMALIZATION = bytes(byte if byte in _WORD_CHARACTERS else 0 for byte in range(256)).lower()
_BLOCK_SIZE = 1 << 18  # the temporary arrays of one block fit in the processor's cache
_OVERLAP = 2 * (MAX_TOKEN_LENGTH + 2)
_LANE_SIZE = 8
_LANE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_LANE_SIZE + 1)], np.uint64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Tokens(NamedTuple):
    """The occurrences of tokens, as columns.

    Attributes:
        hashes: Each token's 32-bit hash, which is the same for both encodings.
        offsets: The offset of its first byte.
        sizes: Its size in bytes.
    """

    hashes: NDArray[np.uint32]
    offsets: NDArray[np.intp]
    sizes: NDArray[np.intp]


def iter_tokens(data: memoryview) -> Iterator[Tokens]:
    """Yield the tokens of `data`, one block and one encoding at a time, in bounded memory."""
    for block_start in range(0, len(data), _BLOCK_SIZE):
        first = max(block_start - 2, 0)  # one character of context on the left
        block = bytes(data[first : block_start + _BLOCK_SIZE + _OVERLAP]) + bytes(2)
        characters = np.frombuffer(block.translate(_NORMALIZATION), np.uint8)
        wide_characters = characters[:-1] * (np.frombuffer(block, np.uint8)[1:] == 0)
        for text, shift, width in (
            (characters, 0, 1),
            (wide_characters[0::2], 0, 2),
            (wide_characters[1::2], 1, 2),
        ):
            hashes, starts, lengths = _hash_words(text)
            offsets = first + shift + width * starts
            in_block = (offsets >= block_start) & (offsets < block_start + _BLOCK_SIZE)
            yield Tokens(hashes[in_block], offsets[in_block], width * lengths[in_block])


def hash_distinct_tokens(buffers: Iterable[memoryview]) -> NDArray[np.uint32]:
    """Return the sorted, distinct hashes of the tokens in `buffers`."""
    hashes = [tokens.hashes for buffer in buffers for tokens in iter_tokens(buffer)]
    return merge_hashes(hashes)


def merge_hashes(arrays: Iterable[NDArray[np.uint32]]) -> NDArray[np.uint32]:
    """Return the sorted, distinct hashes in `arrays`, several times as fast as `np.unique`."""
    ordered = np.sort(np.concatenate([np.empty(0, np.uint32), *arrays]))
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return np.asarray(ordered[is_first])


def _hash_words(
    characters: NDArray[np.uint8],
) -> tuple[NDArray[np.uint32], NDArray[np.intp], NDArray[np.intp]]:
    """Return the hash, start and length of each token among characters that zeros separate."""
    padded = np.zeros(len(characters) + 2 * _LANE_SIZE, np.uint8)
    padded[1 : len(characters) + 1] = characters
    is_word = padded != 0
    has_two = is_word[:-1] & is_word[1:]
    has_four = has_two[:-2] & has_two[2:]
    has_five = has_four[:-1] & is_word[4:]
    edges = np.flatnonzero(has_five[1:] != has_five[:-1])
    starts = edges[0::2]
    lengths = edges[1::2] - starts + (MIN_TOKEN_LENGTH - 1)
    is_token = lengths <= MAX_TOKEN_LENGTH
    starts = starts[is_token]
    lengths = lengths[is_token]

    # Each element is the eight bytes from that offset on.
    lanes = np.ndarray(len(characters) + 1, "<u8", padded, 1, (1,))
    states = np.zeros(len(starts), np.uint64)
    active = np.arange(len(starts))
    for offset in range(0, MAX_TOKEN_LENGTH, _LANE_SIZE):
        active = active[lengths[active] > offset]
        if not len(active):
            break
        masks = _LANE_MASKS[np.minimum(lengths[active] - offset, _LANE_SIZE)]
        mixed = (states[active] ^ (lanes[starts[active] + offset] & masks)) * _MULTIPLIER
        states[active] = mixed ^ (mixed >> np.uint64(29))
    hashes = (states * _MULTIPLIER) >> np.uint64(32)
    return hashes.astype(np.uint32), starts, lengths
