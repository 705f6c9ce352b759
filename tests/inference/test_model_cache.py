import os
from pathlib import Path

from mmship.inference import model_cache


def test_trim_cache_removes_only_oldest_entries(monkeypatch):
    names = ["notes.txt", "a.blob", "converted-b.onnx", "c.blob"]
    for mtime, name in enumerate(names):
        Path(name).write_bytes(bytes(10))
        os.utime(name, (mtime, mtime))
    monkeypatch.setattr(model_cache, "MAX_CACHE_BYTES", 25)
    model_cache.trim_cache(Path())
    assert set(os.listdir()) == set(names) - {"a.blob"}  # noqa: PTH208


def test_get_cache_directory_returns_none_if_unwritable(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("file").resolve()))
    assert model_cache.get_cache_directory() is None
