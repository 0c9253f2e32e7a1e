"""Reads an HTTP upload into memory. Starlette's form parser would spool it to disk."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, parse_options_header
from starlette.requests import ClientDisconnect

from malsight.server.capacity import ServiceBusyError, UploadTooLargeError
from malsight.server.messages import format_http_message
from malsight.server.service import Service

_FORM_CONTENT_TYPE = "multipart/form-data"

# The library logs each malformed form, which the response already reports.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class Upload(NamedTuple):
    """An uploaded file.

    Attributes:
        data: The file's bytes.
        filename: The name in the multipart form, or None for a raw body.
    """

    data: bytes
    filename: str | None


@asynccontextmanager
async def receive_upload(request: Request, service: Service) -> AsyncIterator[Upload]:
    """Read a request's file, and count it against the limits until the context exits.

    Args:
        request: A request whose body is the file, or a multipart form with one file.
        service: Provides the limits and the metrics.

    Yields:
        The file.

    Raises:
        HTTPException: The form is malformed (400), the upload stalled (408) or is too large
            (413), or the service is busy (503).
    """
    declared_size = int(request.headers.get("content-length", 0))
    content_type = request.headers.get("content-type", "")
    try:
        with service.capacity.reserve_upload(declared_size) as reservation:
            body = await reservation.read_chunks(request.stream())
            if content_type.lower().startswith(_FORM_CONTENT_TYPE):
                yield _parse_form(body, content_type)
            else:
                yield Upload(body, None)
    except UploadTooLargeError as error:
        service.metrics.refusals.labels("http").inc()
        raise HTTPException(413, format_http_message(error), {"Connection": "close"}) from error
    except ServiceBusyError as error:
        service.metrics.refusals.labels("http").inc()
        raise HTTPException(503, format_http_message(error), {"Retry-After": "1"}) from error
    except (TimeoutError, ClientDisconnect) as error:
        detail = "the upload stalled, or is incomplete"
        raise HTTPException(408, detail, {"Connection": "close"}) from error


def _parse_form(body: bytes, content_type: str) -> Upload:
    files: list[File] = []
    try:
        _, parameters = parse_options_header(content_type)
        parser = FormParser(
            _FORM_CONTENT_TYPE,
            on_field=None,
            on_file=files.append,
            boundary=parameters.get(b"boundary"),
            config={"MAX_MEMORY_FILE_SIZE": len(body) + 1},
        )
        parser.write(body)
        parser.finalize()
    except (FormParserError, ValueError) as error:
        raise HTTPException(400, "the multipart form is malformed") from error
    if len(files) != 1:
        raise HTTPException(400, f"the form must contain 1 file, but contains {len(files)}")
    file = files[0]
    file.file_object.seek(0)
    filename = (file.file_name or b"").decode(errors="replace")
    return Upload(file.file_object.read(), filename)
