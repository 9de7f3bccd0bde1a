"""What saves have in common, whatever the format."""

import os

import numpy as np
import pytest

import plait as pl
from support import processes
from support.file_checks import snapshot

NAMED = ["m.npz", "m.gguf", "m.safetensors", "m.safetensors.index.json"]
ALL_FILES = ["m.npy", "m.mtx", "m.mtx.gz", *NAMED]


def save(path, value):
    x = pl.full((1, 1), value)
    pl.io.save(path, {"x": x} if path.name in NAMED else x)


def value_in(path):
    loaded = pl.io.load(path)
    return (loaded["x"] if path.name in NAMED else loaded).item()


@pytest.mark.parametrize("name", ALL_FILES)
@pytest.mark.parametrize(("link", "mode"), [(os.symlink, 0o440), (os.link, 0o640)])
def test_a_save_replaces_a_link_and_keeps_its_permissions(name, link, mode, tmp_path):
    cache, own = tmp_path / "cache", tmp_path / "own"
    cache.mkdir()
    own.mkdir()
    save(cache / name, 1)
    for blob in cache.iterdir():
        blob.chmod(mode)
        link(blob, own / blob.name)
    before = snapshot(cache)
    save(own / name, 2)
    assert (snapshot(cache), value_in(own / name)) == (before, 2)
    assert {file.lstat().st_mode & 0o777 for file in own.iterdir()} == {0o640}


@pytest.mark.parametrize("name", ALL_FILES)
def test_a_read_only_file_is_not_replaced(name, tmp_path):
    save(tmp_path / name, 1)
    (tmp_path / name).chmod(0o444)
    before = snapshot(tmp_path)
    with pytest.raises(PermissionError, match=name):
        save(tmp_path / name, 2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o555, 0o666), (0o777, 0o464)])
def test_a_user_who_may_not_write_is_refused(folder_mode, file_mode, tmp_path):
    save(tmp_path / "m.npy", 1)
    (tmp_path / "m.npy").chmod(file_mode)
    tmp_path.chmod(folder_mode)
    code = """
import os, plait as pl
if os.geteuid() == 0:  # Root may write anywhere.
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
try:
    pl.io.save("m.npy", pl.zeros(1))
except PermissionError:
    print("refused")
"""
    ended = processes.python("-c", code, cwd=tmp_path)
    tmp_path.chmod(0o700)
    assert (ended.stdout, value_in(tmp_path / "m.npy")) == ("refused\n", 1), ended.stderr


@pytest.mark.parametrize("name", NAMED)
def test_tensors_keep_their_order(name, tmp_path):
    names = ["z", "layer.2", "layer.10", "a"]
    dtypes = [pl.int8, pl.float64, pl.int16, pl.float32]
    tensors = {key: pl.ones(1, dtype=dtype) for key, dtype in zip(names, dtypes, strict=True)}
    pl.io.save(tmp_path / name, tensors, max_shard_size=10 if "index" in name else None)
    loaded = pl.io.load(tmp_path / name)
    assert (list(loaded), [x.dtype for x in loaded.values()]) == (names, dtypes)


def test_unnamed_arrays_load_in_their_order(tmp_path):
    np.savez(tmp_path / "m.npz", *range(12))
    assert [x.item() for x in pl.io.load(tmp_path / "m.npz").values()] == list(range(12))
