"""The tile of strings: how often words of each kind occur where a file keeps its text."""

from collections.abc import Iterator

import numpy as np

from malsight.images.legacy.atlas1.view import (
    Patch,
    SampleView,
    encode_magnitude,
    get_declared_span,
)

_CATEGORIES = (
    (b"ntversion\\run", b"lled components", b"rolset\\services", b"winlogon"),
    (b"svchost", b"xplorer.exe", b"iexplore", b"cmd.exe", b"rundll32"),
    (b".exe",),
    (b".bat", b".ini", b".tmp"),
    (b".dll",),
    (b"tp:/",),
    (b"zilla/", b"r-agent", b"tp/1", b"vmsg"),
    (b"teprocessmemory", b"nmapviewofsection", b"emotethread", b"ovememory", b"llwindowproc"),
    (b"s program",),
    (b"rror", b"fail", b"nval"),
    (b"usag", b"rsio", b"pyri"),
    (b" %s ", b": %s", b"'%s'"),
    (b" the", b" not", b" to "),
    (b"/javascript", b"/js ", b"/js(", b"/openaction", b"/launch", b"/embeddedfile"),
    (b"vbaproject", b"autoopen", b"auto_open", b"_open", b"oleobject", b"wscript", b"wershell"),
)
_WORDS = [(category, word) for category, words in enumerate(_CATEGORIES) for word in words]
_BLOCK_SIZE = 8192

# Searching for each word would cost more than all other tiles together. Instead one pass looks
# up every four bytes in a table of the words' beginnings.
_PREFIXES = np.array([int.from_bytes(word[:4], "little") for _, word in _WORDS], np.uint32)
_HASH_MULTIPLIER, _SHIFT = np.uint32(0x9E3779B1), 17
_TABLE = np.zeros(1 << 32 - _SHIFT, bool)
_TABLE[_PREFIXES * _HASH_MULTIPLIER >> _SHIFT] = True
_LOWERCASE_TABLE = bytes(range(256)).lower()
_LETTERS = bytes(byte == 32 or 97 <= byte <= 122 for byte in range(256))


def draw_strings(view: SampleView) -> Iterator[Patch]:
    """Draw how often each kind of word occurs, and how much of the text is prose."""
    if view.headers is None:
        file_span = range(len(view.sample.unpadded))
        spans = [file_span[: 2 * _BLOCK_SIZE], file_span[2 * _BLOCK_SIZE :][-2 * _BLOCK_SIZE :]]
    else:
        spans = [
            get_declared_span(view.sections[index])[:_BLOCK_SIZE]
            for index in view.data_sections[:2]
        ]
        if view.code is not None:  # Delphi and Visual Basic keep their text among their code
            spans.append(get_declared_span(view.sections[view.code])[-_BLOCK_SIZE:])
    # Without its zeros, UTF-16 reads as ASCII.
    text = (
        b"".join([view.read(s.start, len(s)) for s in spans])
        .translate(_LOWERCASE_TABLE, b"\0")
        .ljust(8)
    )
    four_grams = np.ndarray(len(text) - 3, "<u4", text, strides=(1,)).copy()
    candidates = four_grams[_TABLE.take(four_grams * _HASH_MULTIPLIER >> _SHIFT)]
    prefix_counts = (candidates == _PREFIXES[:, None]).sum(axis=1).tolist()
    counts = [0] * len(_CATEGORIES)
    for (category, word), prefix_count in zip(_WORDS, prefix_counts, strict=True):
        counts[category] += text.count(word) if prefix_count and len(word) > 4 else prefix_count
    letters = np.frombuffer(text.translate(_LETTERS), np.uint64, len(text) // 8)
    prose = np.count_nonzero(letters == 0x0101010101010101)
    yield [3 * encode_magnitude(number) for number in (*counts, int(prose))], spans
