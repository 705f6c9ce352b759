import errno
import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from mmship import InputError
from mmship.annotations.loader import ConcatReader, open_dataset
from mmship.annotations.sample import get_class_key, get_class_names
from mmship.annotations.voc import format_voc_xml
from mmship.io.image import read_image, write_image

XML = """<annotation><filename>wrong.jpg</filename>
<size><width>60</width><height>40</height></size>
<object><name>ore carrier</name>
<bndbox><xmin>1</xmin><ymin>11</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""


def write_sample(image, label_file, xml=XML):
    write_image(Path(image), np.zeros((40, 60, 3), np.uint8))
    return Path(image), write_text(label_file, xml)


def read_only_annotation(image, label_file):
    ((annotation,),) = open_dataset(".").read_all().values()
    return annotation


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return Path(path)


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        "\ufeff" + XML.replace("\n", "\r\n"),
        '\n<?xml version="1.0"?>' + XML,
        re.sub(r"</?\w+>", lambda tag: tag[0].upper(), XML),
        XML.replace(">30<", "> 30.0 <").replace("ore carrier", "\n ore  carrier "),
        XML.replace("<xmin>1", "<xmin>0").replace("<ymax>40", "<ymax>41"),
        XML.replace("<width>60", "<width>0"),
        re.sub("<size>.*</size>", "", XML),
    ],
)
def test_voc_variants_give_the_same_boxes(xml):
    annotation = read_only_annotation(*write_sample("a.jpg", "a.xml", xml))
    assert (annotation.class_names, annotation.boxes.tolist()) == (
        ("ore carrier",),
        [[0, 10, 30, 40]],
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</annotation>", "", "broken XML"),
        ("annotation>", "annotations>", "not a VOC file"),
        ("<xmax>30</xmax>", "", "has no <bndbox/xmax>"),
        (">30<", ">30,5<", "'30,5', not a number"),
        (">30<", ">nan<", "not a number"),
        ("<xmin>1<", "<xmin>35<", "empty or outside"),
        ("ore carrier", " ", "has no <name>"),
        ("<width>60", "<width>120", "declares an image size of 120x40"),
    ],
)
def test_invalid_voc_error_names_file_and_cause(old, new, cause):
    with pytest.raises(InputError, match=f"^a.xml: .*{cause}"):
        read_only_annotation(*write_sample("a.jpg", "a.xml", XML.replace(old, new)))


def test_fuzzed_voc_gives_boxes_or_input_error():
    rng = np.random.default_rng(0)
    image, label_file = write_sample("a.png", "a.xml")
    for _ in range(300):
        data = bytearray(XML.encode())
        data[rng.integers(len(data))] = rng.choice(list(b"0123456789-e.<> \xff"))
        label_file.write_bytes(data)
        try:
            boxes = read_only_annotation(image, label_file).boxes
        except InputError as error:
            assert str(error).startswith("a.xml: ")
        else:
            assert ((boxes >= 0) & (boxes <= [60, 40, 60, 40])).all()


def test_standard_layout_with_irregular_list_files():
    for name in ("000001", "a.b", "c d"):
        write_sample(f"VOC2007/JPEGImages/{name}.JPG", f"VOC2007/Annotations/{name}.XML")
    write_image(Path("VOC2007/SegmentationClass/000001.png"), np.zeros((9, 9), np.uint8))
    write_text("VOC2007/ImageSets/Main/train.txt", "\ufeff000001 \r\n\r\nA.B\r\n000001")
    write_text("VOC2007/ImageSets/Main/Val.txt", "C:\\data\\JPEGImages\\c d.jpg\n")
    dataset = open_dataset(".")
    assert [annotation.image_path.name for annotation in dataset.read("train")] == [
        "000001.JPG",
        "a.b.JPG",
    ]
    assert [annotation.image_path.name for annotation in dataset.read(dataset.test_split)] == [
        "c d.JPG"
    ]
    with pytest.raises(InputError, match="no split 'test', only train, val"):
        dataset.read("test")
    write_text("VOC2007/ImageSets/Main/train.txt", "000001\n000002")
    with pytest.raises(InputError, match=r"train\.txt, line 2: no XML file for '000002'"):
        open_dataset(".").read("train")


@pytest.mark.parametrize(
    ("image", "label_file"), [("{}/1.jpg", "{}/1.xml"), ("images/{}/1.png", "labels/{}/1.xml")]
)
def test_split_directories_may_share_file_names(image, label_file):
    for split in ("train", "valid"):
        write_sample(image.format(split), label_file.format(split))
    (annotation,) = open_dataset(".").read("val")
    assert (annotation.image_path, annotation.label_file) == tuple(
        Path(p.format("valid")) for p in (image, label_file)
    )


def test_missing_val_split_is_held_out_deterministically():
    for index in range(20):
        write_sample(f"{index}.jpg", f"{index}.xml")
    train, val, second_val = (
        {p.image_path for p in open_dataset(".").read(s)} for s in ("train", "val", "val")
    )
    assert (len(train), len(val), train & val, second_val) == (16, 4, set(), val)


def test_listed_image_without_xml_is_background():
    write_sample("a.jpg", "a.xml")
    write_image(Path("water.png"), np.zeros((9, 9), np.uint8))
    write_text("ImageSets/Main/test.txt", "a\nwater")
    assert [len(annotation.class_names) for annotation in open_dataset(".").read("test")] == [1, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("as_stored", [False, True])
def test_boxes_follow_the_exif_rotation(orientation, as_stored):
    stored = np.zeros((40, 60), np.uint8)
    stored[8:24, 16:24] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save("a.jpg", exif=exif)

    def find_bright_box(image):
        x, y, width, height = cv2.boundingRect((image > 128).astype(np.uint8))
        return np.array([[x, y, x + width, y + height]])

    upright = read_image(Path("a.jpg"))[..., 0]
    labeled = stored if as_stored and orientation > 4 else upright
    write_text(
        "a.xml",
        format_voc_xml("a.jpg", labeled.shape[::-1], ["tug"], find_bright_box(labeled), [False]),
    )
    assert (
        read_only_annotation("a.jpg", "a.xml").boxes.tolist() == find_bright_box(upright).tolist()
    )


def test_images_and_xml_files_without_a_match_warn(caplog):
    write_sample("a.jpg", "a.xml")
    write_image(Path("water.jpg"), np.zeros((9, 9), np.uint8))
    write_image(Path("val/lost.jpg"), np.zeros((9, 9), np.uint8))
    assert len(open_dataset(".").read_all()["train"]) == 1
    assert "skipped the val split" in caplog.text and "such as water.jpg" in caplog.text
    write_text("9f-water.xml", XML)
    write_text("ImageSets/Main/test.txt", "a\nwater")
    open_dataset(".").read("test")
    assert "9f-water.xml, match no image" in caplog.text


def test_train_is_trainval_without_val():
    for name in "abc":
        write_sample(f"{name}.jpg", f"{name}.xml")
    write_text("ImageSets/Main/trainval.txt", "a\nb\nc")
    write_text("ImageSets/Main/val.txt", "b")
    splits = ConcatReader(".").read_train_and_val()
    assert [[item.image_path.stem for item in split] for split in splits] == [["a", "c"], ["b"]]


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        ("GB2312", "gbk"),
        ("gbk", "gbk"),
        ("Big5", "big5"),
        ("UTF-8", "utf-8-sig"),
        ("UTF-16", "utf-16"),
    ],
)
def test_declared_encoding_is_decoded(declared, encoding):
    image, label_file = write_sample("a.jpg", "a.xml")
    text = f'<?xml version="1.0" encoding="{declared}"?>' + XML.replace("ore carrier", "貨船")
    label_file.write_bytes(text.encode(encoding))
    assert read_only_annotation(image, label_file).class_names == ("貨船",)


def test_cvat_rotation_gives_the_enclosing_box():
    attribute = "<attribute><name>rotation</name><value>45.0</value></attribute>"
    xml = format_voc_xml("a.jpg", (60, 40), ["tug"], np.array([[20, 10, 40, 30]]), [False])
    xml = xml.replace("</object>", f"<attributes>{attribute}</attributes></object>")
    radius = 200**0.5
    expected = [[30 - radius, 20 - radius, 30 + radius, 20 + radius]]
    np.testing.assert_allclose(
        read_only_annotation(*write_sample("a.jpg", "a.xml", xml)).boxes, expected
    )


def test_two_images_for_one_label_file_raise():
    write_sample("a.jpg", "a.xml")
    write_sample("a.png", "a.xml")
    with pytest.raises(InputError, match="matches both"):
        open_dataset(".")


def test_class_names_are_case_insensitive():
    names = ["Tug", "tug", "Tug", "barge"]
    annotations = [
        read_only_annotation(*write_sample("a.jpg", "a.xml", XML.replace("ore carrier", n)))
        for n in names
    ]
    assert get_class_names(annotations) == ("barge", "Tug")
    assert annotations[1].get_ground_truth(("barge", "Tug")).labels.tolist() == [1]


def test_class_names_are_equal_in_any_unicode_form():
    assert get_class_key("P\u00eache") == get_class_key("pe\u0302che")


def test_unreadable_directory_is_not_skipped(monkeypatch):
    for split in ("train", "val"):
        write_sample(f"set/{split}/a.jpg", f"set/{split}/a.xml")

    def scan_directory(path, scan=os.scandir):  # File modes do not restrict root.
        if Path(path).name == "val":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan(path)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="val: Permission denied"):
        patch.setattr(os, "scandir", scan_directory)
        open_dataset("set")
