"""The HTTP routes. They accept a file's bytes, and never a path on the server."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from malsight.errors import MalsightError
from malsight.models.describe import describe_router
from malsight.result import Result
from malsight.samples import InputFormat
from malsight.scanning.worker import Action
from malsight.server import pages
from malsight.server.access_control import AccessControlMiddleware, AccessRules
from malsight.server.messages import format_http_message
from malsight.server.sample_details import explain_upload, read_member_bytes
from malsight.server.service import Service
from malsight.server.uploads import receive_upload
from malsight.version import __version__

# FastAPI reads these aliases at run time.
_SHA256_QUERY = Query(pattern="^[0-9a-f]{64}$", description="The SHA-256 of the selected member.")
NameQuery = Annotated[str | None, Query(description="The `path` to report in the result.")]
FprQuery = Annotated[
    float | None, Query(gt=0, lt=1, description="The false-positive rate, as a fraction.")
]
InputQuery = Annotated[InputFormat, Query(description="The upload's input format.")]
Sha256Query = Annotated[str, _SHA256_QUERY]
OptionalSha256Query = Annotated[str | None, _SHA256_QUERY]

_DOWNLOAD_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Disposition": "attachment",
    "Cache-Control": "no-store",
}
# Most requests finish sooner, and so need no task that watches for a disconnect.
_DISCONNECT_WATCH_DELAY_SECONDS = 0.1
_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _FILE_SCHEMA}, "required": ["file"]}
_UPLOAD_CONTENT = {
    "application/octet-stream": {"schema": _FILE_SCHEMA},
    "multipart/form-data": {"schema": _FORM_SCHEMA},
}
_UPLOAD_ROUTE_OPTIONS: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"content": _UPLOAD_CONTENT}},
    "responses": {
        400: {"description": "The form is malformed"},
        401: {"description": "The token is missing or wrong"},
        403: {"description": "The request is cross-site, or its host name is not allowed"},
        408: {"description": "The upload stalled"},
        413: {"description": "The upload exceeds the size limit"},
        422: {"description": "A parameter is invalid, or there is no such sample to explain"},
        503: {"description": "The service is busy"},
    },
}


class _UploadQuery(NamedTuple):
    """The query parameters of an upload."""

    name: str | None
    fpr: float | None
    input: InputFormat


def create_app(service: Service, rules: AccessRules) -> FastAPI:
    """Create the ASGI application.

    Args:
        service: The scanner, limits and metrics that the routes use.
        rules: The conditions that each request must meet.

    Returns:
        The application.
    """
    # FastAPI's documentation page loads its code from another site.
    app = FastAPI(title="malsight", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(AccessControlMiddleware, rules=rules)

    @app.exception_handler(MalsightError)
    async def handle_error(_: Request, error: MalsightError) -> Response:
        return _build_json_response({"detail": format_http_message(error)}, 422)

    # A route's `name` determines its OpenAPI operation ID, and its docstring the description.
    _add_scan_routes(app, service)
    _add_explanation_routes(app, service)
    _add_information_routes(app, service)
    return app


def _add_scan_routes(app: FastAPI, service: Service) -> None:
    def submit_scan(data: bytes, *, with_members: bool, **options: Any) -> Future[Any]:
        submit = service.scanner.submit_all if with_members else service.scanner.submit
        future: Future[Any] = submit(data, **options)
        service.metrics.record_scan("http", future)
        return future

    @app.post("/v1/scan", name="scan", response_model=Result, **_UPLOAD_ROUTE_OPTIONS)
    async def scan_upload(
        request: Request, name: NameQuery = None, fpr: FprQuery = None, input: InputQuery = "file"
    ) -> Response:
        """Return the result for a file, which is sent as the body or as a form's only file."""
        submit = partial(submit_scan, with_members=False)
        result = await _process_upload(service, request, _UploadQuery(name, fpr, input), submit)
        return _build_json_response(result.to_dict())

    @app.post("/v1/results", name="results", **_UPLOAD_ROUTE_OPTIONS)
    async def scan_upload_members(
        request: Request, name: NameQuery = None, fpr: FprQuery = None, input: InputQuery = "file"
    ) -> Response:
        """Return the file's result and, under `members`, the tree of its members' results."""
        submit = partial(submit_scan, with_members=True)
        tree = await _process_upload(service, request, _UploadQuery(name, fpr, input), submit)
        return _build_json_response(tree.to_dict())


def _add_explanation_routes(app: FastAPI, service: Service) -> None:
    async def run_action(request: Request, query: _UploadQuery, action: Action) -> Any:
        def submit_action(data: bytes, **options: Any) -> Future[Any]:
            return service.scanner.run(action, data, **options)

        return await _process_upload(service, request, query, submit_action)

    @app.post("/v1/explain", name="explanation", **_UPLOAD_ROUTE_OPTIONS)
    async def get_explanation(
        request: Request,
        name: NameQuery = None,
        fpr: FprQuery = None,
        input: InputQuery = "file",
        sha256: OptionalSha256Query = None,
    ) -> Response:
        """Return the result, a triage sheet, and what moved the score, with PNG heat maps."""
        action = partial(explain_upload, sha256)
        explanation = await run_action(request, _UploadQuery(name, fpr, input), action)
        return _build_json_response(explanation)

    @app.post("/v1/member", name="member", **_UPLOAD_ROUTE_OPTIONS)
    async def get_member_details(
        request: Request,
        sha256: Sha256Query,
        name: NameQuery = None,
        fpr: FprQuery = None,
        input: InputQuery = "file",
    ) -> Response:
        """Return one member's triage sheet and, if it has a score, its explanation."""
        action = partial(explain_upload, sha256)
        details = await run_action(request, _UploadQuery(name, fpr, input), action)
        return _build_json_response(details)

    @app.post("/v1/bytes", name="contents", **_UPLOAD_ROUTE_OPTIONS)
    async def get_member_bytes(
        request: Request, sha256: Sha256Query, input: InputQuery = "file"
    ) -> Response:
        """Return one member's bytes."""
        action = partial(read_member_bytes, sha256)
        data = await run_action(request, _UploadQuery(None, None, input), action)
        return Response(data, headers=_DOWNLOAD_HEADERS, media_type="application/octet-stream")


def _add_information_routes(app: FastAPI, service: Service) -> None:
    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/model", name="card")
    async def get_model_card() -> dict[str, Any]:
        """Return the model's card."""
        return describe_router(service.scanner.model)

    @app.get("/healthz", name="health")
    async def get_health() -> dict[str, str]:
        """Report that the service is running. No token is required."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def get_home_page() -> HTMLResponse:
        return pages.render_home_page(
            service.scanner.model.caveat, service.capacity.max_upload_size
        )

    @app.get("/docs", include_in_schema=False)
    async def get_documentation_page() -> HTMLResponse:
        return pages.render_documentation_page(app.openapi())


async def _process_upload[Output](
    service: Service, request: Request, query: _UploadQuery, submit: Callable[..., Future[Output]]
) -> Output:
    """Read the upload, pass it to `submit` with the scanner's keywords, and await the output."""
    async with receive_upload(request, service) as upload:
        name = query.name or unquote(request.headers.get("x-file-name", "")) or upload.filename
        options: dict[str, Any] = {"name": name, "fpr": query.fpr}
        if query.input != "file":
            options["input"] = query.input
        # The password is in a header because proxies log URLs.
        if encoded_password := request.headers.get("x-password"):
            options["password"] = [unquote(encoded_password), *_get_service_passwords(service)]
        future = service.request_queue.track_request(submit(upload.data, **options))
        return await _wait_while_connected(future, request)


def _get_service_passwords(service: Service) -> list[str]:
    passwords = service.scanner.settings.reader.password or ()
    if isinstance(passwords, str):
        return [passwords]
    return list(passwords)


async def _wait_while_connected[Output](future: asyncio.Future[Output], request: Request) -> Output:
    """Return the future's result. If the client disconnects first, cancel the future."""
    try:
        await asyncio.wait([future], timeout=_DISCONNECT_WATCH_DELAY_SECONDS)
        if not future.done():
            disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
            await asyncio.wait([future, disconnect], return_when=asyncio.FIRST_COMPLETED)
            disconnect.cancel()
        if not future.done():
            raise ClientDisconnect
        return future.result()
    finally:
        future.cancel()


def _build_json_response(document: object, status_code: int = 200) -> Response:
    """Encode `document` as ASCII, since a member's name may contain bytes that are not UTF-8."""
    return Response(json.dumps(document), status_code, media_type="application/json")
