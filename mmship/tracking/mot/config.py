"""The settings of the multi-object tracker."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from mmship.utils.errors import InputError


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackerConfig:
    """The thresholds of `Tracker`. A `*_threshold` is from 0 to 1, and no number is negative.

    Attributes:
        camera_motion_compensation: Estimate the camera's motion and move the tracks with it.
        appearance_matching: Use the STMS sparse model and colors to re-identify lost tracks.
        low_score_threshold: The lowest score that can extend a track.
        confirm_score_threshold: The score at which one detection confirms a track.
        confirm_score_sum_ratio: The sum of scores, divided by `min_score`, that confirms a track.
        duplicate_overlap_threshold: A detection with more overlap on a higher-scoring one must
            persist for a second to start a track.
        match_iou_threshold: The lowest buffered IoU that associates a detection with a track.
        strict_match_iou_threshold: The same for a low-score detection or a lost stationary track.
        high_correlation_threshold: A template match above this needs no verification.
        low_correlation_threshold: A template match below this is rejected.
        appearance_error_threshold: The highest sparse reconstruction error that verifies a match.
        occlusion_overlap_threshold: The fraction of a box under a nearer one that is an occlusion.
        max_reidentification_cost: The highest sum of appearance and motion costs at which a lost
            track gets its id back.
        verification_seconds: The margin of the score over `min_score`, integrated over time, at
            which a track counts as a ship.
        tentative_timeout_seconds: How long an unconfirmed track is kept without a detection.
        max_coast_seconds: How long a track is reported without a detection.
        lost_timeout_seconds: How long a track is kept without a detection.
        stationary_timeout_seconds: The same for a stationary track.
        lost_timeout_age_ratio: Limits the timeouts of unverified and stationary tracks by the time
            that they were observed, so that false tracks expire early.
        max_track_count: The most tracks that are kept at once.
    """

    camera_motion_compensation: bool = True
    appearance_matching: bool = True
    low_score_threshold: float = 0.15
    confirm_score_threshold: float = 0.75
    confirm_score_sum_ratio: float = 2.4
    duplicate_overlap_threshold: float = 0.3
    match_iou_threshold: float = 0.2
    strict_match_iou_threshold: float = 0.45
    high_correlation_threshold: float = 0.85
    low_correlation_threshold: float = 0.5
    appearance_error_threshold: float = 0.65
    occlusion_overlap_threshold: float = 0.15
    max_reidentification_cost: float = 1.2
    verification_seconds: float = 0.5
    tentative_timeout_seconds: float = 0.1
    max_coast_seconds: float = 3.0
    lost_timeout_seconds: float = 90.0
    stationary_timeout_seconds: float = 3600.0
    lost_timeout_age_ratio: float = 3.0
    max_track_count: int = 1000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if field.type is bool:
                is_valid, expected = isinstance(value, bool), "True or False"
            elif field.type is int:
                is_valid = is_number and isinstance(value, int) and value > 0
                expected = "a positive integer"
            elif field.name.endswith("_threshold"):
                is_valid, expected = is_number and 0 <= value <= 1, "a number from 0 to 1"
            else:
                is_valid = is_number and 0 <= value < math.inf
                expected = "a finite number of 0 or more"
            if not is_valid:
                raise InputError(f"TrackerConfig {field.name}={value!r}: expected {expected}")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build a config from a config file's dict. An unknown key raises `InputError`."""
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in values if name not in names]:
            raise InputError(f"TrackerConfig {unknown[0]}: expected one of {', '.join(names)}")
        return cls(**values)
