"""The `mmship` logger and the progress bar."""

__lazy_modules__ = ["tqdm"]

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

logger = logging.getLogger("mmship")


def create_progress_bar(items: Iterable[Any] | None, title: str, total: int | None = None) -> Any:
    """Return a progress bar on stderr, shown only on a terminal and after 0.5 s."""
    return tqdm(items, title, total, leave=False, disable=None, delay=0.5, dynamic_ncols=True)
