"""The error for an mmcv version that MMDetection rejects."""

from mmship.utils.errors import MMShipError

MMCV_REQUIREMENT = "mmcv-lite==2.1.0"


class MMCVVersionError(MMShipError, AssertionError):
    """Replaces MMDetection's `AssertionError`, so that commands print it as one message."""

    fix = f"pip uninstall -y mmcv mmcv-lite && pip install {MMCV_REQUIREMENT}"
