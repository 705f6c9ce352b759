"""The disk cache of converted and compiled models. Every entry can be regenerated."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_CACHE_BYTES = 2 << 30
_ENTRY_PATTERNS = ("converted-*.onnx", "*.blob")


def get_cache_directory() -> Path | None:
    """Return the cache directory, or None if it is unwritable, as for a user with no home."""
    with suppress(OSError, RuntimeError):
        directory = user_cache_path("mmship", appauthor=False, ensure_exists=True)
        if os.access(directory, os.W_OK):
            return directory
    return None


def trim_cache(directory: Path) -> None:
    """Remove the oldest entries beyond `MAX_CACHE_BYTES`, but never the newest."""
    with suppress(OSError):  # Another process may be trimming too.
        paths = [path for pattern in _ENTRY_PATTERNS for path in directory.glob(pattern)]
        total_bytes = 0
        for index, path in enumerate(sorted(paths, key=lambda path: -path.stat().st_mtime)):
            total_bytes += path.stat().st_size
            if index and total_bytes > MAX_CACHE_BYTES:
                path.unlink()
