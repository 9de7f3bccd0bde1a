"""What loads have in common, whatever the format: names, mapping and descriptions."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from support import assert_equal
from support.file_checks import snapshot

SHARDED = ["m.safetensors.index.json", "split.gguf"]
MAPPED = ["m.safetensors", "m.gguf", *SHARDED]
NAMED = ["m.npz", *MAPPED]


def save(path, tensors):
    pl.io.save(path, tensors, max_shard_size=1 if path.name in SHARDED else None)
    return path


def three_tensors(folder, name):
    tensors = {"c": pl.ones((2, 3)), "b": pl.arange(2), "a": pl.zeros(1, dtype=pl.float16)}
    return save(folder / name, tensors)


@pytest.mark.parametrize("name", NAMED)
def test_only_the_named_tensors_are_read(name, tmp_path, device):
    path = three_tensors(tmp_path, name)
    before = pl.memory_stats(device).allocations
    loaded = pl.io.load(path, device, names=iter(["a", "b", "a"]))
    assert pl.memory_stats(device).allocations == before + 2
    assert [(key, x.tolist()) for key, x in loaded.items()] == [("b", [0, 1]), ("a", [0])]
    assert pl.io.load(path, names=[]) == {}
    with pytest.raises(ValueError, match=f'{name}" has no tensor named "d", "e"'):
        pl.io.load(path, names={"e", "a", "d"})
    with pytest.raises(TypeError, match="names is a string"):
        pl.io.load(path, names="a")


@pytest.mark.parametrize("name", SHARDED)
def test_only_the_shards_with_the_names_are_needed(name, tmp_path):
    path = three_tensors(tmp_path, name)
    next(tmp_path.glob("*-00001-of-*")).unlink()
    next(tmp_path.glob("*-00003-of-*")).write_bytes(b"damaged")
    assert pl.io.load(path, names=["b"])["b"].tolist() == [0, 1]


@pytest.mark.parametrize("name", SHARDED)
def test_there_may_be_more_shards_than_open_files(name, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(entry.name) for entry in Path("/dev/fd").iterdir())
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 8, limits[1]))
    try:
        path = save(tmp_path / name, {str(i): pl.full(1, i) for i in range(highest + 8)})
        loaded = pl.io.load(path, mmap=True)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [x.item() for x in loaded.values()] == list(range(highest + 8))


def test_names_leave_out_members_that_are_no_tensors(tmp_path):
    np.savez(tmp_path / "m.npz", words=np.array(["a"]), x=np.arange(2))
    assert pl.io.load(tmp_path / "m.npz", names=["x"])["x"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["x.npy", "x.mtx"])
def test_a_file_of_one_tensor_has_no_names(name, tmp_path):
    pl.io.save(tmp_path / name, pl.ones((1, 1)))
    with pytest.raises(ValueError, match="names needs a file of tensors by name"):
        pl.io.load(tmp_path / name, names=["x"])


@pytest.mark.parametrize("name", [*MAPPED, "m.npy"])
def test_mapped_tensors_are_private(name, tmp_path):
    path, values = tmp_path / name, np.arange(5000, dtype=np.float32)

    def store(x):
        return pl.io.save(path, x) if name == "m.npy" else save(path, {"first": x[:3], "x": x})

    def mapped():
        loaded = pl.io.load(path, mmap=True)
        return loaded if name == "m.npy" else loaded["x"]

    store(pl.asarray(values))
    files, allocations = snapshot(tmp_path), pl.memory_stats().allocations
    written, kept = mapped(), mapped()
    assert pl.memory_stats().allocations == allocations
    written += 1
    assert snapshot(tmp_path) == files

    store(written)
    assert_equal(mapped(), values + 1)
    assert_equal(kept, values)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
def test_a_mapping_takes_memory_only_for_what_is_touched_and_kept(tmp_path):
    path, sizes = tmp_path / "m.safetensors", {"small": 2**25, "huge": 2**36}
    header, end = {}, 0
    for name, size in sizes.items():
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)

    before = resident_bytes()
    loaded = pl.io.load(path, mmap=True)
    loaded["huge"][0] = 7
    loaded["small"][...] = 1
    assert 2**24 < resident_bytes() - before < 2**26
    del loaded["small"]
    assert resident_bytes() - before < 2**24
    assert loaded["huge"][:2].tolist() == [7, 0]


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_mapped_npy_keeps_its_order(dtype, tmp_path, device):
    values = np.asfortranarray(np.arange(6, dtype=dtype).reshape(2, 3))
    np.save(tmp_path / "x.npy", values)
    x = pl.io.load(tmp_path / "x.npy", device, mmap=True)
    assert (x.tolist(), x.device) == (values.tolist(), device)
    info = pl.io.describe(tmp_path / "x.npy")
    assert (info.shape, info.dtype, info.stored_as) == ((2, 3), pl.float32, dtype)


@pytest.mark.parametrize("name", NAMED)
def test_describing_reads_no_tensor(name, tmp_path):
    path = three_tensors(tmp_path, name)
    before = pl.memory_stats().allocations
    described = pl.io.describe(path)
    assert pl.memory_stats().allocations == before
    assert [(key, info.shape, info.dtype) for key, info in described.items()] == [
        (key, x.shape, x.dtype) for key, x in pl.io.load(path).items()
    ]
    assert described == pl.io.describe(path)
    assert isinstance(described["a"], pl.io.TensorInfo)
    assert repr(described["a"]).startswith(
        "TensorInfo(shape=(1,), dtype=plait.float16, stored_as='"
    )


def test_formats_without_a_description_or_metadata_say_so():
    with pytest.raises(ValueError, match=r"describe: needs .* not \"m\.mtx\""):
        pl.io.describe("m.mtx")
    with pytest.raises(ValueError, match="needs a GGUF or safetensors file"):
        pl.io.metadata("m.npz")
