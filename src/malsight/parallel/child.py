"""The loop that runs inside a worker process."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple

from malsight.errors import format_error
from malsight.parallel.checkpoints import CheckpointBuffer
from malsight.parallel.job import BatchFunction

LENGTH_PREFIX_SIZE = 8
_FLUSH_INTERVAL_SECONDS = 0.05

_write_checkpoint: Callable[[object], None] | None = None
"""Set while this process is a worker that runs a batch of one item."""


class WorkerReply(NamedTuple):
    """A message from a worker to its parent."""

    outcomes: list[tuple[int, Any]]
    """Some outcomes of the batch, each with its item's index."""
    is_last: bool
    error: Exception | None
    checkpoint: Any = None
    """Set by a worker without shared memory, in a reply that has no outcomes and is not last."""


def report_checkpoint(checkpoint: object) -> None:
    """Tell the pool how far the current item has got, and restart its timeout.

    This does nothing outside a worker, or in a batch of several items: if such a batch fails, each
    of its items is run again alone.

    Args:
        checkpoint: A picklable value for `Job.resume`, or None if the item cannot be resumed.
    """
    if _write_checkpoint is not None:
        _write_checkpoint(checkpoint)


def serve_batches(
    process_batch: BatchFunction[Any, Any],
    requests: IO[bytes],
    replies: IO[bytes],
    write_checkpoint: Callable[[object], None],
) -> None:
    """Run batches until the parent closes `requests`.

    Args:
        process_batch: The function of the job.
        requests: The pipe from the parent.
        replies: The pipe to the parent.
        write_checkpoint: Passes a checkpoint to the parent.

    Raises:
        EOFError: The parent has closed `requests`.
    """
    global _write_checkpoint
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    current_directory = None
    while True:
        directory, items = pickle.load(requests)
        if directory != current_directory:
            current_directory = directory
            with suppress(OSError):
                os.chdir(directory)
        _write_checkpoint = write_checkpoint if len(items) == 1 else None
        last_reply = _run_batch(process_batch, items, replies)
        _write_checkpoint = None
        del items  # an idle worker holds no sample
        _send_last_reply(replies, last_reply)
        del last_reply


def main() -> None:
    """Serve in a new interpreter, which receives its function on standard input.

    Its optional argument is the handle of its checkpoint buffer. Without one, it sends checkpoints
    through the reply pipe, which is slower.
    """
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that printed text cannot reach the parent as a reply
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        pickled_function = pickle.load(sys.stdin.buffer)
        try:
            process_batch = pickle.loads(pickled_function)
        except Exception as error:
            _send_last_reply(replies, WorkerReply([], True, error))
        else:
            del pickled_function
            _send_last_reply(replies, WorkerReply([], True, None))
            write_checkpoint: Callable[[object], None] = partial(_send_checkpoint, replies)
            if len(sys.argv) > 1:
                write_checkpoint = CheckpointBuffer.attach(int(sys.argv[1])).write_checkpoint
            serve_batches(process_batch, sys.stdin.buffer, replies, write_checkpoint)
    os._exit(0)


def _send_checkpoint(replies: IO[bytes], checkpoint: object) -> None:
    _write_message(replies, pickle.dumps(([], False, None, checkpoint)))


def _run_batch(
    process_batch: BatchFunction[Any, Any], items: Sequence[Any], replies: IO[bytes]
) -> WorkerReply:
    """Send the outcomes of a batch as they accumulate, and return the last reply.

    The outcomes of an item that runs alone are sent one by one, so that a crash loses none.
    """
    outcomes = []
    flush_time = time.monotonic()
    try:
        for outcome in process_batch(items):
            outcomes.append(outcome)
            if len(items) == 1 or time.monotonic() - flush_time > _FLUSH_INTERVAL_SECONDS:
                message = pickle.dumps((outcomes, False, None), pickle.HIGHEST_PROTOCOL)
                _write_message(replies, message)
                outcomes = []
                flush_time = time.monotonic()
    except Exception as error:  # for the parent to raise
        return WorkerReply(outcomes, True, error)
    return WorkerReply(outcomes, True, None)


def _send_last_reply(replies: IO[bytes], reply: WorkerReply) -> None:
    try:
        message = pickle.dumps(tuple(reply), pickle.HIGHEST_PROTOCOL)
        if reply.error:
            pickle.loads(message)
    except Exception as pickling_error:  # not every exception can be pickled
        message = pickle.dumps(
            ([], True, RuntimeError(format_error(reply.error or pickling_error)))
        )
    _write_message(replies, message)


def _write_message(replies: IO[bytes], message: bytes) -> None:
    replies.write(len(message).to_bytes(LENGTH_PREFIX_SIZE, "little"))
    replies.write(message)
    replies.flush()


def _exit_with_parent(parent_pid: int) -> None:
    """Poll for the parent's exit: a worker that hangs in one item never reads its closed pipe."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(0)
