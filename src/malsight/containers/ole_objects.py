"""Unwraps embedded objects: the OLE 1 envelope, and the files of Windows' Packager."""

import re
import struct
from collections.abc import Iterator

from malsight.containers.container import ExtractionContext, Member
from malsight.errors import SampleError

# The label, the original path, the type 3 of an embedded file, the temporary path and the size.
_PACKAGE_HEADER = re.compile(rb"\x02\0([^\0]*+)\0[^\0]*+\0\0\0\x03\0.{4}[^\0]*+\0(.{4})", re.DOTALL)
_OLE1_EMBEDDED_FORMAT = b"\2\0\0\0"
_OLE1_NAME_COUNT = 3  # the class, the topic and the item


def extract_native_data(
    native_data: bytes, default_name: str, context: ExtractionContext, directory: str = ""
) -> Iterator[Member]:
    """Extract the file from a Packager object, or else return the object's data as it is.

    Args:
        native_data: The object's data, without the size that precedes it.
        default_name: The member's unique name, if the object has no label.
        context: The names in use.
        directory: The prefix of a name that comes from the label.

    Yields:
        The file and, as an incidental member, the bytes around it.
    """
    header = _PACKAGE_HEADER.match(native_data)
    if header is None:
        yield Member(default_name, native_data)
        return
    label = header[1].decode("cp1252", "replace")
    name = context.assign_name(directory + label) if label else default_name
    content, envelope = _split_payload(native_data, header.end())
    yield Member(name, content)
    yield Member(context.assign_name(f"{name}/package"), envelope, is_incidental=True)


def extract_ole1_object(
    data: bytes, default_name: str, context: ExtractionContext
) -> Iterator[Member]:
    """Extract the content of an OLE 1 object (MS-OLEDS 2.2.5).

    Args:
        data: The object. Data with no valid header is returned as it is.
        default_name: The member's unique name, if the object has no label.
        context: The names in use.

    Yields:
        The content and, as incidental members, the bytes around it.
    """
    start = find_ole1_native_data(data)
    if start is None:
        yield Member(default_name, data)
        return
    native_data, envelope = _split_payload(data, start)
    if isinstance(native_data, SampleError):
        yield Member(default_name, native_data)
    else:
        yield from extract_native_data(native_data, default_name, context)
    yield Member(context.assign_name(f"{default_name}/envelope"), envelope, is_incidental=True)


def find_ole1_native_data(data: bytes) -> int | None:
    """Parse the header of an embedded OLE 1 object.

    Args:
        data: The object.

    Returns:
        The offset of the native data, or None if the header is not valid.
    """
    if data[4:8] != _OLE1_EMBEDDED_FORMAT:
        return None
    offset = 8
    for _ in range(_OLE1_NAME_COUNT):
        offset += 4 + int.from_bytes(data[offset : offset + 4], "little")
    return offset + 4 if offset + 4 <= len(data) else None


def _split_payload(data: bytes, start: int) -> tuple[bytes | SampleError, bytes]:
    """Return the payload at `start`, whose size precedes it, and all the other bytes."""
    (size,) = struct.unpack_from("<I", data, start - 4)
    available_size = len(data) - start
    if size > available_size:
        return SampleError(f"truncated: expected {size:,} bytes, read {available_size:,}"), data
    return data[start : start + size], data[:start] + data[start + size :]
