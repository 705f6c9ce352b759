"""An order-preserving thread map with bounded prefetch."""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from mmship.utils.errors import StoppedError

MAX_THREADS = 16
STOP_POLL_SECONDS = 0.1


def get_thread_count() -> int:
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return min((core_count or 1) + 1, MAX_THREADS)  # A spare keeps every core busy.


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    """Apply `function` to `items` in a thread pool, prefetching about one item per thread.

    A producer thread iterates `items`, so a blocked stream does not delay finished results.
    """
    thread_count = get_thread_count()
    pending: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()
    free_slots = threading.Semaphore(thread_count)

    def submit_items() -> None:
        try:
            for item in items:
                pending.put(pool.submit(function, item))  # Raises after shutdown.
                free_slots.acquire()
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    with ThreadPoolExecutor(thread_count) as pool:
        producer = threading.Thread(target=submit_items, daemon=True)
        producer.start()
        try:
            while (future := pending.get()) is not None:
                if isinstance(future, BaseException):
                    raise future
                yield future.result()
                free_slots.release()
        finally:
            pool.shutdown(cancel_futures=True)
            free_slots.release(thread_count)
            producer.join(1)  # The interpreter must not exit while this thread is decoding.


def call_interruptibly[R](function: Callable[[], R], stop: threading.Event) -> R:
    """Return `function()`, or abandon the call and raise `StoppedError` once `stop` is set.

    The call runs in a daemon thread, because a blocked C library handles no signals.
    """
    future: Future[R] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_function, daemon=True)
    thread.start()
    while thread.is_alive():
        if stop.is_set():
            raise StoppedError("interrupted")
        thread.join(STOP_POLL_SECONDS)
    return future.result()
