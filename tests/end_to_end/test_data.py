import json
import shutil
from itertools import pairwise, permutations
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs
from pycocotools.coco import COCO

import mmship
from mmship.annotations.loader import ConcatReader, open_dataset
from mmship.annotations.sample import get_class_names
from mmship.annotations.split import split_annotations
from mmship.annotations.voc import format_voc_xml
from mmship.datasets.ship_dataset import ShipDataset
from mmship.io.image import read_image, write_image


def render_random_image(rng, size=(64, 48)):
    return cv2.resize(rng.integers(256, size=(6, 8, 3), dtype=np.uint8), size)


def write_sample(path, image, names=("tug",), boxes=None, difficult=None):
    write_image(Path(path), image)
    boxes = np.tile([2, 2, 9, 9], (len(names), 1)) if boxes is None else boxes
    difficult = [False] * len(names) if difficult is None else difficult
    text = format_voc_xml("", image.shape[1::-1], names, boxes, difficult)
    Path(path).with_suffix(".xml").write_text(text, encoding="utf-8")


def read_all_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("formats", list(permutations(["voc", "coco", "yolo"])))
def test_conversion_round_trip_preserves_boxes(formats):
    rng = np.random.default_rng([ord(label_format[0]) for label_format in formats])
    classes = ["no", "007", "<a & b>", "буксир", "a: b"]
    for number, name in enumerate(["a.jpg", "a b.c.PNG", "船.bmp", "classes.jpg"] * 2):
        size, count = rng.integers(20, 3000, 2), number % 4 * 3
        boxes = np.sort(rng.uniform(size=(count, 2, 2)) * size, axis=1).reshape(-1, 4)
        boxes[:1] = [0, 0, *size]
        image = np.full((*size[::-1], 3), number, np.uint8)
        write_sample(
            f"in/{'val' if number > 3 else 'train'}/{name}",
            image,
            rng.choice(classes, count),
            boxes,
        )
    before, source = read_all_files("in"), "in"
    for label_format in formats:
        source = mmship.convert_data(source, label_format, to=label_format).folder
    assert read_all_files("in") == before
    old, new = (open_dataset(data).read_all() for data in ("in", source))
    assert [*new] == ["train", "val"]
    for split in old:
        copies = {annotation.image_path.read_bytes(): annotation for annotation in new[split]}
        assert len(copies) == len(old[split])
        for annotation in old[split]:
            assert copies[annotation.image_path.read_bytes()].class_names == annotation.class_names
            np.testing.assert_allclose(
                copies[annotation.image_path.read_bytes()].boxes, annotation.boxes, 0, 1e-5
            )


def write_dataset_with_ignored_boxes():
    rng = np.random.default_rng(0)
    boxes = np.array([[2, 2, 9, 9], [20, 10, 60, 40], [10, 2, 18, 9]])
    for split in ("train", "val"):
        names, difficult = ["tug", "marina", "tug"], [False, True, True]
        write_sample(f"in/{split}/mixed.png", render_random_image(rng), names, boxes, difficult)
        write_sample(f"in/{split}/ignored.png", render_random_image(rng), ["tug"], None, [True])
        write_sample(f"in/{split}/water.png", render_random_image(rng), [])


def index_boxes_by_image(data):
    return {
        item.image_path.read_bytes(): sorted(
            zip(item.class_names, item.boxes.round(5).tolist(), item.difficult, strict=True)
        )
        for split in open_dataset(data).read_all().values()
        for item in split
    }


@pytest.mark.parametrize("label_format", ["voc", "coco", "yolo"])
def test_background_and_ignored_boxes_survive_convert_and_split(label_format):
    write_dataset_with_ignored_boxes()
    mmship.convert_data("in", "converted", to=label_format)
    mmship.split_data("converted", "split", val=0.3)
    mmship.convert_data("split", "back", to="voc")
    for data in ("converted", "split", "back"):
        assert index_boxes_by_image(data) == index_boxes_by_image("in")
        train, val = ConcatReader(data).read_train_and_val()
        assert get_class_names(train) == get_class_names(val) == ("tug",)
    report = mmship.check_data("converted", draw=label_format == "yolo").as_dict()
    counts = [report[key] for key in ("classes", "ignored", "background", "problems")]
    assert counts == [{"tug": 2}, 6, 2, []]
    if label_format == "yolo":  # Other tools read only the .txt files.
        assert len(Path("converted/labels/train/mixed.txt").read_text().splitlines()) == 1


@pytest.mark.parametrize("label_format", ["voc", "coco", "yolo"])
def test_training_samples_separate_targets_from_ignored_boxes(label_format):
    write_dataset_with_ignored_boxes()
    mmship.convert_data("in", "out", to=label_format)
    pipeline = [LoadImageFromFile(), LoadAnnotations(), PackDetInputs()]
    dataset = ShipDataset(data_root="out", pipeline=pipeline)
    samples = [dataset[index]["data_samples"] for index in range(len(dataset))]
    labels = {
        sample.img_id: (
            sample.gt_instances.labels.tolist(),
            sample.ignored_instances.labels.tolist(),
        )
        for sample in samples
    }
    assert dataset.metainfo["classes"] == ("tug",)
    assert labels == {"mixed": ([0], [-1, 0]), "ignored": ([], [0]), "water": ([], [])}


@pytest.mark.parametrize("label_format", ["voc", "coco", "yolo"])
def test_coco_ignore_flag_never_becomes_a_training_target(label_format):
    write_sample("in/a.png", render_random_image(np.random.default_rng(0)))
    path = mmship.convert_data("in", "coco", to="coco").folder / "annotations/instances_train.json"
    path.write_text(path.read_text().replace('"iscrowd": 0', '"iscrowd": 0, "ignore": 1'))
    ((annotation,),) = (
        open_dataset(mmship.convert_data("coco", to=label_format).folder).read_all().values()
    )
    assert annotation.get_ground_truth(["tug"], for_training=True).difficult.tolist() == [True]
    assert annotation.get_ground_truth(["tug"]).difficult.tolist() == [label_format != "coco"]


@pytest.mark.parametrize("label_format", ["voc", "coco", "yolo"])
def test_strict_check_fails_without_boxes(run_cli, dataset_directory, label_format):
    write_sample("in/water.png", render_random_image(np.random.default_rng(0)), [])
    mmship.convert_data("in", "out", to=label_format)
    code, output, _ = run_cli("data", "check", "out", "--strict")
    assert code == 2 and "the train split has no boxes" in output
    assert (
        len(ConcatReader([dataset_directory, "out"], val_data=dataset_directory).read("train"))
        == 17
    )


def test_split_gives_boxes_to_each_split():
    rng = np.random.default_rng(0)
    for index, name in enumerate("abcdefghijklmnopqrst"):
        write_sample(f"in/{name}.png", render_random_image(rng), ["tug"] * (index < 3))
    for seed in range(5):
        splits = split_annotations(
            open_dataset("in").read_all()["train"], {"val": 0.1, "test": 0.1}, seed
        )
        assert [(len(split), len(get_class_names(split))) for split in splits.values()] == [
            (16, 1),
            (2, 1),
            (2, 1),
        ]


def test_coco_output_opens_in_pycocotools_with_difficult_boxes(run_cli):
    write_sample(
        "in/a.jpg",
        render_random_image(np.random.default_rng(0)),
        ["tug", "tug"],
        difficult=[False, True],
    )
    assert run_cli("data", "convert", "in", "--to", "coco", "--out", "out")[0] == 0
    records = COCO("out/annotations/instances_train.json").anns.values()
    assert [(record["bbox"], record["iscrowd"]) for record in records] == [
        ([2, 2, 7, 7], 0),
        ([2, 2, 7, 7], 1),
    ]
    for out, cause in (("out", "is not empty"), ("in/copy", "is inside the dataset")):
        code, _, error = run_cli("data", "convert", "in", "--to", "voc", "--out", out)
        assert code == 2 and cause in error


def write_videos(name, lengths):
    rng, number = np.random.default_rng(0), 0
    for video, length in enumerate(lengths):
        view = render_random_image(rng)
        for frame in range(length):
            number += 1
            image = view.copy()
            cv2.circle(image, (frame * 64 // length, 30), 5, (255, 255, 255), cv2.FILLED)
            write_sample(
                "in/" + name.format(video=video, frame=frame, number=number),
                image,
            )
            yield video


@pytest.mark.parametrize("name", ["cam{video}_{frame}.png", "{number:06}.png"])
def test_split_keeps_each_video_in_one_split(name):
    videos = list(write_videos(name, [9, 14, 6, 11, 8, 10, 12, 7, 13, 10]))
    video_by_name = {
        name.format(video=v, frame=n - videos.index(v), number=n + 1): v
        for n, v in enumerate(videos)
    }
    splits = open_dataset(mmship.split_data("in", "out", val=0.2, test=0.2).folder).read_all()
    videos_by_split = [
        {video_by_name[annotation.image_path.name] for annotation in split}
        for split in splits.values()
    ]
    assert sum(map(len, videos_by_split)) == 10 and sum(map(len, splits.values())) == 100
    assert all(10 <= len(splits[split]) <= 40 for split in ("val", "test"))
    held_out = [
        {video_by_name[p.image_path.name] for p in open_dataset("in").read(record)}
        for record in ("train", "val")
    ]
    assert held_out[1] and not held_out[0] & held_out[1]


def test_split_cuts_one_long_video_into_few_segments_by_seed():
    list(write_videos("{number}.png", [100]))
    val_indices = []
    for seed in (0, 0, 1, 2, 3):
        val = open_dataset(mmship.split_data("in", seed=seed).folder).read("val")
        val_indices.append(sorted(int(annotation.image_path.stem) for annotation in val))
        assert 10 <= len(val) <= 40 and sum(b - a > 1 for a, b in pairwise(val_indices[-1])) < 4
    assert val_indices[0] == val_indices[1] and len(set(map(tuple, val_indices))) > 1


def test_split_does_not_group_images_named_by_class():
    rng = np.random.default_rng(0)
    for number in range(90):
        class_name = ["tug", "ferry", "barge"][number % 3]
        write_sample(f"in/{class_name}_{number // 3}.png", render_random_image(rng), [class_name])
    val = open_dataset("in").read("val")
    assert len(val) == 18 and len({annotation.class_names for annotation in val}) == 3


def test_write_config_records_held_out_split(dataset_copy, tiny_config_path):
    shutil.rmtree(dataset_copy / "val")
    mmship.write_config(dataset_copy, "ships.py", model=tiny_config_path)
    listed = Path("ships.held-out.txt").read_text().splitlines()
    assert (
        listed
        == [str(annotation.image_path) for annotation in open_dataset(dataset_copy).read("val")]
        != []
    )


def test_check_lists_every_issue_with_its_file(run_cli):
    rng = np.random.default_rng(0)
    for name in "abcdefg":
        write_sample(f"in/train/{name}.jpg", render_random_image(rng, (640, 480)), ["tug boat"])
    write_sample("in/val/fine.jpg", render_random_image(rng), ["tug boat"])
    assert run_cli("data", "check", "in", "--strict", "--no-draw")[0] == 0

    write_sample(
        "in/train/a.jpg",
        render_random_image(rng),
        ["tug boat"] * 3,
        np.array([[1, 1, 5, 5], [5, 5, 5, 9], [70, 0, 80, 9]]),
    )
    Path("in/train/b.xml").write_text("<annotation>")
    Path("in/train/c.jpg").unlink()
    Path("in/train/d.xml").unlink()
    Path("in/train/e.jpg").write_bytes(Path("in/train/e.jpg").read_bytes()[:900])
    write_sample("in/train/f.jpg", render_random_image(rng), ["Tug_Boat"])
    write_sample(
        "in/val/copy.png",
        cv2.resize(read_image(Path("in/train/g.jpg"))[:, ::-1], (90, 60)),
        ["tug boat"],
    )
    code, output, _ = run_cli("data", "check", "in", "--json", "--out", "out")
    report = json.loads(output)
    assert sorted((Path(p["file"]).name, p["kind"]) for p in report["problems"]) == [
        ("a.xml", "box"),
        ("a.xml", "box"),
        ("b.xml", "broken"),
        ("c.xml", "unpaired"),
        ("copy.png", "duplicate"),
        ("d.jpg", "unpaired"),
        ("e.jpg", "broken"),
        ("f.xml", "class"),
    ]
    assert (code, report["images"], report["classes"]) == (0, 6, {"Tug_Boat": 1, "tug boat": 5})
    assert all(
        read_image(Path("out", n)).std() > 9 for n in ("classes.png", "sizes.png", "photos.jpg")
    )
    assert run_cli("data", "check", "in", "--strict", "--no-draw")[0] == 2
