"""Line crossings, counts and track histories. Does not import torch."""
