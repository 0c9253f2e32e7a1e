"""The tokens of a PE: the words in its sections, and the names that it imports.

Models store only the hashes. An explanation finds the text in the scanned file.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.tokens import hash_distinct_tokens, iter_tokens, merge_hashes

_MANAGED_NAME_KINDS = ("referenced_type", "native_import", "resource")


class TokenOccurrence(NamedTuple):
    """A token of one file.

    Attributes:
        kind: `string`, `import`, `member`, `referenced_type`, `native_import` or `resource`.
        text: The token as the file has it.
        span: Its bytes, or an empty range if they are not known.
    """

    kind: str
    text: str
    span: range


def hash_content_tokens(pe: PEFileMetadata) -> NDArray[np.uint32]:
    """Hash all tokens of a file. Nothing after its last section is read.

    Args:
        pe: The file's metadata.

    Returns:
        The distinct hashes in ascending order.
    """
    views = map(pe.address_space.get_view, _list_section_spans(pe))
    name_hashes = [_hash_name(kind, name) for kind, name, _ in _iter_names(pe)]
    return merge_hashes([hash_distinct_tokens(views), np.array(name_hashes, np.uint32)])


def find_token_occurrences(
    pe: PEFileMetadata, hashes: NDArray[np.uint32]
) -> dict[int, TokenOccurrence]:
    """Find the first occurrence of some tokens.

    Args:
        pe: The file's metadata.
        hashes: Some of the result of `hash_content_tokens`.

    Returns:
        The occurrences by hash.
    """
    occurrences: dict[int, TokenOccurrence] = {}
    remaining = set(hashes.tolist())
    for kind, name, span in _iter_names(pe):
        if (token_hash := _hash_name(kind, name)) in remaining:
            remaining.remove(token_hash)
            occurrences[token_hash] = TokenOccurrence(kind, name.decode(errors="replace"), span)
    for section_span in _list_section_spans(pe):
        for tokens in iter_tokens(pe.address_space.get_view(section_span)):
            is_requested = np.isin(tokens.hashes, hashes)
            columns = (column[is_requested].tolist() for column in tokens)
            for token_hash, offset, size in zip(*columns, strict=True):
                if token_hash not in occurrences:
                    span = section_span[offset : offset + size]
                    text = pe.address_space.read(span.start, size).replace(b"\0", b"").decode()
                    occurrences[token_hash] = TokenOccurrence("string", text, span)
    return occurrences


def _list_section_spans(pe: PEFileMetadata) -> list[range]:
    """Return the sections' bytes. Where sections overlap, each byte is listed once."""
    spans = []
    end = 0
    for span in sorted((m.file_span for m in pe.address_space.mappings), key=lambda s: s.start):
        if span.stop > max(span.start, end):
            spans.append(range(max(span.start, end), span.stop))
            end = span.stop
    return spans


def _iter_names(pe: PEFileMetadata) -> Iterator[tuple[str, bytes, range]]:
    """Yield the kind, the text and the bytes of each imported or managed name."""
    for library in pe.libraries:
        for function in library.functions:
            yield "import", function, range(0)
    if content := pe.managed_content:
        for text, offset in content.iter_referenced_members():
            yield "member", text, range(offset, offset + len(text.rpartition(b"::")[2]))
        for kind in _MANAGED_NAME_KINDS:
            for text, offset in content.list_names(kind):
                yield kind, text, range(offset, offset + len(text))


def _hash_name(kind: str, name: bytes) -> int:
    return zlib.crc32(name, zlib.crc32(kind.encode()))
