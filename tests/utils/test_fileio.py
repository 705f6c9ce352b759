import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mmship import InputError
from mmship.utils.fileio import get_natural_sort_key, read_bytes, walk_files
from mmship.utils.output_directory import create_output_directory, lock_output_directories


def test_default_output_directories_are_numbered_consecutively():
    Path("work_dirs/job-9").mkdir(parents=True)
    assert [create_output_directory(None, "job", ()).name for _ in range(2)] == ["job-10", "job-11"]


def test_overwrite_replaces_results_but_never_inputs():
    result = Path("out/images/a.jpg")
    result.parent.mkdir(parents=True)
    result.touch()
    assert create_output_directory("out", "job", ["pool.json"]) == Path("out")
    with pytest.raises(InputError, match="already exists"):
        create_output_directory("out", "job", ["images"])
    assert create_output_directory("out", "job", ["images"], overwrite=True) == Path("out")
    with pytest.raises(InputError, match="would replace this input"):
        create_output_directory("out", "job", ["images"], overwrite=True, inputs=[result])
    with pytest.raises(InputError, match="cannot create the directory"):
        create_output_directory(result, "job", ())


def test_natural_sort_key_orders_numbers_by_value():
    names = ["a1.jpg", "A2.jpg", "a10.jpg", "b.jpg"]
    assert sorted(set(names), key=get_natural_sort_key) == names


def test_walk_files_skips_hidden_files_work_dirs_and_symlink_loops(tmp_path):
    (tmp_path / "a.txt").touch()
    (tmp_path / "._a.txt").touch()
    (tmp_path / "work_dirs").mkdir()
    (tmp_path / "work_dirs/copy.txt").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(walk_files(tmp_path)) == [tmp_path / "a.txt"]


def test_read_bytes_rejects_oversized_file(tmp_path):
    (tmp_path / "big").write_bytes(bytes(2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_bytes(tmp_path / "big", 1)


def test_locked_output_directory_rejects_second_run():
    @lock_output_directories
    def run_job(callback=None):
        create_output_directory("out", "job", ["result"], overwrite=True, clear=True)
        Path("out/result").touch()
        return callback and callback()

    with ThreadPoolExecutor() as pool:
        error = run_job(lambda: pool.submit(run_job).exception())
        assert "out: another run is writing there" in str(error) and Path("out/result").exists()
        assert pool.submit(run_job).exception() is None
    assert list(Path("out").iterdir()) == [Path("out/result")]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_output_directory_works_without_lock_support(code, monkeypatch):
    def raise_os_error(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr("fcntl.flock", raise_os_error)
    assert lock_output_directories(create_output_directory)("out", "job", ()).is_dir()
