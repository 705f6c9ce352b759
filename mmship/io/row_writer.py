"""Append-only CSV and JSONL files that contain only complete rows after a crash."""

import csv
import io
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from mmship.utils.errors import InputError
from mmship.utils.fileio import wrap_write_errors

_FORMULA_PREFIXES = ("=", "+", "-", "@")


class RowWriter:
    """Writes each call unbuffered, so that SIGKILL loses nothing.

    Args:
        sync: Call fsync after each write, so that the rows survive a power failure.
        append: Continue an existing file, after removing an incomplete last line.
    """

    def __init__(
        self, path: Path, header: str = "", *, sync: bool = False, append: bool = False
    ) -> None:
        self._path, self._sync = path, sync
        with wrap_write_errors(path):
            self._file = path.open("r+b" if append and path.exists() else "wb", buffering=0)
            self._last_offset = self._seek_after_last_line()
        if header and not self._last_offset:
            self.write(f"{header}\n")
            self._last_offset = self._file.tell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        self.write(_format_rows(rows))

    def replace_last(self, rows: Iterable[Sequence[object]]) -> None:
        """Overwrite the rows of the previous call in place."""
        data = _format_rows(rows).encode(errors="backslashreplace")
        with wrap_write_errors(self._path):
            old_size = self._file.tell() - self._last_offset
            self._file.seek(self._last_offset)
            self._write_bytes(data.ljust(old_size, b"\n"))  # Leaves no fragment of a longer row.
            self._file.truncate(self._file.seek(self._last_offset + len(data)))

    def write(self, lines: str) -> None:
        if not (data := lines.encode(errors="backslashreplace")):
            return
        with wrap_write_errors(self._path):
            self._last_offset = self._file.tell()
            self._write_bytes(data)

    def sync_file(self) -> None:
        with wrap_write_errors(self._path):
            os.fsync(self._file.fileno())

    def _write_bytes(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:  # A full disk may have accepted a partial row.
            self._file.truncate(self._file.seek(self._last_offset))
            raise
        if self._sync:
            self.sync_file()

    def _seek_after_last_line(self) -> int:
        if not (size := self._file.seek(0, os.SEEK_END)):
            return 0
        with mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n") + 1
        return self._file.truncate(self._file.seek(end))


def read_rows[R](
    path: Path, header: str, parse_fields: Callable[[list[str]], R], offset: int = 0
) -> Iterator[R]:
    """Yield the complete rows of a `RowWriter`'s file, if it exists, from the byte `offset` on."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        rows = filter(None, csv.reader(line.decode() for line in file if line.endswith(b"\n")))
        try:
            if header and next(rows, columns := header.split(",")) != columns:
                raise ValueError(f"expected the header {header}")
            yield from map(parse_fields, rows)
        except (ValueError, IndexError, csv.Error) as error:
            raise InputError(f"{path}: has a malformed row: {error}") from error


def _format_rows(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def escape_csv_formula(name: str) -> str:
    """Return `name` as one line that a spreadsheet will not evaluate as a formula."""
    name = " ".join(name.split())
    return f"'{name}" if name.startswith(_FORMULA_PREFIXES) else name


def unescape_csv_formula(text: str) -> str:
    return text.removeprefix("'") if text[1:].startswith(_FORMULA_PREFIXES) else text
