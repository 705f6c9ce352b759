# The recipe of the `seaships` weights, from the `bundled` ones. docs/model-card.md has the command.
_base_ = "bundled-cpu.py"

# SeaShips' vessels are large and flat, so small inputs and wide tiles lose little.
_base_.train_dataloader.dataset.pipeline[0].update(
    scale=(640, 384), grids=[(1, 1, 1), (2, 1, 1), (3, 1, 3), (4, 1, 3)], zoom_out_prob=0.1
)
_base_.train_dataloader.dataset.dataset.weights = {}
_base_.custom_hooks[-1].update(momentum=0.01, gamma=30)

model = dict(backbone=dict(frozen_stages=2))
train_dataloader = dict(batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
