"""Draws boxes and captions on images."""

from collections.abc import Sequence

import cv2

from mmship.structures.bbox import Array
from mmship.structures.instances import Detections

type Color = tuple[int, int, int]

# BGR. All are light, for contrast with black text and with water.
PALETTE: tuple[Color, ...] = (
    (0, 215, 255),
    (90, 230, 90),
    (255, 130, 255),
    (60, 150, 255),
    (255, 235, 80),
    (140, 140, 255),
    (245, 245, 245),
    (255, 180, 170),
)
_FONT = cv2.FontFace("sans")


def draw_detections(image: Array, detections: Detections, classes: Sequence[str]) -> Array:
    """Return a copy of `image` with each box, class and score. Higher scores are on top."""
    canvas = image.copy()
    for index in detections.scores.argsort():
        label = detections.labels[index]
        caption = f"{classes[label]} {detections.scores[index]:.2f}"
        draw_box(canvas, detections.boxes[index], caption, PALETTE[label % len(PALETTE)])
    return canvas


def get_line_thickness(image: Array) -> int:
    """At least 2 pixels, because 4:2:0 video halves the chroma resolution."""
    return max(round(image.shape[1] / 640), 2)


def draw_box(canvas: Array, box: Array, caption: str, color: Color) -> None:
    """Draw an xyxy `box` in place. The caption is above it, or below at the image's top edge."""
    x1, y1, x2, y2 = (round(float(value)) for value in box)
    for offset in range(1, get_line_thickness(canvas) + 1):  # Outward, to cover no ship pixels.
        cv2.rectangle(canvas, (x1 - offset, y1 - offset), (x2 + offset - 1, y2 + offset - 1), color)
    if caption:
        draw_caption(canvas, caption, color, x1, y1, y2)


def draw_caption(
    canvas: Array, caption: str, color: Color, x: int, top_y: int, bottom_y: int
) -> int:
    """Draw above `top_y` if the caption fits, or else below `bottom_y`. Return its bottom y."""
    height, width = canvas.shape[:2]
    font_size = max(round(width / 90), 11)
    label_width = cv2.getTextSize((0, 0), caption, (0, 0), _FONT, font_size)[2] + 4
    label_height = round(font_size * 1.3)
    left = max(min(x, width - label_width), 0)
    top = top_y - label_height if top_y >= label_height else min(bottom_y, height - label_height)
    cv2.rectangle(canvas, (left, top, label_width, label_height), color, cv2.FILLED)
    cv2.putText(canvas, caption, (left + 2, top + font_size), (0, 0, 0), _FONT, font_size)
    return top + label_height
