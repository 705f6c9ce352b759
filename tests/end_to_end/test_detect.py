"""The bundled model, through `detect` and `demo`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import mmship
from mmship.inference.openvino_backend import MAX_STATIC_SHAPES
from mmship.io.image import write_image
from mmship.io.video.file_source import FileSource
from mmship.io.video.writer import open_video_writer
from mmship.structures.bbox import compute_iou
from mmship.synthetic.scenes import render_video_frames

FRAMES = list(render_video_frames((640, 360), 12, seed=0))
OFFLINE_SCRIPT = """
import sys
def reject_socket(event, arguments):
    assert not event.startswith("socket.") or event == "socket.__new__", event
sys.addaudithook(reject_socket)
from mmship.cli.main import main
assert main(["detect", "a.jpg"]) == 0
print("loaded:", *(name for name, module in sys.modules.items() if module))
"""


def read_records(directory):
    return list(map(json.loads, Path(directory, "detections.jsonl").read_text().splitlines()))


def write_video(name):
    with open_video_writer(Path(name), 10) as write:
        for index, frame in enumerate(FRAMES):
            write(frame, index / 10)


def test_detect_uses_no_torch_or_network_and_writes_only_cache(run_python, tmp_path):
    write_image(Path("a.jpg"), FRAMES[3])
    Path("home").mkdir()
    log = run_python("-c", OFFLINE_SCRIPT, HOME=str(tmp_path / "home"), XDG_CACHE_HOME="", CI="")
    loaded = set(log.partition("loaded:")[2].split())
    assert "openvino" in loaded and not loaded & {"torch", "mmdet", "openvino_telemetry"}
    assert [path.name for path in Path("home").iterdir()] == [".cache"]
    assert read_records("work_dirs/detect-1")[0]["ships"]


def test_bundled_onnx_matches_bundled_checkpoint():
    openvino_detector, torch_detector = (
        mmship.Detector(backend=name, min_score=0.1) for name in ("openvino", "torch")
    )
    # The last widths use the dynamic-shape model.
    for width in range(640, 640 - 64 * (MAX_STATIC_SHAPES + 2), -64):
        actual, expected = (
            detector(FRAMES[3][:, :width]) for detector in (openvino_detector, torch_detector)
        )
        confident = expected.filter_by_score(0.3)
        overlaps = compute_iou(confident.boxes[:, None], actual.boxes)
        assert len(confident.boxes) and overlaps.max(axis=1).min() > 0.9
        np.testing.assert_allclose(
            actual.scores[overlaps.argmax(axis=1)], confident.scores, atol=0.06
        )


def test_detect_handles_images_and_videos_in_one_directory(run_cli, truncate_video):
    write_video("in/cam.mp4")
    shutil.copy("in/cam.mp4", "in/cam.MOV")
    write_image(Path("in/image.png"), FRAMES[0])
    Path("in/junk.avi").write_text("no video")
    truncate_video("in/cam.mp4", "in/short.mp4", 900)
    code, output, error = run_cli("detect", "in", "--out", "out", "--json")
    assert code == 2 and "junk.avi: not a readable video" in error and "short.mp4: " in error
    lines = read_records("out")
    assert [line["frame"] for line in lines[:25]] == [*range(1, 13), *range(1, 13), 1]
    assert json.loads(output)["frames"] == len(lines) - 1 > 24
    annotated_names = {path.name for path in Path("out/annotated").iterdir()}
    assert annotated_names == {"cam.mp4", "cam-2.mp4", "image.png", "short.mp4"}
    annotated_frames = list(FileSource("out/annotated/cam-2.mp4"))
    assert [frame.time for frame in annotated_frames] == pytest.approx(np.arange(12) / 10)
    assert cv2.absdiff(annotated_frames[3].image, FRAMES[3]).max() > 100


def test_detections_are_independent_of_image_encoding():
    gray, exif = cv2.cvtColor(FRAMES[3], cv2.COLOR_BGR2GRAY), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(gray).save("gray.png")
    Image.fromarray(gray).convert("RGBA").save("alpha.png")
    Image.fromarray(np.rot90(gray)).save("rotated.png", exif=exif)
    Image.fromarray(gray.astype(np.uint16) * 257).save("16-bit.tif")
    Image.fromarray((gray * (4095 / 255)).round().astype(np.uint16)).save("12-bit.png")
    first, *others = read_records(mmship.detect(".", min_score=0.1, draw=False).folder)
    assert first["ships"] and [line["ships"] for line in others] == [first["ships"]] * 4


def test_demo_detects_rendered_ships(run_cli):
    code, output, _ = run_cli("demo", "--out", "demo")
    assert code == 0 and "rendered" in output
    counts = [len(line["ships"]) for line in read_records("demo")]
    assert len(counts) == 126 and np.median(counts) >= 2
    assert {path.name for path in Path("demo/annotated").iterdir()} == {"scene.jpg", "scene.mp4"}


@pytest.mark.parametrize(("min_score", "labels"), [(0.3, [2, 0]), (0.001, [2, 1, 0])])
def test_class_agnostic_nms_depends_on_min_score(trained_run_directory, min_score, labels):
    boxes = np.array([[0.0, 0, 50, 20], [1, 0, 50, 20], [30, 0, 80, 20]])
    detector = mmship.Detector(
        trained_run_directory / "best.pth", backend="torch", min_score=min_score
    )
    detections = mmship.Detections(boxes, np.array([2, 1, 0]), np.array([0.6, 0.5, 0.4]))
    detector._predict = lambda images: [detections]
    assert detector(FRAMES[0]).labels.tolist() == labels
