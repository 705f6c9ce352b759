import csv
import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import mmship
from mmship.apis import track as track_module
from mmship.compat.mmdet_tools import get_mmdet_tool_path
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINT_PATH
from mmship.io.video.file_source import FileSource
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

SIZE = (480, 270)
FRAME_COUNT = 60
LINE = "240,270,240,0"
INJECTION_CLASS_NAME = '=1+1,"<img src=x onerror=alert(1)>"'


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A video with detections and ground truth: ships moving right, moving left and stationary."""
    directory, rng = tmp_path_factory.mktemp("clip"), np.random.default_rng(0)
    background, ships = render_harbor(SIZE, rng), [render_ship("ferry", rng) for _ in range(3)]
    gt_rows, lines = [], []
    with open_video_writer(directory / "video.mp4", 25) as write:
        for frame_number in range(1, FRAME_COUNT + 1):
            image, detections = background.copy(), []
            positions = [(120 + 4 * frame_number, 170), (380 - 4 * frame_number, 240), (420, 130)]
            for track_id, (ship, position) in enumerate(zip(ships, positions, strict=True), 1):
                paste_ship(image, ship, box := ship.get_box(*position, 80))
                gt_rows.append([frame_number, track_id, *box[:2], *(box[2:] - box[:2]), 1])
                class_name = INJECTION_CLASS_NAME if track_id == 1 else "ferry"
                if not 25 < frame_number < 35:
                    detections.append({"class": class_name, "score": 0.9, "box": box.tolist()})
            write(image, frame_number / 25)
            lines.append(
                json.dumps({"source": "video.mp4", "frame": frame_number, "ships": detections})
            )
    np.savetxt(directory / "gt.txt", gt_rows, "%d", ",")
    (directory / "detections.jsonl").write_text("\n".join(lines))
    return directory


def build_arguments(clip, *options):
    return ["track", clip / "video.mp4", "--detections", clip / "detections.jsonl", *options]


def read_csv_rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_track_writes_tracks_ships_and_counts(run_cli, clip):
    options = [
        "--line",
        LINE,
        "--line",
        "330,0,330,200",
        "--truth",
        clip / "gt.txt",
        "--out",
        "out",
    ]
    code, output, _ = run_cli(*build_arguments(clip, *options, "--json"))
    summary = json.loads(output)
    assert (code, summary["frames"], summary["ships"], summary["id_switches"]) == (
        0,
        FRAME_COUNT,
        3,
        0,
    )
    assert summary["hota"] > 90
    assert [(line["left"], line["right"]) for line in summary["lines"]] == [(1, 1), (1, 0)]
    crossings = [
        (row["line"], row["class"], row["direction"]) for row in read_csv_rows("out/crossings.csv")
    ]
    assert crossings[:2] == [("1", f"'{INJECTION_CLASS_NAME}", "right"), ("1", "ferry", "left")]
    for ship in read_csv_rows("out/ships.csv"):
        assert (ship["first_time"], ship["last_time"]) == ("0.000", "2.360")
        assert cv2.imread(f"out/{ship['thumbnail']}").shape[1] > 80
    assert np.loadtxt("out/tracks.txt", delimiter=",").shape == (3 * FRAME_COUNT, 10)
    assert len(list(FileSource("out/video.mp4"))) == FRAME_COUNT
    assert run_cli(*build_arguments(clip, "--out", "out"))[0] == 2


def test_fps_overrides_video_rate(run_cli, clip):
    options = ["--fps", "10", "--start-time", "2026-05-01T23:59:58Z", "--no-draw", "--out", "out"]
    assert run_cli(*build_arguments(clip, *options))[0] == 0
    assert {ship["last_time"] for ship in read_csv_rows("out/ships.csv")} == {
        "2026-05-02T00:00:03.900+00:00"
    }


def test_mask_excludes_stationary_ship(run_cli, clip):
    mask = np.full((135, 240), 255, np.uint8)
    mask[:68] = 0
    cv2.imwrite("mask.png", mask)
    assert (
        run_cli(*build_arguments(clip, "--mask", "mask.png", "--no-draw", "--out", "out"))[0] == 0
    )
    assert [ship["direction"] for ship in read_csv_rows("out/ships.csv")] == ["right", "left"]
    assert not {path.suffix for path in Path("out").rglob("*")} & {".jpg", ".mp4"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--line", "900,0,900,270"], "900,0,900,270: does not pass through"),
        (["--mask", "square.png"], "square.png: is 50x50"),
        (["--mask", "black.png"], "black.png: a mask needs"),
        (["--weights", "bundled"], "either"),
        (["--detect-every", "0"], "detect-every 0"),
    ],
)
def test_invalid_options_create_no_output(run_cli, clip, options, cause):
    cv2.imwrite("square.png", np.eye(50, dtype=np.uint8))
    cv2.imwrite("black.png", np.zeros((27, 48), np.uint8))
    code, _, error = run_cli(*build_arguments(clip, *options))
    assert code == 2 and cause in error and not Path("work_dirs").exists()


def test_overwrite_rejects_input_directory(run_cli, clip):
    clip_copy = shutil.copytree(clip, Path("clip_copy"))
    code, _, error = run_cli(*build_arguments(clip_copy, "--out", clip_copy, "--overwrite"))
    assert code == 2 and "would replace this input" in error


def run_with_file_size_limit(arguments, max_bytes):
    return subprocess.run(
        [sys.executable, "-B", "-m", "mmship", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
        capture_output=True,
        text=True,
    )


def test_unwritable_rows_give_one_error_and_consistent_files(clip):
    mmship.track(clip / "video.mp4", detections=clip / "detections.jsonl")  # Fills the caches.
    arguments = build_arguments(clip, "--line", LINE, "--out", "out", "--no-draw")
    process = run_with_file_size_limit(arguments, 7000)
    assert process.returncode == 1
    assert process.stderr.endswith("mmship: out/tracks.txt: cannot write it: File too large\n")
    assert Path("out/tracks.txt").read_text().endswith(",-1,-1,-1\n")
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["crossings"] == len(read_csv_rows("out/crossings.csv")) > 0


def test_counting_continues_if_video_and_report_are_unwritable(clip):
    mmship.track(clip / "video.mp4", detections=clip / "detections.jsonl")  # Fills the caches.
    process = run_with_file_size_limit(build_arguments(clip, "--line", LINE, "--out", "out"), 12000)
    summary = json.loads(Path("out/summary.json").read_text())
    assert (process.returncode, summary["frames"], summary["crossings"]) == (0, FRAME_COUNT, 2)
    assert "out/video.mp4" in summary["video_error"] and "out/report.html" in process.stderr


def test_report_renders_in_browser(run_cli, clip, open_browser_page):
    shutil.copy(clip / "video.mp4", name := "<b>quay&amp;.mp4")
    assert (
        run_cli("track", name, *build_arguments(clip)[2:], "--line", LINE, "--out", "out")[0] == 0
    )
    with open_browser_page("out/report.html") as page:
        assert page.inner_text("h1") == f"Ships in {name}"
        assert f"1\t{INJECTION_CLASS_NAME}\t0\t1" in page.inner_text("#counts")
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert len(widths) == 3 and min(widths) > 80
        assert page.locator("#scene polyline").count() == 3
        assert page.locator("#timeline i").first.bounding_box()["height"] > 10


def test_mmdet_tool_matches_command_hota(run_python, repository_root, clip):
    def run_tool(*options):
        config, data = (
            repository_root / "configs/track/multi-ship.py",
            "test_dataloader.dataset.data_root",
        )
        size = "model.pipeline.1.max_zoom=1.0"  # As in the bundled model.
        tool = get_mmdet_tool_path("test_tracking.py")
        return run_python(tool, config, *options, "--cfg-options", f"{data}={clip}", size)

    hota = float(
        run_tool("--detector", BUNDLED_CHECKPOINT_PATH).split("track/hota: ")[1].split()[0]
    )
    expected_hota = mmship.track(clip / "video.mp4", truth=clip / "gt.txt", draw=False).summary[
        "hota"
    ]
    assert hota > 30 and hota == pytest.approx(expected_hota, abs=5)
    with pytest.raises(AssertionError, match="the detector has no weights"):
        run_tool()


def test_keyboard_interrupt_completes_files_and_propagates(clip, monkeypatch):
    class InterruptedPipeline(track_module.TrackingPipeline):
        def process_frame(self, frame, detections):
            assert signal.getsignal(signal.SIGINT) is handler
            if frame.number == 51:
                raise KeyboardInterrupt
            return super().process_frame(frame, detections)

    handler = signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(track_module, "TrackingPipeline", InterruptedPipeline)
    with pytest.raises(KeyboardInterrupt):
        mmship.track(clip / "video.mp4", out="out", detections=clip / "detections.jsonl")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["frames"], summary["interrupted"]) == (50, True)
    assert len(read_csv_rows("out/ships.csv")) == summary["ships"] == 3
    assert len(list(FileSource("out/video.mp4"))) == 50
