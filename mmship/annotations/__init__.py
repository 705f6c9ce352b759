"""Annotation readers, writers and checks. Does not import torch."""
