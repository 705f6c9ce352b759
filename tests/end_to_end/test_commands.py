import json
import re
import shutil
from pathlib import Path

import pytest


def test_evaluation_matches_training_metrics(run_cli, dataset_directory, trained_run_directory):
    code, output, _ = run_cli(
        "test",
        dataset_directory,
        "--weights",
        trained_run_directory / "best.pth",
        "--out",
        "a",
        "--json",
    )
    metrics = json.loads(Path("a/metrics.json").read_text())
    assert (code, json.loads(output)) == (0, {**metrics, "out": "a"})
    assert metrics == json.loads((trained_run_directory / "metrics.json").read_text())
    assert Path("a/precision-recall.png").exists()


def test_anchors_writes_clusters(run_cli, dataset_directory):
    code, output, _ = run_cli("anchors", dataset_directory, "--count", "3")
    content = json.loads(Path("work_dirs/anchors-1/anchors.json").read_text())
    assert (code, output.splitlines()[-1]) == (0, f"Output: {Path('work_dirs/anchors-1')}")
    assert len(content["anchors"]) == 3 and content["curve"]["1"] < content["curve"]["3"]


def test_doctor_reports_versions(run_cli):
    code, output, _ = run_cli("doctor")
    assert code == 0 and re.search(r"mmdet +3\.3", output) and "FIX" not in output


def test_detect_skips_unreadable_images(run_cli, dataset_directory, trained_run_directory):
    for name in ("a/ship.jpg", "a/deep/ship.JPG", "b/ship.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset_directory / "val/val-001.jpg", name)
    Path("a/broken.jpg").write_text("not an image")
    options = [
        "--weights",
        trained_run_directory / "best.pth",
        "--out",
        "out",
        "--min-score",
        "0.01",
    ]
    code, _, error = run_cli("detect", "a", "b/ship.jpg", *options)
    assert (code, error.count("mmship: ")) == (2, 1)
    assert error.endswith(f"mmship: {Path('a/broken.jpg')}: not a readable image\n")
    lines = list(map(json.loads, Path("out/detections.jsonl").read_text().splitlines()))
    assert len(lines) == len(list(Path("out/annotated").rglob("*.*"))) == 3
    assert lines[0]["ships"] and lines[0]["frame"] == 1
    for ship in lines[0]["ships"]:
        x1, y1, x2, y2 = ship["box"]
        assert 0 <= x1 < x2 <= 192 and 0 <= y1 < y2 <= 128 and ship["score"] >= 0.01

    assert (
        "would replace this input" in run_cli("detect", "out/annotated", *options, "--overwrite")[2]
    )
    assert run_cli("detect", "b", *options[:2], "--min-score", "1", "--no-draw")[0] == 0
    (result,) = Path("work_dirs/detect-1").iterdir()
    assert json.loads(result.read_text())["ships"] == []


def create_file_editor(pattern, old, new):
    def edit_files(root):
        for path in root.glob(pattern):
            path.write_bytes(re.sub(old, new, path.read_bytes(), flags=re.DOTALL))

    return edit_files


@pytest.mark.parametrize("command", ["train", "test"])
@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (shutil.rmtree, "scenes: no such directory"),
        (create_file_editor("val/*2.xml", b"</annotation>", b""), "val-002.xml: broken XML"),
        (
            create_file_editor("val/*2.xml", rb"<name>\w+", b"<name>whale"),
            "val-002.xml: unknown class 'whale'",
        ),
        (create_file_editor("val/*2.jpg", b".{900}$", b""), "val-002.jpg: not a readable image"),
        (
            create_file_editor("val/*.xml", b"<object>.*</object>", b""),
            "the val split has no boxes",
        ),
    ],
)
def test_invalid_data_gives_one_error_and_preserves_output(
    run_cli, dataset_copy, trained_run_directory, command, corrupt_dataset, message
):
    corrupt_dataset(dataset_copy)
    Path("out").mkdir()
    Path("out/metrics.json").write_text("existing")
    weights = ["--weights", trained_run_directory / "best.pth"] if command == "test" else []
    code, output, error = run_cli(command, dataset_copy, *weights, "--out", "out", "--overwrite")
    assert (code, output, error.count("\n")) == (2, "", 1) and message in error
    assert [path.read_text() for path in Path("out").iterdir()] == ["existing"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test {data} --weights {data}/val/val-001.jpg", "val-001.jpg: not a weights file"),
        ("detect {data}/val --weights {run}/config.py", "config.py: not a weights file"),
        (
            "train {data} --model {tiny} --weights {run}/curves.png",
            "curves.png: not a weights file",
        ),
        ("detect nowhere.jpg --weights {run}/best.pth", "nowhere.jpg: no such file"),
        ("detect {data}/val --weights {run}/best.pth --min-score 30", "min-score 30"),
        ("detect {data}/val --weights {run}/best.pth --device gpu", "device 'gpu'"),
        ("train {data} --model papr", "papr: neither a config file nor one of compact"),
        ("train {data} --size 300x320", "size 300x320"),
        ("train {data} --epochs 0", "epochs 0"),
        ("train {data} --resume", "contains no run to resume"),
        ("train {data} --model {tiny} --out {run}", "already exists"),
        ("test {data} --weights {run}/best.pth --out {run}", "metrics.json: already exists"),
        ("config {data} --model {tiny} --out {tiny} --overwrite", "would replace this input"),
    ],
)
def test_invalid_options_give_one_error(
    run_cli, dataset_directory, trained_run_directory, tiny_config_path, arguments, message
):
    argv = [
        argument.format(data=dataset_directory, run=trained_run_directory, tiny=tiny_config_path)
        for argument in arguments.split()
    ]
    code, output, error = run_cli(*argv)
    assert (code, output, error.count("mmship: ")) == (2, "", 1) and message in error
    assert not Path("work_dirs").exists()


def test_unknown_option_suggests_closest_name(run_cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli("detect", "a.jpg", "--sise=64x64")
    assert "maybe you meant --size?" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        "rtsp://admin:SECRET@127.0.0.1/a",
        "track a.mp4 --line=rtsp://127.0.0.1/a?token=SECRET",
        "track a.mp4 --backend http://127.0.0.1/SECRET/a",
        "track a.mp4 --de=rtsp//admin:SECRET@127.0.0.1/a",
        "track a.mp4 --password SECRET",
        "track a.mp4 -pSECRET",
        "follow a.mp4 admin:SECRET@127.0.0.1/a",
    ],
)
def test_usage_errors_show_no_secret(run_cli, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        run_cli(*arguments.split())
    error = capsys.readouterr().err
    assert "error: " in error and "SECRET" not in error


@pytest.mark.parametrize("option", ["--detections", "--ca-file", "--start-time", "--weights"])
def test_url_in_another_option_shows_no_secret(run_cli, option):
    arguments = ["a.mp4", f"{option}=rtsp://admin:SECRET@127.0.0.1/a?key=SECRET"]
    Path("boxes.txt").write_text("1,-1,9,9,9,9,1\n")
    if option in ("--ca-file", "--start-time"):
        arguments += ["--detections", "boxes.txt"]
    code, _, error = run_cli("track", *arguments)
    assert code == 2 and "127.0.0.1" in error and "SECRET" not in error


def test_compare_rejects_invalid_data_before_output(run_cli, dataset_copy):
    label = next(dataset_copy.glob("val/*.xml"))
    label.write_text(label.read_text().replace("<name>", "<name>odd"))
    code, _, error = run_cli("compare", dataset_copy, "--models", "paper,yolov2")
    assert (code, error.count("unknown class")) == (2, 1) and not Path("work_dirs").exists()
