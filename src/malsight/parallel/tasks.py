"""The state that a pool keeps for each item and for each worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from malsight.errors import Parameter, SampleError, build_timeout_error
from malsight.parallel.process import WorkerProcess

# A cancelled item may run this much longer: one that is nearly done costs less than a new worker.
_CANCEL_GRACE_SECONDS = 0.25

type KillReason = Literal["timeout", "request_timeout", "cancelled"]


@dataclass(slots=True, eq=False)
class PoolTask:
    """An item between its submission and its last outcome."""

    item: Any
    size: int
    """The estimate of the item's memory, in bytes."""
    directory: str
    """The caller's working directory."""
    batch_key: object = field(default_factory=object)
    """Only tasks with the same key, those of one `Pool.map`, may share a batch."""
    request_timeout: float | None = None
    """The maximum number of seconds that workers may spend on the item in total."""
    on_done: Callable[[], None] | None = None
    outcomes: list[Any] = field(default_factory=list)
    """The outcomes that the caller has not read."""
    unread_bytes: int = 0
    received_count: int = 0
    """The number of outcomes that `item` has yielded, which a second run repeats."""
    checkpoint: Any = None
    """The last checkpoint of the worker that was lost while it ran the item."""
    run_seconds: float = 0.0
    error: Exception | None = None
    is_done: bool = False
    is_cancelled: bool = False


@dataclass(slots=True, eq=False)
class WorkerSlot:
    """One worker of a pool. One thread communicates with its process, and replaces it."""

    process: WorkerProcess | None
    batch: list[PoolTask] = field(default_factory=list)
    reply_timeout: float | None = None
    wait_seconds: float | None = None
    """The time since the last reply or checkpoint, or None while no reply is awaited."""
    checkpoint_number: int = 0
    cancelled_seconds: float = 0.0
    """The time since the last task of the batch was cancelled."""
    kill_reason: KillReason | None = None

    def start_batch(self, batch: list[PoolTask], reply_timeout: float | None) -> None:
        """Reset the timers for a new batch.

        Args:
            batch: The tasks that the process is about to run.
            reply_timeout: The maximum number of seconds between two replies, or None.
        """
        self.batch = batch
        self.reply_timeout = reply_timeout
        self.wait_seconds = 0.0
        self.cancelled_seconds = 0.0
        self.kill_reason = None

    def advance_timers(self, seconds: float) -> None:
        """Kill the process if a timer has expired, and otherwise advance the timers.

        Args:
            seconds: The time since the last call.
        """
        batch = self.batch
        if not batch or self.process is None or self.kill_reason:
            return
        checkpoint_number = self.process.checkpoints.sequence_number
        if checkpoint_number != self.checkpoint_number and self.wait_seconds is not None:
            self.checkpoint_number = checkpoint_number
            self.wait_seconds = 0.0
        self.kill_reason = self._find_expired_timer(batch[0])
        if self.kill_reason:
            self.process.kill()
            return
        batch[0].run_seconds += seconds
        if self.wait_seconds is not None:
            self.wait_seconds += seconds
        if all(task.is_cancelled for task in batch):
            self.cancelled_seconds += seconds

    def build_error(self, task: PoolTask) -> SampleError:
        """Build the error for a task whose process has exited.

        Args:
            task: The task that ran alone.

        Returns:
            An error that names the expired timeout, if there is one.
        """
        if self.kill_reason == "timeout":
            return build_timeout_error(self.reply_timeout or 0)
        if self.kill_reason == "request_timeout":
            return SampleError(
                f"the scan took longer than the limit of {task.request_timeout:g} seconds (",
                Parameter("request_timeout"),
                ")",
            )
        return SampleError("its worker died, perhaps for lack of memory")

    def _find_expired_timer(self, first_task: PoolTask) -> KillReason | None:
        if self.cancelled_seconds > _CANCEL_GRACE_SECONDS:
            return "cancelled"
        if first_task.request_timeout and first_task.run_seconds >= first_task.request_timeout:
            return "request_timeout"
        if self.reply_timeout and (self.wait_seconds or 0) >= self.reply_timeout:
            return "timeout"
        return None
