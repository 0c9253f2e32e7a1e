"""Real servers and subprocesses for the tests. Every server listens on loopback only."""

import os
import re
import secrets
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

RAY_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    # Detects a dead node in seconds, instead of half a minute.
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
}

_RESOURCE_LIMITS_TEMPLATE = """
import resource, psutil
import malsight, malsight.cli.scan
malsight.load()
max_data_size = psutil.Process().memory_info().data + ({megabytes} << 20)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (max_data_size, max_data_size))
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=30):
    """Poll `condition` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)


@contextmanager
def run_s3_server():
    """Yield the environment variables that direct S3 clients to a local server only."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        _, port = server.get_host_and_port()
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.stop()


class LocalRayCluster:
    """Ray nodes on loopback addresses, each with one core and its own cache directory."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.port = find_free_port()
        self.nodes = []
        # Ray would replace 127.0.0.1 with an external address.
        self.address = f"127.0.0.2:{self.port}"
        # Without this file, Ray's head node queries the cloud's metadata service.
        (self.directory / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")

    def get_cache_directory(self, node_index):
        return self.directory / f"cache-{node_index}"

    def add_node(self):
        """Start a node, and wait until it is ready. The first one is the head."""
        node_index = len(self.nodes)
        environment = os.environ | RAY_ENVIRONMENT
        environment |= {
            "HOME": str(self.directory),
            "MALSIGHT_CACHE": str(self.get_cache_directory(node_index)),
            "PYTHONPATH": str(Path(__file__).parent),
            "PYTHONUNBUFFERED": "1",
        }
        log_path = self.directory / f"node-{node_index}.log"
        with log_path.open("w") as log:
            command = self._build_start_command(node_index)
            node = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.nodes.append(node)
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in log_path.read_text():
            assert node.poll() is None, log_path.read_text()
            assert time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)

    def kill_node(self, node):
        """Send SIGKILL to every process of a node."""
        if node.poll() is not None:
            return
        for process in [*psutil.Process(node.pid).children(recursive=True), node]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        node.wait()

    def _build_start_command(self, node_index):
        role_options = [f"--address={self.address}"]
        if node_index == 0:
            role_options = [
                "--head",
                f"--port={self.port}",
                "--include-dashboard=false",
                f"--temp-dir={self.directory}/r",
            ]
        return [
            Path(sys.executable).with_name("ray"),
            "start",
            "--block",
            *role_options,
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--dashboard-agent-listen-port=0",
            f"--node-ip-address=127.0.0.{2 + node_index}",
            "--num-cpus=1",
            "--disable-usage-stats",
            "--object-store-memory=100000000",
        ]


@contextmanager
def run_ray_cluster(node_count=2):
    # pytest's directories are too long for the path of a Unix socket.
    with tempfile.TemporaryDirectory() as directory:
        cluster = LocalRayCluster(directory)
        try:
            for _ in range(node_count):
                cluster.add_node()
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                cluster.kill_node(node)


def run_with_resource_limits(
    directory, *arguments, extra_megabytes=150, code="import malsight.__main__"
):
    """Run the command with 20 s of CPU time, and `extra_megabytes` of additional memory."""
    script = _RESOURCE_LIMITS_TEMPLATE.format(megabytes=extra_megabytes) + code
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


class ServiceClient(httpx.Client):
    """An HTTP client of `malsight serve`, with the service's process and clamd address."""

    def __init__(self, process, has_clamd):
        url = re.search(r"http://\S+", process.stderr.readline())[0]
        super().__init__(base_url=url, trust_env=False, timeout=60)
        self.process = process
        self.pid = process.pid
        self.clamd_address = process.stderr.readline().split()[-1] if has_clamd else None

    def open_socket(self):
        """Open a raw connection to the HTTP port."""
        return socket.create_connection(("127.0.0.1", self.base_url.port), timeout=30)

    def send_upload_headers(self, content_length):
        """Open a raw connection, and send an upload's headers without its body."""
        connection = self.open_socket()
        connection.sendall(
            b"POST /v1/scan HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Length: %d\r\n\r\n" % content_length
        )
        return connection


@contextmanager
def run_service(*options, allow_writes=False, max_descriptor_count=None):
    """Run `malsight serve`, yield a `ServiceClient`, and assert that no stderr is left unread."""
    statements = ["import resource"]
    if not allow_writes:  # Spooling an upload to disk then fails.
        statements.append("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))")
    if max_descriptor_count:
        limits = (max_descriptor_count, max_descriptor_count)
        statements.append(f"resource.setrlimit(resource.RLIMIT_NOFILE, {limits})")
    statements.append("import malsight.__main__")
    command = [sys.executable, "-B", "-c", "\n".join(statements), "serve", "--port=0", *options]
    has_clamd = any(str(option).startswith("--clamd") for option in options)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with ServiceClient(process, has_clamd) as client:
                yield client
        except BaseException:
            process.kill()
            raise
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate(timeout=30)
        assert stderr == ""


@contextmanager
def run_tls_proxy(port, directory):
    """Yield the URL of an HTTPS proxy that maps /tools/ to `port` and rewrites the Host header."""
    key_path = directory / "key.pem"
    certificate_path = directory / "certificate.pem"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-days", "1"]
    subprocess.run(
        ["openssl", "req", *options, "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: text for name, text in self.headers.items() if name.lower() != "host"}
            url = f"http://127.0.0.1:{port}{self.path.removeprefix('/tools')}"
            response = httpx.request(
                self.command, url, content=body, headers=headers, trust_env=False
            )
            self.send_response(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = forward_request  # noqa: N815

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_address[1]}/tools/"
        server.shutdown()
