"""Evaluation of a run against ground-truth tracks."""

from mmship.evaluation.functional.mot import evaluate_mot, remove_distractor_matches
from mmship.io.mot_challenge import BoxTable
from mmship.pipeline.tracking_pipeline import TrackingResult
from mmship.structures.instances import Tracks


class MOTMetricsSink:
    def __init__(self, gt_table: BoxTable) -> None:
        self._gt_table = gt_table
        self._pairs: list[tuple[Tracks, Tracks]] = []

    def write(self, result: TrackingResult) -> None:
        if result.frame and result.tracks:
            gt_tracks = self._gt_table.get_ground_truth(result.frame.number)
            unscored = self._gt_table.get_unscored(result.frame.number)
            tracks = remove_distractor_matches(result.tracks, gt_tracks, unscored)
            self._pairs.append((tracks, gt_tracks))

    def close(self) -> None:
        pass

    def compute_metrics(self) -> dict[str, float]:
        return evaluate_mot([self._pairs]) if self._pairs else {}
