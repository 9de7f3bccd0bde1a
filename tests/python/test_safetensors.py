import json
import resource
import signal

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import ALL, NARROW_FLOATS, assert_equal, host, numpy_dtype

import plait as pl

STORABLE = [dtype for dtype in ALL if dtype != pl.complex128]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tensors.safetensors"


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_reads_what_the_reference_writes(path, device, rng):
    arrays = {
        str(dtype): rng.uniform(0, 9, (3, 5)).astype(numpy_dtype(dtype)) for dtype in STORABLE
    }
    arrays |= {"größe/权重": np.array(1.5), "empty": np.zeros((0, 3), np.float32), "": np.arange(3)}
    safetensors.numpy.save_file(arrays, path, metadata={"format": "np"})
    loaded = pl.io.load(path, device)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert (numpy_dtype(loaded[name].dtype), loaded[name].device) == (array.dtype, device)
        assert_equal(loaded[name], array)


def test_the_reference_reads_what_is_written(path, tensor):
    x = tensor(np.arange(6).reshape(2, 3))
    tensors = {str(dtype): x.astype(dtype) for dtype in STORABLE}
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


def test_unaligned_data(path, device):
    header = json.dumps({"b": entry("F64", [1], [3, 11]), "a": entry("U8", [3], [0, 3])}).encode()
    path.write_bytes(
        file_of(header + b" " * (len(header) % 2 == 0), b"abc" + np.float64(2.5).tobytes())
    )
    assert {name: (x * 2).tolist() for name, x in pl.io.load(path, device).items()} == {
        "a": [194, 196, 198],
        "b": [5],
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
    (file_of({"x": entry("F4")}, b"ab"), 'unsupported dtype "F4"'),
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
    before = pl.memory_stats().allocations
    with pytest.raises(ValueError, match=cause) as raised:
        pl.io.load(path)
    assert str(path) in str(raised.value)
    assert pl.memory_stats().allocations == before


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

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            pl.io.save(path, {"x": pl.ones(1000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(path.parent.iterdir()) == [path]
    assert pl.io.load(path)["x"].tolist() == [1, 1]


def test_saving_keeps_a_link_and_the_files_permissions(path):
    link = path.with_stem("link")
    path.touch(0o600)
    link.symlink_to(path)
    pl.io.save(link, {"x": pl.ones(1)})
    assert (link.is_symlink(), path.stat().st_mode & 0o777, list(pl.io.load(path))) == (
        True,
        0o600,
        ["x"],
    )
