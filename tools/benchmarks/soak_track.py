"""Run `mmship.track` on a long synthetic stream, and print its memory use."""

import argparse
from collections import deque
from collections.abc import Generator
from dataclasses import replace
from datetime import datetime
from unittest.mock import patch

import cv2
import numpy as np
import psutil

import mmship
from mmship.io.video.base import RawFrame, VideoSource
from mmship.pipeline.prefetch import MAX_PREFETCH_FRAMES
from mmship.structures.instances import Detections
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

SIZE = (320, 180)
LANE_Y_PIXELS = (95, 130, 170)
FPS = 25
PERIOD_FRAMES = 80  # Each lane has one ship per period.


class SyntheticSource(VideoSource):
    """A fake camera, and a fake detector that misses 10% of the ships."""

    live, classes = True, ("ship",)

    def __init__(self, frame_count: int) -> None:
        super().__init__("rendered ships", FPS, frame_count)
        self._recent_frames: deque[tuple[np.ndarray, np.ndarray]] = deque(
            maxlen=MAX_PREFETCH_FRAMES
        )
        self.set_start_time(datetime.now().astimezone())

    def _iter_frames(self) -> Generator[RawFrame]:
        rng = np.random.default_rng(0)
        background = render_harbor(SIZE, rng)
        for index in range(self.frame_count):
            if self._closed.is_set():
                return
            if index % PERIOD_FRAMES == 0:
                ships = [render_ship("ferry", rng) for _ in LANE_Y_PIXELS]
                ships = [replace(ship, sprite=cv2.resize(ship.sprite, (40, 16))) for ship in ships]
            if index % (self.frame_count // 10) == 0:
                print(f"{index:8} frames {psutil.Process().memory_info().rss / 1e6:6.1f} MB")
            image, x = background.copy(), 5 * (index % PERIOD_FRAMES) - 40
            positions = zip(ships, (x, SIZE[0] - x, x), LANE_Y_PIXELS, strict=True)
            boxes = np.array([ship.get_box(x, lane, 40) for ship, x, lane in positions])
            for ship, box in zip(ships, boxes, strict=True):
                paste_ship(image, ship, box)
            self._recent_frames.append((image, boxes[rng.random(len(boxes)) > 0.1]))
            yield index + 1, index / FPS, image

    def __call__(self, image: np.ndarray) -> Detections:
        boxes = next(boxes for recent, boxes in list(self._recent_frames) if recent is image)
        return Detections(boxes, np.zeros(len(boxes), int), np.full(len(boxes), 0.7))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    frame_count = parser.parse_args().frames
    source = SyntheticSource(frame_count)
    with (
        patch("mmship.io.video.factory._open_source", return_value=source),
        patch("mmship.apis.track.Detector", return_value=source),
    ):
        report = mmship.track("rendered", lines=[(160, 180, 160, 0)], video_limit=0.02)
    ship_count, summary = frame_count // PERIOD_FRAMES * len(LANE_Y_PIXELS), report.summary
    print(f"{ship_count} ships passed; {summary['ships']} tracked, {summary['crossings']} counted")
    print(report.folder)


if __name__ == "__main__":
    main()
