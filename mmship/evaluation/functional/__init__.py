"""Metrics computed from NumPy arrays. Does not import torch."""
