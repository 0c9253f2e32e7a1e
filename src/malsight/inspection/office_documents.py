"""Finds macros and remote templates in each format that Office opens."""

import re
from collections.abc import Iterable, Iterator

from malsight.containers.container import ExtractionContext
from malsight.containers.mail import MESSAGE
from malsight.containers.office import ACTIVE_MIME
from malsight.containers.source import HEAD_SIZE, MemorySource
from malsight.inspection import office_binary, office_xml
from malsight.inspection.file_formats import COMPOUND_FORMATS, PACKAGE_FORMATS, XML_FORMATS
from malsight.inspection.remote_targets import is_remote_target
from malsight.inspection.rtf_templates import iter_template_paths
from malsight.inspection.storage import Storage, require_bytes
from malsight.inspection.xml_elements import iter_elements
from malsight.parsers.file_type import OLE2_MAGIC

# The field E of the options record makes a SYLK file a macro sheet.
_SYLK_MACRO_OPTION = re.compile(rb"[\r\n]O(?:;[^;\r\n]*+)*?;E(?![^;\r\n])")


def find_office_flags(data: bytes, file_format: str, context: ExtractionContext) -> Iterator[str]:
    """Examine a document.

    Args:
        data: The document.
        file_format: One of `OFFICE_FORMATS`.
        context: The limits.

    Yields:
        Each flag, possibly more than once.

    Raises:
        SampleError: The document's container is damaged.
        ValueError: Its XML is malformed.
    """
    if file_format in COMPOUND_FORMATS:
        yield from office_binary.find_compound_flags(data, context)
    elif file_format in PACKAGE_FORMATS:
        yield from office_xml.find_package_flags(data, context)
    elif file_format == "rtf":
        if any(map(is_remote_target, iter_template_paths(data))):
            yield "remote_template"
    else:
        if file_format in XML_FORMATS:
            for element in iter_elements(data):
                yield from office_xml.find_element_flags(element)
        if _has_macro(data, file_format, context):
            yield "macro"


def iter_wrapped_storages(
    data: bytes, file_format: str, context: ExtractionContext
) -> Iterator[Storage]:
    """Open the compound files in a document that was saved as a web archive or as XML.

    Args:
        data: The document.
        file_format: `mhtml`, `activemime` or one of `XML_FORMATS`.
        context: The limits.

    Yields:
        Each compound file, decompressed if it is in an ActiveMime wrapper.

    Raises:
        SampleError: A part is damaged.
        ValueError: The XML is malformed.
    """
    parts: Iterable[bytes] = [data]
    if file_format in XML_FORMATS:
        parts = office_xml.iter_binary_data(data)
    elif file_format == "mhtml":
        members = MESSAGE.extract_members(MemorySource(data), context)
        parts = (member.content for member in members if isinstance(member.content, bytes))
    for part in parts:
        source = MemorySource(part)
        if ACTIVE_MIME.detect(part[:HEAD_SIZE], source):
            part = require_bytes(next(ACTIVE_MIME.extract_members(source, context)).content)
        if part.startswith(OLE2_MAGIC):
            yield Storage(part, context)


def _has_macro(data: bytes, file_format: str, context: ExtractionContext) -> bool:
    if file_format == "biff":
        return office_binary.is_bare_macro_sheet(data)
    if file_format == "sylk":
        return _SYLK_MACRO_OPTION.search(data) is not None
    storages = iter_wrapped_storages(data, file_format, context)
    return any(map(office_binary.has_vba_project, storages))
