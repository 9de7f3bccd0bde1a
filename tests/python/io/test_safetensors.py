import json
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import plait as pl
from support import ALL, NARROW_FLOATS, assert_equal, dtypes_on, host, numpy_dtype
from support.file_checks import assert_refused, file_size_limit, snapshot

STORABLE = [dtype for dtype in ALL if dtype != pl.complex128]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tensors.safetensors"


@pytest.fixture
def index(tmp_path):
    return tmp_path / "model.safetensors.index.json"


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_reads_what_the_reference_writes(path, device, rng):
    arrays = {
        str(dtype): rng.uniform(0, 9, (3, 5)).astype(numpy_dtype(dtype))
        for dtype in dtypes_on(device, STORABLE)
    }
    arrays |= {
        "größe/权重": np.float32([1.5]).reshape(()),
        "empty": np.zeros((0, 3), np.float32),
        "": np.arange(3),
    }
    safetensors.numpy.save_file(arrays, path, metadata={"format": "np"})
    loaded = pl.io.load(path, device)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert (numpy_dtype(loaded[name].dtype), loaded[name].device) == (array.dtype, device)
        assert_equal(loaded[name], array)


def test_the_reference_reads_what_is_written(path, device, tensor):
    x = tensor(np.arange(6).reshape(2, 3))
    tensors = {str(dtype): x.astype(dtype) for dtype in dtypes_on(device, STORABLE)}
    tensors |= {
        "transposed": x.T,
        "broadcast": pl.broadcast_to(x[1], (2, 3)),
        'q"\n\\é': x[1, 1],
        "empty": x[:0],
    }
    pl.io.save(str(path), tensors)
    raw = dict(safetensors.deserialize(path.read_bytes()))
    assert {name: (tuple(t["shape"]), t["data"]) for name, t in raw.items()} == {
        name: (t.shape, host(t).tobytes()) for name, t in tensors.items()
    }
    assert [raw[str(dtype)]["dtype"] for dtype in NARROW_FLOATS] == [
        "F16",
        "BF16",
        "F8_E4M3",
        "F8_E5M2",
    ]


def test_a_large_view_goes_in_pieces(path, device):
    x = pl.arange(2 * 5_000_001, dtype=pl.int32, device=device).reshape(-1, 2).T
    pl.io.save(path, {"x": x})
    assert (pl.io.load(path, device)["x"] == x).all()


@pytest.mark.parametrize("mmap", [False, True])
def test_unaligned_data(mmap, path, device):
    header = json.dumps({"b": entry("I64", [1], [3, 11]), "a": entry("U8", [3], [0, 3])}).encode()
    path.write_bytes(
        file_of(header + b" " * (len(header) % 2 == 0), b"abc" + np.int64(25).tobytes())
    )
    assert {name: (x * 2).tolist() for name, x in pl.io.load(path, device, mmap=mmap).items()} == {
        "a": [194, 196, 198],
        "b": [50],
    }


BROKEN = [
    (b"", "truncated"),
    (file_of({"x": entry()})[:20], "truncated within its header"),
    (
        file_of({"x": entry()}, b"a"),
        "truncated: the header describes 2 bytes of data and the file has 1",
    ),
    (file_of({"x": entry()}, b"abc"), "the file has 3"),
    (file_of({"x": entry("F32", [2**40], [0, 2**42])}), "truncated"),
    (file_of({"x": entry(shape=[2**40, 2**40])}), "too large"),
    (file_of({"x": entry(shape=[1] * 17, offsets=[0, 1])}, b"a"), "17 axes"),
    (file_of({"x": entry(shape=[3])}, b"ab"), "takes 3 bytes"),
    (file_of({"x": entry(shape=[-2])}, b"ab"), "no valid shape"),
    (file_of({"x": entry("F3")}, b"ab"), 'unsupported dtype "F3"'),
    (file_of({"x": entry("F4", [3])}, b"ab"), "within a byte"),
    (file_of({"x": 3}), "no dtype"),
    (file_of({"x": entry(), "y": entry(offsets=[1, 3])}, b"abc"), "starts at byte 1"),
    (file_of(b'{"x": {}, "x": {}}'), "twice"),
    (file_of(b"{\xff"), "not JSON"),
    (file_of(b"[" * 100_000), "nested too deeply"),
    (file_of([]), "not a JSON object"),
    (b"\xff" * 16, "over the limit"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_a_broken_file_is_named_before_anything_is_allocated(content, cause, path):
    path.write_bytes(content)
    assert_refused(path, cause)


def test_system_errors_have_their_types(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        pl.io.load(path)
    with pytest.raises(FileNotFoundError):
        pl.io.save(path.parent / "missing" / path.name, {})
    with pytest.raises(ValueError, match="extension"):
        pl.io.save(path.with_suffix(".bin"), {})


def test_a_failed_save_leaves_the_old_file_whole(path):
    pl.io.save(path, {"x": pl.ones(2)})
    with pytest.raises(TypeError, match="complex128"):
        pl.io.save(path, {"z": pl.ones(1, dtype=pl.complex128)})

    with pytest.raises(OSError, match="too large"), file_size_limit(1000):
        pl.io.save(path, {"x": pl.ones(1000)})
    assert list(path.parent.iterdir()) == [path]
    assert pl.io.load(path)["x"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("F8_E8M0", ml_dtypes.float8_e8m0fnu),
        ("F8_E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
        ("F8_E5M2FNUZ", ml_dtypes.float8_e5m2fnuz),
        ("F4", ml_dtypes.float4_e2m1fn),
    ],
)
def test_floats_that_plait_lacks_load_as_their_values(name, stored, path, device):
    data = np.arange(256, dtype=np.uint8)
    codes = np.stack([data % 16, data // 16], axis=1) if name == "F4" else data
    path.write_bytes(file_of({"x": entry(name, codes.shape, (0, 256))}, data.tobytes()))
    x = pl.io.load(path, device, mmap=True)["x"]
    assert_equal(x, codes.view(stored).astype(np.float32))
    info = pl.io.describe(path)["x"]
    assert (info.shape, info.dtype, info.stored_as) == (codes.shape, x.dtype, name)


def test_a_dtype_that_cannot_be_decoded_is_named_and_the_others_load(path):
    path.write_bytes(file_of({"x": entry(), "y": entry("F6_E2M3", [4], [2, 5])}, b"abcde"))
    assert_refused(path, 'unsupported dtype "F6_E2M3" in "y".*names')
    assert pl.io.load(path, names=["x"])["x"].tolist() == [97, 98]
    info = pl.io.describe(path)["y"]
    assert (info.shape, info.dtype, info.stored_as) == ((4,), None, "F6_E2M3")


def test_metadata_reaches_the_reference(path, index):
    metadata = {"format": "pt", "größe": "1"}
    pl.io.save(path, {"x": pl.ones(1)}, metadata=metadata)
    pl.io.save(index, {"x": pl.ones(1)}, metadata=metadata)
    for file in [path, index.with_name("model-00001-of-00001.safetensors")]:
        with safetensors.safe_open(file, "np") as opened:
            assert opened.metadata() == metadata
    assert pl.io.metadata(path) == pl.io.metadata(index) == metadata
    with pytest.raises(TypeError, match='is text, but the type of "step" is uint32'):
        pl.io.save(index, {}, metadata={"step": 1})
    pl.io.save(path, {})
    assert pl.io.metadata(path) == {}


def values_in(path, device="cpu"):
    return {name: x.tolist() for name, x in pl.io.load(path, device).items()}


def write_checkpoint(index):
    """Two shards from the reference writer, and their index."""
    first, second = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
    safetensors.numpy.save_file(
        {"a": np.arange(2), "权重": np.array(1.5, np.float32)}, index.with_name(first)
    )
    safetensors.numpy.save_file(
        {"b": np.ones(1, np.float32), "unlisted": np.ones(1)}, index.with_name(second)
    )
    fields = {
        "metadata": {"total_size": 32},
        "weight_map": {"a": first, "b": second, "权重": first},
    }
    index.write_text(json.dumps(fields, indent=2, ensure_ascii=False), encoding="utf-8")
    return {"a": [0, 1], "b": [1], "权重": 1.5}


def test_reads_the_tensors_that_an_index_lists(index, device, monkeypatch):
    expected = write_checkpoint(index)
    assert values_in(index, device) == expected
    assert all(x.device == device for x in pl.io.load(index, device).values())
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir(index.parent)
    assert values_in(index.name, device) == expected


def test_reads_a_download_cache_of_links(index):
    expected = write_checkpoint(index)
    files = list(index.parent.iterdir())
    revision = index.parent / "snapshots" / "revision"
    revision.mkdir(parents=True)
    for number, file in enumerate(files):
        file.rename(file.with_name(f"blob{number}"))
        (revision / file.name).symlink_to(f"../../blob{number}")
    assert values_in(revision / index.name) == expected


def test_shards_keep_within_their_size(index, tensor):
    sizes = {"a": 6, "b": 4, "c": 25, "d": 0, "e": 3}
    arrays = {name: np.arange(size, dtype=np.uint8) for name, size in sizes.items()}
    pl.io.save(index, {name: tensor(array) for name, array in arrays.items()}, max_shard_size=10)
    shards = [f"model-0000{i}-of-00003.safetensors" for i in (1, 1, 2, 3, 3)]
    assert json.loads(index.read_text()) == {
        "metadata": {"total_size": 38},
        "weight_map": dict(zip(sizes, shards, strict=True)),
    }
    assert snapshot(index.parent).keys() == {index.name, *shards}
    for name, shard in zip(sizes, shards, strict=True):
        stored = safetensors.numpy.load_file(index.with_name(shard))[name]
        np.testing.assert_array_equal(stored, arrays[name], strict=True)
    with pytest.raises(ValueError, match="positive"):
        pl.io.save(index, {}, max_shard_size=0)


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_saving_again_leaves_only_the_new_shards(count, index):
    write_checkpoint(index)
    index.chmod(0o600)
    pl.io.save(index, {f"x{i}": pl.full(1, i) for i in range(count)}, max_shard_size=1)
    assert values_in(index) == {f"x{i}": [i] for i in range(count)}
    shards = {f"model-0000{i + 1}-of-0000{count}.safetensors" for i in range(count)}
    assert snapshot(index.parent).keys() == {index.name, *shards}
    assert {file.stat().st_mode & 0o777 for file in index.parent.iterdir()} == {0o600}


def test_saving_again_keeps_files_that_are_not_its_own_shards(index, path):
    pl.io.save(path, {"x": pl.ones(1)})
    index.write_text(json.dumps({"weight_map": {"x": path.name}}))
    pl.io.save(index, {"y": pl.ones(1)})
    assert (values_in(path), values_in(index)) == ({"x": [1]}, {"y": [1]})


def test_shards_keep_other_names_where_the_usual_ones_cannot_be_had(index):
    (index.with_name("model-00002-of-00002.safetensors") / "kept").mkdir(parents=True)
    pl.io.save(index, {"a": pl.ones(1), "b": pl.zeros(1)}, max_shard_size=1)
    assert values_in(index) == {"a": [1], "b": [0]}
    assert len(list(index.parent.iterdir())) == 4


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_failure_in_the_last_shard_leaves_the_old_checkpoint_whole(names, index, device):
    write_checkpoint(index)
    before = snapshot(index.parent)
    tensors = {name: pl.ones(1000 if name == names[-1] else 1, device=device) for name in names}
    with pytest.raises(OSError, match="too large"), file_size_limit(1000):
        pl.io.save(index, tensors, max_shard_size=1)
    assert snapshot(index.parent) == before


@pytest.mark.parametrize("shard", ["../{}", "sub/../../{}", "{folder}/{}", "{}\0", "", 3])
def test_a_shard_outside_the_folder_is_refused(shard, path):
    pl.io.save(path, {"x": pl.ones(1)})
    index = path.parent / "model" / "model.safetensors.index.json"
    (index.parent / "sub").mkdir(parents=True)
    name = shard.format(path.name, folder=path.parent) if isinstance(shard, str) else shard
    index.write_text(json.dumps({"weight_map": {"x": name}}))
    assert_refused(index, "within the index's folder")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"weight_map": {"a"', "not JSON"),
        ('{"weight_map": {}}'.encode("utf-16"), "UTF-8"),
        (b'{"metadata": {}}', 'no object "weight_map"'),
        (b'{"weight_map": {"a": "x", "a": "y"}}', '"a" twice'),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_broken_index_is_refused(content, cause, index):
    index.write_bytes(content)
    assert_refused(index, cause)


def test_a_broken_last_shard_is_named_before_anything_is_allocated(index):
    write_checkpoint(index)
    last = index.with_name("model-00002-of-00002.safetensors")
    last.write_bytes(last.read_bytes()[:-1])
    assert_refused(index, "truncated", last)
    pl.io.save(last, {"other": pl.ones(1)})
    assert_refused(index, 'lists "b" in .*, which lacks it', last)
    last.unlink()
    with pytest.raises(FileNotFoundError, match=last.name):
        pl.io.load(index)


@pytest.mark.parametrize("name", ["m.safetensors.index.fp16.json", "m.safetensors.fp16.index.json"])
def test_an_index_may_name_a_variant(name, tmp_path):
    index = tmp_path / name
    expected = write_checkpoint(index)
    assert values_in(index) == expected
    pl.io.save(index, {"x": pl.ones(1)})
    assert snapshot(tmp_path).keys() == {name, "m.fp16-00001-of-00001.safetensors"}


@pytest.mark.parametrize("keep", [Path.rename, shutil.copy, os.link])
@pytest.mark.parametrize("names", ["ab", "abc"])
def test_saving_keeps_the_shards_of_another_index(keep, names, index):
    expected, best = write_checkpoint(index), index.with_name("best.safetensors.index.json")
    keep(index, best)
    for value in range(2):
        pl.io.save(index, {name: pl.full(1, value) for name in names}, max_shard_size=1)
        assert values_in(index) == {name: [value] for name in names}
    assert (values_in(best), len(snapshot(index.parent))) == (expected, 4 + len(names))
    pl.io.save(best, {})
    assert len(snapshot(index.parent)) == 2 + len(names)


def test_saving_keeps_shards_whose_index_is_elsewhere(index):
    write_checkpoint(index)
    index.unlink()
    before = snapshot(index.parent)
    pl.io.save(index, {"a": pl.ones(1), "b": pl.ones(1)}, max_shard_size=1)
    assert before.items() < snapshot(index.parent).items()


def test_a_link_to_an_index_is_no_other_checkpoint_unless_it_is_saved_to(index):
    write_checkpoint(index)
    latest = index.with_name("latest.safetensors.index.json")
    latest.symlink_to(index.name)
    pl.io.save(index, {"x": pl.ones(1)})
    assert (values_in(latest), len(snapshot(index.parent))) == ({"x": [1]}, 3)
    pl.io.save(latest, {"y": pl.ones(1)})
    assert (values_in(index), values_in(latest)) == ({"x": [1]}, {"y": [1]})


def test_a_read_only_shard_protects_its_checkpoint(index):
    write_checkpoint(index)
    index.with_name("model-00002-of-00002.safetensors").chmod(0o444)
    before = snapshot(index.parent)
    with pytest.raises(PermissionError, match="00002"):
        pl.io.save(index, {"x": pl.ones(1)})
    assert snapshot(index.parent) == before
