"""Lets MMDetection's `DetInferencer` open mmship's checkpoints and `mmship::` names."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mmship.compat.registry import prefer_mmship_components

_CONFIG_MODULE = "mmship.deploy.inferencer_config"  # Imported only if a patch takes effect.


def patch_det_inferencer(det_inferencer: ModuleType) -> None:
    inferencer_type = det_inferencer.DetInferencer
    original_load = inferencer_type._load_model_from_metafile
    original_init = inferencer_type._init_model

    def load_named_model(self: Any, model: str) -> tuple[Any, str | None]:
        if not model.startswith("mmship::"):
            return original_load(self, model)
        return import_module(_CONFIG_MODULE).resolve_model_name(model.removeprefix("mmship::"))

    def init_model(self: Any, cfg: Any, weights: str | None, device: str = "cpu") -> Any:
        try:
            return original_init(self, cfg, weights, device)
        except ValueError:  # MMEngine looks only for config text, which mmship does not store.
            if cfg or not (weights and Path(weights).is_file()):
                raise
        cfg.update(import_module(_CONFIG_MODULE).build_inferencer_config(Path(weights)))
        with prefer_mmship_components():
            return original_init(self, cfg, weights, device)

    inferencer_type._load_model_from_metafile = load_named_model
    inferencer_type._init_model = init_model
