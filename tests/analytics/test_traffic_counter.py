from collections import Counter

import numpy as np
import pytest

import mmship
from mmship.analytics.line_crossing import CountingLine, LineCrossingDetector, create_counting_line
from mmship.analytics.traffic_counter import TrafficCounter
from mmship.io.video.base import Frame

SIZE = (480, 270)
UPWARD_LINE = CountingLine(240, 270, 240, 0)


def collect_crossings(line, points):
    detector = LineCrossingDetector(line, SIZE)
    crossings = (detector.update([x, y, 40, 20], frame, 0) for frame, (x, y) in enumerate(points))
    return [(crossing.direction, crossing.frame_number) for crossing in crossings if crossing]


@pytest.mark.parametrize(
    ("line", "points", "expected"),
    [
        (UPWARD_LINE, [(200, 100), (245, 100), (300, 100)], [("right", 1)]),
        (CountingLine(240, 0, 240, 270), [(200, 100), (300, 100)], [("left", 1)]),
        (
            CountingLine(0, 100, 480, 100),
            [(200, 50), (200, 150), (200, 50)],
            [("right", 1), ("left", 2)],
        ),
        (UPWARD_LINE, [(x, 100) for x in (200, 245, 235, 248, 232, 200)], []),
        (UPWARD_LINE, [(x, 100) for x in (200, 245, 235, 248, 300)], [("right", 3)]),
        (UPWARD_LINE, [(238, 100), (300, 100)], []),
        (
            CountingLine(240, 270, 240, 150),
            [(200, 100), (300, 100), (300, 200), (200, 200)],
            [("left", 3)],
        ),
    ],
)
def test_crossing_counts_once_and_only_on_segment(line, points, expected):
    assert collect_crossings(line, points) == expected


@pytest.mark.parametrize("seed", range(20))
def test_crossing_directions_alternate_and_match_final_side(seed):
    rng = np.random.default_rng(seed)
    xs = [100, *(240 + rng.normal(0, 20, 50)), end := rng.choice([100, 400])]
    directions = [
        direction for direction, _ in collect_crossings(UPWARD_LINE, [(x, 100) for x in xs])
    ]
    assert directions == (["right", "left"] * 30)[: len(directions)]
    assert len(directions) % 2 == (end > 240)


@pytest.mark.parametrize(
    "coordinates",
    [(1, 2, 3), (5, 5, 5, 5), (500, 0, 500, 270), (9, 300, 9, 400), (0, 0, np.nan, 9)],
)
def test_create_counting_line_rejects_invalid_coordinates(coordinates):
    with pytest.raises(mmship.InputError, match="line"):
        create_counting_line(coordinates, SIZE)


def test_coordinates_from_0_to_1_are_fractions_of_the_frame():
    assert create_counting_line((0.5, 1, 0.5, 0), SIZE) == UPWARD_LINE


def test_crossing_time_is_interpolated_between_observations():
    detector = LineCrossingDetector(UPWARD_LINE, SIZE)
    detector.update([200, 100, 40, 20], 1, 0.0)
    crossing = detector.update([300, 100, 40, 20], 26, 1.0)
    assert (crossing.frame_number, crossing.time) == (11, pytest.approx(0.4))


def test_part_of_the_previous_box_is_not_a_crossing():
    detector = LineCrossingDetector(UPWARD_LINE, SIZE)
    boxes = [[310, 100, 200, 40], [222, 100, 24, 40]]
    assert not any(detector.update(box, index, index) for index, box in enumerate(boxes * 3))


@pytest.mark.parametrize("detect_every", [1, 5])
@pytest.mark.parametrize("seed", range(4))
def test_counts_are_exact_with_misses_occlusion_and_reversal(waterway_factory, seed, detect_every):
    scene, expected = waterway_factory(seed), Counter(right=1)
    rng = scene.rng
    for lane, start in enumerate(rng.permutation(6) * 35):
        sign, speed, length = rng.choice([-1, 1]), rng.uniform(1.8, 3.5), rng.uniform(40, 110)
        gaps = {gap + n for gap in rng.integers(0, 500, 5) for n in range(15)}

        def get_center_x(n, start=start, sign=sign, speed=speed):
            return 240 + sign * (speed * (n - start) - 300)

        scene.add_ship(get_center_x, 140 + 12 * lane, length, rng.choice(["cargo", "ferry"]), gaps)
        expected["right" if sign > 0 else "left"] += 1
    # One ship oscillates on the line and then crosses. Another reaches it and reverses.
    scene.add_ship(
        lambda n: min(100 + 2 * n, 240) + 8 * np.sin(n / 9) + 2 * max(n - 300, 0), 262, 70
    )
    scene.add_ship(lambda n: 235 + abs(n - 200), 120, 40)

    tracker, counter, actual = (
        mmship.Tracker(),
        TrafficCounter([UPWARD_LINE], ["ship"], SIZE),
        Counter(),
    )
    for frame_number in range(480):
        image, _, detections = scene.render_frame(frame_number)
        tracks = tracker.update(image, None if frame_number % detect_every else detections)
        crossings = counter.update(Frame(frame_number, frame_number / 25, image), tracks)
        actual.update(crossing.direction for crossing in crossings)
    assert actual == expected
