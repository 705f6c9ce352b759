"""The loop of `detect`, `track` and `follow`: read, detect, process, and write to sinks."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from mmship.io.video.base import Frame, VideoSource
from mmship.pipeline.sinks.base import Sink
from mmship.utils.logging import create_progress_bar


def run_pipeline[D, R](
    source: VideoSource,
    inputs: Generator[tuple[Frame, D]],
    process_frame: Callable[[Frame, D], R],
    sinks: Sequence[Sink[R]],
    *,
    title: str,
    finish: Callable[[], object] = lambda: None,
) -> None:
    """Write the result of each input to each sink, and then call `finish`.

    A `KeyboardInterrupt` is re-raised after `finish`, so the output files are complete.

    Args:
        inputs: The frames of `source`, each with its detections.
        title: For the progress bar.
    """
    try:
        with closing(inputs):
            for frame, detections in create_progress_bar(inputs, title, source.frame_count):
                result = process_frame(frame, detections)
                for sink in sinks:
                    sink.write(result)
    except KeyboardInterrupt:
        source.stopped, source.complete = not source.live, False
        finish()
        raise
    finish()
