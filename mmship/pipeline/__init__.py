"""Per-source video processing. Does not import torch."""
