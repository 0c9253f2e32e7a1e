"""Starts the service."""

import asyncio
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from malsight.errors import MalsightError, Parameter
from malsight.io.files import PathLike, iterate_paths
from malsight.models import ModelSources
from malsight.models.loading import list_model_sources, resolve_model_paths
from malsight.parallel import count_cores
from malsight.progress import log_status
from malsight.samples import DEFAULT_TIMEOUT_SECONDS
from malsight.samples.reader import Passwords
from malsight.scanning.hash_lists import ListFiles
from malsight.scanning.policy import Names, list_names
from malsight.scanning.scanner import Scanner
from malsight.server.access_control import AccessRules, is_loopback
from malsight.server.app import create_app
from malsight.server.capacity import DEFAULT_MAX_UPLOAD_SIZE
from malsight.server.clamd.listener import open_clamd_listener
from malsight.server.clamd.server import ClamdServer
from malsight.server.connections import LISTEN_BACKLOG
from malsight.server.http_server import HttpServer
from malsight.server.service import Service

# With more workers than cores, slow uploads leave some workers for the fast ones.
_EXTRA_WORKER_COUNT = 2
_DEFAULT_REQUEST_TIMEOUT_FACTOR = 5


def serve(
    model: ModelSources = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    device: str | None = None,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    max_upload: int = DEFAULT_MAX_UPLOAD_SIZE,
    max_size: int | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    request_timeout: float | None = None,
    password: Passwords = None,
    allow: ListFiles = (),
    deny: ListFiles = (),
    allow_signer: Names = (),
    rules: ListFiles = (),
    alert: Names = (),
    log: PathLike | None = None,
    clamd: str | None = None,
    clamd_group: str | None = None,
) -> None:
    """Serve requests until the process is interrupted. SIGHUP reloads the model, lists and rules.

    Args:
        model: A model, its file, `ember2024` or an `hf://` URL; or a list of those, of which the
            first that supports a sample's type scores it. By default, the built-in one.
        host: The address to listen on. Any but loopback requires a token.
        port: The port, or 0 for a free one.
        device: Where a network runs: `cpu`, `cuda` or `cuda:N`.
        token: The bearer token that requests must send.
        allowed_hosts: Further host names to accept.
        max_upload: The size limit of one upload, in bytes.
        max_size: The size limit of one sample or member, in bytes. By default, `max_upload`.
        jobs: The number of worker processes. By default, one for each core and two more.
        timeout: The time limit for one sample, in seconds.
        request_timeout: The time limit for one file with all its members, in seconds. By
            default, five times `timeout`.
        password: One or several passwords to try on archives, before `infected`.
        allow: Files that list the SHA-256 hashes of files that are `allowed`.
        deny: Files that list the SHA-256, SHA-1 or MD5 hashes of files that are `malicious`.
        allow_signer: The subjects whose validly signed programs are `allowed`.
        rules: Files and directories of YARA rules. A file that matches one is `malicious`.
        alert: The flags that make a result `malicious`.
        log: A file to append each result to.
        clamd: A Unix socket's path, or `HOST:PORT`, on which to serve clamd's protocol too.
        clamd_group: The one group that may use that Unix socket.

    Raises:
        MalsightError: An argument is invalid, the model, a list or a rule cannot be loaded, or
            an address cannot be bound.

    Example:
        >>> malsight.serve(host="0.0.0.0")
        Traceback (most recent call last):
        malsight.errors.MalsightError: listening on '0.0.0.0' needs a token: set MALSIGHT_TOKEN
    """
    if not token and not is_loopback(host):
        raise MalsightError(f"listening on '{host}' needs a token: set MALSIGHT_TOKEN")
    if clamd_group and not clamd:
        raise MalsightError(Parameter("clamd_group"), " needs ", Parameter("clamd"))
    if request_timeout is None:
        request_timeout = _DEFAULT_REQUEST_TIMEOUT_FACTOR * timeout
    allow_paths = list(iterate_paths(allow))
    deny_paths = list(iterate_paths(deny))
    rule_paths = list(iterate_paths(rules))
    signer_names = list_names(allow_signer)
    alert_flags = list_names(alert)
    worker_count = jobs or count_cores() + _EXTRA_WORKER_COUNT

    def create_scanner() -> Scanner:
        scanner = Scanner(
            model,
            jobs=worker_count,
            timeout=timeout,
            request_timeout=request_timeout,
            device=device,
            allow=allow_paths,
            deny=deny_paths,
            allow_signer=signer_names,
            rules=rule_paths,
            alert=alert_flags,
            log=log,
            fork=False,  # A forked worker would start with a copy of every active upload.
            max_size=max_upload if max_size is None else max_size,
            password=password,
        )
        if clamd and not scanner.model.always_scores:
            raise MalsightError(
                Parameter("clamd"), " needs a model with a benign class; this one only classifies"
            )
        return scanner

    service = Service(
        create_scanner,
        watched_paths=[*_get_model_paths(model), *allow_paths, *deny_paths, *rule_paths],
        worker_count=worker_count,
        max_upload_size=max_upload,
    )
    app = create_app(service, AccessRules.from_options(host, token, allowed_hosts))
    shutdown_timeout = request_timeout + 1
    with ExitStack() as stack:
        http_listener = stack.enter_context(_open_http_listener(host, port))
        http_server = HttpServer(app, service, http_listener, shutdown_timeout)
        banners = [f"Listening on http://{_format_address(http_listener)}/"]
        clamd_server = None
        if clamd:
            clamd_listener = stack.enter_context(open_clamd_listener(clamd, clamd_group))
            clamd_server = ClamdServer(service, clamd_listener, shutdown_timeout)
            banners.append(f"Listening as clamd on {_format_address(clamd_listener)}")
        try:
            service.scanner.start()
            servers = _run_servers(service, http_server, clamd_server, banners)
            asyncio.run(servers, loop_factory=_create_event_loop)
        finally:
            service.scanner.close()


def _get_model_paths(model: ModelSources) -> list[str]:
    """Return the models' files that a reload reads."""
    sources = list_model_sources(model)
    return [os.fspath(path) for source in sources for path in resolve_model_paths(source)]


def _open_http_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        raise MalsightError(f"cannot listen on {host}, port {port}: ", error) from error


def _format_address(listener: socket.socket) -> str:
    address = listener.getsockname()
    if isinstance(address, str):
        return address
    host, port, *_ = address
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"


def _create_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def _run_servers(
    service: Service, http_server: HttpServer, clamd_server: ClamdServer | None, banners: list[str]
) -> None:
    loop = asyncio.get_running_loop()
    handlers: dict[str, Callable[..., Any]] = {
        # uvicorn stops on SIGTERM and then raises it again, which must not end the process.
        "SIGTERM": http_server.handle_exit,
        "SIGHUP": lambda *_: loop.call_soon_threadsafe(service.request_reload),
    }
    with _install_signal_handlers(handlers):
        for banner in banners:
            log_status(banner)
        if clamd_server:
            clamd_server.start()
        try:
            await http_server.serve(sockets=[])
        finally:
            if clamd_server:
                await clamd_server.shut_down()


@contextmanager
def _install_signal_handlers(handlers: dict[str, Callable[..., Any]]) -> Iterator[None]:
    """Install the handlers of those signals that the platform has, if this is the main thread."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_name, handler in handlers.items():
                if signal_number := getattr(signal, signal_name, None):
                    previous_handler = signal.signal(signal_number, handler)
                    stack.callback(signal.signal, signal_number, previous_handler)
        yield
