import copy
import json
import pickle
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

import plait as pl
from support import assert_equal, dtypes_on, host
from support.file_checks import assert_refused, file_size_limit, snapshot

BLOCK_TYPES = [
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]
PLAIN_TYPES = {
    pl.float16: Type.F16,
    pl.bfloat16: Type.BF16,
    pl.float32: Type.F32,
    pl.float64: Type.F64,
    pl.int8: Type.I8,
    pl.int16: Type.I16,
    pl.int32: Type.I32,
    pl.int64: Type.I64,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def write_reference(path, tensors, values=(), alignment=None, **options):
    """`tensors` are arrays, or bytes with their type. `values` are (key, value, type[, item's])."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for value in values:
        writer.add_key_value(*value)
    for name, given in tensors.items():
        array, stored = given if isinstance(given, tuple) else (given, None)
        writer.add_tensor(name, array, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(rng, stored, rows=(3,)):
    """Rows of two blocks."""
    return rng.integers(0, 256, (*rows, 2 * gguf.GGML_QUANT_SIZES[stored][1]), np.uint8), stored


def tensors_by_reference(path):
    return {
        t.name: (t.tensor_type, tuple(reversed(t.shape.tolist())), t.data.tobytes())
        for t in gguf.GGUFReader(path).tensors
    }


def fields_by_reference(path):
    """Each key's types, and its bytes."""
    return {
        key: (field.types, b"".join(part.tobytes() for part in field.parts))
        for key, field in gguf.GGUFReader(path).fields.items()
    }


def values_in(path, **options):
    return {name: x.tolist() for name, x in pl.io.load(path, **options).items()}


@pytest.mark.parametrize("mmap", [False, True])
def test_block_dtypes_are_interchangeable_with_the_reference(mmap, path, device, rng):
    given = {name: random_blocks(rng, Type[name], (2, 3)) for name in BLOCK_TYPES}
    write_reference(path, given)
    loaded = pl.io.load(path, device, mmap=mmap)
    assert list(loaded) == BLOCK_TYPES
    for name, (data, stored) in given.items():
        x = loaded[name]
        assert (x.dtype.name, x.device) == (name.lower(), device)
        assert x.shape == (2, 3, 2 * gguf.GGML_QUANT_SIZES[stored][0])
        assert x.tobytes() == data.tobytes()
    expected = tensors_by_reference(path)
    pl.io.save(path, loaded)
    assert tensors_by_reference(path) == expected


def test_plain_dtypes_are_interchangeable_with_the_reference(path, device, tensor):
    x = tensor(np.arange(6).reshape(2, 3))
    tensors = {str(dtype): x.astype(dtype) for dtype in dtypes_on(device, PLAIN_TYPES)}
    tensors |= {"größe/权重": x.T, "empty": x[:0], "five axes": x.reshape(1, 2, 1, 3, 1)}
    pl.io.save(path, tensors)
    assert tensors_by_reference(path) == {
        name: (PLAIN_TYPES[t.dtype], t.shape, host(t).tobytes()) for name, t in tensors.items()
    }
    tensors["scalar"] = x[1, 1]
    pl.io.save(path, tensors)
    loaded = pl.io.load(path, device)
    assert list(loaded) == list(tensors)
    for name, t in tensors.items():
        assert loaded[name].dtype == t.dtype
        assert_equal(loaded[name], host(t))


def test_views_of_blocks_are_saved_and_pickled(path, device, rng):
    data, stored = random_blocks(rng, Type.Q4_0, (4,))
    write_reference(path, {"w": (data, stored)})
    view = pl.io.load(path, device, mmap=True)["w"][1::2, 32:]
    pl.io.save(path, {"w": view})
    assert tensors_by_reference(path) == {"w": (stored, (2, 32), data[1::2, 18:].tobytes())}
    for restored in [pickle.loads(pickle.dumps(view)), copy.deepcopy(view)]:
        assert (restored.dtype, restored.shape, restored.device) == (view.dtype, (2, 32), device)
        assert restored.tobytes() == view.tobytes()


@pytest.mark.parametrize("name", ["m.npy", "m.mtx", "m.npz", "m.safetensors"])
def test_other_formats_refuse_blocks(name, path, rng):
    write_reference(path, {"w": random_blocks(rng, Type.Q8_0)})
    loaded = pl.io.load(path)
    with pytest.raises(TypeError, match=r"q8_0; use \.gguf"):
        pl.io.save(path.with_name(name), loaded["w"] if name in ("m.npy", "m.mtx") else loaded)
    assert list(path.parent.iterdir()) == [path]


def test_every_type_of_value_survives_a_round_trip(path):
    numbers = {kind: 100 for kind in Value if "INT" in kind.name}
    numbers |= {Value.INT8: -128, Value.UINT64: 2**64 - 1, Value.INT64: -(2**63), Value.BOOL: True}
    numbers |= {Value.FLOAT32: 0.5, Value.FLOAT64: 0.1, Value.STRING: 'é\0"\n'}
    values = [(kind.name, value, kind) for kind, value in numbers.items()]
    values += [(f"{k.name}[]", [value] * 3, Value.ARRAY, k) for k, value in numbers.items()]
    values += [("nested", [[[1], [2, 3]], [["a"], [0.5]]], Value.ARRAY)]
    write_reference(path, {}, values)
    loaded = pl.io.metadata(path)
    assert loaded == {"general.architecture": "llama"} | {key: value for key, value, *_ in values}
    assert json.loads(json.dumps(loaded)) == loaded
    assert (loaded["UINT8"].dtype, loaded["FLOAT64[]"].dtype) == (pl.uint8, pl.float64)

    expected = fields_by_reference(path)
    pl.io.save(path, {}, metadata=pickle.loads(pickle.dumps(loaded)))
    assert fields_by_reference(path) == expected


@pytest.mark.parametrize(
    ("value", "types"),
    [
        (7, "UINT32"),
        (-7, "INT32"),
        (2**32, "INT64"),
        (2**63, "UINT64"),
        (0.25, "FLOAT32"),
        (-np.inf, "FLOAT32"),
        (1e300, "FLOAT64"),
        (False, "BOOL"),
        ((1, 2), "ARRAY INT32"),
        ([1, 2**31], "ARRAY UINT32"),
        ([1, 2.5], "ARRAY FLOAT32"),
        (np.int16(3), "INT16"),
        (np.float64(0.1), "FLOAT64"),
        (np.float16(0.5), "FLOAT32"),
        (np.bool_(True), "BOOL"),
        (np.arange(3, dtype=np.uint8), "ARRAY UINT8"),
        (list(np.arange(3, dtype=np.int8)), "ARRAY INT8"),
        (np.ones((2, 2), np.uint16), "ARRAY ARRAY UINT16"),
        (np.array(["a", "bc"]), "ARRAY STRING"),
    ],
    ids=str,
)
def test_a_value_has_its_own_type_or_the_usual_one(value, types, path):
    pl.io.save(path, {}, metadata={"key": value})
    assert fields_by_reference(path)["key"][0] == [Value[name] for name in types.split()]
    np.testing.assert_equal(pl.io.metadata(path)["key"], value)


def test_empty_lists_and_raw_bytes_survive(path):
    pl.io.save(path, {}, metadata={"a": [], "b": np.zeros(0, np.int32), "c": [b"\xff", "é"]})
    first, loaded = path.read_bytes(), pl.io.metadata(path)
    assert loaded == {"a": [], "b": [], "c": ["\udcff", "é"]}
    pl.io.save(path, {}, metadata=loaded)
    assert path.read_bytes() == first


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("metadata", "error", "cause"),
    [
        ({"key": None}, TypeError, '"key" has a NoneType'),
        ({"key": {"a": 1}}, TypeError, '"key" has a dict'),
        ({"key": 1j}, TypeError, "complex"),
        ({"key": ["a", 1]}, TypeError, "int in a list of strings"),
        ({"key": [1, "a"]}, TypeError, "str in place of a real number"),
        ({"key": [[1], 2]}, TypeError, "int in a list of lists"),
        ({"key": 2**64}, ValueError, '"key".*does not fit'),
        ({"key": [-1, 2**63]}, ValueError, '"key".*does not fit'),
        ({"key": nested(17)}, ValueError, "17 levels of arrays, over the limit"),
        ({"k" * 65536: 1}, ValueError, "65536 bytes in its name"),
        ({1: 1}, TypeError, "key .* must be text"),
        ({"general.alignment": 24}, ValueError, "power of two.* 24"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_metadata_that_gguf_cannot_hold_is_refused(metadata, error, cause, path):
    with pytest.raises(error, match=cause):
        pl.io.save(path, {}, metadata=metadata)
    assert snapshot(path.parent) == {}


def test_a_dtype_that_gguf_lacks_is_refused(path):
    with pytest.raises(TypeError, match='GGUF cannot hold "x", which is uint8'):
        pl.io.save(path, {"x": pl.ones(1, dtype=pl.uint8)})


@pytest.mark.parametrize("alignment", [1, 8, 4096])
@pytest.mark.parametrize("shard_size", [0, 1])
def test_the_alignment_is_followed(alignment, shard_size, path):
    arrays = {"a": np.int8([1, 2, 3]), "b": np.float32([4.5]), "c": np.int64([6])}
    expected = {name: array.tolist() for name, array in arrays.items()}
    write_reference(path, arrays, alignment=alignment, split_max_tensors=2 * shard_size)
    assert values_in(path) == values_in(path, mmap=True) == expected

    pl.io.save(
        path, pl.io.load(path), metadata=pl.io.metadata(path), max_shard_size=shard_size or 99
    )
    readers = [gguf.GGUFReader(file) for file in path.parent.iterdir()]
    assert {reader.alignment for reader in readers} == {alignment}
    assert {t.name: t.data.tolist() for reader in readers for t in reader.tensors} == expected


def test_a_type_that_cannot_be_decoded_is_named_and_the_others_load(path, rng):
    odd = [stored for stored in Type if stored.name not in BLOCK_TYPES]
    odd = [stored for stored in odd if stored not in PLAIN_TYPES.values()]
    given = {stored.name.lower(): random_blocks(rng, stored) for stored in odd}
    write_reference(path, given | {"norm": np.float32([1, 2])})
    described = pl.io.describe(path)
    for stored in odd:
        info = described[stored.name.lower()]
        assert (info.dtype, info.stored_as) == (None, stored.name)
        assert info.shape == (3, 2 * gguf.GGML_QUANT_SIZES[stored][0])
        assert_refused(path, f'unsupported dtype "{stored.name}" in "{stored.name.lower()}".*names')
    known = [name for name, info in described.items() if info.dtype is not None]
    assert values_in(path, names=known) == {"norm": [1, 2]}
    with pytest.raises(ValueError, match='has the unsupported dtype "TQ1_0" in "tq1_0";'):
        pl.io.load(path, names=["norm", "tq1_0"])


def text(characters):
    return struct.pack("<Q", len(characters)) + characters


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def array(kind, count):
    return struct.pack("<IQ", kind, count)


def entry(name=b"x", sizes=(2,), stored=Type.I8, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, stored, offset)


def file_of(keys=(), entries=(), data=b"", version=3):
    header = b"GGUF" + struct.pack("<IQQ", version, len(entries), len(keys))
    header += b"".join([*keys, *entries])
    return header + bytes(-len(header) % 32 if data else 0) + data


def test_version_2_loads_with_tensors_in_any_order_beside_a_future_type(path):
    entries = [entry(b"b", offset=64), entry(b"new", stored=999, offset=32), entry(b"a")]
    path.write_bytes(file_of([], entries, bytes(range(66)), version=2))
    assert list(values_in(path, names=["a", "b"]).items()) == [("b", [64, 65]), ("a", [0, 1])]
    assert_refused(path, 'unsupported dtype "type 999" in "new"')


BROKEN = [
    (b"", "truncated"),
    (b"GGML" + bytes(20), 'does not start with "GGUF"'),
    (file_of(version=1), "version is 1"),
    (file_of(version=3 << 24), "big-endian"),
    (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "tensors, over the limit"),
    (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "keys, over the limit"),
    (b"GGUF" + struct.pack("<IQQ", 3, 0, 1000), "truncated: its header needs"),
    (file_of([struct.pack("<QQ", 2**16, 0)]), "name of a key claims 65536 bytes"),
    (file_of([key(b"k", Value.STRING, b"\xff" * 8)]), 'truncated: key "k"'),
    (file_of([key(b"k", Value.ARRAY, array(Value.UINT8, 2**61))]), "items, over the limit"),
    (file_of([key(b"k", Value.ARRAY, array(Value.STRING, 2**24))]), "needs 134217728 more"),
    (file_of([key(b"k", Value.ARRAY, array(Value.ARRAY, 1) * 1000)]), "nests arrays deeper"),
    (file_of([key(b"k", 13, b"\0")]), "unknown value type 13"),
    (file_of([key(b"k", Value.BOOL, b"\2")]), "neither 0 nor 1"),
    (file_of([key(b"k", Value.BOOL, b"\1")] * 2), 'key "k" twice'),
    (file_of([key(b"\xff", Value.BOOL, b"\1")]), "not UTF-8"),
    (file_of([key(b"general.alignment", Value.UINT32, bytes(4))]), "power of two"),
    (file_of([key(b"split.count", Value.STRING, text(b"2"))]), "split.count is not a count"),
    (file_of([key(b"split.count", Value.UINT8, b"\2")]), "must end in -00001-of-00002.gguf"),
    (file_of([], [entry(), entry(offset=32)], bytes(64)), 'tensor "x" twice'),
    (file_of([], [entry()], b"a"), "the header describes 66 bytes and the file has 65"),
    (file_of([], [entry(offset=2**64 - 32)], bytes(32)), 'truncated: tensor "x" starts'),
    (file_of([], [entry(offset=1)], bytes(32)), "no multiple of the alignment"),
    (file_of([], [entry(), entry(b"y")], bytes(32)), "the one before it ends at 2"),
    (file_of([], [entry(sizes=[2**40] * 2)]), "too large"),
    (file_of([], [entry(sizes=[2**63])]), "negative size"),
    (file_of([], [entry(sizes=[1] * 16)]), "16 axes"),
    (file_of([], [entry(sizes=[16, 2], stored=Type.Q4_0)], bytes(32)), "not whole blocks of 32"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_a_broken_file_is_named_before_anything_is_allocated(content, cause, path):
    path.write_bytes(content)
    assert_refused(path, cause)


def test_a_file_cut_anywhere_is_refused(path):
    pl.io.save(path, {"x": pl.ones(8)}, metadata={"tokens": ["a", "b"], "count": 2})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert_refused(path, "truncated")


def test_a_long_string_in_a_large_file_is_refused(path):
    with path.open("wb") as file:
        file.write(file_of([key(b"k", Value.STRING, struct.pack("<Q", 2**29))]))
        file.truncate(2**30)
    assert_refused(path, "over the limit of 268435456 bytes")


def shard(path, number, count):
    return path.with_name(f"{path.stem}-{number:05}-of-{count:05}.gguf")


def save_split(path, count, value=1, **options):
    tensors = {f"x{i}": pl.full(2, value + i) for i in range(count)}
    pl.io.save(path, tensors, max_shard_size=16, **options)
    return {name: x.tolist() for name, x in tensors.items()}


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_reads_the_shards_that_the_reference_writes(small_first_shard, path, device):
    arrays = {name: np.float32([i]) for i, name in enumerate("cba")}
    write_reference(path, arrays, split_max_tensors=2, small_first_shard=small_first_shard)
    for named in [path, *path.parent.iterdir()]:
        assert list(values_in(named, device=device).items()) == [("c", [0]), ("b", [1]), ("a", [2])]
        assert pl.io.metadata(named) == {"general.architecture": "llama"}


def test_the_reference_reads_the_shards(path):
    save_split(path, 3, metadata={"name": "m", "split.count": 9})
    for i in range(3):
        reader = gguf.GGUFReader(shard(path, i + 1, 3))
        fields = {k: (*f.types, f.contents()) for k, f in reader.fields.items() if "GGUF" not in k}
        assert fields == {
            "split.no": (Value.UINT16, i),
            "split.count": (Value.UINT16, 3),
            "split.tensors.count": (Value.INT32, 3),
        } | ({} if i else {"name": (Value.STRING, "m")})
        assert [(t.name, t.data.tolist()) for t in reader.tensors] == [(f"x{i}", [i + 1] * 2)]


@pytest.mark.parametrize("before", [1, 3])
@pytest.mark.parametrize("after", [0, 1, 2, 3])
def test_saving_again_leaves_only_the_new_shards(before, after, path):
    save_split(path, before)
    for file in path.parent.iterdir():
        file.chmod(0o600)
    expected = save_split(path, after, 5)
    files = {shard(path, i + 1, after) for i in range(after)} if after > 1 else {path}
    assert (set(path.parent.iterdir()), values_in(path)) == (files, expected)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_a_save_changes_no_other_checkpoint(path):
    save_split(path.with_name("model-q4.gguf"), 2)
    write_reference(shard(path, 1, 7), {"alone": np.float32([1])})
    before = snapshot(path.parent)
    expected = save_split(path, 2)
    assert before.items() < snapshot(path.parent).items()
    with pytest.raises(ValueError, match=r"could mean .*00002.* or .*00007"):
        pl.io.load(path)

    # Joining shards into one file keeps them.
    before = snapshot(path.parent)
    pl.io.save(path, pl.io.load(shard(path, 1, 2)), metadata=pl.io.metadata(shard(path, 1, 2)))
    assert before.items() < snapshot(path.parent).items()
    assert values_in(path) == expected
    with pytest.raises(ValueError, match=r"name of one shard; save to .*model\.gguf"):
        pl.io.save(shard(path, 1, 2), {})


@pytest.mark.parametrize("count", [2, 3])
def test_a_failed_save_leaves_the_old_shards_whole(count, path):
    save_split(path, 2)
    before = snapshot(path.parent)
    tensors = {f"y{i}": pl.ones(1000 if i == count - 1 else 4) for i in range(count)}
    with pytest.raises(OSError, match="too large"), file_size_limit(1000):
        pl.io.save(path, tensors, max_shard_size=1)
    shard(path, 2, 2).chmod(0o444)
    with pytest.raises(PermissionError, match="00002-of"):
        pl.io.save(path, tensors, max_shard_size=1)
    assert snapshot(path.parent) == before


def test_a_failed_rename_restores_the_shards_before_it(path):
    save_split(path, 3)
    last = shard(path, 3, 3)
    last.unlink()
    before = snapshot(path.parent)
    last.mkdir()
    with pytest.raises(IsADirectoryError, match=last.name):
        save_split(path, 3, 5)
    last.rmdir()
    assert snapshot(path.parent) == before


def test_shards_that_do_not_belong_together_are_refused(path):
    save_split(path, 3)
    first, second, third = (shard(path, i, 3) for i in (1, 2, 3))
    whole = third.read_bytes()
    third.write_bytes(whole[:-32])
    assert_refused(first, "truncated", third)
    third.write_bytes(second.read_bytes())
    assert_refused(first, "is shard 2 of 3", third)
    third.write_bytes(whole.replace(b"x2", b"x0"))
    assert_refused(first, '"x0", and so has an earlier shard', third)
    third.write_bytes(whole[:8] + bytes(8) + whole[16:])
    assert_refused(first, "hold 3 tensors, but they hold 2")
    third.unlink()
    with pytest.raises(FileNotFoundError, match=third.name):
        pl.io.load(first)
