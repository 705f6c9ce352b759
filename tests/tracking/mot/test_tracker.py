from dataclasses import replace

import numpy as np
import pytest

import mmship
from mmship.structures.bbox import compute_iou
from mmship.structures.instances import Detections
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship
from mmship.tracking.mot.camera_motion import CameraMotionEstimator
from mmship.tracking.mot.template_matching import (
    TEMPLATE_SIDE_PIXELS,
    add_context_margin,
    crop_templates,
    match_templates,
)


def run_tracker(scene, frame_count, modify=lambda index, detections: detections, fps=25):
    tracker = mmship.Tracker(fps=fps)
    for index in range(frame_count):
        image, boxes, detections = scene.render_frame(index)
        yield boxes, tracker.update(image, modify(index, detections))


def collect_ids(results):
    return {int(ship) for _, tracks in results for ship in tracks.ids}


def test_template_bridges_missed_detections_during_speed_change(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(
        lambda n: 80 + 3 * min(n, 35) - 2 * max(n - 35, 0), 200, 70, missed_frames=range(30, 70)
    )
    results = list(run_tracker(scene, 80))
    assert collect_ids(results) == {1}
    assert min(compute_iou(boxes[0], tracks.boxes[0]) for boxes, tracks in results) > 0.7


def test_id_survives_full_occlusion(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda n: 120 + n, 190, 30, "ferry")
    scene.add_ship(lambda n: 380 - 1.2 * n, 200, 180)
    results = list(run_tracker(scene, 200))
    assert collect_ids(results) == {1, 2}
    assert len(results[118][1].ids) == 1, "a hidden ship is not reported"
    first, last = (tracks.ids[tracks.boxes[:, 0].argmin()] for _, tracks in results[::199])
    assert first != last


def test_truncated_box_has_correct_width(waterway_factory):
    scene = waterway_factory(jitter=0.01)
    scene.add_ship(lambda n: -195 + 4 * n, 230, 400, missed_frames=range(40, 55))
    results = list(run_tracker(scene, 230))
    assert collect_ids(results) == {1}
    assert min(compute_iou(boxes[0], tracks.boxes[0]) for boxes, tracks in results[8:205]) > 0.8
    assert not len(results[-1][1].ids)


def test_stationary_track_survives_long_detection_gap(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda n: 240, 190, 60, missed_frames=range(100, 400))
    scene.add_ship(lambda n: -300 + 2 * n, 205, 90, "ferry")
    results = list(run_tracker(scene, 420, fps=2))
    assert collect_ids(results) == {1, 2}
    assert results[-1][1].ids.tolist() == [1]


def test_class_changes_do_not_split_track(waterway_factory):
    def vary_labels(index, detections):
        duplicated = detections[[0, 0]] if index % 5 == 4 else detections
        return replace(
            duplicated, labels=np.array([2 if index % 3 else 1, 0])[: len(duplicated.scores)]
        )

    scene = waterway_factory()
    scene.add_ship(lambda n: 100 + n, 200, 60)
    results = list(run_tracker(scene, 40, vary_labels))
    assert collect_ids(results) == {1}
    assert {int(tracks.labels[0]) for _, tracks in results[15:]} == {2}


def test_isolated_false_positives_are_not_confirmed(waterway_factory):
    def add_false_positive(index, detections):
        box = np.array([[0, 150, 20, 160]]) + np.tile([index * 97 % 440, index * 31 % 100], 2)
        return Detections(box, [0], [0.6]) if index % 5 == 1 else detections

    assert not collect_ids(run_tracker(waterway_factory(), 60, add_false_positive))


def test_ids_survive_camera_shake(waterway_factory):
    scene, tracker, rng = waterway_factory(), mmship.Tracker(), np.random.default_rng(1)
    for x in (170, 215, 260, 305):
        scene.add_ship(lambda n, x=x: x, 130, 22, "ferry")
    orders = set()
    for index in range(40):
        image, _, detections = scene.render_frame(index)
        left = rng.integers(0, 30)
        shifted = replace(detections, boxes=detections.boxes - [left, 0, left, 0])
        tracks = tracker.update(image[:, left : left + 420], shifted)
        orders.add(tuple(tracks.ids[tracks.boxes[:, 0].argsort()]))
    assert len(orders) == 1 and len(orders.pop()) == 4


@pytest.mark.parametrize("seed", range(8))
def test_template_and_camera_estimate_translation(waterway_factory, seed):
    scene = waterway_factory(seed)
    scene.add_ship(lambda n: 240, 200, 60)
    image, boxes, _ = scene.render_frame(0)
    shift = scene.rng.integers(-4, 5, 2) * [3, 1]
    shifted, boxes_cxcywh = np.roll(image, shift[::-1], (0, 1)), np.array([[240, 191, 60, 18.0]])
    error = (
        match_templates(shifted, crop_templates(image, boxes_cxcywh), boxes_cxcywh)[0][0] - shift
    )
    assert (
        abs(error) < add_context_margin(boxes_cxcywh)[0, 2:] / TEMPLATE_SIDE_PIXELS / 2
    ).all()  # Half a template's pixel.
    assert (
        abs(match_templates(image, crop_templates(image, boxes_cxcywh), boxes_cxcywh)[0]).max()
        < 0.05
    )
    camera = CameraMotionEstimator()
    camera.step(image, boxes[:0])
    assert (camera.step(shifted, boxes) - boxes)[0] == pytest.approx(np.tile(shift, 2), abs=1)


@pytest.mark.parametrize("size", [(1, 1), (40, 3), (3, 40), (200, 100)])
def test_random_detections_give_valid_tracks(size):
    rng, tracker, time = np.random.default_rng(0), mmship.Tracker(), 0
    for _ in range(60):
        boxes = np.sort(rng.uniform(-0.3, 1.3, (rng.integers(8), 2, 2)) * size, 1).reshape(-1, 4)
        boxes[rng.random(len(boxes)) < 0.1] = np.nan
        detections = Detections(boxes, rng.integers(3, size=len(boxes)), rng.random(len(boxes)))
        time += rng.choice([0, -1, 1e-6, 0.04, 0.04, 5000])
        tracks = tracker.update(
            rng.integers(256, size=size[::-1], dtype=np.uint8), detections, time
        )
        assert len(set(tracks.ids)) == len(tracks.ids)
        assert ((tracks.boxes >= -1) & (tracks.boxes <= np.add(size * 2, 1))).all()


def test_duplicate_detections_start_no_track(waterway_factory):
    scene, tracker, ids = waterway_factory(0), mmship.Tracker(), set()
    scene.add_ship(lambda n: 100 + 2 * n, 200, 60)
    for index in range(40):
        image, (box,), _ = scene.render_frame(index)
        boxes = box + np.array([[0, 0, 0, 0], [20, 0, 20, 0], [0, 0, -40, 0]])
        detections = Detections(boxes, np.zeros(3, int), np.array([0.8, 0.6, 0.3]))
        ids |= set(tracker.update(image, detections).ids)
    assert len(ids) == 1


@pytest.mark.parametrize("appearance_matching", [True, False])
def test_sparse_model_separates_hidden_ships_of_equal_colors(appearance_matching):
    """A ship and its mirror image change order while hidden. Only their structure differs."""
    rng = np.random.default_rng(0)
    background, ship = render_harbor((480, 270), rng), render_ship("cargo", rng)
    ships = [ship, replace(ship, sprite=ship.sprite[:, ::-1].copy())]
    config = mmship.TrackerConfig(appearance_matching=appearance_matching)
    tracker = mmship.Tracker(fps=4, config=config)
    for time in [*np.arange(0, 2, 0.25), 14, 14.25, 14.5]:
        starts = (50, 130) if time < 2 else (130, 50)
        boxes = np.array([ship.get_box(start + 20 * time, 200, 70) for start in starts])
        image = background.copy()
        for sprite, box in zip(ships, boxes, strict=True):
            paste_ship(image, sprite, box)
        tracks = tracker.update(image, Detections(boxes, np.zeros(2, int), np.full(2, 0.9)), time)
    ids = tracks.ids[compute_iou(boxes[:, None], tracks.boxes).argmax(axis=1)].tolist()
    assert ids == ([1, 2] if appearance_matching else [2, 1])
