"""YOLOv2's priors. A prior is one anchor in one cell of one level."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

MAX_LOG_SCALE = 8.0  # Keeps exp(tw) finite.


def make_grid_points(
    row_count: int, column_count: int, constants: Sequence[float], device: torch.device | str
) -> Tensor:
    """Return (column, row, *constants) for each grid cell, in row-major order."""
    y, x = torch.meshgrid(
        *(
            torch.arange(count, dtype=torch.float32, device=device)
            for count in (row_count, column_count)
        ),
        indexing="ij",
    )
    return torch.stack([x, y, *(torch.full_like(x, value) for value in constants)], 2).flatten(0, 1)


class AnchorGrid:
    """All N priors of an input, ordered by level, anchor, row and column.

    Args:
        anchors: For each level, its anchors' (width, height) in input pixels.
        strides: For each level, the input pixels per cell.
        featmap_sizes: For each level, its (rows, columns).
    """

    def __init__(
        self,
        anchors: Sequence[Sequence[Sequence[float]]],
        strides: Sequence[int],
        featmap_sizes: Sequence[Sequence[int]],
        device: torch.device | str = "cpu",
    ) -> None:
        self._anchors = [
            (width, height, stride, column_count, row_count)
            for sizes, stride, (row_count, column_count) in zip(
                anchors, strides, featmap_sizes, strict=True
            )
            for width, height in sizes
        ]
        # No host-to-device copy, which ONNX export and CUDA graph capture require.
        priors = torch.cat(
            [
                make_grid_points(row_count, column_count, (w, h, s), device)
                for w, h, s, column_count, row_count in self._anchors
            ]
        )
        self.cells, self.sizes, self.strides = priors.split([2, 2, 1], dim=1)

    @cached_property
    def _anchor_table(self) -> Tensor:
        return self.cells.new_tensor(self._anchors)

    @property
    def anchor_sizes(self) -> Tensor:
        return self._anchor_table[:, :2]

    def __len__(self) -> int:
        return len(self.cells)

    def find_prior_indices(self, anchor_indices: Tensor, points: Tensor) -> Tensor:
        """Return the prior index of each anchor in the cell that contains its point."""
        strides, grid_sizes = self._anchor_table[:, 2:3], self._anchor_table[:, 3:].long()
        cell_counts = grid_sizes.prod(dim=1)
        first_indices, grid_sizes = (
            (cell_counts.cumsum(0) - cell_counts)[anchor_indices],
            grid_sizes[anchor_indices],
        )
        cells = (points / strides[anchor_indices]).long().clamp(min=0).minimum(grid_sizes - 1)
        return first_indices + cells[:, 1] * grid_sizes[:, 0] + cells[:, 0]

    def decode(self, offsets: Tensor) -> Tensor:
        """Convert offsets (sigmoid(tx), sigmoid(ty), tw, th) to xyxy boxes, both (..., N, 4)."""
        centers = (self.cells + offsets[..., :2]) * self.strides
        half_sizes = self.sizes * offsets[..., 2:].clamp(max=MAX_LOG_SCALE).exp() / 2
        return torch.cat([centers - half_sizes, centers + half_sizes], dim=-1)

    def encode(self, boxes: Tensor, prior_indices: Tensor) -> Tensor:
        """Return the regression targets (M, 4) of `boxes` for the priors at `prior_indices`."""
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2 / self.strides[prior_indices] - self.cells[
            prior_indices
        ]
        return torch.cat(
            [centers, ((boxes[:, 2:] - boxes[:, :2]) / self.sizes[prior_indices]).log()], 1
        )
