"""Decrypts, decodes, verifies and names the streams of one PDF."""

import hashlib
import io
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pypdf

from malsight.containers.container import ExtractionContext, Member
from malsight.containers.pdf_filters import apply_filters, list_filters
from malsight.containers.pdf_syntax import StreamLocation
from malsight.errors import (
    EncryptedError,
    OversizeError,
    Parameter,
    SampleError,
    build_oversize_error,
)

MAX_CONTENT_STREAM_SIZE = 64 << 20
_MD5_SIZE = 16
_DICTIONARY_START = re.compile(rb"(?:[\0\s]|%[^\r\n]*+)*+")

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it logs each fault that it repairs


class PdfDocument:
    """One PDF with its incremental updates.

    pypdf's view of the document supplies the encryption key, the attachments' names and indirect
    filter parameters. A document that pypdf cannot open still has its streams decoded.

    Args:
        data: The document's bytes.
        context: The passwords and limits, and the names in use.

    Raises:
        SampleError: The document is encrypted, and cannot be decrypted.
    """

    strict = False
    """pypdf's parser reads this and calls `get_object`, as it would on its own reader."""

    def __init__(self, data: bytes, context: ExtractionContext) -> None:
        self._data = data
        self._context = context
        self._reader = _open_reader(data, context.passwords)

    def get_object(self, reference: Any) -> Any:
        """Resolve an indirect reference.

        Args:
            reference: pypdf's reference.

        Returns:
            The current object of that number.

        Raises:
            SampleError: The document has no usable cross-reference table.
        """
        if self._reader is None:
            raise SampleError("damaged: it refers to an object that cannot be located")
        return self._reader.get_object(reference)

    def read_stream(self, location: StreamLocation) -> Member:
        """Decode one stream.

        Args:
            location: Where the stream is.

        Returns:
            The member, with the decoded bytes or the reason why there are none.
        """
        file_name = self._attachment_names.get(location.number)
        name = self._context.assign_name(file_name or f"object {location.number}")
        if exclusion := self._context.get_exclusion_error(name):
            return Member(name, exclusion)
        self._context.on_member_start(name)
        try:
            return Member(name, self._decode_stream(location, is_listed=file_name is not None))
        except SampleError as error:
            return Member(name, error)
        except MemoryError:
            raise
        except Exception as error:  # pypdf fails in many ways on a damaged object
            return Member(name, SampleError("damaged: ", error))

    def read_object_stream(self, location: StreamLocation) -> tuple[bytes, bytes]:
        """Decode a stream that holds objects.

        Args:
            location: Where the stream is.

        Returns:
            Its table of object numbers and offsets, and the text that the offsets refer to.

        Raises:
            SampleError: The stream cannot be decoded.
        """
        member = self.read_stream(location)
        if isinstance(member.content, SampleError):
            raise member.content
        assert isinstance(member.content, bytes)
        first_offset = int(self._parse_stream(location)["/First"])
        return member.content[:first_offset], member.content[first_offset:]

    def read_xfa_form(self) -> bytes:
        """Return the XML of the current revision's XFA form, or no bytes if there is none."""
        try:
            packets = self._reader.root_object["/AcroForm"]["/XFA"]
        except MemoryError:
            raise
        except Exception:  # there is no such key, or the catalog is too damaged to have a form
            return b""
        # An array has the name of each packet before its stream.
        items = packets if isinstance(packets, list) else [packets]
        objects = (item.get_object() for item in items)
        streams = (item for item in objects if isinstance(item, pypdf.generic.StreamObject))
        return self._context.budget.join_chunks(stream.get_data() for stream in streams)

    def list_object_offsets(self) -> list[tuple[int, int]]:
        """Return the number and the offset of each uncompressed object that the table lists."""
        tables = self._reader.xref.values() if self._reader else ()
        return [entry for table in tables for entry in table.items()]

    def list_object_streams(self) -> set[int]:
        """Return the number of each object stream that the cross-reference table refers to."""
        entries = self._reader.xref_objStm.values() if self._reader else ()
        return {stream_number for stream_number, _ in entries}

    @cached_property
    def _attachment_names(self) -> dict[int, str]:
        """The file name of each attachment's object. One that has no name is still decoded."""
        names = {}
        with suppress(Exception):
            for attachment in self._reader.attachment_list:
                for reference in attachment.pdf_object["/EF"].values():
                    names[reference.idnum] = str(attachment.name)
        return names

    def _decode_stream(self, location: StreamLocation, is_listed: bool) -> bytes:
        if not location.is_terminated:
            raise SampleError("truncated: the file ends before `endstream`")
        stream = self._parse_stream(location)
        is_attachment = is_listed or stream.get("/Type") == "/EmbeddedFile"
        filters = list_filters(stream)
        encryption = self._reader._encryption if self._reader else None
        if encryption and not _is_stored_in_plain(stream, filters, encryption):
            encryption.decrypt_object(stream, location.number, location.generation, strict=False)
        max_size = self._context.budget.max_size
        limit = max_size if is_attachment else min(max_size, MAX_CONTENT_STREAM_SIZE)
        try:
            content = apply_filters(stream._data, filters, limit, is_attachment)
        except OversizeError as error:
            self._context.budget.record_usage(0, limit)
            raise _build_size_error(limit, max_size) from error
        if is_attachment:
            _verify_attachment(content, stream.get("/Params"))
        return content

    def _parse_stream(self, location: StreamLocation) -> Any:
        text = self._data[location.dictionary.start : location.dictionary.stop]
        leading_space = _DICTIONARY_START.match(text)
        assert leading_space is not None
        resolver: Any = self
        dictionary = pypdf.generic.DictionaryObject.read_from_stream(
            io.BytesIO(text[leading_space.end() :] + b" endobj"), resolver
        )
        stream = pypdf.generic.StreamObject()
        stream.update(dictionary)
        stream.set_data(self._data[location.data.start : location.data.stop])
        return stream


class IntegerIndex:
    """The values of a file's integer objects, in all revisions, for indirect stream lengths."""

    _INTEGER_OBJECT = re.compile(rb"obj\s*+(\d{1,20}+)\s*+endobj")
    _OBJECT_NUMBER = re.compile(rb"(\d{1,10}+)\s++\d++\s++\Z")
    _MAX_REVISION_COUNT = 64

    def __init__(self, data: bytes) -> None:
        self._data = data

    def get_values(self, number: int) -> Sequence[int]:
        """Look up an object.

        Args:
            number: The object number.

        Returns:
            The value of each integer object of that number.
        """
        return self._values_by_number.get(number, [])[: self._MAX_REVISION_COUNT]

    @cached_property
    def _values_by_number(self) -> dict[int, list[int]]:
        values = defaultdict(list)
        for match in self._INTEGER_OBJECT.finditer(self._data):
            header_start = max(0, match.start() - 24)
            if header := self._OBJECT_NUMBER.search(self._data, header_start, match.start()):
                values[int(header[1])].append(int(match[1]))
        return values


def _open_reader(data: bytes, passwords: Sequence[str]) -> Any:
    """Return pypdf's decrypted reader, or None if an unencrypted document is too damaged."""
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        is_locked = reader.is_encrypted and not any(map(reader.decrypt, ["", *passwords]))
    except MemoryError:
        raise
    except Exception as error:  # pypdf fails in many ways on a damaged file
        if re.search(rb"/Encrypt\b", data):
            raise EncryptedError("an encrypted PDF that cannot be read: ", error) from error
        return None
    if is_locked:
        raise EncryptedError(
            "a PDF with a password that is not known (", Parameter("password"), ")"
        )
    return reader


def _is_stored_in_plain(stream: Any, filters: list[tuple[str, Any]], encryption: Any) -> bool:
    """Return whether a stream of an encrypted document is exempt from the encryption."""
    if stream.get("/Type") == "/XRef":
        return True
    if stream.get("/Type") == "/Metadata" and not encryption.encrypt_metadata:
        return True
    return any(
        name == "/Crypt" and parameters.get("/Name", "/Identity") == "/Identity"
        for name, parameters in filters
    )


def _build_size_error(limit: int, max_size: int) -> SampleError:
    if limit == max_size:
        return build_oversize_error(max_size)
    return OversizeError(f"larger than the limit of {limit:,} bytes for a PDF's content stream")


def _verify_attachment(content: bytes, parameters: Any) -> None:
    """Raise `SampleError` if `content` differs from its `/Params`.

    An indirect value is not compared, because it may belong to a later revision.
    """
    if not isinstance(parameters, dict):
        return
    size = parameters.get("/Size")
    if isinstance(size, int) and size > 0 and size != len(content):
        raise SampleError(f"damaged: it has {len(content):,} bytes, and declares {size:,}")
    checksum = parameters.get("/CheckSum")
    if not isinstance(checksum, pypdf.generic.ByteStringObject | pypdf.generic.TextStringObject):
        return
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    if len(checksum.original_bytes) == _MD5_SIZE and checksum.original_bytes != digest:
        raise SampleError("damaged: its checksum differs from the declared one")
