"""Candidate passwords from the text of a mail, for the encrypted files that are attached to it."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from malsight.containers.budget import ExtractionBudget
from malsight.containers.compound import CompoundFile
from malsight.containers.container import ContainerFormat, ExtractionContext
from malsight.containers.mail import MESSAGE
from malsight.containers.mime import MimeTextReader
from malsight.containers.office import COMPOUND
from malsight.containers.passwords import MAX_MAIL_PASSWORDS
from malsight.containers.source import MemorySource

MAX_TEXT_SIZE = 256 << 10
_MAX_TEXT_COUNT = 16
_PASSWORD_LENGTHS = range(3, 65)
_WORDS_AFTER_KEYWORD = 6
_KEYWORD = re.compile(
    r"pass|pwd|\bpw\b|\bpin\b|code|\bkey\b|kennwort|wachtwoord|contraseña|clave|senha|hasło|heslo"
    r"|şifre|парол|密码|密碼|パスワード|비밀번호",
    re.IGNORECASE,
)
_PUNCTUATION = "\"'`.,;:!?*()[]{}<>«»“”‘’„「」。、：，"  # noqa: RUF001
_LABEL_SEPARATOR = re.compile("[:=：]")  # noqa: RUF001
_ASCII_RUN = re.compile("[!-~]+")
_INVISIBLE_HTML = re.compile(r"<(style|script)\b.*?(?:</\1|\Z)|<!--.*?(?:-->|\Z)", re.I | re.S)
_INLINE_TAG = re.compile(r"</?(?:a|b|i|u|em|font|span|strong|code)\b[^<>]*+>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*+>")
# The subject, the plain body and the HTML body of Outlook's .msg: the encoding, and if it is HTML.
_OUTLOOK_STREAMS = {
    "__substg1.0_0037001F": ("utf-16-le", False),
    "__substg1.0_0037001E": ("cp1252", False),
    "__substg1.0_1000001F": ("utf-16-le", False),
    "__substg1.0_1000001E": ("cp1252", False),
    "__substg1.0_10130102": ("utf-8", True),
}


def list_mail_passwords(data: bytes, container: ContainerFormat | None) -> list[str]:
    """List the words of a mail's subject and body that are most likely to be a password.

    Args:
        data: A file that holds an encrypted one.
        container: The format of `data`.

    Returns:
        At most `MAX_MAIL_PASSWORDS` words: those after a word like "password", then those with a
        digit, and then the others. There are none if `data` is not a mail.
    """
    context = ExtractionContext("", ExtractionBudget(len(data)), ())
    if container is MESSAGE:
        texts = _read_mime_texts(data, context)
    elif container is COMPOUND:
        texts = _read_outlook_texts(data, context)
    else:
        return []
    ranks: dict[str, int] = {}
    for text in islice(texts, _MAX_TEXT_COUNT):
        for rank, word in _rank_words(text.split()):
            ranks[word] = min(rank, ranks.get(word, rank))
    return sorted(ranks, key=ranks.__getitem__)[:MAX_MAIL_PASSWORDS]


def _rank_words(words: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each candidate after its rank, which is lower for a more probable one."""
    distance = _WORDS_AFTER_KEYWORD + 1
    for word in words:
        distance += 1
        if len(word) > 4 * _PASSWORD_LENGTHS.stop:
            continue
        if _KEYWORD.search(word):
            distance = 0
        for candidate in _list_variants(word):
            rank = 0 if distance <= _WORDS_AFTER_KEYWORD else 2
            if not any(map(str.isdigit, candidate)):
                rank += 1
            yield rank, candidate


def _list_variants(word: str) -> list[str]:
    """Return `word` with and without a label and punctuation, which may be part of a password."""
    stems = [word, _LABEL_SEPARATOR.split(word, maxsplit=1)[-1]]
    if not word.isascii():  # Chinese and Japanese have no spaces around a word
        stems += _ASCII_RUN.findall(word)
    variants = []
    for stem in stems:
        unquoted = stem.rstrip(".,").strip("\"'()[]«»“”")
        variants += [stem.strip(_PUNCTUATION), unquoted, stem]
    return [text for text in variants if len(text) in _PASSWORD_LENGTHS and text.isprintable()]


def _read_mime_texts(data: bytes, context: ExtractionContext) -> Iterator[str]:
    reader = MimeTextReader(MemorySource(data), context, MAX_TEXT_SIZE)
    for text, is_html in reader.iterate_texts():
        yield _strip_html(text) if is_html else text


def _read_outlook_texts(data: bytes, context: ExtractionContext) -> Iterator[str]:
    compound_file = CompoundFile(MemorySource(data), context)
    for path in compound_file.streams:
        stream_name = path.rpartition("/")[2]
        if stream_name not in _OUTLOOK_STREAMS:
            continue
        encoding, is_html = _OUTLOOK_STREAMS[stream_name]
        content = compound_file.read_stream(path)
        if isinstance(content, bytes):
            text = content[:MAX_TEXT_SIZE].decode(encoding, "replace").rstrip("\0")
            yield _strip_html(text) if is_html else text


def _strip_html(markup: str) -> str:
    """Return the visible text. An inline tag does not end a word, and any other does."""
    text = _INLINE_TAG.sub("", _INVISIBLE_HTML.sub("", markup))
    return html.unescape(_TAG.sub(" ", text))
