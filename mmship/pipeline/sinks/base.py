"""The interface of everything that consumes a pipeline's results."""

from typing import Protocol


class Sink[R](Protocol):
    """Receives immutable results in frame order. Its creator closes it."""

    def write(self, result: R) -> None: ...

    def close(self) -> None:
        """Release files and connections. Also called after an error."""
