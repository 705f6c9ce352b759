"""Renders the self-contained `report.html` of `mmship track`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from mmship.analytics.roi_mask import RoiMask
from mmship.analytics.traffic_counter import TrafficSnapshot
from mmship.io.image import resize_antialiased
from mmship.io.video.base import StreamGap
from mmship.structures.bbox import Array
from mmship.visualization.html import encode_data_url, render_page

MAX_BACKGROUND_WIDTH_PIXELS = 1280
MAX_THUMBNAILS = 48
MAX_BARS = 72
BAR_SECONDS = (1, 5, 10, 30, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 28 * 86400)


@dataclass(frozen=True, slots=True)
class Timeline:
    """Events and gaps. All times are in seconds on one axis.

    Attributes:
        origin: A time at which a bar starts, such as midnight.
        zone: The name of the time zone, if there is one.
        event_times: By series name: the crossings by direction, or under "" the new ships.
        gap_bounds: The start and the end of each gap, flattened.
    """

    start: float
    end: float
    origin: float
    zone: str
    format_time: Callable[[float], str]
    event_times: Mapping[str, Sequence[float]]
    gap_bounds: Sequence[float]
    latest_gaps: Sequence[StreamGap]


@dataclass(frozen=True, slots=True)
class Bar:
    start: float
    counts: dict[str, int]
    unobserved_fraction: float
    unobserved_offset: float  # Where the gaps are drawn, as a fraction of the bar's width.


@dataclass(frozen=True, slots=True)
class Scene:
    background: Array
    roi_mask: RoiMask | None
    traffic: TrafficSnapshot
    id_offset: int


@dataclass(frozen=True, slots=True)
class ShipCard:
    id: int
    class_name: str
    first_time: float
    last_time: float
    direction: str
    thumbnail: Array | None


def render_report(
    summary: Mapping[str, Any], timeline: Timeline, cards: Iterable[ShipCard], scene: Scene | None
) -> str:
    """`scene` is None if the run has had no frame yet."""
    bar_seconds, bars = compute_bars(timeline)
    return render_page(
        "track.html",
        summary=summary,
        timeline=timeline,
        format_time=timeline.format_time,
        format_duration=lambda seconds: str(timedelta(seconds=round(seconds))),
        encode_data_url=encode_data_url,
        cards=sorted(cards, key=lambda card: -card.last_time)[:MAX_THUMBNAILS],
        scene=scene,
        background=scene and _draw_background(scene),
        bars=bars,
        bar_seconds=bar_seconds,
        max_count=max(1, *(sum(bar.counts.values()) for bar in bars)),
        tick_interval=math.ceil(len(bars) / 5),
    )


def compute_bars(timeline: Timeline) -> tuple[int, list[Bar]]:
    """Return the seconds per bar, and the bars."""
    series = {name: np.array(times, float) for name, times in timeline.event_times.items()}
    gaps = np.array(timeline.gap_bounds, float).reshape(-1, 2)
    # After a step of the system clock, events may lie outside the run.
    times = np.concatenate([[timeline.start, timeline.end], gaps.ravel(), *series.values()])
    widths = (width for width in BAR_SECONDS if np.ptp(times) <= MAX_BARS * width)
    width = next(widths, BAR_SECONDS[-1])
    first, last = ((time - timeline.origin) // width for time in (times.min(), times.max()))
    edges = timeline.origin + width * np.arange(first, last + 2)
    counts = {name: np.histogram(times, edges)[0] for name, times in series.items()}
    bars = []
    for index, start in enumerate(edges[:-1].tolist()):
        spans = ((gaps - start) / width).clip(0, 1)
        lengths = (spans[:, 1] - spans[:, 0]).clip(0)
        fraction = min(float(lengths.sum()), 1)
        offset = float(spans[lengths > 0, 0].min(initial=1 - fraction))
        bar_counts = {name: int(values[index]) for name, values in counts.items()}
        bars.append(Bar(start, bar_counts, fraction, offset))
    return width, bars


def _draw_background(scene: Scene) -> Array:
    image = scene.background
    if scene.roi_mask:
        image = np.where(scene.roi_mask.include_mask[..., None], image, image // 3)
    width, height = scene.traffic.size
    scale_factor = min(MAX_BACKGROUND_WIDTH_PIXELS / width, 1)
    return resize_antialiased(
        image, (round(width * scale_factor), max(round(height * scale_factor), 1))
    )
