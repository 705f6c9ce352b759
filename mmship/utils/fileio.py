"""Size-limited reads, atomic writes and directory traversal."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG

from mmship.utils.errors import InputError, WriteError

type PathLike = str | os.PathLike[str]

WORK_DIRS = Path("work_dirs")
_SKIPPED_DIRECTORIES = (WORK_DIRS.name, "lost+found", "System Volume Information")


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def require_file(path: Path, max_mb: float = math.inf) -> None:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        permission_message = isinstance(error, PermissionError) and error.strerror
        raise InputError(f"{path}: {permission_message or 'no such file'}") from error
    if not S_ISREG(status.st_mode):
        raise InputError(f"{path}: not a file")
    check_file_size(path, status.st_size, max_mb)


def check_file_size(path: Path, size: int, max_mb: float) -> None:
    if size > max_mb * 2**20:
        raise InputError(f"{path}: larger than the limit of {max_mb} MB")


def read_bytes(path: Path, max_mb: int) -> bytes:
    require_file(path, max_mb)
    try:
        with path.open("rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_lines(path: Path, max_mb: int = 64) -> list[tuple[int, str]]:
    """Return (line number, stripped text) for each non-blank line of a UTF-8 file."""
    try:
        lines = read_bytes(path, max_mb).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    return [(index, line.strip()) for index, line in enumerate(lines, 1) if line.strip()]


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, into a `WriteError` that names `path`."""
    try:
        yield
    except WriteError:
        raise  # It names its own file.
    except OSError as error:
        raise WriteError(f"{path}: cannot write it: {error.strerror or error}") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. On success, sync that file and rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.part")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def get_natural_sort_key(path: Path) -> list[str | int]:
    """Return a sort key under which frame2 precedes frame10."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory`, except hidden ones and `work_dirs`. Follows symlinks."""
    visited = set()
    for parent, subdirectories, files in os.walk(
        directory, onerror=_raise_permission_error, followlinks=True
    ):
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            n for n in subdirectories if n[0] != "." and n not in _SKIPPED_DIRECTORIES
        )
        base = Path(parent)
        yield from (base / name for name in sorted(files) if not name.startswith("."))


def _raise_permission_error(error: OSError) -> None:
    if isinstance(error, PermissionError):
        raise InputError(f"{error.filename}: {error.strerror}") from error
