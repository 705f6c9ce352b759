"""The multi-object tracker and its track life cycle."""

from collections import Counter
from typing import Any

import numpy as np

from mmship.inference.postprocess import CLASS_AGNOSTIC_NMS_IOU, apply_nms
from mmship.structures.bbox import (
    Array,
    Size,
    compute_iof,
    cxcywh_to_xyxy,
    get_box_sizes,
    xyxy_to_cxcywh,
)
from mmship.structures.instances import Detections, Tracks
from mmship.tracking.mot import motion_model, occlusion, track_state
from mmship.tracking.mot.appearance import AppearanceGallery
from mmship.tracking.mot.association import (
    LOST_AFTER_SECONDS,
    TIME_LAPSE_SECONDS,
    Matches,
    associate_detections,
)
from mmship.tracking.mot.camera_motion import CameraMotionEstimator
from mmship.tracking.mot.config import TrackerConfig
from mmship.tracking.mot.confirmation import confirm_tracks, verify_tracks
from mmship.tracking.mot.reidentification import reidentify_tracks
from mmship.tracking.mot.template_matching import crop_templates, match_templates
from mmship.tracking.patches import ensure_bgr
from mmship.tracking.sot.base import MIN_BOX_SIDE_PIXELS
from mmship.utils.constants import DEFAULT_MIN_SCORE
from mmship.utils.errors import InputError
from mmship.utils.validation import check_range

MAX_OCCLUDED_SHIFT_STD = 0.7  # Per frame, in measurement standard deviations.
COAST_TEMPLATE_RATE = 0.3
OCCLUDED_TEMPLATE_RATE = 0.03
MAX_REPORTED_VARIANCE = 10.0
MIN_REPORTED_SCORE_RATIO = 0.6  # Of `min_score`, for a track without evidence.
MAX_VARIANCE = 100.0
REIDENTIFY_AFTER_SECONDS = 1.0  # After this long without a match, overlap alone is not enough.
REIDENTIFY_INTERVAL_SECONDS = 0.2
MAX_MISSED_INTERVALS = 2.5  # A longer pause between two frames is a gap in the stream.
STATIONARY_TIMEOUT_FACTOR = 10
DEFAULT_CONFIG = TrackerConfig()
_NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0, int), np.empty(0))


def get_low_score_threshold(min_score: float, config: TrackerConfig = DEFAULT_CONFIG) -> float:
    check_range("min-score", min_score, 0, 1)
    return min(min_score, config.low_score_threshold)


def warm_up_tracker() -> None:
    """JIT-compile the tracker's loops, so that a live source drops no frames later."""
    image, boxes_cxcywh = np.zeros((8, 8, 3), np.uint8), np.full((1, 4), 4.0)
    match_templates(image, crop_templates(image, boxes_cxcywh), boxes_cxcywh)
    gallery = AppearanceGallery(image, boxes_cxcywh[0], 0)
    gallery.compute_sparse_error(image, gallery.align_full(image, boxes_cxcywh[0]))


class Tracker:
    """Tracks every ship: call `update` with each frame in turn. It uses no future frames.

    Args:
        min_score: The score that a detection needs to start a track.
        fps: The frame rate, for frames that come without a time.
        config: The other thresholds.

    Attributes:
        weakest: The lowest score that the tracker uses. Pass it to the detector as `min_score`.
        ended: The ids that the last `update` removed permanently.
    """

    def __init__(
        self,
        min_score: float = DEFAULT_MIN_SCORE,
        fps: float = 25.0,
        config: TrackerConfig = DEFAULT_CONFIG,
    ) -> None:
        check_range("fps", fps, 0.001, 1000)
        self.min_score, self.weakest = min_score, get_low_score_threshold(min_score, config)
        self.config = config
        self.ended: list[int] = []
        self._tracks = np.zeros(0, track_state.TRACK_DTYPE)
        self._camera = CameraMotionEstimator()
        self._frame_interval = self._previous_step = 1 / fps
        self._size: Size = (0, 0)
        self._time = self._time_since_detector = self._run_seconds = 0.0
        self._last_id = 0
        self._camera_speed = 0.0

    def update(
        self, image: Array, detections: Detections | None, time: float | None = None
    ) -> Tracks:
        """Return the tracks in a BGR frame.

        Args:
            detections: The frame's detections, or None if the detector did not run on it.
            time: The frame's timestamp in seconds.
        """
        image, is_first_frame = ensure_bgr(image), self._size == (0, 0)
        size = image.shape[1], image.shape[0]
        if not is_first_frame and size != self._size:
            raise InputError(f"frame size {size} differs from the initial {self._size}")
        has_valid_time = time is not None and time > self._time and not is_first_frame
        seconds = (time or 0) - self._time if has_valid_time else self._frame_interval
        self._size, self._time = size, self._time + seconds if time is None else time
        # The usual time between calls, which a gap in the stream exceeds.
        interval = max(self._frame_interval, self._previous_step)
        is_gap = seconds > max(TIME_LAPSE_SECONDS, MAX_MISSED_INTERVALS * interval)
        interval, self._previous_step = self._frame_interval if is_gap else seconds, seconds
        self._run_seconds += seconds
        self._time_since_detector += seconds

        tracks, config = self._tracks, self.config
        lost_after = max(REIDENTIFY_AFTER_SECONDS, (MAX_MISSED_INTERVALS - 1) * interval)
        is_lost = (tracks["time_since_match"] > lost_after) | is_gap
        if is_gap:  # No match from before the gap still holds.
            tracks["time_since_match"] += 2 * LOST_AFTER_SECONDS
        self._predict_tracks(image, seconds, is_lost)
        predicted = tracks["box_cxcywh"].copy()
        is_overlapped = occlusion.find_overlapped_tracks(tracks, config)
        is_stationary = motion_model.is_stationary(tracks)
        is_eligible = ~is_lost | is_stationary
        template_boxes, correlations = self._match_templates(image, is_eligible, is_stationary)

        filtered = _NO_DETECTIONS if detections is None else self._filter_detections(detections)
        is_low_score = filtered.scores < self.min_score
        matches = associate_detections(
            image,
            tracks,
            template_boxes,
            filtered.boxes,
            is_low_score,
            is_eligible,
            seconds,
            config,
        )
        correlations[matches.rejected_template_indices] = 0
        assignment, boxes, is_emerging, is_merged = self._resolve_matches(
            image, filtered, matches, is_overlapped
        )
        is_detected = assignment >= 0
        correlations[tracks["is_partial"]] = 0

        is_matched = self._verify_template_matches(
            image, template_boxes, correlations, is_detected, is_overlapped
        )
        tracks["box_cxcywh"][is_matched] = template_boxes[is_matched]
        variance = motion_model.predict_variance(tracks, is_matched, seconds)
        tracks["variance"] = variance.clip(max=MAX_VARIANCE)
        is_hidden = is_lost & ~is_stationary & ~tracks["at_edge"].any(axis=1)
        is_inside = motion_model.clip_tracks_to_frame(tracks, size, is_hidden)
        predicted[is_hidden] = tracks["box_cxcywh"][is_hidden]
        indices = np.flatnonzero(is_detected)
        motion_model.correct_tracks(tracks, indices, boxes[indices], size)
        self._add_scores(indices, filtered[assignment[indices]])
        is_reliable = (is_matched | is_detected) & ~is_overlapped
        motion_model.update_velocity(tracks, predicted, is_reliable, seconds, size)
        motion_model.update_cruise_velocity(tracks, indices)
        self._update_appearance(image, is_detected, is_matched, is_overlapped)

        tracks["time_since_match"] += seconds
        tracks["time_since_match"][is_matched | is_detected] = 0
        if detections is not None:
            tracks["time_since_detection"] = tracks["age"] - tracks["detection_age"]
        self._remove_expired_tracks((is_inside | is_detected) & ~is_merged, interval)
        is_new = ~is_low_score & ~np.isin(np.arange(len(is_low_score)), assignment)
        self._initialize_tracks(image, filtered[is_new], is_emerging[is_new])
        if detections is not None:
            # In a time-lapse video, a ship may cross before a second detection.
            self._confirm_tracks(is_first_frame or interval > TIME_LAPSE_SECONDS)
            self._time_since_detector = 0
        return self._report_tracks()

    def _predict_tracks(self, image: Array, seconds: float, is_lost: Array) -> None:
        boxes = cxcywh_to_xyxy(self._tracks["box_cxcywh"])
        if self.config.camera_motion_compensation:
            previous_boxes, boxes = boxes, self._camera.step(image, boxes)
            self._camera_speed = float(np.abs(boxes - previous_boxes).max(initial=0)) / seconds
        motion_model.predict_tracks(self._tracks, boxes, seconds, is_lost)

    def _resolve_matches(
        self, image: Array, detections: Detections, matches: Matches, is_overlapped: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Complete the boxes of partial detections, and re-identify unmatched tracks.

        Returns:
            Each track's detection index or -1, each track's measured xyxy box, which detections
            may be an emerging ship, and which tracks were merged into a re-identified one.
        """
        tracks, detection_count = self._tracks, len(detections.scores)
        assignment, boxes = np.full(len(tracks), -1), np.zeros((len(tracks), 4))
        assignment[matches.track_indices] = matches.detection_indices
        boxes[matches.track_indices] = detections.boxes[matches.detection_indices]
        for index in matches.track_indices[tracks["id"][matches.track_indices] > 0]:
            boxes[index] = occlusion.complete_detection(
                image, tracks[index], boxes[index], is_overlapped[index], self._size, self.config
            )
        occlusion.claim_parts(image, tracks, assignment, boxes, self._size, self.config)

        owners = np.full(detection_count, -1)
        owners[assignment[assignment >= 0]] = np.flatnonzero(assignment >= 0)
        is_young = ~tracks["is_verified"] & (tracks["age"] >= tracks["reidentification_age"])
        is_young &= (assignment >= 0) & (tracks["age"] < self.config.lost_timeout_seconds)
        is_free = np.append(is_young, True)[owners] & (detections.scores >= self.min_score)
        lost_seconds = tracks["age"] - tracks["detection_age"]
        is_missing = (assignment < 0) & (lost_seconds <= self.config.lost_timeout_seconds)
        rows, columns = np.flatnonzero(is_missing & (tracks["id"] > 0)), np.flatnonzero(is_free)
        is_emerging, is_merged = np.zeros(detection_count, bool), np.zeros(len(tracks), bool)
        if len(rows) and len(columns):
            # Two tracks that were detected at the same time are two ships.
            owner_ages = np.append(tracks["age"], 0)[owners[columns]]
            is_possible = owner_ages < lost_seconds[rows, None]
            is_occluder = (assignment >= 0) & tracks["is_verified"]
            visible_boxes = occlusion.crop_to_visible(detections.boxes[columns], boxes[is_occluder])
            reidentifications, is_emerging[columns] = reidentify_tracks(
                image, tracks[rows], visible_boxes, is_possible, self.config
            )
            for match in reidentifications:
                index, column = rows[match.track_index], columns[match.detection_index]
                assignment[index], boxes[index] = column, match.box
                occlusion.set_partial(tracks[index], match.is_partial)
                tracks["variance"][index], tracks["at_edge"][index] = MAX_VARIANCE, False
                if (owner := owners[column]) >= 0:
                    assignment[owner], is_merged[owner] = -1, True
        owned = columns[owners[columns] >= 0]
        tracks["is_emerging"][owners[owned]] = is_emerging[owned]
        tracks["reidentification_age"][owners[owned]] = (
            tracks["age"][owners[owned]] + REIDENTIFY_INTERVAL_SECONDS
        )
        return assignment, boxes, is_emerging, is_merged

    def _filter_detections(self, detections: Detections) -> Detections:
        """Clip the detections to the frame, sort them by score and remove duplicates."""
        boxes = np.asarray(detections.boxes, float).reshape(-1, 4).clip(0, self._size * 2)
        detections = Detections(
            boxes, np.asarray(detections.labels, int), np.asarray(detections.scores, float)
        )
        detections = detections[
            (get_box_sizes(boxes) >= MIN_BOX_SIDE_PIXELS).all(axis=1)
        ].filter_by_score(self.weakest)
        ranked = detections[
            np.argsort(-detections.scores, kind="stable")[: self.config.max_track_count]
        ]
        ranked = apply_nms(ranked, CLASS_AGNOSTIC_NMS_IOU, class_agnostic=True)
        # A low-score box on a higher-scoring one is usually a part of the same ship.
        iof = compute_iof(ranked.boxes[:, None], ranked.boxes)
        is_duplicate = np.tril(
            np.maximum(iof, iof.T) > self.config.duplicate_overlap_threshold, -1
        ).any(axis=1)
        return ranked[~is_duplicate | (ranked.scores >= self.min_score)]

    def _match_templates(
        self, image: Array, is_eligible: Array, is_stationary: Array
    ) -> tuple[Array, Array]:
        """Return each track's best template match as a cxcywh box, and its correlation."""
        tracks, config = self._tracks, self.config
        boxes, correlations = tracks["box_cxcywh"].copy(), np.zeros(len(tracks))
        timeouts = np.where(is_stationary, config.lost_timeout_seconds, config.max_coast_seconds)
        is_searched = is_eligible & (tracks["time_since_detection"] <= timeouts)
        if len(indices := np.flatnonzero(is_searched & ~tracks["is_partial"])):
            templates = tracks["template"][indices]
            shifts, correlations[indices] = match_templates(image, templates, boxes[indices])
            is_plausible = correlations[indices, None] >= config.low_correlation_threshold
            boxes[indices, :2] += shifts * is_plausible
        return boxes, correlations

    def _verify_template_matches(
        self,
        image: Array,
        boxes_cxcywh: Array,
        correlations: Array,
        is_detected: Array,
        is_overlapped: Array,
    ) -> Array:
        """Return which template matches are accepted."""
        tracks, is_plausible = self._tracks, correlations >= self.config.low_correlation_threshold
        is_matched = (
            correlations >= self.config.high_correlation_threshold
        ) | is_plausible & is_detected & ~is_overlapped
        # The template can lock onto an occluder.
        is_displaced = (
            np.abs(boxes_cxcywh - tracks["box_cxcywh"])[:, 0]
            > MAX_OCCLUDED_SHIFT_STD * motion_model.get_measurement_std(boxes_cxcywh)[:, 0]
        )
        follows_occluder = is_overlapped & ~is_detected & is_displaced
        is_matched, is_plausible = is_matched & ~follows_occluder, is_plausible & ~follows_occluder
        is_coasting = (
            ~is_detected
            & (tracks["id"] > 0)
            & (tracks["time_since_detection"] <= self.config.max_coast_seconds)
        )
        for index in np.flatnonzero(is_plausible & is_coasting & ~is_matched):
            gallery = tracks["appearance"][index]
            if self.config.appearance_matching:
                error = gallery.compute_sparse_error(
                    image, gallery.align_full(image, boxes_cxcywh[index])
                )
                is_matched[index] = error <= self.config.appearance_error_threshold
        return is_matched

    def _add_scores(self, indices: Array, detections: Detections) -> None:
        tracks = self._tracks
        tracks["score"][indices] = detections.scores
        tracks["score_sum"][indices] += detections.scores
        labels = detections.labels.tolist()
        for index, label, score in zip(indices, labels, detections.scores, strict=True):
            tracks["class_votes"][index][label] += score

    def _update_appearance(
        self, image: Array, is_detected: Array, is_matched: Array, is_overlapped: Array
    ) -> None:
        tracks = self._tracks
        rates = np.where(
            is_overlapped,
            OCCLUDED_TEMPLATE_RATE * is_detected,
            np.where(is_detected, 1, COAST_TEMPLATE_RATE * is_matched),
        )
        if len(indices := np.flatnonzero(rates * ~tracks["is_partial"])):
            change = (
                crop_templates(image, tracks["box_cxcywh"][indices]) - tracks["template"][indices]
            )
            tracks["template"][indices] += rates[indices, None, None] * change
        for index in np.flatnonzero(is_detected & ~is_overlapped & ~tracks["is_partial"]):
            occlusion.update_gallery(image, tracks[index], self._time)

    def _remove_expired_tracks(self, is_alive: Array, interval: float) -> None:
        tracks, config = self._tracks, self.config
        age_limits = config.lost_timeout_age_ratio * tracks["detection_age"]
        timeouts = np.where(
            tracks["is_verified"],
            config.lost_timeout_seconds,
            np.minimum(
                config.lost_timeout_seconds, age_limits + motion_model.VELOCITY_HOLD_SECONDS
            ),
        )
        stationary_timeouts = motion_model.is_stationary(tracks) * np.minimum(
            config.stationary_timeout_seconds, STATIONARY_TIMEOUT_FACTOR * age_limits
        )
        timeouts = np.maximum(timeouts, stationary_timeouts).clip(interval)
        timeouts[tracks["id"] == 0] = config.tentative_timeout_seconds
        is_alive = is_alive & (tracks["time_since_detection"] <= timeouts)
        order = np.argsort(tracks["time_since_detection"], kind="stable")
        is_alive[order[config.max_track_count :]] = False
        self.ended = [track_id for track_id in tracks["id"][~is_alive].tolist() if track_id]
        if not is_alive.all():
            self._tracks = tracks[is_alive]

    def _initialize_tracks(self, image: Array, detections: Detections, is_emerging: Array) -> None:
        if not len(detections.scores):
            return
        tracks = np.zeros(len(detections.scores), track_state.TRACK_DTYPE)
        tracks["box_cxcywh"], tracks["variance"] = xyxy_to_cxcywh(detections.boxes), 1
        tracks["at_edge"] = motion_model.is_touching_edge(detections.boxes, self._size)
        tracks["score"] = tracks["score_sum"] = detections.scores
        tracks["template"] = crop_templates(image, tracks["box_cxcywh"])
        tracks["is_emerging"], tracks["initial_center"] = is_emerging, tracks["box_cxcywh"][:, :2]
        track: Any
        for track, label in zip(tracks, detections.labels.tolist(), strict=True):
            track["appearance"] = AppearanceGallery(image, track["box_cxcywh"], self._time)
            track["class_votes"] = Counter({label: track["score"]})
        self._tracks = np.concatenate([self._tracks, tracks])

    def _confirm_tracks(self, needs_one_detection: bool) -> None:
        tracks, config = self._tracks, self.config
        is_ready = (tracks["score"] >= config.confirm_score_threshold) | needs_one_detection
        is_ready |= tracks["score_sum"] >= config.confirm_score_sum_ratio * self.min_score
        is_ready &= tracks["time_since_detection"] == 0
        self._last_id = confirm_tracks(tracks, is_ready, self._last_id, config)
        verify_tracks(tracks, self.min_score, self._time_since_detector, self._run_seconds, config)

    def _report_tracks(self) -> Tracks:
        tracks, config = self._tracks, self.config
        is_reported = (tracks["id"] > 0) & (tracks["time_since_match"] <= LOST_AFTER_SECONDS)
        # A track needs evidence to be reported on a very low score. It coasts after a sudden miss,
        # but not after its scores have faded, as that is how a false detection ends.
        has_evidence = tracks["is_verified"] | (tracks["evidence"] > 0)
        is_high_score = tracks["score"] >= self.min_score
        age_limits = config.lost_timeout_age_ratio * tracks["detection_age"]
        coast_limits = age_limits.clip(max=config.max_coast_seconds) * (
            has_evidence & is_high_score
        )
        is_reported &= tracks["time_since_detection"] <= coast_limits
        is_reported &= has_evidence | (tracks["score"] >= MIN_REPORTED_SCORE_RATIO * self.min_score)
        is_reported &= tracks["variance"].max(axis=1) < MAX_REPORTED_VARIANCE
        # A box on another ship's hull stays tentative, and needs no further detections.
        is_new = (tracks["id"] == 0) & (tracks["age"] < LOST_AFTER_SECONDS)
        reported = tracks[is_reported]
        return Tracks(
            reported["id"].copy(),
            cxcywh_to_xyxy(reported["box_cxcywh"]).clip(0, self._size * 2),
            np.array([max(votes, key=votes.get) for votes in reported["class_votes"]], int),
            reported["score"].copy(),
            velocities=reported["mean_velocity"].copy(),
            is_detected=reported["age"] == reported["detection_age"],
            is_verified=reported["is_verified"].copy(),
            has_tentative_tracks=bool(is_new.any()),
            camera_speed=self._camera_speed,
        )
