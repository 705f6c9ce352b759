"""Single-object tracking scores as an MMEngine metric."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.logging import print_log

from mmship.evaluation.functional.sot import evaluate_sot
from mmship.evaluation.metrics.base_video_metric import BaseVideoMetric
from mmship.structures.bbox import get_box_sizes


@METRICS.register_module()
class SingleShipMetric(BaseVideoMetric):
    """One-pass evaluation, averaged over videos. Frames without the target are skipped."""

    default_prefix = "follow"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            for frame in sample["video_data_samples"]:
                pair = [frame.pred_track_instances.bboxes[0], frame.gt_instances.bboxes[0]]
                self.results.append(((frame.video_id, frame.video), [box.tolist() for box in pair]))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        videos = defaultdict(list)
        for video, pair in results:
            videos[video].append(pair)
        scores = []
        for (_, name), pairs in videos.items():
            boxes = np.array(pairs).swapaxes(0, 1)
            scores.append(
                evaluate_sot(*np.dstack([boxes[..., :2], get_box_sizes(boxes)])).as_dict()
            )
            print_log(f"{name}: success AUC {scores[-1]['success_auc']:.1f}", "current")
        return {
            key: float(np.mean([video_scores[key] for video_scores in scores])) for key in scores[0]
        }
