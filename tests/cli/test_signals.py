import signal

import pytest

from mmship.cli.signals import stop_on_signals


def test_first_signal_sets_polled_event_and_second_interrupts():
    with stop_on_signals() as stop:
        assert not stop.is_set()
        signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_signal_before_first_poll_interrupts_immediately():
    with stop_on_signals(), pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
