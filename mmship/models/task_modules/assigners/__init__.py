"""Assigners that match priors to ground truth."""
