"""The timing loop of `bench`, `compare` and the benchmark tools."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median


def time_calls[T](
    function: Callable[[T], object], inputs: Iterable[T], max_seconds: float = math.inf
) -> list[float]:
    """Return the seconds of `function(item)` per input, until their sum reaches `max_seconds`."""
    durations, total_seconds = [], 0.0
    for item in inputs:
        start = time.perf_counter()
        function(item)
        durations.append(time.perf_counter() - start)
        total_seconds += durations[-1]
        if total_seconds >= max_seconds:
            break
    return durations


def measure_median_durations(
    timers: Mapping[str, Callable[[], list[float]]], round_count: int
) -> dict[str, float]:
    """Return each timer's median duration. Rounds are interleaved, so system load affects all."""
    durations: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(round_count):
        for name, timer in timers.items():
            durations[name] += timer()
    return {name: median(values) for name, values in durations.items()}
