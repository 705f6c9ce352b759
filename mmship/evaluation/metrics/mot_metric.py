"""Multi-object tracking scores as an MMEngine metric. It writes no files."""

__lazy_modules__ = ["mmship.evaluation.functional.mot"]

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS

from mmship.evaluation.functional.mot import evaluate_mot, remove_distractor_matches
from mmship.evaluation.metrics.base_video_metric import BaseVideoMetric
from mmship.structures.instances import Tracks


@METRICS.register_module()
class MultiShipMetric(BaseVideoMetric):
    """Class-agnostic HOTA, MOTA and IDF1 over all videos."""

    default_prefix = "track"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            for frame in sample["video_data_samples"]:
                tracks = _to_tracks(frame.pred_track_instances, "instances_id")
                ground_truth = _to_tracks(frame.gt_instances, "instances_ids")
                if "ignored_instances" in frame:
                    unscored = _to_tracks(frame.ignored_instances, "instances_ids")
                    tracks = remove_distractor_matches(tracks, ground_truth, unscored)
                self.results.append((frame.video_id, (tracks, ground_truth)))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        videos = defaultdict(list)
        for video, pair in results:
            videos[video].append(pair)
        return evaluate_mot(list(videos.values()))


def _to_tracks(instances: Any, id_key: str) -> Tracks:
    arrays = instances.numpy()
    return Tracks(arrays[id_key], arrays.bboxes, arrays.labels, np.ones(len(arrays.labels)))
