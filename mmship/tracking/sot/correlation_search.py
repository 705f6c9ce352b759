"""The default search: correlation filter peaks replace the paper's 400 particles."""

from dataclasses import dataclass

import numpy as np

from mmship.structures.bbox import Array
from mmship.tracking.sot.base import SearchResult, TrackState, clip_to_image
from mmship.tracking.sot.box_refinement import BoxRefiner
from mmship.tracking.sot.correlation_filter import CorrelationFilter
from mmship.tracking.sot.motion_model import ConstantVelocityModel
from mmship.tracking.sot.registration import LucasKanadeAligner
from mmship.tracking.sparse.appearance_model import SparseCodingResult


@dataclass(frozen=True, slots=True)
class _BestCandidate:
    index: int
    box: Array  # With the size change damped at low confidence.
    refined_box: Array  # After foreground segmentation.
    scores: Array  # Sparse quality and filter response.
    relative_quality: float  # Sparse quality divided by its baseline.
    confidence: float
    isolation_bonus: float
    is_near_prediction: bool


class CorrelationSearch:
    """Proposes correlation filter peaks, which the sparse model ranks and verifies.

    A candidate's confidence is the mean of its sparse quality and its filter response, each
    divided by its running baseline, so that the thresholds do not depend on the video.
    The four keyword flags are for ablations.
    """

    PEAK_COUNT = 3
    HIGH_CONFIDENCE_THRESHOLD = 0.85  # Below it, size updates are damped and velocity is frozen.
    TEMPLATE_UPDATE_THRESHOLD = 0.63  # Below it, the patch may include an occluder.
    OCCLUSION_QUALITY_THRESHOLD = 0.5  # Below it, the occlusion test applies.
    MATCH_THRESHOLD = 0.56  # Below it, the box is predicted.
    REACQUISITION_THRESHOLD = 0.6
    WEAK_MATCH_THRESHOLD = 0.4  # Above it, a nearby candidate is averaged with the prediction.
    ISOLATION_BONUS = 0.6  # An isolated object is not occluded, whatever its appearance.
    MIN_VISIBLE_FRACTION = 0.75  # Below it, only a high-confidence match updates the model.
    MOTION_COST_WEIGHT = 0.25
    BASELINE_LEARNING_RATE = 0.05
    WIDE_SEARCH_AFTER_FRAMES = 4
    LOST_AFTER_FRAMES = 40

    def __init__(
        self,
        image: Array,
        box: Array,
        rng: np.random.Generator,
        *,
        align: bool = True,
        outline: bool = True,
        motion: bool = True,
        verify: bool = True,
    ) -> None:
        self._box, self._rng = box, rng
        self._filter = CorrelationFilter(image, box)
        self._aligner = LucasKanadeAligner(image, box) if align else None
        self._refiner = BoxRefiner(self._filter.color_model) if outline else None
        self._motion, self._uses_motion_model = ConstantVelocityModel(box), motion
        self._uses_sparse_model = verify
        self._missed_frame_count = 0
        self._mean_size = box[2:].copy()
        # The initial frame overestimates later scores.
        self._score_baseline = 0.75 * np.array(
            [0.8, self._filter.find_peaks(image, box, 1)[1][0]]
        ).clip(0.2)

    def propose_candidates(self, image: Array) -> Array:
        # Half a step: under camera shake, a full step overshoots.
        predicted = self._motion.predict(self._box, 1 if self._missed_frame_count else 0.5)
        boxes, responses = self._filter.find_peaks(
            image, clip_to_image(predicted, image), self.PEAK_COUNT
        )
        if self._missed_frame_count >= self.WIDE_SEARCH_AFTER_FRAMES:
            distant_boxes, response = self._filter.find_peaks(
                image, self._sample_search_box(image), 1
            )
            boxes, responses = np.vstack([boxes, distant_boxes]), np.append(responses, response)
        if self._aligner:
            boxes[0] = self._aligner.align(image, boxes[0])
        self._boxes, self._responses = clip_to_image(boxes, image), responses
        return self._boxes

    def evaluate_candidates(self, image: Array, coding: SparseCodingResult) -> SearchResult:
        best = self._select_candidate(image, coding)
        if (
            _compute_visible_fraction(self._box, image) < self.MIN_VISIBLE_FRACTION
            and best.confidence < self.HIGH_CONFIDENCE_THRESHOLD
        ):
            state = self._handle_out_of_view(image, best)
        elif best.confidence + best.isolation_bonus < (
            self.REACQUISITION_THRESHOLD if self._missed_frame_count else self.MATCH_THRESHOLD
        ):
            state = self._handle_miss(image, best)
        else:
            state = self._handle_match(image, best, coding)
        return SearchResult(
            best.index,
            self._box,
            state,
            best.confidence + best.isolation_bonus >= self.TEMPLATE_UPDATE_THRESHOLD,
        )

    def _select_candidate(self, image: Array, coding: SparseCodingResult) -> _BestCandidate:
        scores = np.column_stack([1 - coding.errors, self._responses])
        ratios = scores / self._score_baseline
        if not self._uses_sparse_model:
            ratios[:, 0] = ratios[:, 1]
        confidences = ratios.mean(axis=1)
        motion_costs = self._motion.compute_motion_cost(
            self._box, self._boxes, self._missed_frame_count
        )
        ranking = confidences - self.MOTION_COST_WEIGHT * motion_costs * self._uses_motion_model
        index = int(ranking.argmax())
        # After several misses, the motion cost also lowers the confidence.
        confidence = (ranking if self._missed_frame_count > 5 else confidences)[index]

        box = self._boxes[index].copy()
        box[2:] += (0 if confidence >= self.HIGH_CONFIDENCE_THRESHOLD else 0.7) * (
            self._box[2:] - box[2:]
        )
        refined_box, isolation = self._refiner.refine_box(image, box) if self._refiner else (box, 0)
        if self._aligner:  # Registration is more accurate while the appearance is unchanged.
            refined_box = refined_box + self._aligner.initial_similarity * (box - refined_box)
        return _BestCandidate(
            index=index,
            box=box,
            refined_box=refined_box,
            scores=scores[index],
            relative_quality=ratios[index, 0],
            confidence=confidence,
            isolation_bonus=self.ISOLATION_BONUS * isolation if scores[index, 0] > 0.1 else 0,
            is_near_prediction=motion_costs[index] < 0.6,
        )

    def _handle_match(
        self, image: Array, best: _BestCandidate, coding: SparseCodingResult
    ) -> TrackState:
        is_confident = best.confidence >= self.HIGH_CONFIDENCE_THRESHOLD
        if not self._missed_frame_count and self._uses_motion_model:
            self._motion.update(self._box, best.box, is_confident=is_confident)
        self._box, self._missed_frame_count = clip_to_image(best.refined_box, image), 0
        is_merged = self._refiner and self._refiner.is_merged
        is_low_quality = best.relative_quality + best.isolation_bonus < (
            self.HIGH_CONFIDENCE_THRESHOLD if is_merged else self.OCCLUSION_QUALITY_THRESHOLD
        )
        if is_low_quality and coding.is_occluded(best.index):
            self._update_score_baseline(best.scores, 0.25)
            return TrackState.OCCLUDED
        self._update_score_baseline(best.scores, 1)
        self._mean_size += 0.02 * (self._box[2:] - self._mean_size)
        self._filter.update(image, self._box)
        if self._aligner:
            self._aligner.update(image, self._box)
        return TrackState.TRACKED

    def _handle_miss(self, image: Array, best: _BestCandidate) -> TrackState:
        is_weak_match = best.confidence > self.WEAK_MATCH_THRESHOLD and best.is_near_prediction
        self._update_score_baseline(best.scores, 0.2 * is_weak_match)
        self._coast(image, self._boxes[best.index] if is_weak_match else None)
        if (
            self._missed_frame_count == self.WIDE_SEARCH_AFTER_FRAMES
        ):  # The box may have shrunk during a partial occlusion.
            self._box[2:] = np.maximum(self._box[2:], self._mean_size)
        return (
            TrackState.LOST
            if self._missed_frame_count >= self.LOST_AFTER_FRAMES
            else TrackState.OCCLUDED
        )

    def _handle_out_of_view(self, image: Array, best: _BestCandidate) -> TrackState:
        """Update no model near the border, where replicated pixels resemble water."""
        if (
            best.confidence >= self.MATCH_THRESHOLD
            and best.is_near_prediction
            and not self._missed_frame_count
        ):
            self._box = clip_to_image(best.box, image)
            return TrackState.OCCLUDED
        self._coast(image, None)
        return TrackState.LOST

    def _update_score_baseline(self, scores: Array, rate_scale: float) -> None:
        """Update the moving average. A nonzero rate accepts a lasting appearance change."""
        self._score_baseline = (
            self._score_baseline
            + rate_scale * self.BASELINE_LEARNING_RATE * (scores - self._score_baseline)
        ).clip(0.15)

    def _coast(self, image: Array, weak_match_box: Array | None) -> None:
        self._missed_frame_count += 1
        predicted = self._motion.predict(self._box)
        self._box = clip_to_image(
            predicted if weak_match_box is None else (predicted + weak_match_box) / 2, image
        )
        self._motion.coast()

    def _sample_search_box(self, image: Array) -> Array:
        """Sample a search position in a radius that grows with the missed frame count."""
        radius = self._box[2:] * self._filter.window_scale * self._missed_frame_count / 15
        low = np.maximum(self._box[:2] - radius, 0)
        high = np.minimum(self._box[:2] + radius, image.shape[1::-1])
        return np.concatenate([self._rng.uniform(low, high), self._box[2:]])


def _compute_visible_fraction(box: Array, image: Array) -> float:
    """Return the box's fraction inside the image, relative to the most that could fit."""
    size = image.shape[1::-1]
    low, high = (np.clip(box[:2] + side * box[2:] / 2, 0, size) for side in (-1, 1))
    return float(((high - low) / np.minimum(box[2:], size)).prod())
