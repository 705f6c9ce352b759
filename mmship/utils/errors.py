"""The errors that mmship reports without a traceback."""


class MMShipError(Exception):
    """Base class of expected failures. The message states the cause."""


class InputError(MMShipError, ValueError):
    """A file or option is invalid. The message names it and the cause."""


class NotDeployableError(InputError):
    """The model runs only through MMDetection."""


class UnavailableError(InputError):
    """A stream cannot be reached now, but a later attempt may succeed."""


class StoppedError(MMShipError):
    """The `stop` event was set before a source delivered its first frame."""


class WriteError(MMShipError, OSError):
    """A file cannot be written. MMEngine's callers expect that to be an `OSError`."""


class DivergedError(MMShipError):
    """The loss or the weights became NaN or infinite."""
