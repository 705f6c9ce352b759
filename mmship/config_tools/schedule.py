"""The number of epochs and the learning rate of a config."""

import math
from copy import deepcopy
from typing import Any

from mmengine.config import Config

from mmship.config_tools.traversal import iter_nested_dicts
from mmship.utils.errors import InputError
from mmship.utils.validation import check_range

VALIDATIONS_PER_RUN = 20
MIN_LEARNING_RATE = 1e-9
MAX_LEARNING_RATE = 10
_HOOK_EPOCH_KEYS = ("switch_epoch", "num_last_epochs")


def get_schedule(config: Config) -> dict[str, Any]:
    """Return a copy of the settings that `set_epochs` rescales."""
    schedulers = deepcopy(config.get("param_scheduler") or [])
    return {
        "max_epochs": config.train_cfg.max_epochs,
        "param_scheduler": [schedulers] if isinstance(schedulers, dict) else schedulers,
        "custom_hooks": [
            {key: hook[key] for key in _HOOK_EPOCH_KEYS if key in hook}
            for hook in config.get("custom_hooks") or []
        ],
    }


def set_epochs(config: Config, epochs: int, image_count: int) -> None:
    """Rescale the schedule to `epochs` epochs over `image_count` images.

    Rescaling rounds, so each call starts from `config.base_schedule`, which the first one stores.
    """
    if "base_schedule" not in config:
        config.base_schedule = get_schedule(config)
    schedule = deepcopy(config.base_schedule)
    ratio = epochs / schedule.max_epochs
    loader = config.train_dataloader
    epoch_sizes = (node.get("epoch_size") for node in iter_nested_dicts(loader.dataset))
    sample_count = next(filter(None, epoch_sizes), image_count)
    iteration_count = epochs * math.ceil(sample_count / loader.get("batch_size", 1))
    val_interval = math.ceil(epochs / VALIDATIONS_PER_RUN)
    config.train_cfg.update(max_epochs=epochs, val_interval=val_interval, val_begin=1)
    config.train_cfg.pop("dynamic_intervals", None)

    def scale_epoch(epoch: float) -> int:
        return math.ceil(round(epoch * ratio, 6))

    for scheduler in schedule.param_scheduler:
        if scheduler.get("by_epoch", True):
            for key in scheduler.keys() & {"begin", "end", "T_max", "step_size"}:
                scheduler[key] = scale_epoch(scheduler[key])
            if "milestones" in scheduler:
                scheduler["milestones"] = [scale_epoch(epoch) for epoch in scheduler["milestones"]]
        elif scheduler.get("begin", 0) == 0 and "end" in scheduler:  # Iteration-based warm-up.
            scheduler["end"] = min(scheduler["end"], max(iteration_count // 10, 2))
    config.param_scheduler = [
        scheduler
        for scheduler in schedule.param_scheduler
        if scheduler.get("begin", 0) < scheduler.get("end", math.inf)
    ]
    hooks = config.get("custom_hooks") or []
    for hook, base_epochs in zip(hooks, schedule.custom_hooks, strict=False):
        hook.update({key: scale_epoch(epoch) for key, epoch in base_epochs.items()})


def set_learning_rate(config: Config, lr: float) -> None:
    """Set the optimizer's learning rate. Multipliers such as the backbone's still apply."""
    check_range("lr", lr, MIN_LEARNING_RATE, MAX_LEARNING_RATE)
    if "optimizer" not in config.optim_wrapper:
        raise InputError("--lr needs a config with one optimizer, in optim_wrapper.optimizer")
    config.optim_wrapper.optimizer.lr = lr
