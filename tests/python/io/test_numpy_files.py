import io
import os
import struct
import zipfile

import numpy as np
import pytest

import plait as pl
from support import ALL, COMPLEX, FLOAT8, assert_equal, dtypes_on, held_on, numpy_dtype
from support.file_checks import assert_refused, file_size_limit, snapshot

LACKING = [pl.bfloat16, *FLOAT8]
STORABLE = [dtype for dtype in ALL if dtype not in LACKING]


@pytest.fixture
def npy(tmp_path):
    return tmp_path / "array.npy"


@pytest.fixture
def npz(tmp_path):
    return tmp_path / "arrays.npz"


def sample(dtype, shape=(2, 3, 4)):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7
    return np.asarray(values * (1 + 2j) if dtype in COMPLEX else values, numpy_dtype(dtype))


def numpy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_of(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def header_of(descr="'|u1'", order="False", shape="(2,)"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}}}"


def zip_of(members, method=zipfile.ZIP_STORED, **claims):
    """`claims` replace what both of the first member's headers say of it."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(content)
        first = archive.filelist[0]
        for field, value in claims.items():
            setattr(first, field, value)
        file.seek(first.header_offset)
        file.write(first.FileHeader(zip64=True))
    return file.getvalue()


def assert_loaded(x, array, device):
    assert (x.dtype.name, x.device) == (array.dtype.name, device)
    assert_equal(x, array)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_reads_every_dtype_in_every_order(byte_order, order, npy, device):
    for dtype in dtypes_on(device, STORABLE):
        array = sample(dtype).astype(numpy_dtype(dtype).newbyteorder(byte_order), order=order)
        np.save(npy, array)
        assert_loaded(pl.io.load(npy, device), array, device)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_version(version, npy, device):
    for shape in [(), (0,), (3, 0, 2), (5,), (1,) * 16]:
        array = sample(pl.float32, shape)
        npy.write_bytes(numpy_bytes(array, version))
        assert_loaded(pl.io.load(npy, device), array, device)


@pytest.mark.parametrize(
    "header",
    [
        "{u'descr': u'<i2', u'fortran_order': False, u'shape': (1L, 2L), }   \n",
        '{"shape":(1,2,),"fortran_order":False,"descr":"i2"}',
        "{ 'descr' : '=i2' ,\n 'fortran_order' : True , 'shape' : ( 1 , 2 ) }\r\n",
    ],
)
def test_reads_the_headers_of_other_writers(header, npy):
    npy.write_bytes(npy_of(header, b"\1\0\0\1"))
    assert pl.io.load(npy).tolist() == [[1, 256]]


def test_a_fortran_file_is_not_copied_and_can_be_trained(npy, device):
    np.save(npy, np.asfortranarray(sample(pl.float32, (2, 3))))
    before = pl.memory_stats(device).allocations
    x = pl.io.load(npy, device)
    assert (pl.memory_stats(device).allocations - before, x.strides) == (1, (1, 2))
    x.requires_grad = True
    (x * x).sum().backward()
    with pl.no_grad():
        x -= x.grad
    assert_equal(x.detach(), -sample(pl.float32, (2, 3)))


def test_numpy_reads_what_is_written(npy, device, tensor):
    for dtype in dtypes_on(device, STORABLE):
        for shape in [(), (0, 3), (5,), (2, 3)]:
            array = sample(dtype, shape)
            pl.io.save(npy, tensor(array))
            np.testing.assert_array_equal(np.load(npy), array, strict=True)
    assert np.load(npy, mmap_mode="r").offset % 64 == 0


def test_views_are_saved_as_their_values(npy, npz, tensor):
    array = sample(pl.float32, (4, 3))
    x = tensor(array, grad=True)
    views = {
        "transposed": (x.T, array.T),
        "reversed": (x[::-1, ::-2], array[::-1, ::-2]),
        "offset": (x[2:], array[2:]),
        "broadcast": (pl.broadcast_to(x[1], (2, 3)), array[[1, 1]]),
    }
    pl.io.save(npz, {name: view for name, (view, _) in views.items()})
    with np.load(npz) as archive:
        for name, (view, expected) in views.items():
            pl.io.save(npy, view)
            np.testing.assert_array_equal(np.load(npy), expected, strict=True)
            np.testing.assert_array_equal(archive[name], expected, strict=True)


def test_large_members_go_in_pieces(npz, device):
    array = np.arange(2 * 4_200_001, dtype=np.int32).reshape(-1, 2)
    pl.io.save(npz, {"x": pl.asarray(array, device=device).T})
    with np.load(npz) as archive:
        assert np.array_equal(archive["x"], array.T)
    np.savez(npz, x=array.astype(">i4"))
    assert np.array_equal(pl.io.load(npz, device)["x"].to_device("cpu"), array)


ARRAYS = {str(dtype): sample(dtype) for dtype in STORABLE} | {
    "größe/权重": np.array(1.5),
    "empty": np.zeros((0, 3), np.float32),
    "": np.arange(3),
    "dotted.name": np.arange(2),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_reads_numpys_archives(save, zip64, npz, device, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    arrays = {name: held_on(device, array) for name, array in ARRAYS.items()} | {
        "swapped": np.asfortranarray(sample(pl.complex64).astype(">c8")),
        "most compressible": np.zeros(1 << 20, np.uint8),
    }
    save(npz, **arrays)
    assert (b"PK\6\6" in npz.read_bytes()) == zip64
    loaded = pl.io.load(npz, device)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_loaded(loaded[name], array, device)


@pytest.mark.parametrize("compress", [False, True])
def test_numpy_reads_the_archives_that_are_written(compress, npz, device, tensor):
    pl.io.save(npz, {name: tensor(array) for name, array in ARRAYS.items()}, compress=compress)
    with np.load(npz) as archive:
        assert set(archive) == ARRAYS.keys()
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(archive[name], held_on(device, array), strict=True)
        member = archive.zip.getinfo("int64.npy")
    assert member.compress_type == (zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
    assert member.date_time == (1980, 1, 1, 0, 0, 0)


def test_reads_an_archive_that_was_written_to_a_pipe(npz):
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        np.savez_compressed(pipe, x=np.arange(3))
    with os.fdopen(reading, "rb") as pipe:
        npz.write_bytes(pipe.read())
    assert pl.io.load(npz)["x"].tolist() == [0, 1, 2]


def test_empty_archives_and_folders(npz):
    pl.io.save(npz, {})
    with np.load(npz) as archive:
        assert list(archive) == []
    assert pl.io.load(npz) == {}
    npz.write_bytes(zip_of({"layer/": b"", "layer/w.npy": numpy_bytes(np.arange(2))}))
    assert list(pl.io.load(npz)) == ["layer/w"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, None]), "an object array"),
        (np.zeros(2, [("größe", "f4"), ("b", "i2")]), "a structured array"),
        (np.array(["text"]), r"strings \('<U4'\)"),
        (np.zeros(2, "M8[ns]"), "dates"),
        (sample(pl.bfloat16), "bfloat16"),
        (sample(pl.float8_e5m2), "FP8"),
        (np.zeros(2, np.longdouble), "long doubles"),
    ],
)
def test_arrays_without_a_dtype_are_refused_by_name(array, cause, npy, npz):
    np.save(npy, array)
    assert_refused(npy, cause)
    np.savez(npz, good=np.arange(2), bad=array)
    assert_refused(npz, f'member "bad.npy" .*{cause}')


@pytest.mark.parametrize("dtype", LACKING, ids=str)
def test_dtypes_that_numpy_lacks_are_refused(dtype, npy, npz):
    x = pl.ones(2, dtype=dtype)
    with pytest.raises(TypeError, match=f"{dtype.name}; use .safetensors"):
        pl.io.save(npy, x)
    with pytest.raises(TypeError, match=f'"w", which is {dtype.name}'):
        pl.io.save(npz, {"w": x})
    assert snapshot(npy.parent) == {}


GOOD = npy_of(header_of(), b"ab")
BROKEN_NPY = [
    (b"1,2,3\n4,5,6\n", "NumPy's signature"),
    (zip_of({"x.npy": GOOD}), "it is a ZIP archive"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    (b"\x93NUMPY\4\0" + bytes(8), "version is 4.0"),
    (b"\x93NUMPY\2\0\xff\xff\xff\xff", "over the limit"),
    (GOOD[:30], "truncated within its header"),
    (GOOD[:-1], "truncated: .* takes 2 bytes, and there are 1"),
    (GOOD + GOOD, "goes on after its array"),
    (npy_of(header_of(shape=(2**50,))), "truncated"),
    (npy_of(header_of(shape=(2**40, 2**40))), "too large"),
    (npy_of(header_of(shape=(2**64,))), "a size of up to 64 bits"),
    (npy_of(header_of(shape=(-2,))), "negative"),
    (npy_of(header_of(shape=(1,) * 17), b"a"), "17 axes"),
    (npy_of(header_of(shape="(2.0,)")), r'in place of "\)"'),
    (npy_of(header_of(order="0")), "True or False"),
    (npy_of(header_of(descr="'<i3'")), "unknown dtype"),
    (npy_of("{'descr': '|u1"), "a string"),
    (npy_of("{'descr': '|u1', 'shape': ()}", b"a"), "no 'fortran_order'"),
    (npy_of("{'shape': (), 'shape': ()}"), "twice"),
    (npy_of("{'unit': 'm'}"), "unknown key 'unit'"),
    (npy_of(header_of() + "}", b"ab"), "its end"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN_NPY, ids=[cause for _, cause in BROKEN_NPY])
def test_a_broken_npy_is_refused(content, cause, npy):
    npy.write_bytes(content)
    assert_refused(npy, cause)


HUGE = npy_of(header_of(shape=(2**40,)))
CLAIM = len(HUGE) + 2**40
BROKEN_NPZ = [
    (b"", "truncated at 0 bytes"),
    (GOOD, "not a ZIP archive"),
    (zip_of({"x.npy": GOOD})[:-30], "truncated"),
    (zip_of({"a.npy": GOOD, "x.npy": GOOD[:-1]}), 'member "x.npy" .*truncated'),
    (zip_of({"a.npy": GOOD, "notes.txt": b"some words"}), 'member "notes.txt" .*signature'),
    (zip_of({"x.npy": GOOD, "x": GOOD}), '"x" twice'),
    (zip_of({"x.npy": HUGE}, file_size=CLAIM), "stored"),
    (zip_of({"x.npy": HUGE}, zipfile.ZIP_DEFLATED, file_size=CLAIM), "deflated bytes cannot give"),
    (zip_of({"x.npy": HUGE}, file_size=CLAIM, compress_size=CLAIM), "truncated"),
    (zip_of({"x.npy": b"", "y.npy": bytes(999)}, file_size=999, compress_size=999), "has room for"),
    (zip_of({"x.npy": GOOD}, zipfile.ZIP_BZIP2), "ZIP method 12"),
    (zip_of({"x.npy": GOOD}).replace(b"x.npy", b"y.npy", 1), "inconsistent"),
    (zip_of({"x.npy": GOOD}, zipfile.ZIP_DEFLATED, flag_bits=1), "encrypted"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN_NPZ, ids=[cause for _, cause in BROKEN_NPZ])
def test_a_broken_npz_is_refused(content, cause, npz):
    npz.write_bytes(content)
    assert_refused(npz, cause)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size", [0, 100_000])
def test_a_wrong_crc_is_noticed(method, size, npz, device):
    npz.write_bytes(zip_of({"x.npy": numpy_bytes(np.arange(size))}, method, CRC=1))
    with pytest.raises(ValueError, match=r'member "x.npy" of .*arrays.npz.* CRC'):
        pl.io.load(npz, device)


@pytest.mark.parametrize("content", [GOOD[:-1], GOOD + b"more"])
def test_a_deflated_member_of_another_length_is_noticed(content, npz):
    npz.write_bytes(zip_of({"x.npy": content}, zipfile.ZIP_DEFLATED, file_size=len(GOOD)))
    with pytest.raises(ValueError, match=r'member "x.npy" of .* is (truncated|longer|damaged)'):
        pl.io.load(npz)


def test_every_truncation_is_refused(npy, npz):
    for path, content in [(npy, GOOD), (npz, zip_of({"x.npy": GOOD}, zipfile.ZIP_DEFLATED))]:
        for length in range(len(content)):
            path.write_bytes(content[:length])
            assert_refused(path, "truncated|not a ZIP archive|damaged")


def test_a_failed_save_leaves_the_old_files_whole(npy, npz, device):
    pl.io.save(npy, pl.ones(2))
    pl.io.save(npz, {"x": pl.ones(2)})
    before = snapshot(npy.parent)
    large = pl.ones(10_000, device=device)
    pl.synchronize(device)  # Mesa dies if it makes its cache of shaders under the limit.
    for path, data in [(npy, large), (npz, {"x": large})]:
        with pytest.raises(OSError, match="too large"), file_size_limit(1000):
            pl.io.save(path, data)
    for name in ["a\0b", "x" * 70_000]:
        with pytest.raises(ValueError, match="name"):
            pl.io.save(npz, {name: large})
    assert snapshot(npy.parent) == before


def test_extensions_may_be_in_upper_case(tmp_path):
    pl.io.save(tmp_path / "A.NPY", pl.arange(2))
    assert pl.io.load(tmp_path / "A.NPY").tolist() == [0, 1]
    for name in ["A.Npz", "A.SAFETENSORS", "A.SAFETENSORS.INDEX.JSON"]:
        pl.io.save(tmp_path / name, {"x": pl.arange(2)})
        assert pl.io.load(tmp_path / name)["x"].tolist() == [0, 1]


def test_data_and_options_must_suit_the_extension(npy, npz):
    x = pl.ones(1)
    for path, data, options, cause in [
        (npy, {"x": x}, {}, "one tensor"),
        (npz, x, {}, "give this one a name"),
        (npy, x, {"compress": True}, "compress needs"),
        (npz, {}, {"metadata": {"a": "b"}}, "metadata needs"),
        (npz, {}, {"max_shard_size": 10}, "max_shard_size needs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pl.io.save(path, data, **options)
    for path in [npy, npz]:
        with pytest.raises(FileNotFoundError, match=path.name):
            pl.io.load(path)
