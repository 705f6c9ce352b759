"""Play a clip back and forth under one tracker, and print the process's memory as it goes."""

import argparse
from itertools import cycle, islice

import psutil

from mmship import Follower
from mmship.annotations.sequences import find_sot_sequences
from mmship.io.video.file_source import FileSource


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", help="a directory in OTB's layout")
    parser.add_argument("--frames", type=int, default=10_000)
    args = parser.parse_args()

    target = find_sot_sequences(args.clip)[0]
    images = [frame.image for frame in islice(FileSource(target.source), 100)]
    follower = Follower()
    follower.init(images[0], target.ground_truth[0])
    for frame_number, image in enumerate(islice(cycle(images + images[::-1]), args.frames), 1):
        result = follower.track(image)
        if frame_number % max(args.frames // 10, 1) == 0:
            megabytes = psutil.Process().memory_info().rss / 2**20
            print(f"frame {frame_number}: {megabytes:.1f} MB, {result.state}")


if __name__ == "__main__":
    main()
