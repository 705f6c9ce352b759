import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import mmship
from mmship.cli.main import main
from mmship.structures.bbox import compute_iof, get_box_sizes
from mmship.structures.instances import Detections
from mmship.synthetic.scenes import paste_ship, render_dataset, render_harbor, render_ship

# Test files run in parallel, and torch's threads are slow when cores are oversubscribed.
os.environ.setdefault("OMP_NUM_THREADS", "1")

WATERWAY_SIZE = (480, 270)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def repository_root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """A small VOC dataset. Do not modify it: `dataset_copy` is a copy."""
    directory = tmp_path_factory.mktemp("scenes")
    render_dataset(directory, {"train": 16, "val": 7}, (192, 128), seed=0)
    return directory


@pytest.fixture
def dataset_copy(dataset_directory, tmp_path):
    return shutil.copytree(dataset_directory, tmp_path / "scenes")


@pytest.fixture(scope="session")
def tiny_config_path(tmp_path_factory):
    """The paper's config at a sixteenth of its width."""
    path = tmp_path_factory.mktemp("model") / "tiny.py"
    path.write_text(
        "_base_ = 'mmship::seaships/paper-quarter.py'\n"
        "width = dict(widen_factor=1 / 16)\n"
        "model = dict(backbone=width, neck=width, bbox_head=width)\n"
        "train_dataloader = dict(batch_size=4, num_workers=0)\n"
        "val_dataloader = test_dataloader = dict(num_workers=0)\n"
    )
    return path


@pytest.fixture(scope="session")
def trained_run_directory(dataset_directory, tiny_config_path, tmp_path_factory):
    """The output directory of a short training run."""
    out = tmp_path_factory.mktemp("run")
    return mmship.train(
        dataset_directory, out, model=tiny_config_path, epochs=20, size=(96, 64), device="cpu"
    )


@pytest.fixture
def run_cli(capsys):
    """Run the command in this process, and return its exit code, stdout and stderr."""

    def run_command(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def run_python():
    """Run a new Python with no GPU, require success and return what it printed."""

    def run_process(*arguments, executable=sys.executable, **environment):
        process = subprocess.run(
            [executable, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment},
            timeout=600,
        )
        assert process.returncode == 0, process.stdout[-4000:]
        return process.stdout

    return run_process


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def create_certificate(tmp_path):
    """Write NAME.pem and NAME.key, self-signed unless an `authority` is given."""

    def run_openssl(name, authority=None, alternative_name=None):
        if not shutil.which("openssl"):
            pytest.skip("OpenSSL's command is not installed")
        path = tmp_path / f"{name}.pem"
        command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", path, "-keyout", path.with_suffix(".key")]
        command += ["-CA", authority, "-CAkey", authority.with_suffix(".key")] if authority else []
        command += ["-addext", f"subjectAltName={alternative_name}"] if alternative_name else []
        subprocess.run(command, check=True, capture_output=True)
        return path

    return run_openssl


@pytest.fixture(scope="session")
def truncate_video():
    """Copy a video like an interrupted download: index first, `missing_bytes` removed."""

    def copy_truncated(source, target, missing_bytes):
        remuxed = Path(target).with_name(".remuxed.mp4")
        options = {"movflags": "faststart"}
        with av.open(source) as old, av.open(remuxed, "w", options=options) as new:
            stream = new.add_stream_from_template(old.streams.video[0])
            for packet in old.demux():
                if packet.size:
                    packet.stream = stream
                    new.mux(packet)
        Path(target).write_bytes(remuxed.read_bytes()[:-missing_bytes])

    return copy_truncated


@pytest.fixture
def open_browser_page():
    """Open a file in a narrow Chromium window. It must make no other request, and must fit."""

    @contextmanager
    def open_page(path):
        if not (chromium := shutil.which("chromium") or os.environ.get("CHROMIUM")):
            pytest.skip("Chromium is not installed")
        with sync_playwright() as playwright:
            page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: requests.append(message.text))
            page.set_viewport_size({"width": 400, "height": 800})
            page.goto(page_url := Path(path).resolve().as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [page_url]
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            yield page

    return open_page


class WaterwayScene:
    """A fixed camera's view of ships on given routes, with simulated noisy detections."""

    def __init__(self, seed=0, jitter=0.02):
        self.rng = np.random.default_rng(seed)
        self.background, self.ships, self.jitter = (
            render_harbor(WATERWAY_SIZE, self.rng),
            [],
            jitter,
        )

    def add_ship(self, route, waterline, length, class_name="cargo", missed_frames=()):
        """`route` gives the center's x in each frame."""
        self.ships.append(
            (waterline, route, length, render_ship(class_name, self.rng), missed_frames)
        )
        self.ships.sort(key=lambda ship: ship[0])

    def render_frame(self, frame_index):
        """Return the image, the ground-truth boxes from far to near, and the detections."""
        image, boxes, missed = self.background.copy(), [], []
        for waterline, route, length, ship, missed_frames in self.ships:
            box = ship.get_box(route(frame_index), waterline, length)
            if (get_box_sizes(clipped := box.clip(0, WATERWAY_SIZE * 2)) > 5).all():
                paste_ship(image, ship, box)
                boxes.append(clipped)
                missed.append(frame_index in missed_frames)
        boxes = np.reshape(boxes, (-1, 4))
        is_occluded = np.triu(compute_iof(boxes[:, None], boxes), 1).max(axis=1, initial=0) > 0.5
        detected = boxes[~is_occluded & ~np.array(missed, bool)]
        noise = self.rng.normal(0, self.jitter, detected.shape) * np.tile(
            get_box_sizes(detected), 2
        )
        detected = np.where(
            (detected == 0) | (detected == WATERWAY_SIZE * 2), detected, detected + noise
        )
        count = len(detected)
        return (
            image,
            boxes,
            Detections(detected, np.zeros(count, int), self.rng.uniform(0.5, 1, count)),
        )


@pytest.fixture
def waterway_factory():
    return WaterwayScene
