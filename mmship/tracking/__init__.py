"""Single-object and multi-object trackers. Does not import torch or MMDetection.

Unless named otherwise, a box in `patches` and `sot` is (center x, center y, w, h) in pixels.
"""
