import random
import re

import numpy as np
import pytest

from malsight.parsers import tokens
from malsight.parsers.tokens import hash_distinct_tokens, iter_tokens

ASCII_RUN = re.compile(rb"\w+")
WIDE_RUN = re.compile(rb"(?:\w\0)+")


def find_expected_tokens(data):
    found = set()
    for pattern, width in ((ASCII_RUN, 1), (WIDE_RUN, 2)):
        for match in pattern.finditer(data + b"\0"):
            if 5 <= len(match[0]) // width <= 40:
                found.add((match.start(), len(match[0])))
    return found


def hash_text(data):
    return hash_distinct_tokens([memoryview(data)]).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_tokens_match_a_regular_expression_across_blocks(seed, monkeypatch):
    monkeypatch.setattr(tokens, "_BLOCK_SIZE", 256)
    generator = random.Random(seed)
    data = b""
    for _ in range(100):
        word = "".join(generator.choices("abXY_9", k=generator.randrange(1, 50)))
        data += word.encode(generator.choice(["ascii", "utf-16-le"]))
        data += generator.randbytes(generator.randrange(4))
    found = [
        token
        for columns in iter_tokens(memoryview(data))
        for token in zip(*(column.tolist() for column in columns), strict=True)
    ]
    assert sorted((offset, size) for _, offset, size in found) == sorted(find_expected_tokens(data))
    for token_hash, offset, size in found:
        assert hash_text((data + b"\0")[offset : offset + size].replace(b"\0", b"")) == [token_hash]


def test_hash_ignores_case_and_encoding_and_is_pinned():
    assert hash_text(b"\0VirtualAllocEx\0") == [0xFD37106]
    assert hash_text("virtualallocex".encode("utf-16-le")) == [0xFD37106]


def test_every_character_changes_the_hash():
    words = [b"a" * index + b"b" + b"a" * (39 - index) for index in range(40)]
    assert len(hash_text(b" ".join(words))) == 40


def test_empty_input_has_no_tokens():
    assert hash_distinct_tokens([]).dtype == np.uint32
    assert hash_text(b"") == []
