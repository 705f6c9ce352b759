from pathlib import Path

import numpy as np
import pytest

from mmship import InputError
from mmship.io.mot_challenge import read_detections, read_ground_truth

VALID_ROWS = "2,-1,10,20,30,40,0.5,-1,-1,-1\n1,-1,1.5,2,3,4,0.9,-1,-1,-1\n"


def write_file(text, name="det.txt"):
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_ROWS.replace("\n", "\r\n\r\n"),
        VALID_ROWS.replace(",", " "),
        VALID_ROWS.replace(",", ";").replace(".", ","),
        "Frame,ID,Left,Top,Width,Height,Conf,X,Y,Z\n" + VALID_ROWS,
        VALID_ROWS.replace(",-1,-1,-1", ""),
    ],
)
def test_read_detections_accepts_delimiter_and_header_variants(text):
    table = read_detections(write_file(text))
    assert table.get_detections(1).boxes.tolist() == [[1.5, 2, 4.5, 6]]
    assert table.get_detections(2).scores.tolist() == [0.5]
    assert not len(table.get_detections(3).scores)


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (VALID_ROWS + "0,-1,1,2,3,4,1", "det.txt", "line 3: frame must be an integer from 1"),
        (VALID_ROWS + "3,-1,1,2", "det.txt", "line 3: expected frame"),
        (VALID_ROWS + "3,-1,1,2,-3,4", "det.txt", "line 3: the box has a negative"),
        (VALID_ROWS + "3,-1,nan,2,3,4", "det.txt", "line 3: a value is not a finite"),
        (VALID_ROWS + "3,-1,1,2,3,4,87", "det.txt", "one is 87"),
        ("frame,id,x1,y1,x2,y2,score\n" + VALID_ROWS, "det.txt", "line 1: expected frame"),
        ('{"frame": 1, "ships": [{"box": 3}]}', "d.jsonl", "line 1: not a detections.jsonl"),
        ('{"source": "a", "ships": []}\n{"source": "b", "ships": []}', "d.jsonl", "2 sources"),
    ],
)
def test_read_detections_rejects_invalid_rows(text, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_detections(write_file(text, name))


def test_ground_truth_excludes_ignored_rows_and_duplicate_ids():
    ground_truth = read_ground_truth(
        write_file("1,7,0,0,5,5,1,3,1\n1,7,9,9,5,5,1,3,1\n1,8,0,0,5,5,0,3,1")
    ).get_ground_truth(1)
    assert (ground_truth.ids.tolist(), ground_truth.boxes.tolist()) == ([7], [[0, 0, 5, 5]])
    with pytest.raises(InputError, match="id"):
        read_ground_truth(write_file(VALID_ROWS))


def test_fuzzed_file_parses_or_raises_input_error():
    rng = np.random.default_rng(0)
    for _ in range(200):
        characters = np.array(list(VALID_ROWS))
        characters[rng.integers(len(characters), size=2)] = rng.choice(list(",.;-e9 \nx"), 2)
        try:
            assert np.isfinite(read_detections(write_file("".join(characters))).rows).all()
        except InputError as error:
            assert "det.txt" in str(error)
