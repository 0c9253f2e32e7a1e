"""Macros and remote templates in Office's XML formats: packages (ECMA-376), and single files."""

import binascii
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from malsight.containers.container import ExtractionContext, Member
from malsight.containers.source import MemorySource
from malsight.errors import OversizeError, SampleError
from malsight.inspection.remote_targets import is_remote_target
from malsight.inspection.storage import require_bytes
from malsight.inspection.xml_elements import XmlElement, iter_elements

_CONTENT_TYPES_PART = "[content_types].xml"
_CONTENT_TYPES_NAME = re.compile(rb"\[(?i:content_types]\.xml)")
# The last component of a relationship's type, which is the same in the strict namespace.
_MACRO_RELATIONSHIPS = ("vbaproject", "xlmacrosheet", "xlintlmacrosheet")
_LOADED_RELATIONSHIPS = ("attachedtemplate", "oleobject", "frame", "subdocument")
_MACRO_CONTENT_TYPES = (
    "application/vnd.ms-excel.macrosheet",
    "application/vnd.ms-excel.intlmacrosheet",
)


def find_package_flags(data: bytes, context: ExtractionContext) -> Iterator[str]:
    """Examine a package's relationships and content types. The names of its parts mean nothing.

    Args:
        data: A zip.
        context: The limits.

    Yields:
        Each flag, possibly more than once.

    Raises:
        SampleError: The zip is damaged.
    """
    for member in iter_package_parts(data, context, _is_manifest):
        try:
            for element in iter_elements(require_bytes(member.content)):
                yield from find_element_flags(element)
        except OversizeError, ValueError:
            yield "unopened"
        except SampleError:
            continue  # extraction reports the damaged part


def iter_package_parts(
    data: bytes, context: ExtractionContext, is_selected: Callable[[str], bool]
) -> Iterator[Member]:
    """Extract some parts of a package.

    Args:
        data: A zip.
        context: The limits.
        is_selected: Selects a part by its name, in lower case.

    Yields:
        The selected parts, or none if the zip has no content types and so is no package.

    Raises:
        SampleError: The zip is damaged.
    """
    if not _CONTENT_TYPES_NAME.search(data):  # far cheaper than a listing
        return
    from malsight.containers.extraction import list_archive
    from malsight.containers.zip_reader import extract_zip

    source = MemorySource(data)
    names = list_archive(["zip"], source, context).items
    if any(name.lower().lstrip("/") == _CONTENT_TYPES_PART for name in names):
        selected_names = [name for name in names if is_selected(name.lower())]
        yield from extract_zip(source, replace(context, requested_names=selected_names))


def find_element_flags(element: XmlElement) -> Iterator[str]:
    """Examine one element of a manifest, or of a document in a single XML file.

    Args:
        element: The element.

    Yields:
        Its flag, if it has one.
    """
    attributes = element.attributes
    match element.local_name:
        case "Relationship":
            relationship = attributes.get("Type", "").strip().lower().rpartition("/")[2]
            target = attributes.get("Target", "")
            if relationship in _MACRO_RELATIONSHIPS:
                yield "macro"
            elif relationship in _LOADED_RELATIONSHIPS and is_remote_target(target):
                yield "remote_template"
        case "Override":
            if attributes.get("ContentType", "").lower().startswith(_MACRO_CONTENT_TYPES):
                yield "macro"
        case "attachedTemplate" | "sourceFileName":
            if is_remote_target(attributes.get("val", "")):
                yield "remote_template"


def iter_binary_data(data: bytes) -> Iterator[bytes]:
    """Decode the binary parts of a document in a single XML file.

    Args:
        data: A Word 2003 XML file, or a flat package.

    Yields:
        Each part.

    Raises:
        ValueError: The XML or the base64 data is malformed.
    """
    tags = ("binData", "binaryData")
    texts = [element.text for element in iter_elements(data) if element.local_name in tags]
    for text in texts:
        yield binascii.a2b_base64("".join(text) + "==")


def _is_manifest(name: str) -> bool:
    # A duplicate's name ends in " (2)", and a part may be stored in pieces below its name.
    return ".rels" in name or _CONTENT_TYPES_PART in name
