from dataclasses import FrozenInstanceError
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

import mmship
from mmship.analytics.events import CrossingEvent, RunContext, TrackEndedEvent
from mmship.analytics.line_crossing import CountingLine
from mmship.io.video.base import Frame
from mmship.pipeline.tracking_pipeline import TrackingPipeline
from mmship.visualization.tracks import draw_tracks

START_TIME = datetime(2027, 1, 6, 6, 30, tzinfo=timezone(timedelta(hours=1)))


@pytest.fixture
def results(waterway_factory):
    """The results for one ship that crosses the line after 0.8 s."""
    scene = waterway_factory()
    scene.add_ship(lambda index: 160 + 4 * index, 200, 70)
    context = RunContext("north", lambda time: START_TIME + timedelta(seconds=time), "run-1")
    lines = [CountingLine(240, 270, 240, 0)]
    pipeline = TrackingPipeline(
        mmship.Tracker(), ["ship"], (480, 270), lines=lines, context=context
    )
    results = []
    for index in range(50):
        image, _, detections = scene.render_frame(index)
        results.append(pipeline.process_frame(Frame(index + 1, index / 25, image), detections))
    return [*results, pipeline.finish()]


def test_events_identify_camera_run_track_and_time(results):
    crossing, ended = (event for result in results for event in result.events)
    assert (type(crossing), type(ended)) == (CrossingEvent, TrackEndedEvent)
    for event in (crossing, ended):
        assert (event.camera_id, event.run_id, event.track_id) == ("north", "run-1", 1)
        assert event.timestamp == START_TIME + timedelta(seconds=event.time)
        assert event.timestamp.tzinfo is UTC
    assert crossing.time == pytest.approx(0.8, abs=0.1) and crossing.direction == "right"
    assert not any(Path().iterdir())
    with pytest.raises(FrozenInstanceError):
        ended.track.crossing_count = 2


def test_later_frames_and_drawing_do_not_modify_a_result(results):
    result = results[5]
    assert result.traffic.get_line_totals(1) == {"left": 0, "right": 0}
    assert results[-1].traffic.get_line_totals(1) == {"left": 0, "right": 1}
    assert result.traffic.active_tracks[1].last_frame == 6
    original = result.frame.image.copy()
    assert (draw_tracks(result.frame.image, result.tracks, result.traffic) != original).any()
    np.testing.assert_array_equal(result.frame.image, original)
