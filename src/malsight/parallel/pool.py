"""A pool of worker processes. One that dies or hangs costs one outcome, for its own item.

Pebble and loky do not fit. Pebble runs the caller's script again on Windows and macOS, loky
cannot stop one task, and neither streams a task's outcomes while it runs, as an archive needs.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Self

from malsight.errors import MalsightError
from malsight.parallel.job import Job
from malsight.parallel.process import WorkerProcess
from malsight.parallel.tasks import PoolTask, WorkerSlot

MAX_RUNNING_BYTES = 4 << 30
_MAX_UNREAD_BYTES = 32 << 20
_MAX_PENDING_ITEMS = 20_000  # that may finish while an earlier item still runs
_MAX_BATCH_ITEMS = 64
_MAX_BATCH_BYTES = 24 << 20
_TARGET_BATCH_SECONDS = 0.1
_BATCH_TIMEOUT_SECONDS = 5.0  # after which a batch's items are run again, each alone
_START_TIMEOUT_SECONDS = 60
_WATCHDOG_INTERVAL_SECONDS = 0.05
_CLOSED_MESSAGE = "the workers were stopped"


class Pool[Item, Outcome]:
    """Runs a `Job` in up to `worker_count` processes, which start on demand and stay until `close`.

    Idle workers take from one queue, so a slow item delays no other. Quick items run in batches.
    If a batch fails, its items run again one at a time, which identifies the one at fault.
    """

    def __init__(self, job: Job[Item, Outcome], worker_count: int) -> None:
        self._job = job
        self._worker_count = worker_count
        self._is_closed = False
        self._keeps_workers_ready = False
        self._reset_state()

    def _reset_state(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._work_available = threading.Condition(self._lock)
        self._state_changed = threading.Condition(self._lock)
        self._queue: deque[PoolTask] = deque()
        self._slots: list[WorkerSlot] = []
        self._idle_count = 0
        self._waiting_caller_count = 0
        self._running_bytes = 0
        self._unread_bytes = 0
        self._mean_item_seconds = _TARGET_BATCH_SECONDS
        self._is_watchdog_running = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start every worker now, and immediately replace any that exits, so that no item waits."""
        with self._lock:
            self._keeps_workers_ready = True
            while len(self._slots) < self._worker_count:
                self._add_slot()
            self._state_changed.wait_for(
                lambda: self._idle_count >= self._worker_count, _START_TIMEOUT_SECONDS
            )

    def close(self) -> None:
        """Kill the workers. Unfinished items raise `MalsightError`."""
        if self._pid != os.getpid():
            return
        with self._lock:
            self._is_closed = True
            self._finish_tasks(self._queue, MalsightError(_CLOSED_MESSAGE))
            self._queue.clear()
            self._work_available.notify_all()
            processes = [slot.process for slot in self._slots if slot.process]
        for process in processes:
            process.kill()

    def submit[Combined](
        self,
        item: Item,
        combine: Callable[[list[Outcome]], Combined],
        request_timeout: float | None = None,
    ) -> Future[Combined]:
        """Run one item.

        Args:
            item: The item.
            combine: Converts the list of its outcomes to the future's result.
            request_timeout: The maximum number of seconds that workers may spend on the item.
                After it, the outcomes so far are followed by the job's error outcome.

        Returns:
            A future. Cancelling it stops the work.

        Raises:
            MalsightError: The pool is closed.
        """
        future: Future[Combined] = Future()
        task = PoolTask(item, self._job.estimate_size(item), _get_working_directory())
        task.request_timeout = request_timeout

        def resolve_future() -> None:
            with suppress(InvalidStateError):  # the future was cancelled
                try:
                    if task.error:
                        raise task.error
                    future.set_result(combine(task.outcomes))
                except Exception as error:
                    future.set_exception(error)

        def cancel_task(_: Future[Combined]) -> None:
            task.is_cancelled = True

        task.on_done = resolve_future
        future.add_done_callback(cancel_task)
        self._enqueue_task(task)
        return future

    def map(self, items: Iterable[Item]) -> Generator[Outcome]:
        """Run many items, in bounded memory. Closing the generator cancels the unfinished ones.

        Args:
            items: The items, which are consumed as workers become free.

        Yields:
            The outcomes of each item, in order.

        Raises:
            Exception: Whatever the job's function raised, after the outcomes that precede it.
        """
        pending: deque[PoolTask] = deque()
        directory = _get_working_directory()
        batch_key = object()
        try:
            for item in items:
                task = PoolTask(item, self._job.estimate_size(item), directory, batch_key)
                del item  # the task releases it when it is done
                pending.append(task)
                self._enqueue_task(task)
                yield from self._yield_outcomes(pending, lambda: self._has_capacity(pending))
            yield from self._yield_outcomes(pending, lambda: False)
        finally:
            for task in pending:
                task.is_cancelled = True
                self._take_outcomes(task)

    # The caller's side.

    def _yield_outcomes(
        self, pending: deque[PoolTask], should_enqueue: Callable[[], bool]
    ) -> Generator[Outcome]:
        """Yield outcomes in order, until no task is pending or `should_enqueue` is true."""

        def is_output_ready() -> bool:
            return pending[0].is_done or bool(pending[0].outcomes)

        while pending:
            if is_output_ready():
                task = pending[0]
                is_done = task.is_done  # read first, so that no later outcome is missed
                yield from self._take_outcomes(task)
                if is_done:
                    pending.popleft()
                    if task.error:
                        raise task.error
            elif should_enqueue():
                return
            else:
                self._wait_as_caller(lambda: is_output_ready() or should_enqueue())

    def _has_capacity(self, pending: deque[PoolTask]) -> bool:
        return (
            len(self._queue) < 2 * _MAX_BATCH_ITEMS * self._worker_count
            and len(pending) < _MAX_PENDING_ITEMS
            and self._unread_bytes < _MAX_UNREAD_BYTES
        )

    def _wait_as_caller(self, predicate: Callable[[], bool]) -> None:
        with self._lock:
            self._waiting_caller_count += 1
            self._state_changed.notify_all()
            try:
                self._state_changed.wait_for(predicate, 0.5)
            finally:
                self._waiting_caller_count -= 1

    def _take_outcomes(self, task: PoolTask) -> list[Outcome]:
        with self._lock:
            if self._unread_bytes > _MAX_UNREAD_BYTES:
                self._state_changed.notify_all()
            self._unread_bytes -= task.unread_bytes
            task.unread_bytes = 0
            outcomes = task.outcomes
            task.outcomes = []
        return outcomes

    def _enqueue_task(self, task: PoolTask) -> None:
        if self._pid != os.getpid():  # a fork of the caller has none of the threads
            self._reset_state()
        with self._lock:
            if self._is_closed:
                raise MalsightError(_CLOSED_MESSAGE)
            if len(self._queue) >= self._idle_count and len(self._slots) < self._worker_count:
                self._add_slot()
            self._queue.append(task)
            self._work_available.notify()
            if task.on_done:
                self._waiting_caller_count += 1
                self._state_changed.notify_all()

    def _add_slot(self) -> None:
        slot = WorkerSlot(WorkerProcess(self._job.process_batch, self._job.fork))
        self._slots.append(slot)
        threading.Thread(target=self._run_slot, args=[slot], daemon=True).start()

    # The thread of each worker.

    def _run_slot(self, slot: WorkerSlot) -> None:
        while not self._is_closed:
            if self._keeps_workers_ready:
                with suppress(Exception):  # it is retried, and reported, for the next item
                    self._get_ready_process(slot)
            batch = self._take_batch()
            if len(batch) > 1:
                self._run_batch(slot, batch)
            for task in batch:
                while not (task.is_done or task.is_cancelled or self._is_closed):
                    self._run_alone(slot, task)
            with self._lock:
                self._running_bytes -= sum(task.size for task in batch)
                if self._queue:
                    self._work_available.notify()
                self._finish_tasks(batch, MalsightError("the work was cancelled"))
        if slot.process:
            slot.process.close()

    def _take_batch(self) -> list[PoolTask]:
        """Wait for tasks. The batch is empty only if the pool is closed."""
        with self._lock:
            self._idle_count += 1
            if self._keeps_workers_ready:
                self._state_changed.notify_all()
            self._work_available.wait_for(lambda: self._is_closed or self._can_start_task())
            self._idle_count -= 1
            if self._is_closed:
                return []
            max_count = min(
                _TARGET_BATCH_SECONDS / self._mean_item_seconds,
                len(self._queue) / self._worker_count,
                _MAX_BATCH_ITEMS,
            )
            batch = [self._queue.popleft()]
            size = batch[0].size
            while self._queue and len(batch) < max_count:
                task = self._queue[0]
                if task.batch_key is not batch[0].batch_key or size + task.size > _MAX_BATCH_BYTES:
                    break
                batch.append(self._queue.popleft())
                size += task.size
            self._running_bytes += size
            self._state_changed.notify_all()
            return batch

    def _can_start_task(self) -> bool:
        while self._queue and self._queue[0].is_cancelled:
            self._finish_task(self._queue.popleft())
        if not self._queue:
            return False
        if not self._running_bytes:
            return True
        return self._running_bytes + self._queue[0].size <= MAX_RUNNING_BYTES

    def _run_alone(self, slot: WorkerSlot, task: PoolTask) -> None:
        """Run one task. It is left unfinished if it is to be resumed, or is no longer needed."""
        is_sent = self._run_batch(slot, [task])
        if not (task.is_done or is_sent or slot.kill_reason):  # the worker had died while idle
            self._run_batch(slot, [task])
        if task.is_done or task.is_cancelled or self._is_closed:
            return
        error = slot.build_error(task)
        can_resume = task.checkpoint is not None and slot.kill_reason != "request_timeout"
        if can_resume and self._job.resume:
            remainder = self._job.resume(task.item, task.checkpoint, error)
            if remainder is not None:
                task.item = remainder
                task.received_count = 0
                task.checkpoint = None
                return
        self._deliver_outcomes([task], [(0, self._job.build_error_outcome(task.item, error))], 0)
        self._finish_tasks([task], None)

    def _run_batch(self, slot: WorkerSlot, batch: list[PoolTask]) -> bool:
        """Run a batch once. If the worker exits, the remaining tasks are left unfinished.

        Returns:
            Whether the worker received the batch.
        """
        try:
            process = self._get_ready_process(slot)
        except Exception as error:
            self._finish_tasks(batch, MalsightError("a worker cannot start: ", error))
            return False
        self._start_timers(slot, batch)
        is_sent = False
        try:
            process.send_batch(batch[0].directory, [task.item for task in batch])
            is_sent = True
            self._receive_replies(slot, process, batch)
        except EOFError, OSError:
            process.kill()
            if len(batch) == 1:
                batch[0].checkpoint = process.checkpoints.read_checkpoint()
            self._discard_process(slot)
        except Exception as error:  # an item or an outcome cannot be pickled
            self._discard_process(slot)
            self._finish_tasks(batch, error)
        finally:
            slot.batch = []
        return is_sent

    def _receive_replies(
        self, slot: WorkerSlot, process: WorkerProcess, batch: list[PoolTask]
    ) -> None:
        start_time = time.monotonic()
        repeated_count = batch[0].received_count  # outcomes that a failed batch has delivered
        while True:
            reply, size = process.receive_reply()
            with self._lock:
                slot.wait_seconds = None
                self._deliver_outcomes(batch, reply.outcomes[repeated_count:], size)
                repeated_count = max(repeated_count - len(reply.outcomes), 0)
                if reply.is_last:
                    self._complete_batch(slot, batch, reply.error, time.monotonic() - start_time)
                    return
                self._state_changed.wait_for(self._can_buffer_outcomes)
                slot.wait_seconds = 0.0

    def _complete_batch(
        self, slot: WorkerSlot, batch: list[PoolTask], error: Exception | None, seconds: float
    ) -> None:
        slot.batch = []  # under the lock, so that the watchdog cannot kill an idle worker
        item_seconds = max(seconds / len(batch), 1e-6)
        self._mean_item_seconds = (self._mean_item_seconds + item_seconds) / 2
        if len(batch) == 1 or not error:  # otherwise the item that raised is not known yet
            self._finish_tasks(batch, error)
        if slot.kill_reason:
            self._discard_process(slot)

    def _can_buffer_outcomes(self) -> bool:
        """Let unread outcomes exceed their limit only while a caller waits for other outcomes."""
        if self._unread_bytes <= _MAX_UNREAD_BYTES:
            return True
        return self._waiting_caller_count > 0 or self._is_closed

    def _get_ready_process(self, slot: WorkerSlot) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise MalsightError(_CLOSED_MESSAGE)
            if slot.process is None:
                slot.process = WorkerProcess(self._job.process_batch, self._job.fork)
            process = slot.process
        try:
            process.wait_until_ready()
        except Exception:
            self._discard_process(slot)
            raise
        return process

    def _discard_process(self, slot: WorkerSlot) -> None:
        with self._lock:
            process = slot.process
            slot.process = None
        if process:
            process.close()

    def _deliver_outcomes(
        self, batch: list[PoolTask], outcomes: list[tuple[int, Outcome]], size: int
    ) -> None:
        if not outcomes:
            return
        with self._lock:
            for index, outcome in outcomes:
                task = batch[index]
                if not task.is_cancelled:
                    task.outcomes.append(outcome)
                    task.received_count += 1
            last_index = outcomes[-1][0]
            last_task = batch[last_index]
            if not (last_task.is_cancelled or last_task.on_done):
                last_task.unread_bytes += size
                self._unread_bytes += size
            self._finish_tasks(batch[:last_index], None)

    def _finish_tasks(self, tasks: Iterable[PoolTask], error: Exception | None) -> None:
        """Finish each unfinished task with `error`, and wake the callers."""
        with self._lock:
            for task in list(tasks):
                if not task.is_done:
                    task.error = error
                    self._finish_task(task)
            self._state_changed.notify_all()

    def _finish_task(self, task: PoolTask) -> None:
        task.is_done = True
        task.item = None
        if task.on_done:
            self._waiting_caller_count -= 1
            task.on_done()
            task.on_done = None

    # The watchdog thread.

    def _start_timers(self, slot: WorkerSlot, batch: list[PoolTask]) -> None:
        reply_timeout = self._job.timeout
        if reply_timeout and len(batch) > 1:
            reply_timeout = min(reply_timeout, _BATCH_TIMEOUT_SECONDS)
        with self._lock:
            slot.start_batch(batch, reply_timeout)
            if not self._is_watchdog_running:
                self._is_watchdog_running = True
                threading.Thread(target=self._run_watchdog, daemon=True).start()

    def _run_watchdog(self) -> None:
        """Kill each worker that exceeds a timeout or runs only cancelled tasks, until all idle."""
        previous_time = time.monotonic()
        while True:
            time.sleep(_WATCHDOG_INTERVAL_SECONDS)
            now = time.monotonic()
            # A long interval counts only in part: the program may have been suspended.
            elapsed = min(now - previous_time, 4 * _WATCHDOG_INTERVAL_SECONDS)
            previous_time = now
            with self._lock:
                for slot in self._slots:
                    slot.advance_timers(elapsed)
                if not any(slot.batch for slot in self._slots):
                    self._is_watchdog_running = False
                    return


def _get_working_directory() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except OSError:  # it has been deleted
        return os.devnull
