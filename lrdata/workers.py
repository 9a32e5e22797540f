"""Spreading numbered tasks over processes, so that no failure on either side leaves the other hanging."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import cv2

from lrdata.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")
Advance = Callable[[int], None]

POLL_SECONDS = 0.1
ITEMS_IN_A_TASK = 256


def available_cores() -> int:
    """The cores that this process may use, which under Slurm is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def single_threaded_opencv() -> Iterator[None]:
    """Our workers already fill the cores, and OpenCV's thread pool does not survive a fork."""
    previous = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(previous)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], workers: int | None) -> Iterator[Result]:
    """`map`, for work that mostly waits on a file, zlib or another process."""
    pool = ThreadPoolExecutor(workers or available_cores())
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass
class _Assignment:
    work: Callable[[int, Advance], Any]
    #: Shared memory, without a lock that a killed worker could leave held: a count for each task, then a stop flag.
    board: Any


_assignment: ContextVar[_Assignment] = ContextVar("assignment")


def _start_process(assignment: _Assignment) -> None:
    gc.freeze()  # Collecting the inherited objects would copy every page that holds one.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    exit_with_parent()
    _assignment.set(assignment)


def exit_with_parent() -> None:
    """Make this worker end as soon as its parent does, and with it any lock that it inherited."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(slot: int, task: int) -> Any:
    assignment = _assignment.get()

    def advance(count: int) -> None:
        assignment.board[slot] += count
        if assignment.board[-1]:
            raise RunError("stopped")

    return assignment.work(task, advance)


def run_tasks(
    work: Callable[[int, Advance], Result], tasks: Sequence[int], workers: int | None, progress: Callable[[int], None]
) -> Generator[tuple[int, Result], None, None]:
    """Yield each task and `work(task, advance)` as it finishes. `progress` gets the sum of all that was advanced.

    Closing the generator stops the workers at their next `advance`.
    """
    # A fork inherits the compiled kernels, the source's index and its scratch file, but only Linux forks safely.
    context = multiprocessing.get_context("fork")
    assignment = _Assignment(work, context.RawArray("q", len(tasks) + 1))
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    workers = min(workers or available_cores(), len(tasks)) if may_fork else 1
    pool: Executor
    if workers > 1:
        pool = ProcessPoolExecutor(workers, context, _start_process, (assignment,))
    else:
        pool = ThreadPoolExecutor(1, initializer=_assignment.set, initargs=(assignment,))
    try:
        waiting = {pool.submit(_run, slot, task): task for slot, task in enumerate(tasks)}
        while waiting:
            for future in wait(waiting, POLL_SECONDS, FIRST_COMPLETED).done:
                yield waiting.pop(future), future.result()
            if waiting:
                progress(sum(assignment.board[:-1]))
        progress(sum(assignment.board[:-1]))
    except BrokenProcessPool:
        raise RunError("a worker was killed, perhaps for lack of memory; run the same command to carry on") from None
    finally:
        assignment.board[-1] = 1
        pool.shutdown(cancel_futures=True)


def task_size(items: int, workers: int | None, most: int) -> int:
    """Small enough that every worker gets some."""
    return max(min(-(-items // (workers or available_cores())), most), 1)


def in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int | None, progress: Callable[[int], None]
) -> list[Result]:
    """`map`, for work of some milliseconds an item. Call it under `single_threaded_opencv`."""

    def do(first: int, advance: Advance) -> list[Result]:
        results = []
        for item in items[first : first + size]:
            results.append(work(item))
            advance(1)
        return results

    size = task_size(len(items) // 4, workers, ITEMS_IN_A_TASK)  # Several each, so that they end together.
    with closing(run_tasks(do, range(0, len(items), size), workers, progress)) as results:
        parts = dict(results)
    return [result for first in sorted(parts) for result in parts[first]]
