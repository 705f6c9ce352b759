"""Rendered harbor scenes with known boxes, for the demo and the tests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmship.annotations.voc import format_voc_xml
from mmship.io.image import write_image
from mmship.structures.bbox import Array, Size, compute_iou

HEIGHT_PER_LENGTH = {"cargo": 0.3, "ferry": 0.4, "sailboat": 1.1}
HORIZON_FRACTION = 0.35  # Of the image height.
_SPRITE_SIDE_PIXELS = 256


@dataclass(frozen=True, slots=True)
class ShipSprite:
    class_name: str
    sprite: Array  # BGRA

    def get_box(self, x: float, waterline: float, length: float) -> Array:
        height = length * HEIGHT_PER_LENGTH[self.class_name]
        return np.array([x - length / 2, waterline - height, x + length / 2, waterline]).round()


def render_ship(class_name: str, rng: np.random.Generator) -> ShipSprite:
    sprite = np.zeros((_SPRITE_SIDE_PIXELS, _SPRITE_SIDE_PIXELS, 4), np.uint8)

    def fill_polygon(color: Sequence[float] | Array, *corners: tuple[float, float]) -> None:
        points = (np.array(corners) * (_SPRITE_SIDE_PIXELS - 1)).astype(np.int32)
        cv2.fillPoly(sprite, [points], (*map(float, color), 255))

    def fill_rectangle(
        color: Sequence[float] | Array, x1: float, y1: float, x2: float, y2: float
    ) -> None:
        fill_polygon(color, (x1, y1), (x2, y1), (x2, y2), (x1, y2))

    white, dark = rng.uniform(215, 250, 3), rng.uniform(10, 90, 3)
    if class_name == "cargo":
        fill_rectangle(white, 0.04, 0, 0.17, 0.65)
        for x in np.arange(0.22, 0.85, 0.11):
            fill_rectangle(rng.uniform(30, 230, 3), x, rng.uniform(0.15, 0.45), x + 0.1, 0.65)
        fill_polygon(dark, (0, 0.62), (1, 0.58), (0.92, 1), (0.03, 1))
    elif class_name == "ferry":
        fill_rectangle(rng.uniform(30, 230, 3), 0.3, 0, 0.42, 0.25)
        for inset, top in ((0.18, 0.2), (0.07, 0.44)):
            fill_rectangle(white, inset, top, 0.92 - inset, 0.72)
            for x in np.arange(inset + 0.04, 0.86 - inset, 0.08):
                fill_rectangle(dark, x, top + 0.07, x + 0.04, top + 0.17)
        fill_polygon(dark, (0, 0.72), (1, 0.68), (0.9, 1), (0.04, 1))
    else:
        fill_polygon(white, (0.48, 0), (0.48, 0.78), (0.06, 0.78))
        fill_polygon(rng.uniform(120, 250, 3), (0.53, 0.1), (0.95, 0.78), (0.53, 0.78))
        fill_polygon(dark, (0, 0.83), (1, 0.81), (0.82, 1), (0.12, 1))
    return ShipSprite(class_name, sprite[:, :: rng.choice([-1, 1])].copy())


def render_harbor(size: Size, rng: np.random.Generator) -> Array:
    """Return a BGR image of sky, buildings on the shore and rippled water."""
    width, height = size
    horizon = round(height * HORIZON_FRACTION)
    sky = np.linspace(np.array([225, 185, 140]), np.array([240, 228, 215]), horizon)
    water = np.linspace(np.array([165, 140, 105]), np.array([120, 90, 45]), height - horizon)
    column = np.vstack([sky, water]) * rng.uniform(0.8, 1.05) + rng.normal(0, 6, 3)
    image = np.repeat(column[:, None], width, axis=1).clip(0, 255).astype(np.uint8)
    for x in rng.integers(0, width, 30).tolist():
        top, right = horizon - rng.uniform(0.02, 0.12) * height, x + rng.uniform(0.02, 0.08) * width
        color = (rng.uniform(90, 170) + rng.normal(0, 8, 3)).tolist()
        cv2.rectangle(image, (x, int(top)), (int(right), horizon - 1), color, cv2.FILLED)
    noise = rng.normal(0, 7, ((height - horizon) // 2, width // 12))
    ripples = cv2.resize(noise, (width, height - horizon))
    image[horizon:] = (image[horizon:] + ripples[..., None]).clip(0, 255)
    return image


def paste_ship(image: Array, ship: ShipSprite, box: Array) -> None:
    """Alpha-blend `ship` into `box` of `image` in place. The box may extend past the edges."""
    x1, y1, x2, y2 = box.astype(int).tolist()
    sprite = cv2.resize(ship.sprite, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    region = image[max(y1, 0) : max(y2, 0), max(x1, 0) : max(x2, 0)]
    sprite = sprite[max(-y1, 0) :, max(-x1, 0) :][: region.shape[0], : region.shape[1]]
    region[:] = (region * (1 - sprite[..., 3:] / 255) + sprite[..., :3]).clip(0, 255)


def render_scene(size: Size, rng: np.random.Generator) -> tuple[Array, list[str], Array]:
    """Return an image with one to four disjoint ships, their class names and xyxy boxes."""
    image, class_names, boxes = render_harbor(size, rng), [], np.empty((0, 4))
    for _ in range(rng.integers(1, 5)):
        ship = render_ship(str(rng.choice(list(HEIGHT_PER_LENGTH))), rng)
        length = size[0] * rng.uniform(0.08, 0.2) / HEIGHT_PER_LENGTH[ship.class_name] ** 0.5
        x = rng.uniform(length / 2 + 1, size[0] - length / 2 - 1)
        box = ship.get_box(x, size[1] * rng.uniform(HORIZON_FRACTION + 0.1, 0.98), length)
        if not compute_iou(box, boxes).any():
            paste_ship(image, ship, box)
            class_names.append(ship.class_name)
            boxes = np.vstack([boxes, box])
    return image, class_names, boxes


def render_dataset(directory: Path, counts: Mapping[str, int], size: Size, seed: int) -> None:
    """Write a VOC dataset with `counts[split]` images in each split's directory."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for number in range(1, count + 1):
            image, class_names, boxes = render_scene(size, rng)
            path = directory / split / f"{split}-{number:03}.jpg"
            write_image(path, image)
            labels = format_voc_xml(
                path.name, size, class_names, boxes, np.zeros(len(class_names), bool)
            )
            path.with_suffix(".xml").write_text(labels, encoding="utf-8")


def render_video_frames(size: Size, frame_count: int, seed: int) -> Iterator[Array]:
    """Yield frames of a fixed camera in which one ship of each class crosses the view."""
    rng = np.random.default_rng(seed)
    harbor = render_harbor(size, rng)
    # Start x, end x, waterline and length, as fractions of the frame size.
    routes = {"cargo": (0.2, 0.8, 0.5, 0.28), "sailboat": (0.9, 0.3, 0.73, 0.11)}
    routes["ferry"] = (0.15, 0.85, 0.95, 0.25)
    ships = [render_ship(class_name, rng) for class_name in routes]
    for progress in np.linspace(0, 1, frame_count):
        image = harbor.copy()
        for ship in ships:
            start, end, waterline, length = routes[ship.class_name]
            x = (start + (end - start) * progress) * size[0]
            paste_ship(image, ship, ship.get_box(x, waterline * size[1], length * size[0]))
        yield image
