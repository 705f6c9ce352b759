"""Preprocessing, backends and postprocessing for exported models. Does not import torch."""
