"""Ablate appearance matching on synthetic traffic that changes speed behind a wide pier."""

import argparse
from collections import Counter, defaultdict

import numpy as np

import mmship
from mmship.analytics.line_crossing import CountingLine
from mmship.analytics.traffic_counter import TrafficCounter
from mmship.io.video.base import Frame
from mmship.structures.bbox import compute_iof
from mmship.synthetic.scenes import paste_ship, render_harbor, render_ship

SIZE = (640, 270)
PIER_EDGES = (240, 400)
FPS = 2
HEADWAY_SECONDS = 6
MIN_VISIBLE_PIXELS = 14


def render_frames(ship_count: int, seed: int):
    """Yield each image with the visible part of each ship, by ship index."""
    rng = np.random.default_rng(seed)
    background, ships = render_harbor(SIZE, rng), []
    for index in range(ship_count):
        length, speed = rng.uniform(50, 90), rng.uniform(20, 32)
        xs = np.array(
            [-length, PIER_EDGES[0] + length / 2, PIER_EDGES[1] - length / 2, 640 + length]
        )
        durations = np.diff(xs) / speed + (0, rng.uniform(0, 25), 0)  # A delay while hidden.
        times = index * HEADWAY_SECONDS + np.append(0, durations.cumsum())
        lane = rng.integers(3)
        sprite = render_ship(str(rng.choice(["cargo", "ferry"])), rng)
        ships.append((150 + 50 * lane, index, times, 640 - xs if lane == 1 else xs, length, sprite))
    ships.sort(key=lambda ship: ship[:2])
    for time in np.arange(0, max(ship[2][-1] for ship in ships), 1 / FPS):
        image, boxes = background.copy(), {}
        for waterline, index, times, xs, length, sprite in ships:
            box = sprite.get_box(np.interp(time, times, xs), waterline, length)
            is_left = box[::2].mean() < np.mean(PIER_EDGES)
            left, right = box[::2].clip(*((0, PIER_EDGES[0]) if is_left else (PIER_EDGES[1], 640)))
            if right > left:
                paste_ship(image, sprite, box)
            if right - left > MIN_VISIBLE_PIXELS:
                boxes[index] = np.array([left, box[1], right, box[3]]) + rng.normal(0, 0.6, 4)
        image[:, slice(*PIER_EDGES)] = 115
        yield time, image, boxes


def measure_tracking(config: mmship.TrackerConfig, args: argparse.Namespace) -> str:
    tracker = mmship.Tracker(fps=FPS, config=config)
    counter = TrafficCounter([CountingLine(320, 270, 320, 0)], ["ship"], SIZE)
    votes, crossing_count = defaultdict(Counter), 0  # Track ids by ship and side of the pier.
    for number, (time, image, parts) in enumerate(render_frames(args.ships, args.seed), 1):
        boxes, count = np.reshape(list(parts.values()), (-1, 4)), len(parts)
        detections = mmship.Detections(boxes, np.zeros(count, int), np.full(count, 0.8))
        tracks = tracker.update(image, detections, time)
        crossing_count += len(counter.update(Frame(number, time, image), tracks))
        counter.end_tracks(tracker.ended)
        for index, box in parts.items():
            if (iof := compute_iof(box, tracks.boxes)).max(initial=0) > 0.7:
                votes[index, bool(box[0] < 320)][tracks.ids[iof.argmax()]] += 1
    ids = {key: counts.most_common(1)[0][0] for key, counts in votes.items()}
    kept_count = sum(ids.get((i, True), 0) == ids.get((i, False)) for i in range(args.ships))
    return f"{kept_count} of {args.ships} ids kept, {crossing_count} crossings counted"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ships", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for is_enabled in (True, False):
        result = measure_tracking(mmship.TrackerConfig(appearance_matching=is_enabled), args)
        print(f"appearance_matching={is_enabled}: {result}", flush=True)


if __name__ == "__main__":
    main()
