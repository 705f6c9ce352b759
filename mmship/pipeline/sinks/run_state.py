"""`resume.json`: what `track --resume` needs besides the rows."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path

from mmship.io.video.base import VideoSource
from mmship.io.video.frame import Frame
from mmship.pipeline.sinks.files import ROW_FILES, CrossingRow, ShipRow
from mmship.utils.errors import InputError
from mmship.utils.fileio import read_bytes, write_text

STATE_FILE = "resume.json"
STATE_FORMAT = 1
MAX_STATE_MB = 64
DIGEST_BLOCK_COUNT = 8
DIGEST_BLOCK_BYTES = 16384

type Fingerprint = tuple[int, str]  # An input's size, and a digest of its content.


@dataclass(frozen=True, slots=True)
class Position:
    """How far the results of a directory reach, over all its runs."""

    frame_count: int = 0
    frame_number: int = 0  # Above `frame_count` if frames were unreadable.
    dropped_frame_count: int = 0
    track_id: int = 0  # The highest.
    time: float | None = None  # The output time of the last frame or the end of the last gap.
    file_sizes: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class RecordingRun:
    """A run on one or more recordings."""

    inputs: list[Fingerprint]
    start_time: float | None
    is_complete: bool = False


@dataclass(slots=True)
class RunState:
    """It is written before the rows that it lists, so it can restore them after a kill.

    Attributes:
        start_time: The output time at which the first run started.
        replay_origin: If the last run was the last of `recordings`, the position before it.
        crossings: The rows that were about to be appended.
        ships: The same, and the rows of the ships in view as they stood.
    """

    has_clock: bool
    fps: float
    start_time: float | None = None
    lines: list[list[float]] = field(default_factory=list)
    frame_size: list[int] | None = None
    position: Position = field(default_factory=Position)
    recordings: list[RecordingRun] = field(default_factory=list)
    replay_origin: Position | None = None
    crossings: Sequence[CrossingRow] = ()
    ships: Sequence[ShipRow] = ()


def write_state(directory: Path, state: RunState) -> None:
    write_text(directory / STATE_FILE, json.dumps({"format": STATE_FORMAT, **asdict(state)}))


def read_state(directory: Path) -> RunState:
    data = read_bytes(path := directory / STATE_FILE, MAX_STATE_MB)
    try:
        content = json.loads(data)
        if (version := content.pop("format")) != STATE_FORMAT:
            raise ValueError(f"it has format {version}; upgrade mmship")
        origin = content["replay_origin"]
        content.update(
            position=Position(**content["position"]),
            recordings=[RecordingRun(**fields) for fields in content["recordings"]],
            replay_origin=origin and Position(**origin),
            crossings=[CrossingRow(*fields) for fields in content["crossings"]],
            ships=[ShipRow(*fields) for fields in content["ships"]],
        )
        return RunState(**content)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: cannot resume from it: {error}") from error


def get_file_sizes(directory: Path) -> dict[str, int]:
    paths = (directory / name for name in ROW_FILES)
    return {path.name: path.stat().st_size for path in paths if path.exists()}


class RecordingContent:
    """Recognizes a file, or a directory's frames, also after it was renamed or has grown."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._offsets = [0, *accumulate(path.stat().st_size for path in paths)]
        self.size = self._offsets[-1]

    def create_fingerprint(self) -> Fingerprint:
        return self.size, self._compute_digest(self.size)

    def starts_with(self, fingerprint: Fingerprint) -> bool:
        size, digest = fingerprint
        return size <= self.size and self._compute_digest(size) == digest

    def _compute_digest(self, size: int) -> str:
        """Hash blocks that are spread evenly over the first `size` bytes."""
        digest = hashlib.sha256()
        for block in range(DIGEST_BLOCK_COUNT if size else 0):
            offset = block * size // DIGEST_BLOCK_COUNT
            index = bisect_right(self._offsets, offset) - 1
            with self._paths[index].open("rb") as file:
                file.seek(offset - self._offsets[index])
                digest.update(file.read(min(DIGEST_BLOCK_BYTES, size - offset)))
        return digest.hexdigest()


class _RemoteContent(RecordingContent):
    """A recording on a web server is known by its first frame: its URL may be a secret."""

    def __init__(self, first_frame: Frame, frame_count: int) -> None:
        self._digest, self.size = hashlib.sha256(first_frame.image.tobytes()), frame_count

    def _compute_digest(self, size: int) -> str:
        return self._digest.hexdigest() if size == self.size else ""


def list_contents(source: VideoSource, first_frame: Frame) -> list[RecordingContent]:
    """Return the content of each recording of `source`."""
    contents = [
        RecordingContent([path])
        if not path.is_dir()
        else RecordingContent([image for image in source.image_paths if path in image.parents])
        for path in source.input_paths
    ]
    return contents or [_RemoteContent(first_frame, source.frame_count or 0)]
