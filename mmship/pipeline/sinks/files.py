"""The row files of `mmship track`, and the totals of their rows."""

from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from mmship.analytics.line_crossing import LEFT, RIGHT
from mmship.io.row_writer import RowWriter, escape_csv_formula, read_rows, unescape_csv_formula
from mmship.pipeline.sinks.clock import parse_time
from mmship.pipeline.sinks.gaps import GAPS_FILE
from mmship.visualization.tracking_report import MAX_THUMBNAILS

TRACKS_FILE = "tracks.txt"
SHIPS_FILE = "ships.csv"
CROSSINGS_FILE = "crossings.csv"
ROW_FILES = (TRACKS_FILE, SHIPS_FILE, CROSSINGS_FILE, GAPS_FILE)
THUMBNAIL_PATH_FORMAT = "thumbnails/ship-{}.jpg"
SHIP_COLUMNS = "id,class,first_time,last_time,first_frame,last_frame,direction,crossings,thumbnail"
CROSSING_COLUMNS = "time,frame,line,id,class,direction"


class CrossingRow(NamedTuple):
    time: str
    frame: int
    line: int
    id: int
    class_name: str
    direction: str

    @classmethod
    def parse_fields(cls, fields: Sequence[Any]) -> "CrossingRow":
        time, frame, line, track_id, class_name, direction = fields
        parse_time(time)
        class_name = unescape_csv_formula(class_name)
        return cls(time, int(frame), int(line), int(track_id), class_name, direction)


class ShipRow(NamedTuple):
    id: int
    class_name: str
    first_time: str
    last_time: str
    first_frame: int
    last_frame: int
    direction: str = ""
    crossings: int = 0
    thumbnail: str = ""

    @classmethod
    def parse_fields(cls, fields: Sequence[Any]) -> "ShipRow":
        track_id, class_name, start, end, first, last, direction, crossings, thumbnail = fields
        parse_time(start), parse_time(end)
        span = start, end, int(first), int(last)
        class_name = unescape_csv_formula(class_name)
        return cls(int(track_id), class_name, *span, direction, int(crossings), thumbnail)


def read_crossings(directory: Path) -> Iterable[CrossingRow]:
    return read_rows(directory / CROSSINGS_FILE, CROSSING_COLUMNS, CrossingRow.parse_fields)


def read_ships(directory: Path) -> Iterable[ShipRow]:
    return read_rows(directory / SHIPS_FILE, SHIP_COLUMNS, ShipRow.parse_fields)


class TrafficLog:
    """Appends to `tracks.txt`, `ships.csv` and `crossings.csv`. Totals include existing rows.

    Args:
        sync: Make the rows of the CSV files survive a power failure.

    Attributes:
        crossing_counts: By line number, direction and class name.
        crossing_times: The output times of the crossings, by direction.
        ship_times: The output time at which each ship was first seen.
    """

    def __init__(self, directory: Path, *, sync: bool = False) -> None:
        self._sync = sync
        self.crossing_counts = Counter[tuple[int, str, str]]()
        self.crossing_times = defaultdict[str, "array[float]"](lambda: array("d"))
        self._class_counts = Counter[str]()
        self.ship_times = array("d")
        self.latest_ships = deque[ShipRow](maxlen=MAX_THUMBNAILS)
        self._count_crossings(read_crossings(directory))
        self._count_ships(read_ships(directory))
        with ExitStack() as stack:
            self._tracks, self._ships, self._crossings = (
                stack.enter_context(RowWriter(directory / name, header, append=True))
                for name, header in (
                    (TRACKS_FILE, ""),
                    (SHIPS_FILE, SHIP_COLUMNS),
                    (CROSSINGS_FILE, CROSSING_COLUMNS),
                )
            )
            self._stack = stack.pop_all()

    def add_tracks(self, rows: Iterable[Sequence[object]]) -> None:
        self._tracks.add(rows)

    def add_crossings(self, rows: Sequence[CrossingRow]) -> None:
        self._crossings.add(_escape_class_names(rows))
        self._count_crossings(rows)

    def add_ships(self, rows: Sequence[ShipRow]) -> None:
        self._ships.add(_escape_class_names(rows))
        self._count_ships(rows)

    def summarize_counts(
        self,
        lines: Sequence[Sequence[float]],
        new_crossings: Iterable[CrossingRow],
        active_ships: Iterable[ShipRow],
    ) -> dict[str, Any]:
        """Return the counts of `summary.json`, including rows that are not yet written."""
        class_counts = self._class_counts + Counter(ship.class_name for ship in active_ships)
        counts = self.crossing_counts + Counter(map(_get_crossing_key, new_crossings))
        return {
            "ships": class_counts.total(),
            "classes": dict(class_counts),
            "crossings": counts.total(),
            "lines": [
                {"line": list(line), **_summarize_line(counts, line_number)}
                for line_number, line in enumerate(lines, 1)
            ],
        }

    def sync_rows(self) -> None:
        if self._sync:
            self._crossings.sync_file()
            self._ships.sync_file()

    def close(self) -> None:
        self._stack.close()

    def _count_crossings(self, rows: Iterable[CrossingRow]) -> None:
        for row in rows:
            self.crossing_counts[_get_crossing_key(row)] += 1
            self.crossing_times[row.direction].append(parse_time(row.time))

    def _count_ships(self, rows: Iterable[ShipRow]) -> None:
        for row in rows:
            self._class_counts[row.class_name] += 1
            self.ship_times.append(parse_time(row.first_time))
            self.latest_ships.append(row)


def _get_crossing_key(row: CrossingRow) -> tuple[int, str, str]:
    return row.line, row.direction, row.class_name


def _summarize_line(counts: Counter[tuple[int, str, str]], line_number: int) -> dict[str, Any]:
    class_names = sorted({name for number, _, name in counts if number == line_number})
    classes = {
        name: {side: counts[line_number, side, name] for side in (LEFT, RIGHT)}
        for name in class_names
    }
    totals = {side: sum(row[side] for row in classes.values()) for side in (LEFT, RIGHT)}
    return {**totals, "classes": classes}


def _escape_class_names(rows: Iterable[CrossingRow | ShipRow]) -> list[Sequence[object]]:
    return [row._replace(class_name=escape_csv_formula(row.class_name)) for row in rows]
