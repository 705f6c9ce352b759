"""Evaluation metrics. This module imports nothing, so that `functional` loads without torch."""
