import cv2
import numpy as np
import pytest

import mmship
from mmship.analytics.events import CrossingEvent
from mmship.analytics.line_crossing import CountingLine
from mmship.io.video.base import Frame
from mmship.pipeline.motion_detector import MotionDetector
from mmship.pipeline.tracking_pipeline import TrackingPipeline
from mmship.structures.bbox import compute_iou

SIZE = (480, 270)
FPS = 25


def run_scene(render_frame, frame_count, fps=FPS):
    """Return the key frame indices, the results, and the ground-truth boxes of each frame."""
    lines = [CountingLine(240, 270, 240, 0)]
    pipeline = TrackingPipeline(
        mmship.Tracker(fps=fps), ["ship"], SIZE, lines=lines, detect_every=None
    )
    key_indices, results, gt_boxes = [], [], []
    for index in range(frame_count):
        image, boxes, detections = render_frame(index)
        frame = Frame(index + 1, index / fps, image)
        if is_key_frame := pipeline.needs_detections(frame):
            key_indices.append(index)
        results.append(pipeline.process_frame(frame, detections if is_key_frame else None))
        gt_boxes.append(boxes)
    return key_indices, results, gt_boxes


def list_crossings(results):
    events = (event for result in results for event in result.events)
    return [event for event in events if isinstance(event, CrossingEvent)]


def test_slow_ship_needs_few_key_frames_and_has_a_box_in_every_frame(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda index: 140 + index, 200, 80)
    key_indices, results, gt_boxes = run_scene(scene.render_frame, 200)
    assert len(key_indices) <= 20
    for result, boxes in zip(results, gt_boxes, strict=True):
        assert result.tracks.ids.tolist() == [1]
        assert compute_iou(result.tracks.boxes, boxes)[0] > 0.6
    (crossing,) = list_crossings(results)
    assert crossing.direction == "right" and abs(crossing.frame_number - 101) <= 5


@pytest.mark.parametrize("speed", [3, 8])
def test_fast_ship_is_detected_on_entry_and_counted(waterway_factory, speed):
    scene = waterway_factory()
    scene.add_ship(lambda index: speed * (index - 45) - 20, 200, 40)
    key_indices, results, gt_boxes = run_scene(scene.render_frame, 45 + 400 // speed)
    entry_index = next(index for index, boxes in enumerate(gt_boxes) if len(boxes))
    first_index = next(index for index, result in enumerate(results) if len(result.tracks.ids))
    assert first_index - entry_index <= 6
    displacements = speed * np.diff([index for index in key_indices if index > first_index + 10])
    assert displacements.max() <= 0.75 * 40
    assert [(event.track_id, event.direction) for event in list_crossings(results)] == [
        (1, "right")
    ]


@pytest.mark.parametrize("has_background", [True, False])
def test_camera_motion_makes_every_frame_a_key_frame(waterway_factory, has_background):
    scene = waterway_factory()
    scene.add_ship(lambda _: 120, 200, 60)
    if not has_background:
        scene.background[:] = 120

    def render_frame(index):
        image, boxes, detections = scene.render_frame(index)
        shift = 12 * np.sin(max(index - 60, 0) / 4) * np.array([1, 0.7])
        matrix = np.column_stack([np.eye(2), shift])
        image = cv2.warpAffine(image, matrix, SIZE, borderMode=cv2.BORDER_REPLICATE)
        detections.boxes[:] += np.tile(shift, 2)
        return image, boxes, detections

    key_indices, results, _ = run_scene(render_frame, 130)
    assert sum(20 < index <= 60 for index in key_indices) <= 4
    assert set(range(85, 130)) <= set(key_indices)
    assert results[-1].tracks.ids.tolist() == [1]


def test_missed_detection_is_retried_soon(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda _: 120, 200, 80, missed_frames=range(60, 200))
    key_indices = [index for index in run_scene(scene.render_frame, 95)[0] if index >= 60]
    assert key_indices[1] - key_indices[0] <= 3


def test_detection_rate_stays_high_after_a_fast_ship(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda index: 8 * index + 30, 200, 40)
    key_indices, _, gt_boxes = run_scene(scene.render_frame, 110)
    assert not len(gt_boxes[70]) and set(range(70, 110)) <= set(key_indices)


def test_time_lapse_makes_every_frame_a_key_frame(waterway_factory):
    scene = waterway_factory()
    scene.add_ship(lambda index: 100 + 10 * index, 200, 80)
    assert run_scene(scene.render_frame, 12, fps=0.5)[0] == list(range(12))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(100, 100, True), (300, 100, False), (100, 230, False), (100, 10, False)],
    ids=["new", "tracked", "waves", "masked"],
)
def test_motion_detector_ignores_tracks_recurring_motion_and_masked_regions(x, y, expected):
    rng = np.random.default_rng(0)

    def render_image():
        image = np.full((270, 480, 3), 90, np.uint8)
        image[200:] += rng.integers(0, 80, (70, 480, 1), np.uint8)
        return image

    include_mask = np.ones((270, 480), bool)
    include_mask[:40] = False
    detector = MotionDetector(SIZE, include_mask)
    for index in range(2):
        frame = Frame(index + 1, index, render_image())
        detector.set_reference(frame, np.array([[290.0, 90, 340, 120]]))
    image = render_image()
    image[y : y + 4, x : x + 6] = 150
    assert detector.has_new_motion(Frame(3, 1.1, image)) == expected
