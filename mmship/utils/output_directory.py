"""Creates and locks output directories, protecting earlier results, inputs and other runs."""

__lazy_modules__ = ["filelock"]

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from itertools import count
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from mmship.utils.errors import InputError
from mmship.utils.fileio import WORK_DIRS, PathLike, get_natural_sort_key

OVERWRITE_ADVICE = "change --out or add --overwrite"

_locks: ContextVar[dict[Path, int] | None] = ContextVar("locks", default=None)


def lock_output_directories[**P, R](job: Callable[P, R]) -> Callable[P, R]:
    """Lock the directories that `job` gets from `create_output_directory`, until it ends."""

    @wraps(job)
    def run_job(*arguments: P.args, **options: P.kwargs) -> R:
        if _locks.get() is not None:  # A nested job may share the outer job's directory.
            return job(*arguments, **options)
        token = _locks.set(locks := dict[Path, int]())
        try:
            return job(*arguments, **options)
        finally:
            _locks.reset(token)
            for descriptor in locks.values():
                with suppress(OSError):
                    unlock_descriptor(descriptor)  # A forked data loader may still have it open.
                os.close(descriptor)

    return run_job


def _lock_directory(directory: Path) -> None:
    """Lock the directory's own descriptor: this needs no lock file and ends with the process."""
    locks = _locks.get()
    if locks is None or directory.resolve() in locks:
        return
    # Windows cannot open a directory, and some network file systems have no locks.
    with suppress(OSError):
        locks[directory.resolve()] = descriptor = os.open(directory, os.O_RDONLY)
        if not lock_descriptor(descriptor, blocking=False):
            raise InputError(f"{directory}: another run is writing there; change --out")


def _list_numbered_directories(job: str) -> list[Path]:
    """Return the default output directories of `job`, oldest first."""
    paths = (path for path in WORK_DIRS.glob(f"{job}-*") if path.name[len(job) + 1 :].isdecimal())
    return sorted(paths, key=get_natural_sort_key)


def find_resume_directory(out: PathLike | None, job: str, marker_file: str) -> Path:
    """Return `out`, or else the newest directory of `job`. It must contain `marker_file`."""
    directory = Path(out) if out else next(reversed(_list_numbered_directories(job)), None)
    if directory is None or not (directory / marker_file).is_file():
        raise InputError(f"{directory or WORK_DIRS}: contains no run to resume")
    return directory


def create_output_directory(
    out: PathLike | None,
    job: str,
    results: Iterable[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
    clear: bool = False,
    advice: str = OVERWRITE_ADVICE,
) -> Path:
    """Create the directory for a job's results: `out`, or a new numbered one.

    Args:
        results: Glob patterns for what the job writes. Matches are rejected without `overwrite`.
        inputs: What the job reads. A result never replaces these, even with `overwrite`.
        clear: Remove the earlier result files now, so that none is mistaken for this job's.
        advice: What the error suggests if there are earlier results.
    """
    try:
        directory = _create_numbered_directory(job) if out is None else Path(out)
        directory.mkdir(parents=True, exist_ok=True)
        _lock_directory(directory)
        existing = [path for pattern in results for path in directory.glob(pattern)]
        check_replaceable(existing, inputs, overwrite, advice)
        for path in existing if clear else ():
            path.unlink()
    except OSError as error:
        raise InputError(
            f"{out or WORK_DIRS}: cannot create the directory: {error.strerror}"
        ) from error
    if not os.access(directory, os.W_OK):
        raise InputError(f"{directory}: the directory is read-only")
    return directory


def check_replaceable(
    results: Iterable[Path], inputs: Iterable[Path], overwrite: bool, advice: str = OVERWRITE_ADVICE
) -> None:
    """Raise if `results` would replace an input, or any file without `overwrite`."""
    existing = [path for path in results if path.exists()]
    replaced = {path.resolve() for path in existing}
    for path in inputs if existing else ():
        if replaced & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"{path}: the results would replace this input; change --out")
    if existing and not overwrite:
        raise InputError(f"{existing[0]}: already exists; {advice}")


def _create_numbered_directory(job: str) -> Path:
    WORK_DIRS.mkdir(exist_ok=True)
    directories = _list_numbered_directories(job)
    for index in count(int(directories[-1].name.rpartition("-")[2]) + 1 if directories else 1):
        directory = WORK_DIRS / f"{job}-{index}"
        with suppress(FileExistsError):  # Another run took this index first.
            directory.mkdir()
            break
    return directory
