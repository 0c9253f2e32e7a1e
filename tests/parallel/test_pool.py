"""The pool of worker processes, forked and spawned."""

import os
import signal
import time

import pytest

from malsight.parallel import Job, Pool, build_batch_function, report_checkpoint
from malsight.parallel.pool import MAX_RUNNING_BYTES


@pytest.fixture(params=[True, False], ids=["forked", "spawned"])
def create_pool(request):
    pools = []

    def create(function, worker_count=2, **options):
        job = Job(
            build_batch_function(function),
            lambda _, error: str(error),
            fork=request.param,
            **options,
        )
        pools.append(Pool(job, worker_count))
        return pools[-1]

    yield create
    for pool in pools:
        pool.close()


def test_large_items_with_many_outcomes_do_not_deadlock(create_pool):
    outcomes = create_pool(lambda item: [item[:9000]] * 300).map([bytes(2 << 20)] * 30)
    assert sum(1 for _ in outcomes) == 9000


def test_a_slow_item_idles_no_other_worker(create_pool, tmp_path):
    def process_item(item):
        while item == 0 and not (tmp_path / "done").exists():  # until the last item has run
            time.sleep(0.01)
        if item == 1999:
            (tmp_path / "done").touch()
        yield item

    assert list(create_pool(process_item, timeout=30).map(range(2000))) == list(range(2000))


def test_the_timeout_starts_with_the_work(create_pool):
    outcomes = create_pool(lambda item: [time.sleep(item)], timeout=0.5).map([0.1, 1.2])
    assert next(outcomes) is None
    time.sleep(1.5)
    assert "limit of 0.5 seconds" in next(outcomes)


def test_a_failure_in_a_batch_costs_only_its_own_item(create_pool):
    def process_item(item):
        yield item
        if item == 300:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep({500: 60, 299: 0.06}.get(item, 0))
        yield -item

    outcomes = list(create_pool(process_item, timeout=0.5).map(range(600)))
    assert outcomes[::2] == list(range(600))
    assert "died" in outcomes[601]
    assert "limit" in outcomes[1001]
    assert [item for item in range(600) if outcomes[2 * item + 1] != -item] == [300, 500]


@pytest.mark.parametrize("can_create_files", [True, False])
def test_an_item_resumes_from_its_last_checkpoint(create_pool, monkeypatch, can_create_files):
    if not can_create_files:
        monkeypatch.setattr("malsight.parallel.process.create_shared_handle", lambda: None)

    def count_from(start):
        for number in range(start, 6):
            report_checkpoint(number)
            if number in (2, 3):
                os.kill(os.getpid(), signal.SIGKILL)
            yield number

    pool = create_pool(count_from, resume=lambda item, checkpoint, error: checkpoint + 1)
    assert pool.submit(0, list).result(60) == [0, 1, 4, 5]


def test_a_checkpoint_restarts_the_timeout(create_pool):
    def report_progress(step_count):
        for step in range(step_count):
            report_checkpoint(step)
            time.sleep(0.1)
        yield "done"

    assert list(create_pool(report_progress, timeout=1).map([15])) == ["done"]


def test_an_exception_reaches_the_caller_in_order(create_pool):
    outcomes = create_pool(lambda item: [1 / item]).map([*[1] * 200, 0, 1])
    assert [next(outcomes) for _ in range(200)] == [1] * 200
    with pytest.raises(ZeroDivisionError):
        next(outcomes)


def test_workers_hold_a_bounded_number_of_bytes(create_pool):
    def process_item(_):
        start_time = time.time()
        time.sleep(0.05)
        yield start_time, time.time()

    first, second = create_pool(process_item, estimate_size=lambda _: MAX_RUNNING_BYTES).map("ab")
    assert first[1] < second[0]


def test_a_cancelled_item_frees_its_worker_and_one_that_died_idle_costs_nothing(create_pool):
    def sleep_then_get_pid(seconds):
        time.sleep(seconds)
        yield os.getpid()

    pool = create_pool(sleep_then_get_pid, worker_count=1)
    os.kill(pool.submit(0, min).result(), signal.SIGKILL)
    time.sleep(0.1)
    assert pool.submit(0, min).result() > 0
    slow = pool.submit(600, min)
    time.sleep(0.1)
    assert slow.cancel()
    assert pool.submit(0, min).result(30) > 0


def test_an_item_may_be_submitted_while_outcomes_wait_unread(create_pool):
    pool = create_pool(lambda item: (bytes(1 << 20) for _ in range(item)), worker_count=1)
    outcomes = pool.map([80])
    next(outcomes)
    assert pool.submit(2, len).result(30) == 2
    assert sum(1 for _ in outcomes) == 79
