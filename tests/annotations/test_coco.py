import json
from pathlib import Path

import numpy as np
import pytest

from mmship import InputError
from mmship.annotations.loader import open_dataset
from mmship.annotations.voc import format_voc_xml
from mmship.io.image import write_image


def build_content(image=(), record=(), **changes):
    return {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 60, "height": 40, **dict(image)}],
        "annotations": [
            {"id": 5, "image_id": 0, "category_id": 7, "bbox": [0, 10, 30, 30], **dict(record)}
        ],
        "categories": [{"id": 7, "name": "tug"}, {"id": 0, "name": "ferry"}],
        **changes,
    }


def write_sample(label_file, image, text):
    write_image(Path(image), np.zeros((40, 60, 3), np.uint8))
    Path(label_file).parent.mkdir(parents=True, exist_ok=True)
    Path(label_file).write_bytes((text if isinstance(text, str) else json.dumps(text)).encode())


@pytest.mark.parametrize(
    "text",
    [
        build_content(),
        "\ufeff" + json.dumps(build_content(), indent=1).replace("\n", "\r\n"),
        build_content({"file_name": "C:\\photos\\A.PNG", "width": None}),
        build_content(categories=[{"id": 7, "name": " tug\0"}]),
        build_content({"id": "0"}, {"bbox": ["0", "10.0", 30, 31.5]}),
        build_content(
            record={"bbox": [], "segmentation": [[0, 10, 5, 20, 9, 12], [30, 40, 9, 12, 8, 30]]}
        ),
    ],
    ids=range(6),
)
def test_coco_variants_give_the_same_boxes(text):
    write_sample("val.json", "a.jpg", text)
    (annotation,) = open_dataset(".").read("val")
    assert (annotation.class_names, annotation.boxes.tolist()) == (("tug",), [[0, 10, 30, 40]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(build_content())[:-9], "broken JSON"),
        ('{"images": ' + "[" * 100_000, "broken JSON"),
        (build_content(categories=None), "no list of categories"),
        (
            build_content(categories=[{"id": 7, "name": "a"}, {"id": 7, "name": "b"}]),
            "missing or duplicate id",
        ),
        (build_content({"file_name": "b.jpg"}), "cannot find the image 'b.jpg'"),
        (build_content({"width": 120}), "declares an image size of 120x40"),
        (build_content(record={"image_id": 1}), "annotation 5: no image has the id 1"),
        (build_content(record={"category_id": 1}), "no named category has the id 1"),
        (build_content(record={"bbox": [70, 0, 5, 5]}), "empty or outside"),
        (build_content(record={"bbox": [0, 0, "wide", 5]}), "expected numbers"),
        (build_content(record={"bbox": [0, 0, 5]}), "neither a bbox"),
    ],
    ids=range(11),
)
def test_invalid_coco_error_names_file_and_cause(text, cause):
    write_sample("val.json", "a.jpg", text)
    with pytest.raises(InputError, match=rf"^val\.json.*{cause}"):
        open_dataset(".").read("val")


@pytest.mark.parametrize(
    ("label_file", "image"),
    [
        ("annotations/instances_{}2017.json", "{}2017/a.jpg"),
        ("{}/_annotations.coco.json", "{}/a.jpg"),
        ("пор т/{}.JSON", "пор т/images/{}/a.jpg"),
    ],
)
def test_splits_may_share_file_names_and_differ_in_class_order(label_file, image):
    write_sample(label_file.format("train"), image.format("train"), build_content())
    other = build_content(record={"category_id": 0}, categories=[{"id": 0, "name": "tug"}])
    write_sample(label_file.format("valid"), image.format("valid"), other)
    for data in (".", label_file.format("valid")):
        (annotation,) = open_dataset(data).read("val")
        assert annotation.image_path.samefile(image.format("valid")) and annotation.class_names == (
            "tug",
        )


def test_conflicting_formats_require_labels_option():
    write_sample("test/labels.json", "test/a.jpg", build_content())
    Path("test/a.txt").write_text("0 0.25 0.625 0.5 0.75")
    assert open_dataset(".").read("test")[0].class_names == ("tug",)
    Path("test/a.txt").write_text("0 0.25 0.625 0.5 0.75\n0 0.8 0.2 0.1 0.1")
    with pytest.raises(InputError, match=r"COCO has 1 .* YOLO has 2 .* --labels coco\|yolo"):
        open_dataset(".")
    assert len(open_dataset(".", "yolo").read("test")[0].class_names) == 2


def test_cvat_rotation_gives_the_enclosing_box():
    record = {"bbox": [25, 5, 10, 30], "attributes": {"rotation": 270.0}}
    write_sample("val.json", "a.jpg", build_content(record=record))
    assert open_dataset(".").read("val")[0].boxes.tolist() == [[15, 15, 45, 25]]


@pytest.mark.parametrize("text", ["", "{}"])
def test_unreadable_split_file_is_not_skipped(text):
    write_sample("instances_train.json", "a.jpg", build_content())
    Path("val_results.json").write_text("[]")
    assert open_dataset(".").holds_out_val
    Path("instances_val.json").write_text(text)
    with pytest.raises(InputError, match=r"^instances_val\.json: "):
        open_dataset(".").read("val")


def test_formats_conflict_if_the_chosen_one_lacks_an_ignore_flag():
    write_sample("test/labels.json", "test/a.jpg", build_content(record={"iscrowd": True}))
    boxes = np.array([[0, 10, 30, 40]])
    Path("test/a.xml").write_text(format_voc_xml("a.jpg", (60, 40), ["tug"], boxes, [False]))
    with pytest.raises(InputError, match="formats disagree"):
        open_dataset(".")


def test_fuzzed_coco_gives_boxes_or_input_error():
    rng = np.random.default_rng(0)
    invalid_values = [
        None,
        [],
        {},
        [[]],
        [[1]],
        [[1, 2, {}]],
        "",
        "x",
        -1,
        0,
        1e308,
        10**400,
        True,
        [1] * 4,
    ]
    for _ in range(400):
        changed = build_content(record={"segmentation": 0, "iscrowd": 0})
        for _ in range(rng.integers(1, 3)):
            record = changed[rng.choice([*changed])][0]
            record[rng.choice([*record])] = invalid_values[rng.integers(len(invalid_values))]
        write_sample("val.json", "a.jpg", changed)
        try:
            (annotation,) = open_dataset(".").read_all()["val"]
        except InputError as error:
            assert str(error).startswith("val.json")
        else:
            assert ((annotation.boxes >= 0) & (annotation.boxes <= [60, 40, 60, 40])).all()
