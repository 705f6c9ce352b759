"""What `detect`, `follow` and `track` all record about their source."""

from pathlib import Path
from typing import Any

from mmship.io.video.base import VideoSource
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike

SUMMARY_FILE = "summary.json"


def summarize_source(source: VideoSource, frame_count: int) -> dict[str, Any]:
    """Return the keys of `summary.json` that describe the source."""
    status = source.get_status()
    summary = {"source": source.name, "status": status.state.value, "frames": frame_count}
    if source.live:
        return summary | {
            "started": source.format_timestamp(0),
            "dropped_frames": status.dropped_frame_count,
        }
    return summary | {
        "cut_short": status.error_message is not None,
        "interrupted": status.is_interrupted,
    }


def list_input_files(
    source: VideoSource, out: PathLike | None, *other_paths: PathLike | None
) -> list[Path]:
    """Return the paths that outputs must not replace. Reject an `out` that contains frames."""
    directories = {*source.input_paths, *(path.parent for path in source.image_paths)}
    if out and Path(out).resolve() in map(Path.resolve, directories) and Path(out).is_dir():
        raise InputError(f"{out}: output images here would be read as frames; change --out")
    return [*source.input_paths, *source.image_paths, *(Path(path) for path in other_paths if path)]
