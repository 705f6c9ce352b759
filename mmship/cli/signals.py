"""Turns SIGINT and SIGTERM into a stop event, so that a command can complete its files."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _StopEvent(threading.Event):
    is_polled = False

    def is_set(self) -> bool:
        self.is_polled = True
        return super().is_set()


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second signal has its default effect.

    So has a signal that arrives before the command first polls the event, such as while the model
    loads: there are no results to complete yet.
    """
    event = _StopEvent()
    if threading.current_thread() is not threading.main_thread():
        yield event
        return

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(signal_number: int, _: object) -> None:
        restore_handlers()
        if event.is_polled:
            event.set()
        else:
            signal.raise_signal(signal_number)

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield event
    finally:
        restore_handlers()
