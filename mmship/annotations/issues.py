"""Dataset issues. A job raises the first fatal one, and `data check` lists them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mmship.utils.errors import InputError
from mmship.utils.logging import logger


@dataclass(frozen=True, slots=True)
class DatasetIssue:
    """`message` names the file and the cause. A job only warns of an issue that is not fatal."""

    kind: str
    file: Path
    message: str
    is_fatal: bool = True


type IssueHandler = Callable[[DatasetIssue], None]


def raise_issue(issue: DatasetIssue) -> None:
    if issue.is_fatal:
        raise InputError(issue.message)
    warn_once(issue.file.absolute(), issue.message)


def create_issue(
    kind: str, file: Path, cause: object, location: str = "", is_fatal: bool = True
) -> DatasetIssue:
    return DatasetIssue(kind, file, f"{file}{location}: {cause}", is_fatal)


@cache
def warn_once(absolute_path: Path, message: str) -> None:
    """Log `message` once for each `absolute_path`. A run opens its dataset several times."""
    logger.warning("%s", message)
