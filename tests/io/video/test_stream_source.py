"""HTTP, HLS and TLS sources, against Python's server on loopback."""

import socket
import ssl
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from mmship import InputError
from mmship.io.video.base import SourceState
from mmship.io.video.container import open_url
from mmship.io.video.factory import open_video_source
from mmship.utils.errors import StoppedError

FPS = 10


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.end_headers()

    def send_images(self, interval):
        self.start_stream()
        rng = np.random.default_rng(0)
        with suppress(OSError):
            while True:
                data = cv2.imencode(".jpg", rng.integers(256, size=(64, 64), dtype=np.uint8))[1]
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
                self.wfile.write(head.encode() + data.tobytes() + b"\r\n")
                time.sleep(interval)


@pytest.fixture
def start_server():
    """Serve `handle_get(handler)`, by default the working directory, and return the URL."""

    def start(handle_get=SimpleHTTPRequestHandler.do_GET, certificate=None, port=0):
        handler = type("Handler", (QuietHandler,), {"do_GET": handle_get})
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", port), handler))
        server.handle_error = lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        return f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def short_read_timeout(monkeypatch):
    for module in ("container", "live_source", "stream_source"):
        monkeypatch.setattr(f"mmship.io.video.{module}.READ_TIMEOUT_SECONDS", 0.8)


def encode_frames(file, indices, width=64, format_name=None, **options):
    """Write H.264 whose gray level is 4 times the frame's index, and yield after each frame."""
    with av.open(file, "w", format_name, options) as container:
        codec_options = {"tune": "zerolatency", "g": "5", "qp": "0"}
        stream = container.add_stream("libx264", FPS, codec_options, width=width, height=48)
        for index in indices:
            frame = av.VideoFrame.from_ndarray(np.full((48, width, 3), 4 * index % 256, np.uint8))
            frame.pts = index
            yield container.mux(stream.encode(frame))


def read_indices(frames):
    return [round(frame.image.mean() / 4) for frame in frames]


def test_camera_down_at_start_is_awaited_and_no_thread_leaks(start_server, free_port):
    def handle_gap(gap):
        if not gaps:
            assert source.get_status().state is SourceState.OFFLINE
            start_server(lambda handler: handler.send_images(0.05), port=free_port)
        gaps.append(gap)

    gaps = []
    with open_video_source(f"http://127.0.0.1:{free_port}/live", duration=60) as source:
        source.on_gap = handle_gap
        frame = next(iter(source))
    assert (gaps[-1].start, gaps[-1].end, gaps[-1].cause) == (0, frame.time, "Connection refused")
    source._receiver.join(30)
    assert not source._receiver.is_alive()


def test_duration_without_any_frame_is_an_error(free_port, monkeypatch):
    monkeypatch.setattr("mmship.io.video.live_source.MAX_BACKLOG_SECONDS", 0)
    with open_video_source(f"rtsp://127.0.0.1:{free_port}/live", duration=0.2) as source:
        with pytest.raises(InputError, match=r"no frame within 0\.2 s: Connection refused"):
            list(source)
        assert source.get_status().open_gap is None


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/SECRET", "404"),
        ("/?SECRET", "Invalid data"),
        (":SECRET/a", "invalid host or port"),
        ("/?SECRET.m3u8", "not an HLS playlist"),
    ],
)
def test_invalid_url_fails_at_once(start_server, path, cause):
    with pytest.raises(InputError, match=cause) as caught, open_video_source(start_server() + path):
        pass
    assert "SECRET" not in str(caught.value)


def test_stop_interrupts_first_connection():
    stop, connections = threading.Event(), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: (connections.append(server.accept()), stop.set())).start()
        url = f"rtsp://127.0.0.1:{server.getsockname()[1]}/live"
        with pytest.raises(StoppedError), open_video_source(url, stop=stop):
            pass
    connections[0][0].close()


def test_stall_gap_starts_at_last_frame_sent(start_server, short_read_timeout):
    def send_then_stall(handler):
        handler.send_response(200)
        handler.end_headers()
        for _ in encode_frames(handler.wfile, range(25), 64, "mpegts", flush_packets="1"):
            time.sleep(1 / FPS)
        stall_times.append(datetime.now(UTC))
        stop.wait()

    stop, stall_times, gaps = threading.Event(), [], []
    with open_video_source(start_server(send_then_stall), stop=stop) as source:
        source.on_gap = lambda gap: (gaps.append(gap), stop.set())
        times = [frame.time for frame in source]
    assert times[5] == pytest.approx(5 / FPS, abs=0.01)  # Buffered frames keep their spacing.
    assert gaps[-1].cause == "read timeout" and not gaps[-1].is_open
    assert source.get_wall_clock_time(gaps[-1].start) <= stall_times[0]


def test_camera_slower_than_read_timeout_stays_connected(start_server, short_read_timeout):
    def send_slowly(handler):
        requests.append(handler.path)
        handler.send_images(1.0)

    requests = []
    with open_video_source(start_server(send_slowly), duration=60) as source:
        assert len(list(islice(source, 4))) == 4
    assert len(requests) <= 2


def test_live_hls_reads_largest_variant_from_live_edge_without_replay(start_server, monkeypatch):
    def serve_playlist(handler):
        if handler.headers["Authorization"] != f"Basic {b64encode(b'port:a/b').decode()}":
            handler.send_response(401)
            handler.send_header("WWW-Authenticate", 'Basic realm="camera"')
            return handler.end_headers()
        if handler.path == "/large.m3u8":
            if (index := next(poll_indices)) == 3:
                return handler.send_error(503)
            segments = "".join(f"#EXTINF:0.5,\n{n}.ts\n" for n in range(index, index + 3))
            header = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{index}\n"
            Path("large.m3u8").write_text(header + segments)
        return SimpleHTTPRequestHandler.do_GET(handler)

    monkeypatch.setattr("mmship.io.video.live_source.MAX_DELAY_SECONDS", 60)
    monkeypatch.setattr("mmship.io.video.live_source.MAX_BACKLOG_SECONDS", 60)
    for index in range(12):
        list(encode_frames(f"{index}.ts", range(5 * index, 5 * index + 5)))
    Path("master.m3u8").write_text(
        "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1,RESOLUTION=32x24\nsmall.m3u8\n"
        "#EXT-X-STREAM-INF:BANDWIDTH=2,RESOLUTION=64x48\nlarge.m3u8\n"
    )
    poll_indices, gaps = count(), []
    url = start_server(serve_playlist).replace("//", "//port:a%2Fb@") + "/master.m3u8"
    with open_video_source(url, duration=60) as source:
        source.on_gap = gaps.append
        frames = list(islice(source, 15))
    assert read_indices(frames) == [*range(15, 25), *range(35, 40)]
    assert (gaps[-1].start, gaps[-1].end) == (frames[9].time, frames[10].time)
    assert frames[-1].timestamp <= datetime.now(UTC)


@pytest.mark.parametrize(
    "options",
    [{}, {"hls_segment_type": "fmp4"}, {"hls_enc": "1", "hls_enc_key_url": "a.m3u8.key"}],
)
def test_finished_hls_playlist_is_a_recording(start_server, options):
    list(encode_frames("a.m3u8", range(20), hls_time="0.5", hls_list_size="0", **options))
    with open_video_source(f"{start_server()}/a.m3u8") as source:
        assert read_indices(source) == list(range(20)) and source.get_status().is_complete
        sorted(Path().glob("a2.*"))[0].unlink()
        assert read_indices(source) == [*range(10), *range(15, 20)]
        assert "404 for HLS segment 3" in source.error_message


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
def test_https_verifies_certificate(start_server, create_certificate, name, monkeypatch):
    def count_frames(server_certificate, ca_file=None):
        url = f"{start_server(certificate=server_certificate)}/{name}"
        with open_video_source(url, ca_file=ca_file) as source:
            return len(list(source))

    list(encode_frames(name, range(10)))
    authority, self_signed = create_certificate("authority"), create_certificate("IP Camera")
    signed = create_certificate("signed", authority, "IP:127.0.0.1")
    misnamed = create_certificate("misnamed", authority, "DNS:other.invalid")
    assert count_frames(signed, authority) == count_frames(self_signed, self_signed) == 10
    assert count_frames(misnamed, misnamed) == 10
    for arguments in ([signed], [self_signed], [self_signed, authority], [misnamed, authority]):
        with pytest.raises(InputError, match=r"TLS certificate not trusted.*--ca-file"):
            count_frames(*arguments)
    with pytest.raises(InputError, match="not a PEM certificate"):
        count_frames(signed, name)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    assert count_frames(signed) == 10


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
def test_stream_connection_verifies_certificate_itself(
    start_server, create_certificate, name, monkeypatch
):
    def fail_handshake(*_):
        raise ConnectionResetError

    monkeypatch.setattr("mmship.io.video.tls._fetch_certificate", fail_handshake)
    list(encode_frames(name, range(10)))
    url = start_server(certificate=create_certificate("camera", None, "IP:127.0.0.1"))
    with pytest.raises(InputError):
        open_url(f"{url}/{name}", None)
