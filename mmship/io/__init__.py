"""Image, video and text file I/O."""
