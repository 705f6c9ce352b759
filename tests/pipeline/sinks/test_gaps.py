from contextlib import closing

from mmship.io.video.base import StreamGap, VideoSource
from mmship.pipeline.sinks.clock import OutputClock
from mmship.pipeline.sinks.gaps import GapLog, GapMerger


def test_outage_moved_camera_and_dropped_frames_never_overlap(tmp_path):
    source = VideoSource("camera", 25)
    source.live, clock = True, OutputClock(source)
    with closing(GapLog(tmp_path, clock)) as log:
        merger = GapMerger(log, clock)
        merger.advance_time(2, is_camera_moved=True, update_row=False)
        merger.add_source_gap(StreamGap(4, 9, "frozen image", is_open=True))
        merger.advance_time(10, is_camera_moved=True, update_row=True)
        merger.add_source_gap(StreamGap(4, 30, "frozen image"))
        merger.advance_time(30, is_camera_moved=True, update_row=False)
        for time, source.dropped_frame_count in ((31, 0), (51, 0), (71, 499), (72, 520)):
            merger.advance_time(time, is_camera_moved=False, update_row=False)
    assert (tmp_path / "gaps.csv").read_text().splitlines()[1:] == [
        "2.000,4.000,2.0,camera moved",
        "4.000,30.000,26.0,frozen image",
        "30.000,31.000,1.0,camera moved",
        "51.000,71.000,20.0,frames dropped",
    ]
    with closing(GapLog(tmp_path, clock, append=True)) as reopened_log:
        assert reopened_log.get_totals() == log.get_totals() == {"gaps": 4, "gap_seconds": 49}
