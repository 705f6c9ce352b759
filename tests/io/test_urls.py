from pathlib import Path

import pytest

from mmship import InputError
from mmship.io.urls import is_remote_source, redact_url, resolve_source


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:secret@cam:554", "rtsp://cam:554"),
        ("rtsp://admin:se@cret@[::1]:554/live/1", "rtsp://[::1]:554/..."),
        ("RTSP://admin:se@c/r#e?t@cam/live", "RTSP://..."),
        ("rtsp://admin:secret", "rtsp://..."),
        (str(Path("rtsp://admin:secret@cam/live")), "rtsp://cam/..."),
        ("https://cam/secret/index.m3u8", "https://cam/..."),
        ("http://cam?user=admin&pwd=secret", "http://cam/..."),
        ("http://cam/video.cgi?pwd=my@secret", "http://..."),
        ("rtsp://cam/user=admin_password=secret_channel=1.sdp", "rtsp://cam/..."),
        ("--truth=rtsp://admin:secret@cam", "--truth=rtsp://cam"),
        ("admin:secret@cam/live", "cam/..."),
        ("rtsp//admin:secret@cam:554/s", "rtsp//cam:554/..."),
        ("10.0.0.9:80/v.cgi?user=admin&pwd=secret", "10.0.0.9:80/..."),
    ],
)
def test_redact_url_keeps_only_scheme_host_and_port(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize(
    "scheme",
    ["", "//", "://", "rtsp:", "rtsp/", "rtsp//", "rstp;//", "rtsp: //", "rtsp:\\\\", "'rtsp://"],
)
@pytest.mark.parametrize(
    "location",
    ["admin:SECRET@cam/1", "u:a/SECRET@cam", "cam.local/SECRET", "cam:80/SECRET", "cam/v?p=SECRET"],
)
def test_redact_url_hides_secret_after_malformed_scheme(scheme, location):
    assert "SECRET" not in redact_url(scheme + location)


@pytest.mark.parametrize(
    "path",
    ["clips/a@b=c.mp4", "C:\\clips\\a@b.mp4", "/data/06:30.mp4", "site.north/a.mp4", "a//b.mp4"],
)
def test_redact_url_leaves_paths_unchanged(path):
    Path("site.north").mkdir()
    Path("a").mkdir()
    assert redact_url(path) == path


def test_invalid_environment_value_is_not_shown(monkeypatch):
    monkeypatch.setenv("CAMERA", "cam/SECRET")
    with pytest.raises(InputError, match=r"^env:CAMERA: its value is neither") as caught:
        resolve_source("env:CAMERA")
    assert "SECRET" not in str(caught.value)


def test_integer_is_camera_index_unless_directory_exists():
    assert (
        is_remote_source(0)
        and is_remote_source("/dev/video12")
        and not is_remote_source("C:/clips/a.mp4")
    )
    Path("0").mkdir()
    assert not is_remote_source("0")
