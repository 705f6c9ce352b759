import json
from pathlib import Path

import numpy as np
import pytest

from mmship import InputError
from mmship.annotations.loader import open_dataset
from mmship.io.image import write_image

RECTANGLE = {"label": "tug", "shape_type": "rectangle", "points": [[30, 30], [10.0, 10]]}


def write_sample(shapes, name="a"):
    write_image(Path(f"val/{name}.jpg"), np.zeros((40, 60, 3), np.uint8))
    content = {"shapes": shapes, "imagePath": "..\\x.jpg", "imageWidth": 60, "imageHeight": 40}
    Path(f"val/{name}.json").write_text(json.dumps(content))


@pytest.mark.parametrize(
    "shapes",
    [
        [RECTANGLE],
        [RECTANGLE, {"label": "bow", "shape_type": "point", "points": [[1, 1]]}],
        [{"label": "tug", "points": [[10, 20], [30, 10], [15, 30]]}],
        [{"label": "tug", "shape_type": "circle", "points": [[20, 20], [26, 28]]}],
        [
            {"label": "tug", "group_id": 0, "points": [[10, 10], [15, 10], [15, 15]]},
            {"label": "tug", "group_id": 0, "points": [[25, 25], [30, 25], [30, 30]]},
        ],
    ],
)
def test_shapes_give_their_bounding_box(shapes):
    write_sample(shapes)
    (annotation,) = open_dataset(".").read("val")
    assert (annotation.class_names, annotation.boxes.tolist()) == (("tug",), [[10, 10, 30, 30]])


def test_unknown_shape_type_raises():
    write_sample([RECTANGLE | {"shape_type": "hull"}])
    with pytest.raises(InputError, match=r"a\.json: unknown shape_type 'hull'"):
        open_dataset(".").read_all()


def test_background_and_ignored_shapes():
    changes = [{"flags": {"ignore": False}}, {"flags": {"ignore": True}}, {"label": "__ignore__"}]
    write_sample([RECTANGLE | change for change in changes])
    write_sample([], "water")
    Path("settings.json").write_text("{}")
    annotations = open_dataset(".").read("val")
    assert [item.difficult.tolist() for item in annotations] == [[False, True, True], []]


def test_converted_labels_take_precedence_unless_labelme_is_chosen():
    write_sample([RECTANGLE])
    Path("val/a.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert [open_dataset(".", labels).FORMAT for labels in (None, "labelme")] == ["yolo", "labelme"]


def test_fuzzed_labelme_gives_boxes_or_input_error():
    values = [None, [], {}, [[]], [[1]], [[1, {}], [2, 3]], "", "circle", -1, 10**400, True]
    for key in [*RECTANGLE, "group_id", "flags"]:
        for value in values:
            write_sample([RECTANGLE | {key: value}])
            try:
                (annotation,) = open_dataset(".").read_all()["val"]
            except InputError as error:
                assert str(error).startswith(f"{Path('val/a.json')}: ")
            else:
                assert ((annotation.boxes >= 0) & (annotation.boxes <= 60)).all()
