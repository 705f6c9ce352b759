"""Against servers on loopback: MediaMTX for RTSP, and Python's own for HTTP."""

import csv
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import mmship
from mmship.io.video.factory import open_video_source
from mmship.io.video.file_source import FileSource
from mmship.structures.instances import Detections
from mmship.synthetic.scenes import render_video_frames

PASSWORD, FPS = "s3cretPw", 25


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines())) if Path(path).exists() else []


def render_test_frame(index, size=(320, 180)):
    """Render one white box that moves back and forth, and one stationary box."""
    image = np.full((180, 320, 3), 60, np.uint8)
    x = 40 + 5 * abs(index % 80 - 40)
    image[120:140, x : x + 40] = image[30:50, 20:60] = 255
    return cv2.resize(image, size)


class ThresholdDetector:
    classes = ("ship",)

    def __init__(self, *arguments, **options):
        pass

    def __call__(self, image):
        stats = cv2.connectedComponentsWithStats((image[..., 0] > 200).astype(np.uint8))[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(float)
        return Detections(boxes, np.zeros(len(boxes), int), np.full(len(boxes), 0.9))


@pytest.fixture
def rtsp_server(free_port):
    with run_rtsp_server(free_port) as server:
        yield server


@contextmanager
def run_rtsp_server(free_port, **extra_settings):
    """Yield the server's process, and a URL with valid credentials."""
    if not (program := shutil.which("mediamtx")):
        pytest.skip("MediaMTX is not installed; conda-forge has it")
    permissions = [{"action": action} for action in ("publish", "read")]
    settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
        "rtspAddress": f"127.0.0.1:{free_port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": "port", "pass": PASSWORD, "permissions": permissions}],
        "paths": {"quay": {}},
    }
    Path("server.yml").write_text(json.dumps(settings | extra_settings))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", free_port)) == 0

    with subprocess.Popen([program, "server.yml"], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(is_listening, 10)
            yield server, f"rtsp://port:{PASSWORD}@127.0.0.1:{free_port}/quay"
        finally:
            server.kill()


@contextmanager
def publish_stream(url, render=render_test_frame):
    def send_frames():
        with suppress(av.FFmpegError), output:
            start = time.monotonic()
            for index in count():
                frame = av.VideoFrame.from_ndarray(render(index), "bgr24")
                output.mux(stream.encode(frame))
                if done.wait(start + (index + 1) / FPS - time.monotonic()):
                    return

    output, done = av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}), threading.Event()
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": "10"}
    stream = output.add_stream("libx264", FPS, options=options)
    stream.cctx.height, stream.cctx.width = render(0).shape[:2]
    output.start_encoding()
    sender = threading.Thread(target=send_frames)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


@contextmanager
def serve_http(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://port:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_no_password(*texts):
    files = [path.read_bytes() + bytes(path) for path in Path("out").rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in data for data in [*files, *map(str.encode, texts)])


def test_ids_and_counts_persist_across_disconnect_resize_and_stall(
    rtsp_server, monkeypatch, caplog
):
    (server, url), stop, reports = rtsp_server, threading.Event(), []
    monkeypatch.setattr("mmship.apis.track.Detector", ThresholdDetector)
    monkeypatch.setattr("mmship.io.video.container.READ_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr("mmship.io.video.live_source.READ_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr("mmship.io.video.stream_source.READ_TIMEOUT_SECONDS", 1.0)
    options = {"out": "out", "lines": [(160, 180, 160, 0)], "stop": stop}
    job = threading.Thread(target=lambda: reports.append(mmship.track(url, **options)))

    def wait_for_two_crossings():
        before = len(read_csv_rows("out/crossings.csv"))
        wait_until(lambda: len(read_csv_rows("out/crossings.csv")) >= before + 2)

    try:
        with publish_stream(url):
            job.start()
            wait_for_two_crossings()
        with publish_stream(url, partial(render_test_frame, size=(640, 360))):
            wait_for_two_crossings()
            server.send_signal(signal.SIGSTOP)
            wait_until(lambda: "read timeout" in caplog.text)
            server.send_signal(signal.SIGCONT)
            wait_for_two_crossings()
            stop.set()  # While the stream still runs, or its end would be one more gap.
            job.join()
    finally:
        stop.set()
        job.join()
    summary, gaps = reports[0].summary, read_csv_rows("out/gaps.csv")
    assert summary["gaps"] == len(gaps) >= 2 and gaps[-1]["cause"] == "read timeout"
    assert summary["crossings"] == len(read_csv_rows("out/crossings.csv")) >= 6
    tracks = np.loadtxt("out/tracks.txt", delimiter=",")
    stationary = tracks[tracks[:, 3] < 70]
    assert len(set(stationary[:, 1])) == 1 and stationary[-1, 0] == summary["frames"]
    age = datetime.now().astimezone() - datetime.fromisoformat(
        read_csv_rows("out/ships.csv")[0]["last_time"]
    )
    assert -0.1 < age.total_seconds() < 120
    assert_no_password(caplog.text)


def test_slow_reader_drops_frames_to_bound_latency(rtsp_server):
    def render_clock(index):
        send_times.append(time.monotonic())
        return np.full((64, 64, 3), min(index, 200) + 20, np.uint8)

    send_times, delays = [], []
    with publish_stream(rtsp_server[1], render_clock), open_video_source(rtsp_server[1]) as video:
        for frame in islice(video, 20):
            delays.append(time.monotonic() - send_times[max(round(frame.image.mean()) - 20, 0)])
            time.sleep(0.2)
    assert (
        video.dropped_frame_count > 40 and max(delays[-5:]) < 2
    )  # Without dropping, the delay would exceed 3 s.


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_signal_leaves_valid_output_files(rtsp_server, signum, monkeypatch):
    def has_enough_output():
        if len(read_csv_rows("out/crossings.csv")) < 3:
            return False
        # Frames are dropped while the model compiles, so a few can hold all three crossings.
        rows = Path("out/tracks.txt").read_text().splitlines()
        return len({row.partition(",")[0] for row in rows}) >= 25

    images = list(render_video_frames((480, 272), 60, seed=0))
    monkeypatch.setenv("CAMERA", rtsp_server[1])
    command = [sys.executable, "-m", "mmship", "track", "env:CAMERA", "--out", "out"]
    with (
        publish_stream(rtsp_server[1], lambda index: images[abs(index % 118 - 59)]),
        subprocess.Popen([*command, "--line", "240,272,240,0"], stderr=subprocess.PIPE) as job,
    ):
        try:
            wait_until(lambda: has_enough_output() or job.poll() is not None)
            crossings = read_csv_rows("out/crossings.csv")
        finally:
            job.send_signal(signum)
        messages = job.communicate(timeout=30)[1].decode()
    assert crossings and read_csv_rows("out/crossings.csv")[: len(crossings)] == crossings, messages
    for name in ("tracks.txt", "ships.csv", "crossings.csv"):
        text = Path("out", name).read_text()
        assert text.endswith("\n") and len({line.count(",") for line in text.splitlines()}) == 1
    assert len(list(FileSource(next(Path("out").glob("video-*.mp4"))))) >= 10
    if signum != signal.SIGKILL:
        summary = json.loads(Path("out/summary.json").read_text())
        assert job.returncode == 0 and summary["ships"] == len(read_csv_rows("out/ships.csv")) > 0
    assert_no_password(messages)


@pytest.mark.parametrize("command", [["detect"], ["follow", "--box", "20,30,40,20"]])
def test_detect_and_follow_accept_streams(rtsp_server, run_cli, command):
    with publish_stream(rtsp_server[1]):
        code, out, error = run_cli(
            *command, rtsp_server[1], "--duration", 1, "--out", "out", "--json"
        )
    assert code == 0 and json.loads(out)["frames"] > 0
    assert len(list(Path("out").rglob("video-*.mp4"))) == 1
    assert_no_password(out, error)


def test_error_messages_redact_password(rtsp_server, run_cli, capsys):
    invalid_url = rtsp_server[1].replace(PASSWORD, f"{PASSWORD}x")
    for arguments in (
        ["track", invalid_url],
        ["detect", invalid_url, "photo.jpg"],
        ["follow", invalid_url.replace("rtsp", "ftp"), "--box", "1,1,9,9"],
        ["track", invalid_url.removeprefix("rtsp://")],
        ["track", invalid_url, "clip.mp4"],
        ["track", "clip.mp4", "--truth", invalid_url],
    ):
        code, out, error = run_cli(*arguments)
        assert code == 2 and "127.0.0.1" in error and PASSWORD not in out + error
    with pytest.raises(SystemExit):
        run_cli("follow", "clip.mp4", invalid_url)
    assert PASSWORD not in capsys.readouterr().err
    with pytest.raises(mmship.InputError, match="401") as caught:
        mmship.track(invalid_url)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_rtsps_trusts_only_given_certificate(free_port, create_certificate):
    certificate = create_certificate("IP Camera")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        tls_port = probe.getsockname()[1]
    settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{tls_port}",
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(certificate.with_suffix(".key")),
    }
    with run_rtsp_server(free_port, **settings) as (_, url), publish_stream(url):
        tls_url = url.replace("rtsp:", "rtsps:").replace(str(free_port), str(tls_port))
        with open_video_source(tls_url, duration=20, ca_file=certificate) as source:
            assert len(list(islice(source, 3))) == 3
        with pytest.raises(mmship.InputError, match="not trusted"), open_video_source(tls_url):
            pass


def test_http_stream_reconnects_after_close():
    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            for index in range(15):
                data = cv2.imencode(".jpg", render_test_frame(index))[1].tobytes()
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
                with suppress(OSError):
                    self.wfile.write(head.encode() + data + b"\r\n")
                time.sleep(0.03)

    gaps = []
    with serve_http(MjpegHandler) as url, open_video_source(url, duration=30) as video:
        video.on_gap = gaps.append
        times = [frame.time for frame in islice(video, 35)]
    assert len(times) == 35 and times == sorted(times) and len({gap.start for gap in gaps}) >= 2


def test_http_file_is_finite_and_reports_truncation():
    class FileHandler(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            data = source.read()
            with suppress(OSError):
                output.write(data[: len(data) // 2] if "cut" in self.path else data)

    with av.open("clip.mp4", "w", options={"movflags": "faststart"}) as output:
        stream = output.add_stream("mjpeg", FPS)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 320, 180, "yuvj420p"
        for index in range(50):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(render_test_frame(index), "bgr24")))
    with serve_http(FileHandler) as url:
        with open_video_source(f"{url}/clip.mp4") as video:
            assert (len(list(video)), video.error_message) == (50, None)
        with open_video_source(f"{url}/clip.mp4?cut") as video:
            assert len(list(video)) < 50 and "truncated" in video.error_message


def test_local_camera_reconnects_after_unplug(monkeypatch):
    class FakeCapture:
        def __init__(self, index):
            self.frames = iter(range(3))
            self.isOpened, self.get, self.release = lambda: index == 2, lambda _: 0, lambda: None

        def read(self):
            return (
                (False, None)
                if (n := next(self.frames, None)) is None
                else (True, render_test_frame(n))
            )

    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    gaps = []
    with open_video_source("/dev/video2") as video:
        video.on_gap = gaps.append
        assert len(list(islice(video, 5))) == 5 and gaps
    with pytest.raises(mmship.InputError, match="camera 1: no such"), open_video_source(1):
        pass
