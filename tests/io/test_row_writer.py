from pathlib import Path

import pytest

from mmship.io.row_writer import RowWriter

PATH = Path("rows.csv")


@pytest.mark.parametrize(
    ("existing", "kept"),
    [(None, ""), ("a,", ""), ("a,b\n1,2\n", "1,2\n"), ("a,b\n1,2\n3", "1,2\n")],
)
def test_append_removes_incomplete_line_and_writes_header_once(existing, kept):
    if existing:
        PATH.write_text(existing)
    with RowWriter(PATH, "a,b", append=True) as writer:
        writer.add([[5, 6]])
    assert PATH.read_text() == f"a,b\n{kept}5,6\n"


def test_replace_last_overwrites_previous_rows():
    with RowWriter(PATH, "a,b") as writer:
        writer.add([[1, 2]])
        writer.add([[3, 4]])
        for value in (40_000, 40):
            writer.replace_last([[3, value]])
        writer.add([[5, 6]])
    assert PATH.read_text() == "a,b\n1,2\n3,40\n5,6\n"
