"""The report and thumbnails of `mmship track`, whose failure must not stop the counting."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mmship.analytics.line_crossing import LEFT, RIGHT
from mmship.analytics.track_history import TrackSnapshot
from mmship.io.image import read_image, write_image
from mmship.pipeline.sinks.clock import parse_time
from mmship.pipeline.sinks.files import THUMBNAIL_PATH_FORMAT, ShipRow, TrafficLog
from mmship.pipeline.sinks.gaps import GapLog
from mmship.pipeline.sinks.row_factory import RowFactory
from mmship.structures.bbox import Array
from mmship.utils.errors import InputError, WriteError
from mmship.utils.fileio import write_text
from mmship.utils.logging import logger
from mmship.visualization.tracking_report import Scene, ShipCard, Timeline, render_report

REPORT_FILE = "report.html"
RESERVED_BYTES = 64 * 10**6  # Thumbnails leave this to the rows; on a small disk, half of it.


class ReportWriter:
    """Logs one warning for each kind of file that it cannot write.

    Args:
        directory: Has the thumbnails of the ships that `log` already lists.
    """

    def __init__(self, directory: Path, rows: RowFactory, log: TrafficLog, gaps: GapLog) -> None:
        self._rows, self._log, self._gaps = rows, log, gaps
        self._earlier_cards = [
            _create_ship_card(ship, _read_thumbnail(directory, ship)) for ship in log.latest_ships
        ]
        self._logged_effects: set[str] = set()

    def write_thumbnail(self, directory: Path, track: TrackSnapshot) -> str:
        """Return the thumbnail's relative path, or "" if it cannot be written."""
        with self._tolerate_write_error("thumbnails are missing"):
            path = THUMBNAIL_PATH_FORMAT.format(track.id + self._rows.id_offset)
            usage = shutil.disk_usage(directory)
            if usage.free < min(RESERVED_BYTES, usage.total / 2):
                raise WriteError(f"{directory / path}: the disk is almost full")
            write_image(directory / path, track.thumbnail)
            return path
        return ""

    def write_report(
        self,
        directory: Path,
        summary: Mapping[str, Any],
        time_range: tuple[float, float],
        scene: Scene | None,
    ) -> None:
        """`time_range` is in output times. `scene` is None before the run's first frame."""
        active_tracks = list(scene.traffic.active_tracks.values()) if scene else []
        cards = [
            _create_ship_card(self._rows.create_ship_row(track), track.thumbnail)
            for track in (*active_tracks, *(scene.traffic.finished_tracks if scene else ()))
        ]
        event_times: Mapping[str, Sequence[float]]
        if summary["lines"]:
            event_times = {side: self._log.crossing_times[side] for side in (LEFT, RIGHT)}
        else:
            active_times = (card.first_time for card in cards[: len(active_tracks)])
            event_times = {"": [*self._log.ship_times, *active_times]}
        timeline = self._create_timeline(time_range, event_times)
        page = render_report(summary, timeline, [*cards, *self._earlier_cards], scene)
        with self._tolerate_write_error("the report is out of date"):
            write_text(directory / REPORT_FILE, page)

    def _create_timeline(
        self, time_range: tuple[float, float], event_times: Mapping[str, Sequence[float]]
    ) -> Timeline:
        start, end = map(self._rows.clock.get_datetime, time_range)
        midnight = start and start.replace(hour=0, minute=0, second=0, microsecond=0)
        return Timeline(
            *time_range,
            origin=midnight.timestamp() if midnight else 0.0,
            zone=f"UTC{end:%z}" if end else "",
            format_time=self._rows.clock.format_label,
            event_times=event_times,
            gap_bounds=self._gaps.bounds,
            latest_gaps=self._gaps.latest,
        )

    @contextmanager
    def _tolerate_write_error(self, effect: str) -> Iterator[None]:
        try:
            yield
        except WriteError as error:
            if effect not in self._logged_effects:
                self._logged_effects.add(effect)
                logger.warning("%s; %s", error, effect)


def _create_ship_card(ship: ShipRow, thumbnail: Array | None) -> ShipCard:
    times = parse_time(ship.first_time), parse_time(ship.last_time)
    return ShipCard(ship.id, ship.class_name, *times, ship.direction, thumbnail)


def _read_thumbnail(directory: Path, ship: ShipRow) -> Array | None:
    with suppress(InputError):
        return read_image(directory / THUMBNAIL_PATH_FORMAT.format(ship.id))
    return None
