"""Runs a command in a child process, so that a library cannot choose its exit code.

Ray ends the process with 1 when its head or its own node is lost, and 1 means "malicious".
"""

import os
import signal
import sys
import threading
from collections.abc import Callable

_CHILD_EXIT_MALICIOUS = 101  # with which the child reports the exit code 1


def run_supervised(command: Callable[[], int]) -> int | None:
    """Run a command in a forked process.

    Args:
        command: A function that returns an exit code.

    Returns:
        That exit code, or None if the process ended before the function returned.
    """
    pipe_reader, pipe_writer = os.pipe()
    child_pid = os.fork()
    if child_pid == 0:
        os.close(pipe_writer)
        threading.Thread(target=_exit_with_parent, args=[pipe_reader], daemon=True).start()
        signal.signal(signal.SIGINT, _interrupt_once)
        code = command()
        sys.exit(_CHILD_EXIT_MALICIOUS if code == 1 else code)
    signal.signal(signal.SIGINT, lambda signal_number, _: os.kill(child_pid, signal_number))
    _, wait_status = os.waitpid(child_pid, 0)
    code = os.waitstatus_to_exitcode(wait_status)
    if code == 1 or code < 0:
        return None
    return 1 if code == _CHILD_EXIT_MALICIOUS else code


def _exit_with_parent(pipe_reader: int) -> None:
    os.read(pipe_reader, 1)  # which returns when the parent's end is closed
    os.kill(os.getpid(), signal.SIGKILL)


def _interrupt_once(*_: object) -> None:
    """Handle only the first SIGINT: Ctrl-C arrives from the terminal, and from the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
