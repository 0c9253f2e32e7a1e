"""Converts a function that reports values through a callback into a generator."""

import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import NamedTuple


class _CancelledError(Exception):
    """Raised inside the producer when the generator has been closed."""


class _Completion(NamedTuple):
    error: BaseException | None


def iterate_callbacks[T](produce: Callable[[Callable[[T], None]], object]) -> Generator[T]:
    """Run a producer in a thread, which is suspended whenever the consumer runs.

    Args:
        produce: A function that passes each value to its argument.

    Yields:
        The values. An exception in `produce` is raised here.
    """
    messages: SimpleQueue[T | _Completion] = SimpleQueue()
    resume_signals: SimpleQueue[bool] = SimpleQueue()
    is_cancelled = False

    def emit(value: T) -> None:
        if is_cancelled:
            raise _CancelledError
        messages.put(value)
        if not resume_signals.get():
            raise _CancelledError

    def run_producer() -> None:
        try:
            produce(emit)
            messages.put(_Completion(None))
        except BaseException as error:
            messages.put(_Completion(error))

    thread = threading.Thread(target=run_producer, daemon=True)
    thread.start()
    try:
        message = messages.get()
        while not isinstance(message, _Completion):
            yield message
            resume_signals.put(True)
            message = messages.get()
        if message.error:
            raise message.error
    finally:
        is_cancelled = True
        resume_signals.put(False)
        thread.join()
