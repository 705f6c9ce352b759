from pathlib import Path

import numpy as np
import pytest
from trackeval.datasets import MotChallenge2DBox
from trackeval.metrics import CLEAR, HOTA

from mmship.evaluation.functional.mot import evaluate_mot, remove_distractor_matches
from mmship.io.mot_challenge import read_ground_truth

FRAME_COUNT = 12


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%g", ",")
    return Path(path)


def score_tracks(gt_table, track_table):
    pairs = []
    for frame in range(1, FRAME_COUNT + 1):
        tracks, gt = track_table.get_ground_truth(frame), gt_table.get_ground_truth(frame)
        pairs.append((remove_distractor_matches(tracks, gt, gt_table.get_unscored(frame)), gt))
    return evaluate_mot([pairs])


@pytest.mark.parametrize("seed", range(3))
def test_distractor_classes_agree_with_trackeval(seed):
    rng, gt_rows, track_rows = np.random.default_rng(seed), [], []
    for frame in range(1, FRAME_COUNT + 1):
        for track_id, class_id in enumerate([1, 1, 1, 2, 7, 8, 9, 11, 12], 1):
            box = np.r_[rng.uniform(1, 40, 2), 30, 30]
            gt_rows.append([frame, track_id, *box, class_id == 1, class_id, 1])
            track_rows.append([frame, track_id, *box + rng.normal(0, 3, 4), 1, -1, -1, -1])
    gt_path = write_rows("truth/clip/gt/gt.txt", gt_rows)
    track_path = write_rows("trackers/ours/data/clip.txt", track_rows)
    dataset = MotChallenge2DBox(
        {
            "GT_FOLDER": "truth",
            "TRACKERS_FOLDER": "trackers",
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": {"clip": FRAME_COUNT},
        }
    )
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "clip"), "pedestrian")
    expected = [CLEAR().eval_sequence(data)["MOTA"], HOTA().eval_sequence(data)["HOTA"].mean()]
    scores = score_tracks(read_ground_truth(gt_path), read_ground_truth(track_path))
    assert [scores["mota"] / 100, scores["hota"] / 100] == pytest.approx(expected)


def test_scored_row_with_a_distractor_class_id_is_a_ship():
    table = read_ground_truth(write_rows("gt.txt", [[1, 1, 0, 0, 9, 9, 1, 7, 1]]))
    assert score_tracks(table, table)["mota"] == 100


def test_boxes_are_one_based_only_in_a_mot_challenge_sequence():
    path = write_rows("clip/gt/gt.txt", [[1, 1, 1, 1, 8, 8, 1, 1, 1]])
    assert read_ground_truth(path).get_ground_truth(1).boxes.tolist() == [[1, 1, 9, 9]]
    Path("clip/seqinfo.ini").write_text("[Sequence]\n")
    assert read_ground_truth(path).get_ground_truth(1).boxes.tolist() == [[0, 0, 8, 8]]
    assert read_ground_truth(path, False).get_ground_truth(1).boxes.tolist() == [[1, 1, 9, 9]]
