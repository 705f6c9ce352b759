import cv2
import numpy as np
import pytest

from mmship.analytics.view_monitor import ViewMonitor

SIZE = (384, 216)
NO_BOXES = np.empty((0, 4))


def render_panorama(seed):
    """A textured shore between a blank sky and blank water, twice as wide as the frame."""
    panorama = np.full((216, 768, 3), 150, np.uint8)
    blocks = np.random.default_rng(seed).integers(30, 220, (10, 128, 3), np.uint8)
    panorama[60:120] = cv2.resize(blocks, (768, 60), interpolation=cv2.INTER_NEAREST)
    return panorama


def render_view(x=0, zoom=1.0, gain=1.0, seed=0):
    matrix = cv2.getRotationMatrix2D((192 + x, 108), 0, zoom) - [[0, 0, x], [0, 0, 0]]
    image = (cv2.warpAffine(render_panorama(seed), matrix, SIZE) * gain).astype(np.uint8)
    return cv2.putText(image, "CAMERA 12 2027-01-10", (10, 26), 0, 0.6, (255, 255, 255), 1)


def collect_states(images, interval_seconds=1):
    monitor, states = ViewMonitor(SIZE), []
    for index, image in enumerate(images):
        monitor.update(image, NO_BOXES, index * interval_seconds)
        states.append(monitor.is_moved)
    return states


@pytest.mark.parametrize("change", [{"x": 40}, {"x": 380}, {"zoom": 1.15}, {"seed": 1}])
def test_camera_is_moved_until_its_view_returns(change):
    views = [{}, {}, change, change, {"x": 3, "gain": 0.7}]
    assert collect_states(render_view(**view) for view in views) == [0, 0, 1, 1, 0]


def test_slow_drift_accumulates_across_keyframes():
    states = collect_states((render_view(x) for x in range(0, 24, 2)), interval_seconds=100)
    assert not any(states[:6]) and all(states[8:])


def test_light_blackout_and_large_ship_are_not_camera_motion():
    views = [render_view(gain=gain) for gain in (1, 1, 0.5, 0.2, 0, 1, 1, 1, 1)]
    for index in range(3):
        views[6 + index][40:180, 40 * index : 40 * index + 200] = np.tile(
            render_panorama(2)[60:95, :200], (4, 1, 1)
        )
    assert not any(collect_states(views))


def test_box_that_covers_the_shore_is_not_a_cut():
    monitor, rng = ViewMonitor(SIZE), np.random.default_rng(0)
    for time, boxes in enumerate([NO_BOXES, NO_BOXES, np.array([[0, 50, 384, 130]])]):
        image = render_view()
        image[135:] = cv2.resize(rng.integers(0, 256, (20, 96, 3), np.uint8), (384, 81))
        monitor.update(image, boxes, time)
    assert not monitor.is_moved
