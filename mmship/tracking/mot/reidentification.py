"""Re-identification: matching new detections with lost tracks by motion and appearance."""

from dataclasses import dataclass

import numpy as np

from mmship.structures.bbox import Array, compute_iof, cxcywh_to_xyxy, xyxy_to_cxcywh
from mmship.tracking.mot.appearance import Alignment, AppearanceGallery
from mmship.tracking.mot.config import TrackerConfig

# The standard deviation of a lost ship's position: per box size, and per pixel of dead reckoning.
BOX_STD_RATIOS = np.array([0.4, 0.5])
TRAVEL_STD_RATIO = 0.35
HEADING_STD_RADIANS = 0.1
MAX_MOTION_DISTANCE = 3.0  # In standard deviations. It includes a ship that stopped while hidden.
MOTION_COST_WEIGHT = 0.05
MAX_BACKWARD_RATIO = 0.3  # Of the box size.
MIN_HELD_IOF = 0.3
MAX_SIZE_RATIO = 1.8
MAX_PART_WIDTH_RATIO = 0.8
MAX_PART_HEIGHT_RATIO = 1.4
MIN_PART_WIDTH_RATIO = 0.1
COLOR_COST_WEIGHT = 0.05
NEUTRAL_APPEARANCE_COST = 1.0  # Between the typical costs of the same ship and of another.
RELIABLE_SIDE_RANGE_PIXELS = (8, 24)  # From no weight on appearance to full weight.


@dataclass(frozen=True, slots=True)
class Reidentification:
    track_index: int
    detection_index: int
    box: Array  # The whole ship, as xyxy.
    is_partial: bool


def reidentify_tracks(
    image: Array, tracks: Array, boxes: Array, is_possible: Array, config: TrackerConfig
) -> tuple[list[Reidentification], Array]:
    """Match lost `tracks` with xyxy `boxes`, lowest cost first, among the pairs `is_possible`.

    Returns:
        The matches, and which boxes may be a lost ship that is only starting to emerge.
    """
    detections = xyxy_to_cxcywh(boxes)
    ship_sizes = np.array([gallery.box_size for gallery in tracks["appearance"]])[:, None]
    lost_seconds = tracks["age"] - tracks["detection_age"]
    travel = tracks["cruise_velocity"] * lost_seconds[:, None]
    last_centers = tracks["box_cxcywh"][:, :2] - tracks["position"] + tracks["detected_position"]
    stds = BOX_STD_RATIOS * ship_sizes + TRAVEL_STD_RATIO * np.abs(travel)[:, None]
    stds = stds + HEADING_STD_RADIANS * np.abs(detections[:, :2] - last_centers[:, None])[..., ::-1]

    # A part can be anywhere in the ship's box, so the gate allows for the difference in size.
    residuals = np.abs(detections[:, :2] - (last_centers + travel)[:, None])
    residuals = (residuals - (ship_sizes - detections[:, 2:]).clip(0) / 2).clip(0)
    distances = np.linalg.norm(residuals / stds, axis=2)
    # A template that still holds its ship rules out other positions.
    is_held = (tracks["time_since_match"] == 0) & ~tracks["is_partial"]
    iof = compute_iof(boxes, cxcywh_to_xyxy(tracks["box_cxcywh"])[:, None])
    distances[~is_possible | is_held[:, None] & (iof < MIN_HELD_IOF)] = np.inf
    ratios = detections[:, 2:] / ship_sizes
    may_be_full = (np.abs(np.log(ratios)) < np.log(MAX_SIZE_RATIO)).all(axis=2)
    may_be_part = (ratios < (MAX_PART_WIDTH_RATIO, MAX_PART_HEIGHT_RATIO)).all(axis=2)
    may_be_part &= tracks["is_verified"][:, None] & (distances < MAX_MOTION_DISTANCE)
    is_emerging = may_be_part.any(axis=0)
    may_be_part &= ratios[..., 0] > MIN_PART_WIDTH_RATIO

    candidates = []
    is_gated = (distances < MAX_MOTION_DISTANCE) & (may_be_full | may_be_part)
    for row, column in np.argwhere(is_gated).tolist():
        gallery, detection = tracks["appearance"][row], detections[column]
        alignments = [gallery.align_full(image, detection)] if may_be_full[row, column] else []
        if may_be_part[row, column]:
            alignments.append(gallery.align_part(image, detection, last_centers[row] + travel[row]))
        alignment = max(alignments, key=lambda alignment: alignment.correlation)
        displacement = alignment.box_cxcywh[:2] - last_centers[row]
        if _is_backward(displacement / ship_sizes[row, 0], travel[row] / ship_sizes[row, 0]):
            continue
        cost = MOTION_COST_WEIGHT * (((displacement - travel[row]) / stds[row, column]) ** 2).sum()
        cost += _compute_appearance_cost(image, gallery, alignment, config)
        if cost <= config.max_reidentification_cost:
            is_partial = bool(alignment.box_cxcywh[2] > detection[2])
            box = cxcywh_to_xyxy(alignment.box_cxcywh)
            candidates.append((cost, Reidentification(row, column, box, is_partial)))

    matches: list[Reidentification] = []
    for _, match in sorted(candidates, key=lambda candidate: candidate[0]):
        if all(
            match.track_index != other.track_index
            and match.detection_index != other.detection_index
            for other in matches
        ):
            matches.append(match)
    return matches, is_emerging


def _is_backward(displacement: Array, travel: Array) -> bool:
    """Test for a detection behind a ship that was under way. Both vectors are in box sizes."""
    distance = float(np.hypot(*travel))
    return distance > 1 and displacement @ travel < -MAX_BACKWARD_RATIO * distance


def _compute_appearance_cost(
    image: Array, gallery: AppearanceGallery, alignment: Alignment, config: TrackerConfig
) -> float:
    """Return the sparse error plus the weighted color distance: about 0.6 for the same ship."""
    if not config.appearance_matching:
        return NEUTRAL_APPEARANCE_COST
    side = np.sqrt(alignment.detection_cxcywh[2:].prod())
    weight = float(np.interp(side, RELIABLE_SIDE_RANGE_PIXELS, (0.3, 1)))
    cost = COLOR_COST_WEIGHT * gallery.compute_color_distance(image, alignment)
    cost += gallery.compute_sparse_error(image, alignment)
    return NEUTRAL_APPEARANCE_COST + weight * (cost - NEUTRAL_APPEARANCE_COST)
