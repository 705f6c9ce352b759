"""Multi-object tracking models."""
