"""Sources for video files and image sequences."""

__lazy_modules__ = ["mmship.io.video.hls"]

from collections.abc import Generator
from pathlib import Path

from av.container import InputContainer

from mmship.io.image import is_image, list_images, read_image
from mmship.io.mot_challenge import read_sequence_fps
from mmship.io.urls import create_missing_source_error, parse_stream_url, redact_url
from mmship.io.video.base import DEFAULT_FPS, MAX_FPS, MIN_FPS, RawFrame, StreamGap, VideoSource
from mmship.io.video.container import get_frame_rate, open_container, open_url
from mmship.io.video.file_reader import FileReader
from mmship.io.video.hls import HlsClient
from mmship.utils.errors import InputError
from mmship.utils.fileio import PathLike
from mmship.utils.logging import logger
from mmship.utils.validation import check_range


class FileSource(VideoSource):
    """A local or HTTP video file, or a directory of frames. It can be iterated repeatedly.

    Args:
        fps: Replaces the source's own frame rate and timestamps.
        use_display_size: Stretch anamorphic video as players do. Annotations are in stored pixels.
    """

    def __init__(
        self,
        source: PathLike,
        fps: float | None = None,
        *,
        ca_file: Path | None = None,
        use_display_size: bool = False,
    ) -> None:
        super().__init__(redact_url(str(source)), DEFAULT_FPS)
        self._path, self._url = Path(source), parse_stream_url(str(source))
        self._fps_override, self._ca_file, self._use_display_size = fps, ca_file, use_display_size
        self._hls_client: HlsClient | None = None
        self.input_paths = [] if self._url else [self._path]
        if self._url:
            self._probe_video()
        elif not self._path.exists():
            raise create_missing_source_error(str(source))
        elif self._path.is_dir():
            self._list_frames(self._path)
        elif is_image(self._path):
            raise InputError(f"{self.name}: an image, not a video; pass its directory instead")
        else:
            self._probe_video()

    def _list_frames(self, directory: Path) -> None:
        # Subdirectories hold other clips, unless the frames are all in one, as in img1/.
        paths = list_images(directory)
        self.image_paths = [path for path in paths if path.parent == directory] or paths
        if len({path.parent for path in self.image_paths}) > 1:
            raise InputError(f"{directory}: contains several directories of frames; choose one")
        self.frame_count = len(self.image_paths)
        self.input_paths += self.image_paths
        self.fps = (
            self._fps_override or _find_sequence_fps(self.image_paths[0].parent) or DEFAULT_FPS
        )

    def _probe_video(self) -> None:
        with self._open_container() as container:
            declared_fps = get_frame_rate(container)
            self.frame_count = container.streams.video[0].frames or None
        if not (declared_fps or self._fps_override):
            logger.warning("%s: has no frame rate; assuming --fps %g", self.name, DEFAULT_FPS)
        self._native_fps = declared_fps or DEFAULT_FPS
        self.fps = self._fps_override or self._native_fps

    def _open_container(self) -> InputContainer:
        if not self._url:
            return open_container(self._path, self.name)
        connection = open_url(self._url, self._ca_file, probe_fully=True)
        if isinstance(connection, InputContainer):
            return connection
        self._hls_client = connection
        return open_container(connection.open_recording(), self.name)

    def _iter_frames(self) -> Generator[RawFrame]:
        return self._read_images() if self.image_paths else self._decode_video()

    def _read_images(self) -> Generator[RawFrame]:
        first_error, skipped_count = None, 0
        for index, path in enumerate(self.image_paths):
            try:
                image = read_image(path)
            except InputError as error:
                first_error, skipped_count = first_error or str(error), skipped_count + 1
                self.error_message = (
                    f"{first_error}; skipped {skipped_count} of {self.frame_count} frames"
                )
            else:
                yield index + 1, index / self.fps, image

    def _decode_video(self) -> Generator[RawFrame]:
        with self._open_container() as container:
            reader = FileReader(container, self._native_fps, self._use_display_size)
            for index, (time, image) in enumerate(reader.iter_frames(self._report_gap)):
                self.display_scale = image.transform.scale
                yield index + 1, index / self.fps if self._fps_override else time, image
            self.error_message = reader.problem and f"{self.name}: {reader.problem}"
            if self._hls_client and self._hls_client.download_error:
                self.error_message = self._hls_client.download_error

    def _report_gap(self, gap: StreamGap) -> None:
        if not self._fps_override and gap.start < self.duration:
            logger.warning("%s: no frames from %.1f to %.1f s", self.name, gap.start, gap.end)
            self.on_gap(gap)


def _find_sequence_fps(directory: Path) -> float | None:
    """MOTChallenge puts seqinfo.ini beside the directory of frames."""
    for parent in (directory, directory.absolute().parent):
        path = parent / "seqinfo.ini"
        if path.is_file():
            check_range(f"{path}: frameRate", fps := read_sequence_fps(path), MIN_FPS, MAX_FPS)
            return fps
    return None
