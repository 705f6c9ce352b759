from pathlib import Path

import numpy as np
import pytest

from mmship import InputError
from mmship.io.otb import format_box, read_boxes


def parse_boxes(text):
    Path("truth.txt").write_bytes(text.encode())
    return read_boxes(Path("truth.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,3,4\n5,6,7,8",
        "\ufeff1\t2.5\t3\t4\r\n\r\n5\t6\t7\t8\r\n",
        " 1  2.5 3 4 \n5, 6, 7, 8,\n,,,\n",
        "Ship 7 of the harbor\nX;Y;Width;Height\n1;2,5;3;4\n5;6;7;8",
        '# comment\n"1","2.5","3","4"\r5,6,7,8',
    ],
)
def test_read_boxes_accepts_delimiter_and_header_variants(text):
    assert parse_boxes(text).tolist() == [[1, 2.5, 3, 4], [5, 6, 7, 8]]


def test_absent_target_gives_nan_row():
    assert np.isnan(parse_boxes("1,2,3,4\n0,0,0,0\nNaN,NaN,NaN,NaN")).all(axis=1).tolist() == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3,4\n\n5,6,7", "line 3"),
        ("1,2,3,4,5\n1,2,3,4", "line 1"),
        ("1,2,3,four\n1,2,3,4", "line 1"),
        ("x1,y1,x2,y2\n1,2,3,4", "expected x, y, width, height"),
        ("#DIV/0!,2,3,4\n1,2,3,4", "line 1"),
        ("1,2,3,4\ninf,2,3,4", "line 2"),
        ("\n", "contains no boxes"),
    ],
)
def test_read_boxes_error_names_file_and_cause(text, cause):
    with pytest.raises(InputError, match=f"truth.txt.*{cause}"):
        parse_boxes(text)


def test_format_box_round_trips():
    boxes = np.random.default_rng(0).uniform((-50, -50, 1, 1), 5000, (200, 4))
    np.testing.assert_allclose(
        parse_boxes("\n".join(map(format_box, boxes.tolist()))), boxes, atol=0.005
    )


def test_fuzzed_file_parses_or_raises_input_error():
    rng = np.random.default_rng(0)
    for _ in range(500):
        text = list("1,2,30,40\n5.5,6,70,80\n9,1,20,30")
        text[rng.integers(len(text))] = rng.choice(list('0-e.,;# \t\n"x'))
        try:
            boxes = parse_boxes("".join(text))
        except InputError as error:
            assert str(error).startswith("truth.txt")
        else:  # One wrong character can corrupt only its own row.
            expected = [[1, 2, 30, 40], [5.5, 6, 70, 80], [9, 1, 20, 30]]
            assert len(boxes) <= 3 and sum(box in expected for box in boxes.tolist()) >= 2
