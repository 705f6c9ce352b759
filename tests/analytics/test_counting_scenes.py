"""Tracking and counting together, on rendered scenes with known crossings."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

from mmship import Detections, Tracker, TrackerConfig
from mmship.analytics.line_crossing import CountingLine
from mmship.analytics.traffic_counter import TrafficCounter
from mmship.io.video.base import Frame
from mmship.structures.bbox import compute_iou
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

SIZE = (480, 270)
LINE = CountingLine(240, 270, 240, 0)


@dataclass
class Ship:
    get_x: Callable[[float], float]  # The center, by time.
    waterline: float = 200
    length: float = 80
    class_name: str = "cargo"
    seed: int = 0


@dataclass
class SceneResult:
    crossings: list = field(default_factory=list)  # (track id, direction)
    frames: list = field(default_factory=list)  # (true boxes, tracks, traffic snapshot)
    ship_count: int = 0


def detect_visible_parts(box, occluders):
    """Return a box for each horizontal stretch of `box` outside the (left, right) `occluders`."""
    edges = [box[0], *np.clip(np.ravel(occluders), box[0], box[2]), box[2]]
    parts = np.clip(edges, 0, SIZE[0]).reshape(-1, 2)
    return [[left, box[1], right, box[3]] for left, right in parts if right - left > 14]


def run_scene(ships, times, pier=None, modify=lambda time, boxes: boxes, get_pan=None, **options):
    """Render `ships` from far to near. `modify` replaces a frame's detected boxes."""
    rng, result = np.random.default_rng(0), SceneResult()
    background, score = render_harbor(SIZE, rng), options.pop("score", 0.8)
    sprites = [render_ship(ship.class_name, np.random.default_rng(ship.seed)) for ship in ships]
    tracker = Tracker(0.4, 1 / (times[1] - times[0]), TrackerConfig(**options))
    counter = TrafficCounter([LINE], ["ship"], SIZE)
    for number, time in enumerate(times, 1):
        image, parts, pan = background.copy(), [], round(get_pan(time)) if get_pan else 0
        boxes = [
            sprite.get_box(ship.get_x(time), ship.waterline, ship.length)
            for ship, sprite in zip(ships, sprites, strict=True)
        ]
        for index, (sprite, box) in enumerate(zip(sprites, boxes, strict=True)):
            paste_ship(image, sprite, box)
            occluders = [
                other[::2] for other in boxes[index + 1 :] if other[1] <= box[1] < other[3]
            ]
            parts += detect_visible_parts(box, [pier] if pier else occluders)
        if pier:
            image[:, pier[0] : pier[1]] = 115
        image = np.roll(image, pan, axis=1)
        parts = np.reshape(modify(time, parts), (-1, 4)) + np.array([pan, 0, pan, 0])
        parts = parts + rng.normal(0, 0.6, parts.shape)
        detections = Detections(parts, np.zeros(len(parts), int), np.full(len(parts), score))
        tracks = tracker.update(image, detections, time)
        events = counter.update(Frame(number, time, image), tracks)
        result.crossings += [(event.track_id, event.direction) for event in events]
        result.frames.append((boxes, tracks, counter.create_snapshot()))
        result.ship_count += len(counter.end_tracks(tracker.ended))
    result.ship_count += len(counter.end_tracks())
    return result


@pytest.mark.parametrize(
    ("pier", "speed", "interval"),
    [((225, 255), 20, 0.2), ((225, 255), -4, 1), ((170, 310), 30, 0.2), ((140, 400), 3.5, 1)],
    ids=["narrow", "narrow-slow", "wide", "hidden-for-a-minute"],
)
def test_ship_behind_pier_keeps_id_and_extent(pier, speed, interval):
    start = pier[0] - 70 if speed > 0 else pier[1] + 70
    times = np.arange(0, (pier[1] - pier[0] + 110) / abs(speed), interval)
    result = run_scene([Ship(lambda time: start + speed * time)], times, pier)
    assert result.crossings == [(1, "right" if speed > 0 else "left")]
    assert result.ship_count == 1
    ious = [
        compute_iou(boxes[0], box) for boxes, tracks, _ in result.frames for box in tracks.boxes
    ]
    assert np.percentile(ious, 10) > 0.75


def test_ship_behind_another_ship_is_counted_once():
    ships = [
        Ship(lambda time: 150 + 3 * time, 190, 40, "ferry"),
        Ship(lambda time: 350 - 3 * time, 200, 200, seed=1),
    ]
    result = run_scene(ships, np.arange(0, 62, 1.0))
    assert sorted(direction for _, direction in result.crossings) == ["left", "right"]
    assert result.ship_count == 2


@pytest.mark.parametrize("appearance_matching", [True, False])
def test_appearance_reidentifies_ship_that_slowed_while_hidden(appearance_matching):
    ship = Ship(lambda time: np.interp(time, [0, 5, 52, 57], [70, 220, 260, 410]))
    times = [*np.arange(0, 5, 0.25), *range(5, 52), *np.arange(52, 57, 0.25)]
    result = run_scene([ship], times, (170, 310), appearance_matching=appearance_matching)
    assert (result.crossings == [(1, "right")]) == appearance_matching


@pytest.mark.parametrize("appearance_matching", [True, False])
def test_appearance_rejects_other_ship_at_predicted_position(appearance_matching):
    """One ship moors behind the pier, and another departs from there."""
    ships = [
        Ship(lambda time: min(80 + 20 * time, 215)),
        Ship(lambda time: max(80 + 20 * time, 265), class_name="ferry", seed=3),
    ]
    times = np.arange(0, 16, 0.25)
    result = run_scene(ships, times, (170, 310), appearance_matching=appearance_matching)
    assert result.ship_count == (2 if appearance_matching else 1)
    assert len(result.crossings) == (0 if appearance_matching else 1)


def test_identical_ship_does_not_inherit_id_across_stream_gap():
    ships = [Ship(lambda time: 170 + 30 * time), Ship(lambda time: 30 * time - 280)]
    result = run_scene(ships, [*np.arange(0, 4, 0.2), *np.arange(15, 19, 0.2)])
    assert result.crossings == [(1, "right"), (2, "right")]


def test_identical_ship_does_not_inherit_id_after_timeout():
    ships = [Ship(lambda time: 100 + 20 * time), Ship(lambda time: 20 * time - 11_700)]
    result = run_scene(ships, [*np.arange(0, 3, 0.25), *np.arange(600, 603, 0.25)])
    assert (result.crossings, result.ship_count) == ([], 2)


@pytest.mark.parametrize("ranges", [[(0, 1), (0, 0.5), (0, 1), (0.5, 1)], [(0, 0.55), (0.45, 1)]])
def test_jumping_box_on_moored_ship_is_not_counted(ranges):
    def select_part(time, boxes):
        ((left, top, right, bottom),), (start, end) = boxes, ranges[int(time) % len(ranges)]
        return [[left + (right - left) * start, top, left + (right - left) * end, bottom]]

    result = run_scene(
        [Ship(lambda time: 240, length=140)], np.arange(0, 9, 0.25), None, select_part
    )
    assert not result.crossings


def test_box_that_slides_along_a_moored_hull_is_not_counted():
    def shift_box(time, boxes):
        return [[130 + 20 * time, 165, 200 + 20 * time, 200]]

    ships = [Ship(lambda time: 240, length=240)]
    assert not run_scene(ships, np.arange(0, 7, 0.25), None, shift_box).crossings


@pytest.mark.parametrize("missing_interval", [(0, 0), (0, 2), (3, 8)])
def test_deckhouse_box_is_not_a_second_ship(missing_interval):
    def add_deckhouse(time, boxes):
        ((left, top, _, bottom),) = boxes
        is_missing = missing_interval[0] <= time < missing_interval[1]
        return [[left + 2, top, left + 35, bottom - 3], *([] if is_missing else boxes)]

    ships = [Ship(lambda time: 90 + 25 * time, length=120)]
    result = run_scene(ships, np.arange(0, 10, 0.25), None, add_deckhouse)
    assert (result.crossings, result.ship_count) == ([(1, "right")], 1)


def test_ships_abreast_count_as_two():
    ships = [Ship(lambda time: 130 + 30 * time, 190), Ship(lambda time: 135 + 30 * time, seed=1)]
    result = run_scene(ships, np.arange(0, 6, 0.2))
    assert sorted(result.crossings) == [(1, "right"), (2, "right")]


def test_counting_pauses_while_camera_is_moved():
    ships = [Ship(lambda time: 180, 150), Ship(lambda time: 100 + 40 * max(time - 5, 0), 230)]
    result = run_scene(
        ships,
        np.arange(0, 10, 0.2),
        get_pan=lambda time: np.interp(time, [1, 2.5, 3.5, 5], [0, 120, 120, 0]),
    )
    assert [direction for _, direction in result.crossings] == ["right"]
    assert [result.frames[index][2].is_camera_moved for index in (4, 15, -1)] == [0, 1, 0]


def test_waves_and_weak_static_detections_are_not_ships():
    def add_wave(time, boxes):
        return (
            [[225 + 60 * (time - 2), 230, 245 + 60 * (time - 2), 238]] if 1.7 < time < 2.3 else []
        )

    times = np.arange(0, 4, 0.1)
    assert run_scene([], times, None, add_wave, score=0.7).ship_count == 0
    platform = [Ship(lambda time: 300, 100, 30)]
    assert run_scene(platform, times[:20], score=0.45).ship_count == 0
    assert run_scene(platform, times[:20], score=0.7).ship_count == 1


def test_weakly_detected_ship_is_counted_once_it_has_moved():
    result = run_scene([Ship(lambda time: 170 + 40 * time)], np.arange(0, 4, 0.2), score=0.42)
    assert result.crossings == [(1, "right")]


@pytest.mark.parametrize("interval", [2, 5])
def test_time_lapse_counts_opposing_traffic(interval):
    ships = [
        Ship(lambda time: 30 + 20 * time, 170, 50, "ferry"),
        Ship(lambda time: 460 - 12 * time, 185, 70, seed=1),
        Ship(lambda time: 9 * time - 40, 240, 110, seed=2),
    ]
    result = run_scene(ships, np.arange(0, 50, interval))
    assert sorted(direction for _, direction in result.crossings) == ["left", "right", "right"]
    assert result.ship_count == 3
