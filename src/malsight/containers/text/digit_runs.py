"""Finds and decodes runs of base64 or hex digits, on one line or on many."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from malsight.containers.text import MIN_FILE_SIZE

_WINDOW_SIZE = 128 << 10
_WINDOW_OVERLAP = 2 << 10
_MIN_VECTORIZED_SIZE = 1024  # below it, NumPy's fixed cost exceeds that of `_RUN_START`
_MIN_DIGIT_COUNT = -(-MIN_FILE_SIZE * 4 // 3)
_MIN_VARIABLE_WIDTH = 16  # narrower lines continue a run only if all have the same width
_MIN_CANDIDATE_DIGIT_COUNT = _MIN_DIGIT_COUNT - _MIN_VARIABLE_WIDTH + 1  # without the last line
_MAX_SEPARATOR_LENGTH = 160
_MAX_WORD_LENGTH = 32
_MAX_TAG_LENGTH = 1024
_MAX_PREFIX_LENGTH = 512  # of a word or a URL path that runs into the digits

_ANY_DIGIT = rb"[A-Za-z0-9+/_-]"
# A line break, with the indentation and the quotation or comment marks that start the next line.
_LINE_BREAK = rb"""
    (?:[ ]?\\)?(?:\s{1,160}+|(?:\\r)?\\n)
    (?:(?:[>\#;*%!'|:]|(?://+|--|@?(?i:rem|echo))(?=[ \t]))[ \t]{0,80}+){0,16}+
"""
# What joins two strings of a script: an operator, an assignment or an `echo` into a file.
_STRING_JOINT = rb"""
    ["']\s{0,160}+[+&,.]?[\s_\\]{0,160}+[b@]?["']
    | ["'];?\s{1,160}+\$?\w{1,80}+\s?(?:[+&.]=|=\s?\$?\w{1,80}+\s?[+&.])\s?["']
    | \s{0,8}+>>?[^<>]{1,160}?\s@?(?i:echo)[ ]
"""
_SEPARATOR = rb"(?:%b|%b)" % (_STRING_JOINT, _LINE_BREAK)
_LONG_TOKEN = rb"%b{%d}" % (_ANY_DIGIT, _MIN_CANDIDATE_DIGIT_COUNT)
_TWO_LINES = rb"%b{16,}+%b%b{16}" % (_ANY_DIGIT, _SEPARATOR, _ANY_DIGIT)
_NARROW_LINES = rb"(?:%b{4,15}+(?=[\r\n])%b){6}" % (_ANY_DIGIT, _LINE_BREAK)
_RUN_START = re.compile(
    rb"(?<!%b)(?:%b|%b|%b)" % (_ANY_DIGIT, _LONG_TOKEN, _TWO_LINES, _NARROW_LINES), re.VERBOSE
)
_PADDING_SUFFIX = re.compile(_SEPARATOR + b"?", re.VERBOSE)
_URL_SAFE_DIGIT = re.compile(rb"[_-]")
_ALPHABET_SPECIFIC_DIGIT = re.compile(rb"[+/_-]")
_TOKEN_REMAINDER = re.compile(rb"(?!-{5})%b{3}" % _ANY_DIGIT)  # more than the `--` of `-->`
_TO_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_HEX_DIGITS = re.compile(rb"(?:0x)?([0-9A-Fa-f]*)")
_WORD = re.compile(rb"[A-Z]?[a-z]{3,15}")
# A PE, a zip, a gzip, a 7z, a RAR, a compound file, a PDF and an ELF, in base64.
_FILE_MAGIC = re.compile(rb"TV[o-r][AQ]A|UEsDB|H4sI[AC]|N3q8ryc|UmFyIRo|0M8R4KGx|JVBERi0|f0VMR")


def _compile_line_pattern(digit: bytes) -> re.Pattern[bytes]:
    """Match the digits of one line, and then the padding or a separator before more digits."""
    return re.compile(
        rb"(?P<digits>%b++)(?:(?P<padding>={1,2})|(?:(?P<joint>%b)|(?P<line_break>%b))(?=%b)(?!-{5}))?"
        % (digit, _STRING_JOINT, _LINE_BREAK, digit),
        re.VERBOSE,
    )


def _build_byte_mask(pattern: bytes) -> bytes:
    return bytes(re.match(pattern, bytes([byte])) is not None for byte in range(256))


_STANDARD_LINE = _compile_line_pattern(rb"[A-Za-z0-9+/]")
_URL_SAFE_LINE = _compile_line_pattern(rb"[A-Za-z0-9_-]")
_ANY_LINE = _compile_line_pattern(_ANY_DIGIT)
_IS_DIGIT = _build_byte_mask(_ANY_DIGIT)
_IS_NEWLINE = np.frombuffer(_build_byte_mask(rb"[\r\n]"), bool)
_STARTS_SEPARATOR = np.frombuffer(_build_byte_mask(rb"""[\s"'>\\]"""), bool)
_ENDS_SEPARATOR = np.frombuffer(_build_byte_mask(rb"""[\s"'#:;]"""), bool)


@dataclass(slots=True)
class _DigitRun:
    """The digits between the offsets `start` and `stop`, without separators and padding."""

    start: int
    stop: int
    line_pattern: re.Pattern[bytes]
    digits: bytearray = field(default_factory=bytearray)
    padding_length: int = 0


def find_digit_runs(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Find the runs of base64, URL-safe base64 and hex digits, in linear time.

    Args:
        text: The text, with its transport escapes decoded.

    Yields:
        The offset of each run, and its decoded bytes.
    """
    if len(text) < _MIN_VECTORIZED_SIZE and not _RUN_START.search(text):
        return
    offset = 0
    for span in _find_candidate_spans(text):
        while match := _RUN_START.search(text, max(offset, span.start), span.stop):
            if heading := _match_heading(text, match.start()):
                offset = heading.end()
                continue
            run = _read_longest_run(text, match.start())
            offset = max(run.stop, match.start() + 1)
            if len(run.digits) < _MIN_DIGIT_COUNT:
                continue
            start = run.start
            data, offset = _decode_run(text, run)
            del run  # the digits are larger than the data, and are no longer needed
            yield start, data


def _find_candidate_spans(text: bytes) -> Iterator[range]:
    """Find the chains of long tokens, vectorized: `_RUN_START` alone is ten times as slow."""
    for window_start in range(0, len(text), _WINDOW_SIZE):
        window = b"\0%b\0" % text[window_start : window_start + _WINDOW_SIZE + _WINDOW_OVERLAP]
        characters = np.frombuffer(window, np.uint8)
        is_digit = np.frombuffer(window.translate(_IS_DIGIT), bool)
        edges = np.flatnonzero(is_digit[1:] != is_digit[:-1])
        tokens = _select_line_tokens(characters, edges.reshape(-1, 2))
        if not len(tokens):
            continue
        starts, stops = tokens.T
        is_linked = _STARTS_SEPARATOR[characters[stops[:-1] + 1]]
        is_linked &= starts[1:] - stops[:-1] <= _MAX_SEPARATOR_LENGTH
        tag_counts = np.flatnonzero(characters == ord("<")).searchsorted(stops, "right")
        is_linked &= tag_counts[1:] == tag_counts[:-1]
        first_indices = np.flatnonzero(np.concatenate(([True], ~is_linked)))
        last_indices = np.append(first_indices[1:], len(tokens)) - 1
        is_long = np.add.reduceat(stops - starts, first_indices) >= _MIN_CANDIDATE_DIGIT_COUNT
        chain_starts = starts[first_indices[is_long]] + window_start
        chain_stops = stops[last_indices[is_long]] + window_start
        for start, stop in zip(chain_starts.tolist(), chain_stops.tolist(), strict=True):
            yield range(start, stop)


def _select_line_tokens(characters: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Keep the `(start, stop)` rows that may be lines of a run. `characters` is shifted by 1."""
    tokens = tokens[np.flatnonzero(tokens[:, 1] - tokens[:, 0] >= 4)]
    starts, stops = tokens.T
    lengths = stops - starts
    preceding = characters[starts]
    following = characters[stops + 1]
    is_line = _STARTS_SEPARATOR[following] | _ENDS_SEPARATOR[preceding]
    is_line &= lengths >= _MIN_VARIABLE_WIDTH
    is_line |= lengths >= _MIN_CANDIDATE_DIGIT_COUNT
    repeats_width = (lengths[:-1] == lengths[1:]) & _IS_NEWLINE[following[:-1]]
    is_line[:-1] |= repeats_width
    is_line[1:] |= repeats_width
    is_tag = (preceding == ord("<")) & (lengths < _MAX_TAG_LENGTH)
    return tokens[np.flatnonzero(is_line & ~is_tag)]


def _match_heading(text: bytes, start: int) -> re.Match[bytes] | None:
    """Match the line at `start` if it is a word above the digits, and no part of them."""
    line = _ANY_LINE.match(text, start, start + _MIN_DIGIT_COUNT + _MAX_SEPARATOR_LENGTH)
    if line is None or line.lastgroup != "line_break":
        return None
    second_line = _ANY_LINE.match(text, line.end())
    assert second_line is not None
    width = len(line["digits"])
    second_width = len(second_line["digits"])
    if width == second_width or width >= _MIN_DIGIT_COUNT:
        return None
    if line["digits"].endswith(b"-----"):  # the first line of a PEM block
        return line
    if width > second_width:
        third_line = _ANY_LINE.match(text, second_line.end())
        is_wrapped = third_line and len(third_line["digits"]) == second_width
        return line if is_wrapped and second_line.lastgroup == "line_break" else None
    # In text that is folded at a column, a label fills the first line to the length of the next.
    line_length = second_line.end("digits") - line.end("digits")
    column = line.end("digits") - text.rfind(b"\n", max(0, start - line_length), start)
    is_folded = abs(column - line_length) <= 1 and column > width + 1
    return None if is_folded or width >= _MAX_WORD_LENGTH else line


def _read_longest_run(text: bytes, start: int) -> _DigitRun:
    """Read the run at `start` in the alphabet that reaches furthest."""
    run = _read_run(text, start, _STANDARD_LINE)
    next_line_stop = run.stop + _MAX_SEPARATOR_LENGTH + len(run.digits)
    if _URL_SAFE_DIGIT.search(text, run.stop, next_line_stop):
        url_safe_run = _read_run(text, start, _URL_SAFE_LINE)
        if url_safe_run.stop > run.stop:
            run = url_safe_run
    if not _ALPHABET_SPECIFIC_DIGIT.match(text, run.stop):
        return run
    # The token mixes the alphabets, so it starts with a prefix such as "key-" or "/path/".
    is_standard = run.line_pattern is _STANDARD_LINE
    delimiters = b"+/" if is_standard else b"-_"
    prefix_stop = max(start, *(text.rfind(byte, start, run.stop) + 1 for byte in delimiters))
    if prefix_stop - start > _MAX_PREFIX_LENGTH:
        return run
    suffix = _read_run(text, prefix_stop, _URL_SAFE_LINE if is_standard else _STANDARD_LINE)
    return suffix if suffix.stop - run.stop > _MIN_VARIABLE_WIDTH else run


def _read_run(text: bytes, start: int, line_pattern: re.Pattern[bytes]) -> _DigitRun:
    """Concatenate the lines from `start` on, for as long as they continue one encoding."""
    run = _DigitRun(start, start, line_pattern)
    view = memoryview(text)
    line = line_pattern.match(text, start)
    comment_length = 0
    if line and text.startswith(b"//", start) and text.startswith(b"//", line.end()):
        comment_length = 2  # the comment mark consists of base64 digits
    previous_width = 0
    wrap_width = 0
    while line:
        line_start, run.stop = line.span("digits")
        width = run.stop - line_start
        run.digits += view[line_start + comment_length : run.stop]
        if line.lastgroup == "padding":
            run.padding_length = len(line["padding"])
            run.stop = line.end()
        if line.lastgroup in ("digits", "padding"):
            break
        if width == previous_width:
            wrap_width = width
        previous_width = width
        next_line = line_pattern.match(text, line.end())
        if line.lastgroup == "line_break" and not _is_continuation(
            run, width, wrap_width, next_line
        ):
            break
        line = next_line
    return run


def _is_continuation(
    run: _DigitRun, width: int, wrap_width: int, next_line: re.Match[bytes] | None
) -> bool:
    """Decide whether `next_line` belongs to `run`, whose last line has `width` digits.

    `wrap_width` is the width that consecutive lines of the run have had, or 0.
    """
    if next_line is None:
        return False
    next_start, next_stop = next_line.span("digits")
    next_width = next_stop - next_start
    is_padded = next_line.lastgroup == "padding"
    starts_file = width != wrap_width and _FILE_MAGIC.match(next_line.string, next_start)
    has_other_alphabet = _TOKEN_REMAINDER.match(next_line.string, next_stop)
    if starts_file or has_other_alphabet or 0 < wrap_width < next_width:
        return False
    if next_width == width:
        return True
    if width < wrap_width:  # a short line ends the run, unless another segment follows it
        return width % 4 == 0 and (next_width == wrap_width or is_padded)
    if is_padded:
        return (len(run.digits) + next_width) % 4 > 1 or next_width >= _MIN_VARIABLE_WIDTH
    if next_width >= _MIN_VARIABLE_WIDTH:
        return True
    return _is_last_line(run, width, wrap_width, next_line)


def _is_last_line(run: _DigitRun, width: int, wrap_width: int, line: re.Match[bytes]) -> bool:
    """Distinguish the short, unpadded last line of `run` from the next word of the text."""
    digits = line["digits"]
    is_hex = _HEX_DIGITS.fullmatch(digits) is not None
    follows_blank_line = line.string.count(b"\n", run.stop, line.start()) > 1
    is_word = _WORD.fullmatch(digits) and not is_hex and (follows_blank_line or len(digits) % 4)
    is_unwrapped = width > _MAX_SEPARATOR_LENGTH and not wrap_width
    digit_count = len(run.digits) + len(digits)
    if is_unwrapped and digit_count % 4 and not is_hex:
        return False
    return not is_word and digit_count % 4 != 1


def _decode_run(text: bytes, run: _DigitRun) -> tuple[bytes, int]:
    """Return the bytes of `run` and of the segments that continue it, and the offset of the end."""
    hex_match = _HEX_DIGITS.match(run.digits)
    assert hex_match is not None
    hex_start, hex_stop = hex_match.span(1)
    if hex_stop > len(run.digits) - _MIN_VARIABLE_WIDTH and not run.padding_length:
        hex_stop -= (hex_stop - hex_start) % 2
        return binascii.a2b_hex(memoryview(run.digits)[hex_start:hex_stop]), run.stop
    del run.digits[: _measure_prefix(run)]
    decoded_segments = [_decode_base64(run)]
    stop = run.stop
    for segment in _read_following_segments(text, run):
        decoded_segments.append(_decode_base64(segment))
        stop = segment.stop
    return b"".join(decoded_segments), stop


def _measure_prefix(run: _DigitRun) -> int:
    """Return the length of a word that runs into the digits, and would shift them."""
    magic = _FILE_MAGIC.search(run.digits, 0, _MAX_PREFIX_LENGTH)
    if magic and magic.start() % 4:
        return magic.start()
    if run.padding_length and not magic:
        return (len(run.digits) + run.padding_length) % 4
    return 0


def _read_following_segments(text: bytes, first: _DigitRun) -> Iterator[_DigitRun]:
    """Read the rest of a file that was encoded in segments of one size, each with its padding."""
    segment = first
    while segment.padding_length and len(segment.digits) == len(first.digits):
        separator = _PADDING_SUFFIX.match(text, segment.stop)
        assert separator is not None
        is_ambiguous = segment is first and bool(separator[0])
        segment = _read_run(text, separator.end(), first.line_pattern)
        digit_count = len(segment.digits)
        if not 0 < digit_count <= len(first.digits) or segment.digits[:4] == first.digits[:4]:
            return
        is_last = digit_count < len(first.digits)
        is_word = not segment.padding_length and (
            digit_count % 4 or _WORD.fullmatch(segment.digits)
        )
        if is_last and (is_ambiguous or is_word):
            return
        yield segment


def _decode_base64(run: _DigitRun) -> bytes:
    digits = run.digits
    if run.line_pattern is _URL_SAFE_LINE:
        digits = digits.translate(_TO_STANDARD_ALPHABET)
    return decode_base64_digits(digits)


def decode_base64_digits(digits: bytes | bytearray) -> bytes:
    """Decode base64 that has no separators and no padding.

    Args:
        digits: Digits of the standard alphabet. A last digit that completes no byte is ignored.

    Returns:
        The decoded bytes.
    """
    remainder = len(digits) % 4
    group_stop = len(digits) - remainder
    data = binascii.a2b_base64(memoryview(digits)[:group_stop])
    if remainder > 1:
        data += binascii.a2b_base64(digits[group_stop:].ljust(4, b"="))
    return data
