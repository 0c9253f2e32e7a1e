"""The parent's handle on one worker process. `child.py` is the other end of its two pipes."""

import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from malsight.parallel.checkpoints import CheckpointBuffer, create_shared_handle
from malsight.parallel.child import LENGTH_PREFIX_SIZE, WorkerReply, serve_batches
from malsight.parallel.job import BatchFunction

if TYPE_CHECKING:
    from subprocess import Popen

# Not multiprocessing's spawn, which would run the caller's script again in each worker.
_BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from malsight.parallel.child import main; main()"
)
_PIPE_SIZE = 1 << 20


class WorkerProcess:
    """A process that runs batches. Only `kill` may be called from a second thread.

    Attributes:
        checkpoints: The memory in which the process reports its progress.
    """

    def __init__(self, process_batch: BatchFunction[Any, Any], fork: bool) -> None:
        self._lock = threading.Lock()
        self._is_alive = True
        self._popen: Popen[bytes] | None = None
        self._unsent_function: BatchFunction[Any, Any] | None = None
        if fork and sys.platform == "linux":  # elsewhere, fork is missing or unsafe
            self.checkpoints = CheckpointBuffer.create_anonymous()
            self._requests, self._replies = self._fork_worker(process_batch)
        else:
            handle = create_shared_handle()
            try:
                if handle is None:
                    self.checkpoints = CheckpointBuffer.create_anonymous()
                else:
                    self.checkpoints = CheckpointBuffer.attach(handle)
                self._requests, self._replies = self._spawn_worker(handle)
            finally:
                if handle is not None and sys.platform != "win32":
                    os.close(handle)
            self._unsent_function = process_batch
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # so that a typical upload is sent in one write
                fcntl.fcntl(self._requests, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)

    def wait_until_ready(self) -> None:
        """Send a new interpreter its function, and wait until it has loaded it.

        Raises:
            Exception: Whatever prevented the worker from loading the function.
        """
        if self._unsent_function is None:
            return
        import cloudpickle

        function = self._unsent_function
        self._unsent_function = None
        pickle.dump(sys.path, self._requests)
        pickle.dump(cloudpickle.dumps(function), self._requests)
        self._requests.flush()
        reply, _ = self.receive_reply()
        if reply.error:
            raise reply.error

    def send_batch(self, directory: str, items: Sequence[object]) -> None:
        """Start a batch.

        Args:
            directory: The working directory, against which relative paths are resolved.
            items: The items of the batch.

        Raises:
            OSError: The process has exited.
        """
        self.checkpoints.write_checkpoint(None)
        pickle.dump((directory, items), self._requests, pickle.HIGHEST_PROTOCOL)
        self._requests.flush()

    def receive_reply(self) -> tuple[WorkerReply, int]:
        """Wait for the next reply, and store any checkpoints that precede it.

        Returns:
            The reply, and its size in bytes.

        Raises:
            EOFError: The process has exited.
        """
        while True:
            size = int.from_bytes(self._replies.read(LENGTH_PREFIX_SIZE), "little")
            message = self._replies.read(size)
            if not size or len(message) < size:
                raise EOFError("the worker has exited")
            reply = WorkerReply(*pickle.loads(message))
            if reply.outcomes or reply.is_last:
                return reply, size
            self.checkpoints.write_checkpoint(reply.checkpoint)

    def kill(self) -> None:
        """Kill the process, which also ends a blocked `send_batch` or `receive_reply`."""
        with self._lock:
            if self._popen:
                self._popen.kill()
                self._popen.wait()
            elif self._is_alive and sys.platform == "linux":
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(self._pid, signal.SIGKILL)
                    os.waitpid(self._pid, 0)
            self._is_alive = False

    def close(self) -> None:
        """Kill the process, and close its pipes and its shared memory."""
        self.kill()
        self.checkpoints.close()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()

    def _spawn_worker(self, checkpoint_handle: int | None) -> tuple[IO[bytes], IO[bytes]]:
        import subprocess

        # -P: the working directory may hold samples, which must not be imported as modules.
        options = ["-P"]
        if sys.dont_write_bytecode:
            options.append("-B")
        handles = [] if checkpoint_handle is None else [checkpoint_handle]
        self._popen = subprocess.Popen(
            [sys.executable, *options, "-c", _BOOTSTRAP, *map(str, handles)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=() if sys.platform == "win32" else handles,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # the parent handles Ctrl-C
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._popen.stdin
        assert self._popen.stdout
        return self._popen.stdin, self._popen.stdout

    def _fork_worker(self, process_batch: BatchFunction[Any, Any]) -> tuple[IO[bytes], IO[bytes]]:
        request_reader, request_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        # Python warns of the parent's threads, whose locks the child never acquires.
        with warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
        if self._pid:
            os.close(request_reader)
            os.close(reply_writer)
            return os.fdopen(request_writer, "wb"), os.fdopen(reply_reader, "rb")
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            gc.freeze()
            _release_inherited_descriptors(keep=(2, request_reader, reply_writer))
            requests = os.fdopen(request_reader, "rb")
            replies = os.fdopen(reply_writer, "wb")
            serve_batches(process_batch, requests, replies, self.checkpoints.write_checkpoint)
        finally:
            os._exit(0)


def _release_inherited_descriptors(keep: tuple[int, ...]) -> None:
    """Point each descriptor at the null device, so that the parent alone holds its sockets.

    The numbers stay allocated, since an inherited object may still close its descriptor.
    """
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            if descriptor not in keep:
                os.dup2(null_descriptor, descriptor)
