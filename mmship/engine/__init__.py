"""Hooks and optimizer classes for training, registered in MMDetection's registries."""

from mmship.engine.hooks.checkpoint_hooks import (
    BestWeightsHook,
    InitialWeightsHook,
    NoCheckpointHook,
)
from mmship.engine.hooks.divergence_hook import DivergenceHook
from mmship.engine.hooks.logging_hooks import CurvesHook
from mmship.engine.hooks.malloc_hook import KeepMemoryHook
from mmship.engine.optimizers import Bf16OptimWrapper, FewGroupsConstructor

__all__ = [
    "BestWeightsHook",
    "Bf16OptimWrapper",
    "CurvesHook",
    "DivergenceHook",
    "FewGroupsConstructor",
    "InitialWeightsHook",
    "KeepMemoryHook",
    "NoCheckpointHook",
]
