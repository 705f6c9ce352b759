"""Draws tracks, counting lines and counts on a frame."""

from collections.abc import Mapping

import cv2
import numpy as np

from mmship.analytics.line_crossing import LEFT, RIGHT
from mmship.analytics.traffic_counter import TrafficSnapshot
from mmship.structures.bbox import Array
from mmship.structures.instances import Tracks
from mmship.visualization.boxes import PALETTE, draw_box, draw_caption, get_line_thickness

LINE_COLOR = (255, 255, 255)
MAX_TRAIL_POINTS = 24


def draw_tracks(
    image: Array,
    tracks: Tracks,
    traffic: TrafficSnapshot,
    id_offset: int = 0,
    earlier_totals: Mapping[tuple[int, str], int] | None = None,
) -> Array:
    """Return an annotated copy of a BGR `image`. It omits tracks that are not yet ships.

    Args:
        id_offset: Added to the ids that are shown.
        earlier_totals: Added to the counts that are shown, by line number and direction.
    """
    canvas, thickness = image.copy(), get_line_thickness(image)
    for line in traffic.lines:
        endpoints = np.array([[line.x1, line.y1], [line.x2, line.y2]])
        cv2.polylines(canvas, [endpoints.round().astype(np.int32)], False, LINE_COLOR, thickness)
    for track_id, box in zip(tracks.ids.tolist(), tracks.boxes, strict=True):
        if not (track := traffic.active_tracks.get(track_id)):
            continue
        shown_id, color = track_id + id_offset, PALETTE[track_id % len(PALETTE)]
        trail = np.array([*track.trajectory[-MAX_TRAIL_POINTS:], track.box_cxcywh[:2]], np.int32)
        cv2.polylines(canvas, [trail], False, color, thickness - 1, cv2.LINE_AA)
        caption = f"{track.class_name} {shown_id}" if len(traffic.classes) > 1 else str(shown_id)
        draw_box(canvas, box, caption, color)
    top = 0
    for line_number in range(1, len(traffic.lines) + 1):
        totals = {
            direction: count + (earlier_totals or {}).get((line_number, direction), 0)
            for direction, count in traffic.get_line_totals(line_number).items()
        }
        caption = f"line {line_number}: {totals[LEFT]} {LEFT}, {totals[RIGHT]} {RIGHT}"
        top = draw_caption(canvas, caption, LINE_COLOR, 0, 0, top)
    return canvas
