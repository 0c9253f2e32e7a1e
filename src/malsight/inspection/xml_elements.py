"""Reads XML in chunks. Expat limits the expansion of entities, and loads no external one."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.parsers import expat

_FIRST_CHUNK_SIZE = 1 << 9
_MAX_CHUNK_SIZE = 1 << 20


class XmlElement(NamedTuple):
    """An element, without its children.

    Attributes:
        tag: The namespace and the local name, separated by a space.
        attributes: The attributes, by their local names.
        text: The chunks of text before its first child. They are complete once the next element
            has been read.
    """

    tag: str
    attributes: dict[str, str]
    text: list[str]

    @property
    def local_name(self) -> str:
        """The tag without its namespace."""
        return self.tag.rpartition(" ")[2]


def iter_elements(data: bytes) -> Iterator[XmlElement]:
    """Parse a document.

    Args:
        data: The document, in the encoding that it declares.

    Yields:
        Each element in document order, up to any fault.

    Raises:
        ValueError: The document is malformed, or its encoding is not supported.
    """
    pending: list[XmlElement] = []
    parser = expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        local_attributes = {key.rpartition(" ")[2]: value for key, value in attributes.items()}
        pending.append(XmlElement(tag, local_attributes, []))
        parser.CharacterDataHandler = pending[-1].text.append

    def end_element(tag: str) -> None:
        parser.CharacterDataHandler = None

    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    offset = 0
    chunk_size = _FIRST_CHUNK_SIZE
    while offset < len(data):
        stop = offset + chunk_size
        try:
            parser.Parse(data[offset:stop], stop >= len(data))
        except (expat.ExpatError, LookupError) as error:
            yield from pending
            raise ValueError(f"malformed XML: {error}") from error
        yield from pending
        pending.clear()
        offset = stop
        chunk_size = min(2 * chunk_size, _MAX_CHUNK_SIZE)


def read_root_tag(data: bytes) -> str | None:
    """Parse a document up to its root element.

    Args:
        data: The document.

    Returns:
        The root's tag, or None if `data` is not XML.
    """
    try:
        return next((element.tag for element in iter_elements(data)), None)
    except ValueError:
        return None
