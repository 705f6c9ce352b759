"""Base class of the metrics that collect one result per video frame."""

from mmengine.dist import all_gather_object
from mmengine.evaluator import BaseMetric


class BaseVideoMetric(BaseMetric):
    def evaluate(self, size: int) -> dict[str, float]:
        """Gather all results. `BaseMetric` would truncate them to `size`, the video count."""
        results = [
            result for rank_results in all_gather_object(self.results) for result in rank_results
        ]
        self.results.clear()
        return {
            f"{self.prefix}/{key}": value for key, value in self.compute_metrics(results).items()
        }
