"""MMDetection's benchmark.py, with an inference task that also runs on a CPU."""

import torch

from mmship.compat.mmdet_tools import load_mmdet_tool
from mmship.deploy.cpu_benchmark import CpuInferenceBenchmark

if __name__ == "__main__":
    tool = load_mmdet_tool("analysis_tools/benchmark.py")
    if not torch.cuda.is_available():
        tool.InferenceBenchmark = CpuInferenceBenchmark
    tool.main()
