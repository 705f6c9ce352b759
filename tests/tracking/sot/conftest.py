import functools
from dataclasses import dataclass

import cv2
import numpy as np
import pytest

from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

SIZE = (640, 360)


@dataclass
class Clip:
    frames: list
    ground_truth: np.ndarray  # x, y, width, height
    visible_fraction: np.ndarray  # Of the box's area.


def render_clip(case, seed=0, length=150):
    """Render one of the paper's four cases, or a ferry that exits or disappears temporarily."""
    rng = np.random.default_rng(seed)
    harbor, ferry = render_harbor(SIZE, rng), render_ship("ferry", rng)
    other = render_ship("cargo" if case == "different" else "ferry", rng)
    frames, boxes, visible_fractions = [], [], []
    for t in np.linspace(0, 1, length):
        ripples = cv2.resize(rng.normal(0, 4, (60, 50, 1)).repeat(3, axis=2), SIZE)
        image, visible_fraction = (harbor + ripples).clip(0, 255).astype(np.uint8), 1.0
        box = ferry.get_box(180 + 240 * t, 250 + 8 * t, 80)
        if case == "distant":
            box = ferry.get_box(200 + 150 * t, 200 - 55 * t, 48 * 0.4**t)
        if case == "wake":
            box = ferry.get_box(180 + 300 * t, 300 - 70 * t, 110 - 50 * t)
            for wake_distance in rng.exponential(35, 250):
                x, y = (
                    box[0] + 10 - wake_distance,
                    box[3] - 2 + 0.23 * wake_distance + rng.normal(0, 2 + wake_distance / 12),
                )
                cv2.ellipse(image, (int(x), int(y)), (3, 1), 0, 0, 360, (235, 235, 230), -1)
        if case == "vanishes" and t > 0.3:
            box, visible_fraction = box + np.array([-150, 50] * 2), float(t > 0.7)
        if case == "leaves":
            box = ferry.get_box(540 + 300 * t, 200, 80)
            visible_fraction = float(box[0] < SIZE[0])
        if visible_fraction:
            paste_ship(image, ferry, box)
        if case in ("different", "similar"):
            occluder_box = other.get_box(480 - 360 * t, 266, 170 if case == "different" else 96)
            paste_ship(image, other, occluder_box)
            intersection = (
                np.minimum(box[2:], occluder_box[2:]) - np.maximum(box[:2], occluder_box[:2])
            ).clip(0)
            visible_fraction = 1 - intersection.prod() / (box[2:] - box[:2]).prod()
        frames.append(image)
        boxes.append([*box[:2], *(box[2:] - box[:2])])
        visible_fractions.append(visible_fraction)
    return Clip(frames, np.array(boxes), np.array(visible_fractions))


@pytest.fixture(scope="session")
def clip_factory():
    return functools.lru_cache(maxsize=1)(render_clip)
