"""Rendered inputs for the demo, export verification and tests."""
