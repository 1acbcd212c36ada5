"""What is cached of a user's data and programs is that user's alone."""

import os
import stat

import numpy as np
import pytest

from hotloop import files
from hotloop.vision.cpu_kernel import library
from hotloop.vision.data.cache import cached


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_decoded_images_are_private_even_in_an_earlier_cache(cache):
    (cache / "data").mkdir(mode=0o755)
    cached("photos", list, lambda: {"images": np.ones(2)})
    (file,) = (cache / "data").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]


def test_in_a_shared_cache_another_users_folder_is_left_alone(cache, monkeypatch):
    monkeypatch.setattr(files, "is_mine", lambda path: path.name != "data")
    assert files.private_cache("data") == cache / f"data-{os.geteuid()}"


def test_another_users_kernel_is_not_loaded(cache, monkeypatch):
    loaded = []
    monkeypatch.setattr(library, "_compile", lambda flags, file: file.write_bytes(b"code"))
    monkeypatch.setattr(library.ctypes, "CDLL", loaded.append)
    library._loaded()
    monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    library._loaded()
    assert [path.startswith(f"{cache}/") for path in loaded] == [True, False]
