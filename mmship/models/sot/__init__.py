"""Single-object tracking models."""
