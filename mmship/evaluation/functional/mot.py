"""HOTA, MOTA and IDF1 for multi-object tracking, computed by TrackEval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from trackeval.metrics import CLEAR, HOTA, Identity

from mmship.structures.bbox import compute_iou
from mmship.structures.instances import Tracks

type FramePairs = Sequence[tuple[Tracks, Tracks]]  # (predicted, ground truth) per frame.

DISTRACTOR_CLASS_IDS = (2, 7, 8, 12)  # Those of MOT16 and MOT17.
DISTRACTOR_IOU_THRESHOLD = 0.5
_METRIC_CONFIG = {"PRINT_CONFIG": False}
_FIELDS = {"hota": "HOTA", "det_a": "DetA", "ass_a": "AssA", "mota": "MOTA", "idf1": "IDF1"}


def evaluate_mot(sequences: Sequence[FramePairs]) -> dict[str, float]:
    """Return class-agnostic scores in percent over all sequences, and the id switch count."""
    data = list(map(_to_trackeval_data, sequences))
    results: dict[str, Any] = {}
    for metric in (HOTA(), CLEAR(_METRIC_CONFIG), Identity(_METRIC_CONFIG)):
        results |= metric.combine_sequences(dict(enumerate(map(metric.eval_sequence, data))))
    scores = {name: 100 * float(np.mean(results[field])) for name, field in _FIELDS.items()}
    return scores | {"id_switches": int(results["IDSW"])}


def remove_distractor_matches(tracks: Tracks, ground_truth: Tracks, unscored: Tracks) -> Tracks:
    """Return a frame's `tracks` without those that match a distractor, as TrackEval does.

    Args:
        unscored: The ground-truth rows with 0 in column 7, labeled by MOTChallenge class id. A
            scored row is never a distractor, because ship datasets use the same ids for ships.
    """
    if not (is_distractor := np.isin(unscored.labels, DISTRACTOR_CLASS_IDS)).any():
        return tracks
    ious = compute_iou(np.vstack([unscored.boxes, ground_truth.boxes])[:, None], tracks.boxes)
    ious[ious < DISTRACTOR_IOU_THRESHOLD - np.finfo(float).eps] = 0
    rows, columns = linear_sum_assignment(ious, maximize=True)
    is_removed = np.isin(rows, np.flatnonzero(is_distractor)) & (ious[rows, columns] > 0)
    keep = np.delete(np.arange(len(tracks.ids)), columns[is_removed])
    return Tracks(tracks.ids[keep], tracks.boxes[keep], tracks.labels[keep], tracks.scores[keep])


def _to_trackeval_data(sequence: FramePairs) -> dict[str, Any]:
    data: dict[str, Any] = {
        "num_timesteps": len(sequence),
        "similarity_scores": [
            compute_iou(ground_truth.boxes[:, None], predicted.boxes)
            for predicted, ground_truth in sequence
        ],
    }
    for name, frames in zip(("tracker", "gt"), zip(*sequence, strict=True), strict=True):
        ids = np.concatenate([frame.ids for frame in frames])
        unique_ids = np.unique(ids)
        data[f"{name}_ids"] = [np.searchsorted(unique_ids, frame.ids) for frame in frames]
        data[f"num_{name}_ids"], data[f"num_{name}_dets"] = len(unique_ids), len(ids)
    return data
