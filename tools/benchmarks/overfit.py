"""Check that a model can overfit a few real images, with augmentation off."""

import argparse
import shutil
from pathlib import Path

import numpy as np

import mmship
from mmship.annotations.loader import open_dataset
from mmship.cli.options import parse_size
from mmship.config_tools.builder import read_config
from mmship.engine.runner import run_training
from mmship.utils.output_directory import create_output_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="paper")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--size", type=parse_size, default=(320, 320))
    args = parser.parse_args()

    directory = create_output_directory(None, "overfit", ())
    samples = open_dataset(args.data).read("train")
    for split in ("train", "val"):
        (directory / "data" / split).mkdir(parents=True)
        for index in np.random.default_rng(0).choice(len(samples), args.images, replace=False):
            for path in (samples[index].image_path, samples[index].label_file):
                shutil.copyfile(path, directory / "data" / split / path.name)

    options = {"epochs": args.steps, "size": args.size, "batch_size": args.images}
    path = mmship.write_config(
        directory / "data", directory / "config.py", model=args.model, **options
    )
    config = read_config(path)
    load, resize, annotations, pack = config.val_dataloader.dataset.pipeline
    config.train_dataloader.dataset.pipeline = [load, annotations, resize, pack]
    config.train_cfg.val_interval = config.default_hooks.checkpoint.interval = args.steps
    run_training(config, directory, None)
    print(mmship.evaluate(directory / "data", directory / "best.pth", directory).scores)


if __name__ == "__main__":
    main()
