import dataclasses

import pytest

from mmship import InputError, Tracker
from mmship.tracking.mot.config import TrackerConfig


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("low_score_threshold", 1.5),
        ("max_coast_seconds", -1),
        ("max_coast_seconds", float("nan")),
        ("max_coast_seconds", "3"),
        ("max_track_count", 2.5),
        ("appearance_matching", "no"),
        ("unknown_field", 1),
    ],
)
def test_invalid_field_raises_input_error(name, value):
    with pytest.raises(InputError, match=name):
        TrackerConfig.from_dict({name: value})


def test_every_field_is_documented():
    for field in dataclasses.fields(TrackerConfig):
        assert f"{field.name}:" in TrackerConfig.__doc__


def test_config_limits_coasting(waterway_factory):
    def count_reported_frames(config):
        scene, tracker = waterway_factory(), Tracker(config=config)
        scene.add_ship(lambda n: 100 + n, 200, 60, missed_frames=range(20, 40))
        frames = map(scene.render_frame, range(40))
        return sum(len(tracker.update(image, detections).ids) for image, _, detections in frames)

    assert count_reported_frames(TrackerConfig()) == 40
    assert count_reported_frames(TrackerConfig(max_coast_seconds=0.1)) == 22


def test_mmdetection_config_sets_fields(repository_root):
    from mmdet.registry import MODELS
    from mmengine.config import Config
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    config = Config.fromfile(repository_root / "configs/track/multi-ship.py")
    config.merge_from_dict(
        {"model.tracker.min_score": 0.6, "model.tracker.config.appearance_matching": False}
    )
    tracker = MODELS.build(config.model).tracker
    assert (tracker.min_score, tracker.config) == (0.6, TrackerConfig(appearance_matching=False))
