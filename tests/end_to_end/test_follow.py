import csv
import json
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import mmship
from mmship.compat.mmdet_tools import get_mmdet_tool_path
from mmship.io.image import write_image
from mmship.io.video.file_source import FileSource
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

VIDEO_PATH = Path("data/clips/ferry/video.mp4")
GT_PATH = Path("data/clips/ferry/groundtruth_rect.txt")


@pytest.fixture(autouse=True)
def ferry_clip(temporary_working_directory):
    rng = np.random.default_rng(0)
    background, ship = render_harbor((320, 180), rng), render_ship("ferry", rng)
    VIDEO_PATH.parent.mkdir(parents=True)
    with open_video_writer(VIDEO_PATH, 10) as write:
        for index in range(40):
            image = background.copy()
            paste_ship(image, ship, ship.get_box(60 + 4 * index, 140, 60))
            write(image, index / 10)
    GT_PATH.write_text("".join(f"{30 + 4 * index},116,60,24\n" for index in range(40)))


def test_follow_writes_all_output_files(run_cli):
    code, output, _ = run_cli(
        "follow", VIDEO_PATH, "--box", "30,116,60,24", "--truth", GT_PATH, "--out", "a"
    )
    summary = json.loads(Path("a/summary.json").read_text())
    assert (code, output.splitlines()[-1]) == (0, "Output: a")
    assert (summary["frames"], summary["cut_short"], summary["precision"]) == (40, False, 100)
    assert summary["success_auc"] > 85
    boxes = Path("a/boxes.txt").read_text().splitlines()
    assert (len(boxes), boxes[0]) == (40, "30,116,60,24")
    last_row = list(csv.DictReader(Path("a/follow.csv").read_text().splitlines()))[-1]
    assert (last_row["frame"], float(last_row["time"]), last_row["state"]) == ("40", 3.9, "tracked")
    assert len(list(FileSource("a/video.mp4"))) == 40
    assert {path.name for path in Path("a").glob("*.png")} == {"distance.png", "quality.png"}


def test_truncated_video_keeps_written_rows(run_cli, truncate_video):
    truncate_video(VIDEO_PATH, VIDEO_PATH, 1500)
    code, output, error = run_cli(
        "follow", VIDEO_PATH, "--truth", GT_PATH, "--out", "a", "--no-draw", "--json"
    )
    summary = json.loads(output)
    assert code == 2 and summary["cut_short"] and "truncated" in error
    assert 10 < len(Path("a/boxes.txt").read_text().splitlines()) == summary["frames"] < 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([VIDEO_PATH, "--box", "400,9,9,9"], "box 400,9,9,9: lies outside the 320x180 frame"),
        ([VIDEO_PATH, "--box", "9,9,0,9"], "box 9,9,0,9: is empty"),
        ([VIDEO_PATH], "give the ship's box"),
        ([GT_PATH, "--box", "9,9,9,9"], "groundtruth_rect.txt: not a"),
        (
            [VIDEO_PATH, "--truth", GT_PATH, "--out", VIDEO_PATH.parent, "--overwrite"],
            "would replace this input",
        ),
    ],
)
def test_invalid_input_gives_one_error(run_cli, arguments, message):
    code, output, error = run_cli("follow", *arguments)
    assert (code, output, error.count("\n")) == (2, "", 1) and message in error
    assert not Path("work_dirs").exists() and VIDEO_PATH.exists()


def test_unreadable_frame_keeps_boxes_aligned_and_fps_sets_times(run_cli):
    Path("frames").mkdir()
    for frame in islice(FileSource(str(VIDEO_PATH)), 8):
        write_image(Path(f"frames/{frame.number}.png"), frame.image)
    Path("frames/3.png").write_bytes(b"")
    options = ["--truth", GT_PATH, "--fps", "0.5", "--no-draw", "--out", "a", "--json"]
    code, output, error = run_cli("follow", "frames", *options)
    boxes, summary = Path("a/boxes.txt").read_text().splitlines(), json.loads(output)
    assert code == 2 and "3.png" in error and len(boxes) == 8 and boxes[2] == boxes[1]
    assert (summary["frames"], summary["scored_frames"]) == (7, 8) and summary["centre_error"] < 2
    assert Path("a/follow.csv").read_text().splitlines()[-1].startswith("8,14.000,")


def test_box_accepts_negative_x(run_cli):
    assert run_cli("follow", VIDEO_PATH, "--box", "-10,116,100,24", "--no-draw")[0] == 0


def test_follow_does_not_import_torch(run_python):
    call = f"mmship.follow({str(VIDEO_PATH)!r}, (30, 116, 60, 24))"
    script = f"import sys, mmship; {call}; print(*sys.modules)"
    assert not {"torch", "mmdet", "mmengine"} & set(run_python("-c", script).split())


@pytest.mark.parametrize("tool", [["test_tracking.py"], ["test.py", "none"]])
def test_mmdet_tools_match_command_auc(run_python, repository_root, tool):
    expected_auc = mmship.follow(VIDEO_PATH, truth=GT_PATH, draw=False).summary["success_auc"]
    log = run_python(
        get_mmdet_tool_path(tool[0]), repository_root / "configs/follow/stms.py", *tool[1:]
    )
    assert float(re.search(r"follow/success_auc: ([\d.]+)", log)[1]) == pytest.approx(
        expected_auc, abs=0.01
    )
