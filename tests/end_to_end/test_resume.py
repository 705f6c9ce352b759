"""`track --resume` and the record of outages, on recordings and on a camera on loopback."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest

import mmship
from mmship.apis import track as track_module
from mmship.io.row_writer import RowWriter
from mmship.io.video.writer import open_video_writer
from mmship.structures.instances import Detections

SIZE = (160, 96)
FPS = 10
FRAME_COUNT = 36
LINES = [(80, 96, 80, 0)]
ROW_FILES = ("tracks.txt", "ships.csv", "crossings.csv", "gaps.csv")
START_TIME = "2026-05-01T06:30:00+02:00"


def get_boxes(index):
    """One ship crosses to the right, and then another to the left."""
    return [[20 + 3 * index, 20, 44 + 3 * index, 36], [132 - 3 * index, 60, 156 - 3 * index, 76]]


def render_frame(index, seed=0):
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(20, 120, (24, 40, 3), np.uint8), SIZE)
    for x1, y1, x2, y2 in get_boxes(index):
        image[y1:y2, x1:x2] = cv2.resize(rng.integers(170, 256, (4, 6, 3), np.uint8), (24, 16))
    return image


class ThresholdDetector:
    """Detects the bright rectangles of `render_frame`."""

    classes = ("=ship",)

    def __init__(self, *_, **__):
        pass

    def __call__(self, image):
        stats = cv2.connectedComponentsWithStats(np.uint8(image.mean(axis=2) > 150))[2][1:]
        x, y, width, height = stats[stats[:, 4] > 50, :4].T.astype(float)
        boxes = np.stack([x, y, x + width, y + height], axis=1)
        return Detections(boxes, np.zeros(len(boxes), int), np.full(len(boxes), 0.9))


@pytest.fixture(autouse=True)
def threshold_detector(monkeypatch):
    monkeypatch.setattr(track_module, "Detector", ThresholdDetector)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("recording") / "video.mp4" for _ in range(2)]
    for seed, path in enumerate(paths):
        with open_video_writer(path, FPS) as write_frame:
            for index in range(FRAME_COUNT):
                write_frame(render_frame(index, seed), index / FPS)
    return paths


class CameraHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.server.is_online.is_set():
            self.send_error(503)
            return
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            for index in count():
                if not self.server.is_online.is_set():
                    return
                image = render_frame(FRAME_COUNT - abs(index % (2 * FRAME_COUNT) - FRAME_COUNT))
                data = cv2.imencode(".jpg", image)[1].tobytes()
                header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(header % len(data) + data + b"\r\n")
                time.sleep(1 / FPS)

    def log_message(self, *_):
        pass


@pytest.fixture
def camera():
    with ThreadingHTTPServer(("127.0.0.1", 0), CameraHandler) as server:
        server.url, server.is_online = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.is_online.clear()
        server.shutdown()


def run_track(source, out="out", **options):
    return mmship.track(source, out=out, **{"lines": LINES, "video": False, **options}).summary


def read_csv_rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def read_summary(directory="out"):
    path = Path(directory, "summary.json")
    return json.loads(path.read_text()) if path.exists() else {}


def read_row_files(directory):
    return {name: Path(directory, name).read_text() for name in ROW_FILES}


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check_consistency(directory="out"):
    summary = read_summary(directory)
    crossings, ships, gaps = (
        read_csv_rows(f"{directory}/{name}.csv") for name in ("crossings", "ships", "gaps")
    )
    directions = Counter(row["direction"] for row in crossings)
    assert summary["crossings"] == len(crossings)
    assert all(summary["lines"][0][side] == directions[side] for side in ("left", "right"))
    assert summary["ships"] == len(ships) == len({ship["id"] for ship in ships})
    assert summary["classes"] == {"=ship": len(ships)}
    crossing_counts = Counter({ship["id"]: int(ship["crossings"]) for ship in ships})
    assert crossing_counts == Counter(row["id"] for row in crossings)
    assert summary["gaps"] == len(gaps)
    assert summary["gap_seconds"] == pytest.approx(sum(float(gap["seconds"]) for gap in gaps))
    assert all(earlier["end"] <= later["start"] for earlier, later in pairwise(gaps))
    keys = np.loadtxt(f"{directory}/tracks.txt", int, delimiter=",", usecols=(0, 1))
    assert len(np.unique(keys, axis=0)) == len(keys) and (np.diff(keys[:, 0]) >= 0).all()


@pytest.fixture(scope="module")
def killed_directories(recordings, tmp_path_factory):
    """What a kill leaves before and during each write of a CSV row, and last the finished run."""
    root, copies = tmp_path_factory.mktemp("killed"), []
    write_bytes = RowWriter._write_bytes

    def copy_and_write(writer, data):
        if writer._path.suffix == ".csv" or data.startswith(b"12,"):
            copies.append(copy := shutil.copytree(root / "out", root / str(len(copies))))
            with (copy / writer._path.name).open("ab") as file:
                file.write(data[: len(data) * 2 // 3])
        write_bytes(writer, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(track_module, "Detector", ThresholdDetector)
        patch.setattr(RowWriter, "_write_bytes", copy_and_write)
        assert run_track(recordings[0], root / "out")["crossings"] == 2
    return [*copies, root / "out"]


def test_resumed_recording_matches_uninterrupted_run(recordings, killed_directories):
    assert len(killed_directories) >= 8
    for directory in killed_directories:
        copy = shutil.copytree(directory, Path(directory.name))
        summary = run_track(recordings[0], copy, resume=True)
        assert read_row_files(copy) == read_row_files(killed_directories[-1])
        assert summary["frames"] == FRAME_COUNT and not (copy / ".replay").exists()
        check_consistency(copy)


def test_new_recording_continues_killed_run(recordings, killed_directories):
    crossing_counts = set()
    for directory in killed_directories[3:]:
        copy = shutil.copytree(directory, Path(directory.name))
        old_rows = read_row_files(copy)
        summary = run_track(recordings[1], copy, resume=True)
        for name, text in read_row_files(copy).items():
            assert text.startswith(old_rows[name].rpartition("\n")[0])
        assert summary["ships"] == 4
        crossing_counts.add(summary["crossings"])
        check_consistency(copy)
    assert crossing_counts == {2, 3, 4}


def test_renamed_recording_is_not_counted_twice(recordings):
    for path in recordings:
        run_track(path, resume=True, video=True)
    rows = read_row_files("out")
    summary = run_track(shutil.copy(recordings[0], "renamed.mp4"), resume=True)
    assert (summary["crossings"], summary["frames"]) == (4, 2 * FRAME_COUNT)
    assert read_row_files("out") == rows
    assert sorted(path.name for path in Path("out").glob("*.mp4")) == [
        "video-part2.mp4",
        "video.mp4",
    ]
    assert run_track(recordings[::-1], resume=True) == summary
    Path("frames").mkdir()
    cv2.imwrite("frames/1.png", render_frame(0))
    with pytest.raises(mmship.InputError, match="has results for a part of"):
        run_track(["frames", recordings[1]], resume=True)


def test_incomplete_replay_changes_nothing(recordings):
    run_track(recordings[0], duration=3, video=True)
    files = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    with pytest.raises(mmship.InputError, match="is unchanged"):
        run_track(recordings[0], duration=1, resume=True, video=True)
    assert {path: path.read_bytes() for path in Path("out").rglob("*.*")} == files
    assert run_track(recordings, resume=True, video=True)["frames"] == 2 * FRAME_COUNT
    assert Path("out/video.mp4").stat().st_size > len(files[Path("out/video.mp4")])
    check_consistency()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "add --resume to continue"),
        (["--resume"], "was counted with --line 80,96,80,0;"),
        (["--resume", "--line", "80,0,80,96"], "was counted with --line 80,96,80,0;"),
        (["--resume", "--line", "80,96,80,0", "--start-time", START_TIME], "times in seconds"),
        (["--resume", "--overwrite"], "either --resume or --overwrite"),
    ],
)
def test_incompatible_run_is_rejected(run_cli, recordings, killed_directories, options, cause):
    rows = read_row_files(shutil.copytree(killed_directories[-2], "out"))
    code, _, error = run_cli("track", recordings[0], "--out", "out", *options)
    assert code == 2 and cause in error and read_row_files("out") == rows


def test_start_times_give_timestamps_and_gaps(run_cli, recordings, open_browser_page):
    code, output, _ = run_cli(
        *("track", recordings[0], "--start-time", START_TIME),
        *(recordings[1], "--start-time", "2026-05-01T06:31:00+02:00"),
        *("--line", "80,96,80,0", "--out", "out", "--no-draw"),
    )
    assert code == 0 and "Not observed: 56.4 s in 1 gap" in output
    with pytest.raises(mmship.InputError, match=r"until 2026-05-01T06:31:03\.500\+02"):
        run_track(recordings[0], resume=True, start_time="2026-05-01T06:30:30+02:00")
    run_track(recordings[0], resume=True, start_time="2026-05-01T06:32:00+02:00")
    times = [row["time"] for row in read_csv_rows("out/crossings.csv")]
    assert {text[14:16] + text[-6:] for text in times} == {"30+02:00", "31+02:00", "32+02:00"}
    check_consistency()
    with open_browser_page("out/report.html") as page:
        assert page.inner_text("#gaps").count("between recordings") == 2
        widths = page.eval_on_selector_all("#timeline u", "all => all.map(u => u.offsetWidth)")
        assert sum(widths) > 0.75 * page.locator("#timeline").bounding_box()["width"]


def test_moved_camera_is_recorded_as_gap(caplog):
    shore = np.random.default_rng(0).integers(0, 140, (30, 60, 3), np.uint8)
    shore = cv2.resize(shore, (480, 240), interpolation=cv2.INTER_NEAREST)
    with open_video_writer(Path("pan.mp4"), 1) as write_frame:
        for second in range(12):
            write_frame(
                shore[:, 60:460].copy() if 4 <= second < 8 else shore[:, :400].copy(), second
            )
    assert run_track("pan.mp4", duration=6)["camera_moves"] == 1
    summary = run_track("pan.mp4", resume=True)
    (gap,) = read_csv_rows("out/gaps.csv")
    assert gap == {"start": "4.000", "end": "8.000", "seconds": "4.0", "cause": "camera moved"}
    assert (summary["camera_moves"], summary["paused_seconds"]) == (1, 4)
    assert "The camera moved at 4.000" in caplog.text
    assert Path("out/report.html").read_text().count("(100% not observed)") == 4


def test_outage_is_recorded_while_it_lasts(camera):
    def read_last_gap():
        return read_csv_rows("out/gaps.csv")[-1]

    stop = threading.Event()
    thread = threading.Thread(target=run_track, args=(camera.url,), kwargs={"stop": stop})
    thread.start()
    try:
        wait_until(lambda: read_summary().get("gap_seconds", 0) >= 1)
        assert (read_summary()["status"], read_summary()["frames"]) == ("offline", 0)
        assert float(read_last_gap()["seconds"]) >= 1 and "5XX" in read_last_gap()["cause"]
        assert "Not counting since" in Path("out/report.html").read_text()
        camera.is_online.set()
        wait_until(lambda: read_summary()["frames"] and read_summary()["ships"])
        assert "Not counting since" not in Path("out/report.html").read_text()
        camera.is_online.clear()
        wait_until(lambda: read_summary()["gaps"] == 2)
    finally:
        stop.set()
        thread.join()
    assert read_last_gap()["end"] == read_summary()["last_time"]
    assert read_summary()["status"] == "closed"
    check_consistency()


def test_live_run_resumes_after_sigkill(camera):
    camera.is_online.set()
    script = (
        "import runpy, sys; module = runpy.run_path(sys.argv[1]); "
        "module['track_module'].Detector = module['ThresholdDetector']; "
        "module['run_track'](sys.argv[2], resume=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script, __file__, camera.url]) as process:
        try:
            wait_until(lambda: read_summary().get("crossings") or process.poll() is not None)
        finally:
            process.kill()
    kill_time, old_rows = time.time(), read_row_files("out")
    assert process.returncode == -signal.SIGKILL
    old_ship_count = read_summary()["ships"]
    assert len(read_csv_rows("out/ships.csv")) < old_ship_count
    summary = run_track(camera.url, resume=True, duration=1)
    assert all(text.startswith(old_rows[name]) for name, text in read_row_files("out").items())
    ships, gap = read_csv_rows("out/ships.csv"), read_csv_rows("out/gaps.csv")[0]
    assert len(ships) >= old_ship_count and summary["crossings"] >= 1
    assert Path("out", ships[0]["thumbnail"]).is_file()
    assert gap["cause"] == "not running" and ships[0]["last_time"] <= gap["start"]
    assert datetime.fromisoformat(gap["start"]).timestamp() < kill_time
    assert datetime.fromisoformat(gap["end"]).timestamp() > kill_time
    check_consistency()


def test_directory_without_state_file_resumes(camera):
    """The files are those of mmship 0.3, killed with ship 2 in view."""
    camera.is_online.set()
    summary = {"source": "camera", "frames": 11, "started": START_TIME, "ships": 2}
    files = {
        "summary.json": json.dumps(summary | {"lines": [{"line": LINES[0]}]}),
        "report.html": "<p>From 2026-05-01 06:30:00 to 2026-05-01 06:30:05 (UTC+0200), 11 frames.",
        "tracks.txt": "".join(f"{key},9,9,9,9,1,-1,-1,-1\n" for key in ("1,1", "3,2", "13,2"))
        + "14,",
        "crossings.csv": "time,frame,line,id,class,direction\n"
        "2026-05-01T06:30:03.000+02:00,7,1,2,'=ship,left\n",
        "ships.csv": "id,class,first_time,last_time,first_frame,last_frame,direction,crossings,"
        f"thumbnail\n1,'=ship,{START_TIME},{START_TIME},1,1,,0,\n",
    }
    Path("out").mkdir()
    for name, text in files.items():
        Path("out", name).write_text(text)
    summary = run_track(camera.url, resume=True, duration=0.5)
    ship, gap = read_csv_rows("out/ships.csv")[1], read_csv_rows("out/gaps.csv")[0]
    texts = ship["first_time"], ship["last_time"], gap["start"], summary["started"]
    start = datetime.fromisoformat(START_TIME)
    assert [(datetime.fromisoformat(text) - start).seconds for text in texts] == [1, 6, 6, 0]
    assert (ship["id"], ship["last_frame"], ship["direction"]) == ("2", "13", "left")
    check_consistency()
