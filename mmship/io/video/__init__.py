"""Video sources and writers."""
