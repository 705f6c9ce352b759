"""Several recordings of one camera as one source."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import pairwise

from mmship.io.video.base import RawFrame, StreamGap, VideoSource
from mmship.io.video.file_reader import MIN_GAP_SECONDS
from mmship.utils.errors import InputError


class ConcatSource(VideoSource):
    """Frame numbers and times continue from one recording to the next.

    Args:
        start_times: Empty, the first recording's start, or the start of each. In the last case a
            pause between two recordings is a gap, and the frames of an overlap are read once.
    """

    def __init__(self, sources: Sequence[VideoSource], start_times: Sequence[datetime]) -> None:
        counts = [source.frame_count or 0 for source in sources]
        name = f"{sources[0].name} and {len(sources) - 1} more"
        super().__init__(name, sources[0].fps, sum(counts) if all(counts) else None)
        self._sources = sources
        self.image_paths = [path for source in sources for path in source.image_paths]
        self.input_paths = [path for source in sources for path in source.input_paths]
        self._offsets = [time.timestamp() - start_times[0].timestamp() for time in start_times]
        for source, (previous, offset) in zip(sources[1:], pairwise(self._offsets), strict=False):
            if offset <= previous:
                raise InputError(f"{source.name}: its start-time must be after the previous one")

    def _iter_frames(self) -> Generator[RawFrame]:
        number, end, last_time = 0, 0.0, -1.0
        errors: list[str] = []
        for index, source in enumerate(self._sources):
            offset = self._offsets[index] if index < len(self._offsets) else end
            if offset - end >= MIN_GAP_SECONDS and end < self.duration:
                self.on_gap(StreamGap(end, offset, "between recordings"))
            source.on_gap, previous_number = partial(self._forward_gap, offset), 0
            try:
                for frame in source:
                    number_step, previous_number = frame.number - previous_number, frame.number
                    if offset + frame.time > last_time + 1e-6:
                        number, last_time = number + number_step, offset + frame.time
                        end = last_time + 1 / source.fps
                        self.display_scale = self._sources[0].display_scale
                        yield number, last_time, frame.pixels
                errors += filter(None, [source.error_message])
            except InputError as error:  # An unreadable recording does not stop the others.
                errors.append(str(error))
            self.error_message = "; ".join(errors) or None

    def _forward_gap(self, offset: float, gap: StreamGap) -> None:
        self.on_gap(replace(gap, start=gap.start + offset, end=gap.end + offset))
