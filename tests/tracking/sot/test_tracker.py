from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

from mmship import Follower, InputError
from mmship.evaluation.functional.sot import compute_center_errors, evaluate_sot
from mmship.tracking.sot.particle_search import ParticleSearch
from mmship.tracking.sot.stms import PAPER_SETTINGS, SparseTracker
from mmship.tracking.sot.tracker import TRACKER_FACTORIES
from mmship.utils.constants import TRACKER_NAMES

REDUCED_PAPER_TRACKER = partial(
    SparseTracker, settings=replace(PAPER_SETTINGS, search=partial(ParticleSearch, count=100))
)


def run_follower(tracker, frames, box, seed=0):
    follower = Follower(tracker, seed)
    results = [follower.init(frames[0], box), *map(follower.track, frames[1:])]
    assert all(0 <= result.quality <= 1 for result in results)
    return np.array([s.box for s in results]), np.array([s.state.value for s in results])


@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("case", ["wake", "different", "similar", "distant"])
def test_stms_tracks_the_four_paper_cases(clip_factory, case, seed):
    clip = clip_factory(case, seed)
    boxes, states = run_follower("stms", clip.frames, clip.ground_truth[0])
    assert evaluate_sot(boxes, clip.ground_truth).success_auc > 80
    assert compute_center_errors(boxes, clip.ground_truth)[-20:].max() < 4
    assert (states[clip.visible_fraction == 1] == "tracked").mean() > 0.95
    if case == "different":
        assert (states[clip.visible_fraction == 0] == "occluded").mean() > 0.8


@pytest.mark.parametrize("case", ["wake", "distant"])
def test_paper_variant_tracks_unoccluded_ship(clip_factory, case):
    clip = clip_factory(case)
    boxes, _ = run_follower(REDUCED_PAPER_TRACKER, clip.frames[:60], clip.ground_truth[0])
    assert compute_center_errors(boxes, clip.ground_truth[:60]).mean() < 4


@pytest.mark.parametrize("case", ["different", "similar"])
def test_paper_variant_detects_occlusion(clip_factory, case):
    clip = clip_factory(case)
    boxes, states = run_follower(REDUCED_PAPER_TRACKER, clip.frames[30:76], clip.ground_truth[30])
    assert compute_center_errors(boxes, clip.ground_truth[30:76])[:25].mean() < 4
    assert states[1] == "tracked" and (states[-10:] != "tracked").mean() > 0.5


@pytest.mark.parametrize("tracker", ["kalman", "meanshift"])
def test_baselines_track_unoccluded_ship(clip_factory, tracker):
    clip = clip_factory("similar")
    boxes, _ = run_follower(tracker, clip.frames[:40], clip.ground_truth[0])
    assert compute_center_errors(boxes, clip.ground_truth[:40]).max() < 8


def test_lost_ship_is_reacquired_at_new_position(clip_factory):
    clip = clip_factory("vanishes", 2)
    boxes, states = run_follower("stms", clip.frames, clip.ground_truth[0])
    invisible_states = states[clip.visible_fraction == 0]
    assert "tracked" not in invisible_states and invisible_states[-1] == "lost"
    assert states[-1] == "tracked" and compute_center_errors(boxes, clip.ground_truth)[-1] < 3


def test_ship_outside_frame_stays_lost(clip_factory):
    clip = clip_factory("leaves", 2)
    _, states = run_follower("stms", clip.frames, clip.ground_truth[0])
    assert set(states[:25]) == {"tracked"} and set(states[clip.visible_fraction == 0]) == {"lost"}


def test_cli_tracker_names_match_factories():
    assert tuple(TRACKER_FACTORIES) == TRACKER_NAMES


@pytest.mark.parametrize(
    "box", [(20, 100, 500, 10), (300, 90, 6, 4), (-30, -9, 80, 50), (590, 190, 60, 30)]
)
def test_extreme_boxes_track_panning_grayscale_image(box):
    rng = np.random.default_rng(0)  # Multi-scale texture.
    layers = [rng.uniform(0, 85, (201 // scale, 621 // scale)) for scale in (3, 12, 40)]
    scene = sum(cv2.resize(layer, (621, 201)) for layer in layers).astype(np.uint8)
    shift = -1 if box[0] > 500 else 1
    boxes, _ = run_follower("stms", [np.roll(scene, shift * t, axis=1) for t in range(12)], box)
    np.testing.assert_allclose(
        boxes[-1, :2] + boxes[-1, 2:] / 2,
        np.add(box[:2], np.divide(box[2:], 2)) + np.array([11 * shift, 0]),
        atol=2,
    )
    np.testing.assert_allclose(boxes[-1, 2:], box[2:], rtol=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tracker", ["stms", REDUCED_PAPER_TRACKER, "kalman", "meanshift"])
def test_random_inputs_give_finite_boxes(tracker):
    rng = np.random.default_rng(0)
    for _ in range(25):
        height, width = rng.integers(3, 200, 2)
        frames = [
            rng.integers(0, upper_bound, (height, width, 3), np.uint8)
            for upper_bound in rng.choice([1, 256], 4)
        ]
        box = [*rng.uniform(0, (width, height)), *np.exp(rng.uniform(-1, 7, 2))]
        boxes, _ = run_follower(tracker, frames, box)
        assert np.isfinite(boxes).all() and (boxes[:, 2:] > 0).all()


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((5, 5, 0, 9), "empty"),
        ((64, 5, 9, 9), "outside the 64x48"),
        ((5, 5, np.nan, 9), "four numbers"),
    ],
)
def test_invalid_box_raises_input_error(box, cause):
    with pytest.raises(InputError, match=cause):
        Follower().init(np.zeros((48, 64), np.uint8), box)


@pytest.mark.parametrize("tracker", ["stms", REDUCED_PAPER_TRACKER])
def test_seeded_followers_are_deterministic_and_independent(clip_factory, tracker):
    clip = clip_factory("vanishes", 2)
    frames, box = clip.frames[40:56], clip.ground_truth[40]
    follower, other = Follower(tracker, 5), Follower(tracker, 5)
    boxes = [follower.init(frames[0], box).box]
    other.init(frames[0], (10, 60, 90, 60))
    for frame in frames[1:]:
        other.track(frame)
        boxes.append(follower.track(frame).box)
    np.testing.assert_array_equal(boxes, run_follower(tracker, frames, box, seed=5)[0])
