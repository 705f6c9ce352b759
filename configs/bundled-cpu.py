# `bundled.py` for fine-tuning on a CPU, where the first layers would take a fifth of each step.
_base_ = "bundled.py"

model = dict(backbone=dict(frozen_stages=1))
train_dataloader = dict(batch_size=4, num_workers=0, persistent_workers=False)
optim_wrapper = dict(optimizer=dict(lr=1.2e-3))
