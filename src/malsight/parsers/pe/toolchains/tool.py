"""One tool of a toolchain, and the search for the marks that tools leave."""

import re
from dataclasses import dataclass
from typing import Literal

from malsight.parsers.pe.file_metadata import PEFileMetadata

type ToolRole = Literal[
    "compiler", "packer", "obfuscator", "installer", "self-extractor", "interpreter"
]


@dataclass(frozen=True)
class Tool:
    """A recognized tool.

    Attributes:
        role: What it did for the file.
        name: The product's name.
        version: Its version, or None if the file does not state it.
    """

    role: ToolRole
    name: str
    version: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


def list_code_and_data_spans(pe: PEFileMetadata) -> list[range]:
    """Return the sections' bytes without the resources, which often hold other programs."""
    resource_address = pe.directories["resource"].address
    resource_span = range(0)
    if resource_address:
        resource_span = pe.address_space.locate(resource_address, len(pe.data))
    spans = []
    for mapping in pe.address_space.mappings:
        span = mapping.file_span
        if resource_span and resource_span.start in span:
            span = range(span.start, resource_span.start)
        spans.append(span)
    return spans


def contains_text(pe: PEFileMetadata, text: str) -> bool:
    """Return whether the code or data contain `text`, in ASCII or UTF-16."""
    return any(
        pe.data.find(text.encode(encoding), span.start, span.stop) >= 0
        for span in list_code_and_data_spans(pe)
        for encoding in ("ascii", "utf-16-le")
    )


def search_version(pe: PEFileMetadata, pattern: bytes) -> str | None:
    """Return the first group of the first match of `pattern` in the code or data, or None."""
    compiled = re.compile(pattern)
    for span in list_code_and_data_spans(pe):
        if match := compiled.search(pe.data, span.start, span.stop):
            return match[1].decode()
    return None
