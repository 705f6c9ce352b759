import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmship import InputError, check_data
from mmship.annotations.loader import ConcatReader, open_dataset
from mmship.annotations.yolo_rows import has_keypoints
from mmship.io.image import write_image

ROW = "1 0.25 0.625 0.5 0.75"
NAMES = "names: [no, tug]\n"


def write_files(files):
    for name, text in files.items():
        if text is None:
            write_image(Path(name), np.zeros((40, 60, 3), np.uint8))
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())


def read_label_text(row):
    write_files({"data.yaml": NAMES + "val: images", "images/a.jpg": None, "labels/a.txt": row})
    (annotation,) = open_dataset(".").read("val")
    return annotation.class_names, annotation.boxes.round(6).tolist()


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        f"\ufeff\r\n{ROW} \r\n\r\n",
        ROW.replace(" ", "\t"),
        ROW.replace(" ", ","),
        ROW.replace(".", ","),
        ROW.replace(" ", ";").replace(".", ","),
        f"class x_center y_center width height\n{ROW}",
        f"1.0 {ROW[2:]} 0.87",
        "1 -0.01 0.25 0.5 0.3 0.2 1.0",
    ],
)
def test_yolo_variants_give_the_same_boxes(row):
    assert read_label_text(row) == (("tug",), [[0, 10, 30, 40]])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 15 25 30 30", "15 is not a normalized coordinate"),
        ("1 nan 0.5 0.5 0.5", "nan is not a normalized coordinate"),
        ("2 0.5 0.5 0.5 0.5", "class 2 is not one of the 2 named"),
        ("1 0.5 0.5 0.5", "not 4 values"),
        ("1 0.5 0.5 0 0.5", "empty or outside"),
        ("tug 0.5 0.5 0.5 0.5", "expected class, x center"),
        (f"class xmin ymin xmax ymax\n{ROW}", "expected class, x center"),
    ],
)
def test_invalid_row_error_names_file_line_and_cause(row, cause):
    with pytest.raises(InputError, match=rf"a\.txt, line 1: .*{cause}"):
        read_label_text(row)


@pytest.mark.parametrize(
    ("files", "image", "label_file"),
    [
        (
            {"data.yaml": NAMES + "val: ../valid/images\ntest: ../test/images"},
            "valid/images/a.JPG",
            "valid/labels/A.TXT",
        ),
        (
            {"set.yml": "path: /content/gone\nval: images/val\nnames: {0: a, 1: tug}"},
            "images/val/a.png",
            "Labels/val/a.txt",
        ),
        (
            {"data.yaml": NAMES + "val: val.txt", "val.txt": ".\\images\\a.jpg"},
            "images/a.jpg",
            "labels/a.txt",
        ),
        ({"val/classes.txt": "ferry\ntug\n"}, "val/a.jpg", "val/a.txt"),
    ],
)
def test_yolo_layouts_are_read(files, image, label_file):
    write_files({**files, image: None, label_file: ROW})
    dataset = open_dataset(".")
    assert [(p.image_path, p.class_names) for p in dataset.read(dataset.test_split)] == [
        (Path(image), ("tug",))
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: [images", "broken YAML"),
        ("[" * 5000, "broken YAML"),
        ("val: images", "names must list"),
        (NAMES + "val: elsewhere", "cannot find the val images, 'elsewhere'"),
        (NAMES + "val: images\nkpt_shape: 17", "kpt_shape must be two integers"),
    ],
    ids=range(5),
)
def test_invalid_yaml_error_names_cause(text, cause):
    write_files({"data.yaml": text, "images/a.jpg": None})
    with pytest.raises(InputError, match=f"data.yaml: .*{cause}"):
        open_dataset("data.yaml")


def test_concat_reader_mixes_formats_and_keeps_background(dataset_directory):
    write_files({"val/a.jpg": None, "val/a.txt": ROW, "val/water.jpg": None})
    annotations = ConcatReader([dataset_directory, "."], single_class=True).read("val")
    assert len(annotations) == 7 + 2 and annotations[-1].class_names == ()
    assert {name for annotation in annotations for name in annotation.class_names} == {"ship"}


def test_class_order_may_differ_between_splits():
    for split, names, label in (("train", "ferry\ntug", 1), ("val", "tug\nferry", 0)):
        write_files({f"images/{split}/a.jpg": None, f"labels/{split}/classes.txt": names})
        write_files({f"labels/{split}/a.txt": f"{label}{ROW[1:]}"})
    assert [annotation.class_names for (annotation,) in open_dataset(".").read_all().values()] == [
        ("tug",)
    ] * 2
    write_files({"data.yaml": "names: [ferry, tug]\ntrain: images/train\nval: images/val"})
    with pytest.raises(InputError, match=r"val.classes\.txt: class order differs"):
        open_dataset(".").read("val")


def list_image_names(data="."):
    splits = open_dataset(data).read_all().items()
    return {name: [item.image_path.as_posix() for item in split] for name, split in splits}


def list_issues(data="."):
    return [(issue.kind, issue.message) for issue in check_data(data, draw=False).problems]


def test_unmatched_label_files_warn_once(caplog):
    write_files({f"images/train/{name}.jpg": None for name in "abc"})
    write_files({"labels/train/a.txt": ROW, "labels/train/classes.txt": "no\ntug"})
    open_dataset(".").read_all()
    assert not caplog.messages  # Background images alone are no issue.
    write_files({"labels/train/9f-b.txt": ROW})
    for _ in range(2):
        open_dataset(".").read_all()
    (message,) = caplog.messages
    assert re.search(r"1 label file.*9f-b\.txt, match no image, while 2 of 3 images", message)


@pytest.mark.parametrize("prefix", ["", "data/", "/content/darknet/data/", "C:\\darknet\\"])
def test_darknet_lists_give_the_splits(prefix):
    images = ["obj_train_data/0.jpg", "obj_train_data/1.jpg", "obj_valid_data/0.jpg"]
    write_files(dict.fromkeys([*images, "obj_train_data/unlisted.jpg"]))
    write_files({name.replace(".jpg", ".txt"): ROW for name in images})
    lines = [f"{prefix}{name}\n" for name in images]
    write_files({"obj.names": "no\ntug", "train.txt": "".join(lines[:2]), "Valid.txt": lines[2]})
    assert list_image_names() == {"train": images[:2], "val": images[2:]}
    write_files({"Valid.txt": ""})
    assert ("empty", "Valid.txt: lists no images") in list_issues()
    write_files({"Valid.txt": "gone.jpg"})
    with pytest.raises(InputError, match=r"Valid\.txt: cannot find the image 'gone\.jpg'"):
        open_dataset(".")


def test_label_file_of_image_named_train_is_no_list():
    write_files({"train.jpg": None, "train.txt": ROW})
    assert list_image_names() == {"train": ["train.jpg"]}


def test_cvat_ultralytics_export_with_nc_alone():
    write_files({"set/images/Train/a.png": None, "set/labels/Train/a.txt": ROW})
    write_files({"set/data.yaml": "nc: 2\npath: .\nTrain: Train.txt"})
    write_files({"set/Train.txt": "data/images/Train/a.png"})
    dataset = open_dataset("set")
    assert dataset.read_all()["train"][0].class_names == ("1",)
    assert dataset.listed_classes == ["0", "1"]


@pytest.mark.parametrize(
    ("text", "expected", "is_ambiguous"),
    [
        ("path: ../old\nval: images", "new/images/a.jpg", True),
        ("path: ../old\nval: extra", "new/../old/extra/a.jpg", False),
        ("path: v2\nval: images", "new/v2/images/a.jpg", True),
        ("val: ../images", "new/../images/a.jpg", True),
        ("val: ../images\nroboflow: {version: 1}", "new/images/a.jpg", True),
        ("val: ../v2/images", "new/v2/images/a.jpg", False),
    ],
)
def test_yaml_paths_resolve_in_order_and_report_ambiguity(text, expected, is_ambiguous):
    for directory in ("images", "old/images", "old/extra", "new/images", "new/v2/images"):
        write_files({f"{directory}/a.jpg": None, f"{directory}/a.txt": ROW})
    write_files({"new/data.yaml": NAMES + text})
    assert list_image_names("new/data.yaml") == {"val": [expected]}
    assert ("ambiguous" in dict(list_issues("new/data.yaml"))) == is_ambiguous


@pytest.mark.parametrize("dimension_count", [2, 3])
def test_pose_rows_give_their_box_or_raise(dimension_count):
    points = [("0.6", "0.5", "1"), ("0.8", "0.7", "1")]
    keypoints = " ".join(value for point in points for value in point[:dimension_count])
    row = f"1 0.7 0.6 0.4 0.3 {keypoints}"
    with pytest.raises(InputError, match=r"a\.txt, line 1: has keypoints .* kpt_shape"):
        read_label_text(row)
    write_files({"data.yaml": f"{NAMES}val: images\nkpt_shape: [2, {dimension_count}]"})
    np.testing.assert_allclose(open_dataset(".").read("val")[0].boxes, [[30, 18, 54, 30]])


def test_oriented_boxes_are_not_mistaken_for_pose_rows():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shapes = zip(
            *(rng.uniform(*bounds, (5, 2)) for bounds in ((0.2, 0.8), (0.02, 0.4))), strict=True
        )
        corners = [cv2.boxPoints((*map(tuple, shape), rng.uniform(0, 360))) for shape in shapes]
        assert not has_keypoints(points.ravel().tolist() for points in corners)


def test_check_reports_yaml_split_without_images():
    write_files({"images/a.jpg": None, "images/a.txt": ROW, "val/notes.md": ""})
    write_files({"data.yaml": NAMES + "train: images\nval: val"})
    assert list_issues() == [("empty", "data.yaml: val names val, which has no images")]


def test_fuzzed_yolo_gives_boxes_or_input_error():
    rng = np.random.default_rng(0)
    valid_files = {"labels/a.txt": f"{ROW}\n{ROW}", "data.yaml": NAMES + "path: .\nval: [images]"}
    for _ in range(400):
        write_files({**valid_files, "images/a.jpg": None})
        path = Path(rng.choice([*valid_files]))
        data = bytearray(path.read_bytes())
        for _ in range(rng.integers(1, 3)):
            data[rng.integers(len(data))] = rng.choice(list(b"019-e.,:;[{&*!~ \n\0\xff"))
        path.write_bytes(data)
        try:
            annotations = open_dataset(".").read_all()
        except InputError as error:
            assert re.match(r"(labels/a\.txt|data\.yaml|\.)[,:]", str(error))
        else:
            assert all(((p.boxes >= 0) & (p.boxes <= 60)).all() for p in annotations["val"])
