from pathlib import Path

import numpy as np
import pytest

import mmship
from mmship.annotations.loader import open_dataset
from mmship.io.image import write_image

BOX = '<box label="tug" xtl="10" ytl="15" xbr="40.0" ybr="25"/>'
META = "<meta><task><labels><label><name>tug</name></label></labels></task></meta>"


def write_export(shapes, image_attributes='name="a.jpg"', images=("images/a.jpg",), suffix=""):
    for image in images:
        write_image(Path("set", image), np.zeros((40, 60, 3), np.uint8))
    element = f'<image width="60" height="40" {image_attributes}>{shapes}</image>'
    Path("set/annotations.xml").write_text(f"<annotations>{META}{element}{suffix}</annotations>")


@pytest.mark.parametrize(
    "shape",
    [
        BOX,
        BOX + '<tag label="night"/>',
        '<box label="tug" xtl="20" ytl="5" xbr="30" ybr="35" rotation="90.00"/>',
        '<polygon label="tug" points="10,20;25.5,15;40,25"/>',
        '<ellipse label="tug" cx="25" cy="20" rx="5" ry="15" rotation="270"/>',
        '<mask label="tug" rle="0, 300" left="10" top="15" width="30" height="10"/>',
    ],
)
def test_shapes_give_their_bounding_box(shape):
    write_export(shape)
    for data in ("set", "set/annotations.xml"):
        (annotation,) = open_dataset(data).read_all()["train"]
        assert (annotation.class_names, annotation.boxes.tolist()) == (("tug",), [[10, 15, 40, 25]])


def test_project_export_keeps_subsets_background_and_ignored_boxes():
    ignored = BOX.replace("/>", '><attribute name="difficult">true</attribute></box>')
    write_export(
        BOX + ignored + '<points label="buoy" points="1,1"/>' * 2,
        'name="a.jpg" subset="Validation"',
        ["images/Validation/a.jpg", "images/default/a.jpg"],
        '<image name="a.jpg" subset="default"/>',
    )
    (train,), (val,) = open_dataset("set").read_all().values()
    assert (train.image_path.parent.name, train.class_names) == ("default", ())
    assert (val.image_path.parent.name, val.difficult.tolist()) == ("Validation", [False, True])
    issues = mmship.check_data("set", draw=False).problems
    assert [issue.kind for issue in issues] == ["shape", "empty", "class"]
    assert mmship.split_data("set", val=0).format == "coco"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"shapes": "<box"}, "broken XML"),
        ({"shapes": BOX.replace("40.0", "wide")}, r"image a\.jpg: expected numbers"),
        ({"shapes": BOX.replace("tug", "")}, "has no label"),
        ({"shapes": '<polygon label="tug" points="1,2;3"/>'}, "odd number"),
        ({"shapes": BOX, "image_attributes": 'name="b.jpg"'}, "cannot find the image"),
        ({"shapes": BOX, "suffix": '<image name="a.jpg"/>'}, "a second time"),
        ({"shapes": "", "suffix": '<track label="tug"/>'}, 'export it as "CVAT for images"'),
    ],
)
def test_invalid_export_error_names_file_and_cause(arguments, cause):
    write_export(**arguments)
    with pytest.raises(mmship.InputError, match=rf"^set.annotations\.xml.*{cause}"):
        open_dataset("set").read_all()
