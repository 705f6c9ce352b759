"""MMDetection's inference benchmark, for a machine with no GPU."""

from itertools import islice
from statistics import fmean
from typing import Any

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.registry import MODELS
from mmdet.utils.benchmark import InferenceBenchmark
from mmengine.logging import print_log
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import load_checkpoint

from mmship.inference.timing import time_calls


class CpuInferenceBenchmark(InferenceBenchmark):
    """Times `test_step` one image at a time, as the base class does on CUDA."""

    def _init_model(self, checkpoint: str | None, is_fuse_conv_bn: bool) -> Any:
        model = revert_sync_batchnorm(MODELS.build(self.cfg.model))
        if checkpoint:
            load_checkpoint(model, checkpoint, map_location="cpu")
        return (fuse_conv_bn(model) if is_fuse_conv_bn else model).eval()

    @torch.no_grad()
    def run_once(self) -> dict[str, float]:
        seconds = time_calls(self.model.test_step, islice(self.data_loader, self.max_iter))
        return {"fps": 1 / fmean(seconds[self.num_warmup :] or seconds[-1:])}

    def average_multiple_runs(self, results: list[dict[str, float]]) -> dict[str, Any]:
        rates = [result["fps"] for result in results]
        fps = fmean(rates)
        print_log(f"Overall fps: {fps:.1f} img/s, {1000 / fps:.1f} ms/img on the CPU", self.logger)
        return {"avg_fps": fps, "fps_list": rates}
