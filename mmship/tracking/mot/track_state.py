"""The structured dtype that holds the state of one track."""

import numpy as np

from mmship.tracking.mot.template_matching import TEMPLATE_SIDE_PIXELS

# Times are in seconds. Positions and velocities are in pixels, relative to the background.
TRACK_DTYPE = np.dtype(
    [
        ("id", int),  # 0 while tentative.
        ("box_cxcywh", float, 4),  # In the frame, including any occluded part.
        ("variance", float, 4),  # In units of the measurement variance.
        ("at_edge", bool, 4),  # Edges of the last detection that the frame truncated.
        ("velocity", float, 2),
        ("mean_velocity", float, 2),  # Short moving average, for brief misses.
        ("cruise_velocity", float, 2),  # Long moving average over detections, for occlusions.
        ("log_size_velocity", float, 2),
        ("initial_center", float, 2),  # In the frame.
        ("position", float, 2),  # The displacement since the first detection.
        ("detected_position", float, 2),  # `position` at the last detection.
        ("gallery_position", float, 2),  # `position` at the gallery's newest patch.
        ("age", float),
        ("time_since_detection", float),  # As of the detector's last frame.
        ("time_since_match", float),  # Since the last detection or template match.
        ("detection_age", float),  # `age` at the last detection.
        ("reidentification_age", float),  # `age` from which to compare it with lost tracks again.
        ("score", float),  # Of the last detection.
        ("score_sum", float),
        ("evidence", float),  # The time integral of the score's margin over `min_score`.
        ("is_verified", bool),
        ("is_emerging", bool),  # It may be the first visible part of a lost track.
        ("is_nested", bool),  # Tentative, and taken for a part of the track around it.
        ("is_partial", bool),  # The last detection covered only a part of the box.
        ("visible_range", float, 2),  # That part's left and right edge, as fractions of the width.
        ("visible_range_position", float, 2),  # `position` when that range last changed.
        ("visible_range_age", float),
        ("template", np.float32, (TEMPLATE_SIDE_PIXELS, TEMPLATE_SIDE_PIXELS)),
        ("appearance", object),
        ("class_votes", object),
    ],
    align=True,
)
