"""Parser for rows of numbers separated by commas, semicolons, tabs or spaces."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from mmship.utils.errors import InputError
from mmship.utils.fileio import read_lines

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan")
_MALFORMED_ROW = re.compile(r"\d++[.,;\s][-+.,;\s\d]*")
_PLAIN_ROW = re.compile(r"[\d.]++( [\d.]++)*+")  # Most rows, which need no normalization.


def iter_numeric_rows(
    path: Path, columns: str, is_header: Callable[[list[str]], bool], max_mb: int = 64
) -> Iterator[tuple[int, list[float]]]:
    """Yield (line number, values) for each row. Blank lines and `#` comments are skipped.

    Args:
        columns: The expected columns, for error messages.
        is_header: Whether a text line before the first row is a header that may be skipped.
    """
    has_rows = False
    for line_number, line in read_lines(path, max_mb):
        fields = line.split(" ") if _PLAIN_ROW.fullmatch(line) else _split_fields(line)
        values = [float(field) for field in fields if _NUMBER.fullmatch(field)]
        if values and len(values) == len(fields):
            has_rows = True
            yield line_number, values
        elif fields:
            # Digits and separators alone are a malformed row, never a header.
            is_text = len(values) <= len(fields) / 2 and not _MALFORMED_ROW.fullmatch(line)
            if not (is_text and (line.startswith("#") or (not has_rows and is_header(fields)))):
                raise InputError(
                    f"{path}, line {line_number}: expected {columns}, not {line[:60]!r}"
                )


def _split_fields(line: str) -> list[str]:
    """Split `line` into lowercase fields."""
    line = line.lower().replace('"', "").strip(" \t,;")
    if re.search(r"[\t;]|\d \d", line) and not re.search(r",\s", line):
        line = line.replace(",", ".")  # With another separator, commas are decimal marks.
    return re.split(r"\s*[,;]\s*|\s+", line) if line else []
