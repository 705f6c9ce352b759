"""NumPy data types: boxes, detections, ground truth and tracks."""
