"""Reads a sample from a pipe or another stream, under a size limit and a time limit."""

import io
import os
import stat
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import IO

from malsight.errors import SampleError, build_oversize_error, build_timeout_error

_CHUNK_SIZE = 1 << 20
_DESCRIPTOR_PATHS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")


def is_stream(path: str) -> bool:
    """Test whether only this process can read a path.

    Args:
        path: A local path.

    Returns:
        True for a pipe, and for a file that is named by one of this process's descriptors.
    """
    try:
        mode = os.stat(path).st_mode  # noqa: PTH116  # a Path costs more
    except OSError, ValueError:
        return False
    return stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and path.startswith(_DESCRIPTOR_PATHS))


def read_stream(
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]], max_size: int, timeout: float
) -> bytes:
    """Read a stream to its end.

    Opening and reading can both block forever, and no call interrupts them on every system, so
    they run on a thread that is abandoned at the timeout.

    Args:
        open_stream: Opens the stream.
        max_size: The maximum number of bytes.
        timeout: The maximum number of seconds for opening and reading.

    Returns:
        The content of the stream.

    Raises:
        SampleError: The stream exceeds `max_size` or `timeout`, or cannot be read.
    """
    future: Future[bytes] = Future()
    abandoned = threading.Event()

    def read_chunks() -> None:
        try:
            data = io.BytesIO()
            with open_stream() as stream:
                while not abandoned.is_set():
                    chunk = stream.read(_CHUNK_SIZE)
                    if not chunk:
                        break
                    if data.tell() + len(chunk) > max_size:
                        raise build_oversize_error(max_size)
                    data.write(chunk)
            future.set_result(data.getvalue())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=read_chunks, daemon=True).start()
    try:
        return future.result(timeout)
    except TimeoutError:
        raise build_timeout_error(timeout) from None
    except OSError as error:
        raise SampleError(error) from error
    finally:
        abandoned.set()
