"""Model loading, export, torch backends and profiling."""
