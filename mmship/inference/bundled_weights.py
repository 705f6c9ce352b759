"""The names and paths of the bundled weights."""

from pathlib import Path

from mmship.utils.constants import BUNDLED_WEIGHTS_NAME
from mmship.utils.fileio import PathLike

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
# `weights` value -> checkpoint. Each has an ONNX export with the same stem.
BUNDLED_CHECKPOINTS = {
    BUNDLED_WEIGHTS_NAME: WEIGHTS_DIRECTORY / "ships.pth",
    "seaships": WEIGHTS_DIRECTORY / "seaships.pth",
}
BUNDLED_CHECKPOINT_PATH = BUNDLED_CHECKPOINTS[BUNDLED_WEIGHTS_NAME]


def resolve_weights_path(weights: PathLike) -> Path:
    """Return a bundled model's checkpoint for its name, and any other value as a path."""
    if isinstance(weights, str) and weights in BUNDLED_CHECKPOINTS:
        return BUNDLED_CHECKPOINTS[weights]
    return Path(weights)
