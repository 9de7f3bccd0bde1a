"""Matrix Market files against SciPy's reader and writer."""

import gzip

import pytest
import scipy.io
import scipy.sparse as sp

import plait as pl
from support import ALL, assert_equal, held_on, host, widened
from support.file_checks import file_size_limit, snapshot
from support.sparse_matrices import power_law

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "% a comment\n2 3 3\n1 1 1.5\n2 3 -0.25\n1 2 100\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mtx"


def assert_as_scipy_reads(path, device="cpu"):
    found, expected = pl.io.load(path, device), scipy.io.mmread(path, spmatrix=False)
    if sp.issparse(expected):
        assert (found.format, found.shape) == ("coo", expected.shape)
        assert_equal(found.rows, expected.row)
        assert_equal(found.cols, expected.col)
        found, expected = found.values, expected.data
    expected = held_on(device, expected)
    assert (found.dtype.name, found.device) == (expected.dtype.name, device)
    assert_equal(found, expected)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("field", ["real", "complex", "integer", "pattern"])
def test_every_form(symmetry, field, path, device, rng):
    x = rng.normal(size=(6, 6)) * 10 * (rng.random((6, 6)) < 0.4)
    x = {"complex": x * (1 - 2j), "integer": x.astype(int)}.get(field, x)
    mirror = {"symmetric": x.T, "skew-symmetric": -x.T, "hermitian": x.conj().T}
    x = x + mirror[symmetry] if symmetry in mirror else x[:4]
    for content in [sp.coo_array(x)] + ([] if field == "pattern" else [x]):
        scipy.io.mmwrite(path, content, field=field, symmetry=symmetry)
        assert path.read_text().splitlines()[0].endswith(f"{field} {symmetry}")
        assert_as_scipy_reads(path, device)


@pytest.mark.parametrize(
    "content",
    [
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n1 3 2\n2 2 5\n2 2 1\n",
        "%%MatrixMarket matrix coordinate integer general\n1 2 1\n1 1 -9223372036854775807\n",
        "%%MatrixMarket matrix array unsigned-integer general\n1 1\n18446744073709551615\n",
        "%%MatrixMarket matrix array double general\n3 2\nnan\n-inf\nInfinity\n5e-324\n.5\n1.\n",
        "%%MatrixMarket matrix array real general\n2 1\n1e999\n-1e-999\n",
        BANNER + "3 4 0\n",
        BANNER + "0 0 0\n",
        BANNER + "5000000000 2 1\n4999999999 2 7\n",
    ],
)
def test_edges(content, path):
    path.write_text(content)
    assert_as_scipy_reads(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", " \t "),
        CLEAN.replace("\n", " \n\n  "),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN[1:],
        CLEAN[:-1],
        "\ufeff" + CLEAN,
        "\n" + CLEAN,
        CLEAN.replace("a comment", "größe " * 100_000),
        CLEAN.replace("1.5\n", "1.5 % first\n% second\n"),
        CLEAN.replace("1.5", "+.15D+01").replace("100", "1E2"),
        CLEAN.replace("2 3 -", "2.000e+00 +3 -"),
    ],
    ids=range(15),
)
def test_files_as_people_save_them(content, path):
    path.write_bytes(content.encode())
    assert_equal(pl.io.load(path).to_dense(), [[1.5, 100, 0], [0, 0, -0.25]])


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "ends before its banner"),
        ("2 3 1\n1 1 1\n", 1, "not with a banner"),
        (CLEAN.encode("utf-16"), 1, "UTF-16"),
        (CLEAN.replace(" general", ""), 1, "not with a banner"),
        (CLEAN.replace("matrix", "vector"), 1, 'object "vector"'),
        (CLEAN.replace("real", "float"), 1, 'field "float" is not one of: real'),
        (CLEAN.replace("coordinate real", "array pattern"), 1, "cannot be a pattern"),
        (BANNER + "% only\n", 3, "ends before the sizes"),
        (CLEAN.replace("2 3 3", "2 3"), 3, "number of entries is missing"),
        (CLEAN.replace("2 3 3", "-2 3 3"), 3, "out of range"),
        (CLEAN.replace("general", "symmetric"), 3, "must be square"),
        (CLEAN.replace("coordinate", "array"), 3, '"3" follows the two sizes'),
        ("%%MatrixMarket matrix array real general\n9999999999 9999999999\n", 2, "too large"),
        (CLEAN.replace("2 3 3", "2 3 1000000000000"), 6, "ends after 3 of the 1000000000000"),
        (CLEAN + "\n% more\n1 1 1\n", 9, "more entries than the 3 that line 3 announces"),
        (CLEAN.replace("1 1 1.5", "0 1 1.5"), 4, "row 0 is not between 1 and 2"),
        (CLEAN.replace("2 3 -", "2 4 -"), 5, "column 4 is not between 1 and 3"),
        (CLEAN.replace("2 3 -", "2 2.5 -"), 5, '"2.5" is not whole'),
        (CLEAN.replace("1.5", "1,5"), 4, '"1,5" is not a number; numbers need a decimal point'),
        (CLEAN.replace("1.5", "1.5\0x"), 4, r'"1.5\?x" is not a number'),
        (CLEAN.replace("1.5", "1.5 2"), 4, '"2" follows the value'),
        (CLEAN.replace(" 100", ""), 6, "value is missing"),
        (CLEAN.replace("real", "complex"), 4, "imaginary part is missing"),
        (CLEAN.replace("real", "pattern").replace("1.5", "x"), 4, '"x" is not a number'),
        (CLEAN.replace("real", "integer"), 4, '"1.5" is not whole'),
        (CLEAN.replace("real", "integer").replace("1.5", str(2**63)), 4, "out of range"),
    ],
)
def test_errors_name_the_line(content, line, cause, path):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=f'a.mtx", line {line}: .*{cause}'):
        pl.io.load(path)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
def test_a_file_of_many_blocks(ending, path, rng):
    matrix = power_law(5000, 60_000, rng)
    scipy.io.mmwrite(path, matrix)
    lines = path.read_text().splitlines()
    lines[20_000:20_000] = ["", "% halfway"] * 40_000
    path.write_bytes(ending.join(lines).encode())
    assert_equal(pl.io.load(path).values, matrix.data)
    lines[125_000] = lines[135_000] = "1 1 one"
    path.write_bytes(ending.join(lines).encode())
    with pytest.raises(ValueError, match=r'line 125001: the value "one"'):
        pl.io.load(path)


def test_a_block_may_end_inside_a_crlf(path):
    for padding in ("", " "):
        path.write_bytes((BANNER + padding + "1 1 1" + "\r\n" * 200_001 + "x").encode())
        with pytest.raises(ValueError, match="line 200003: "):
            pl.io.load(path)


@pytest.mark.parametrize("name", ["a.mtx", "a.MTX.GZ"])
@pytest.mark.parametrize("packs", [False, True])
def test_the_content_says_whether_it_is_compressed(name, packs, tmp_path):
    halves = CLEAN[:50].encode(), CLEAN[50:].encode()
    (tmp_path / name).write_bytes(b"".join(map(gzip.compress, halves) if packs else halves))
    assert_equal(pl.io.load(tmp_path / name).values, [1.5, -0.25, 100])


@pytest.mark.parametrize("entries", [10, 40_000])
def test_damaged_gzip(entries, tmp_path, rng):
    path = tmp_path / "a.mtx.gz"
    pl.io.save(path, pl.sparse.from_scipy(power_law(5000, entries, rng)))
    whole = path.read_bytes()
    for content, cause in [
        (whole[:-3], "truncated"),
        (whole[: len(whole) // 2], "truncated"),
        (whole[:-8] + bytes(4) + whole[-4:], "damaged: incorrect data check"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f'a.mtx.gz" is {cause}'):
            pl.io.load(path)


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz"])
def test_scipy_reads_exactly_what_was_saved(name, tmp_path, device, tensor, rng):
    path = tmp_path / name
    a = pl.sparse.from_scipy(power_law(5000, 70_000, rng), dtype=pl.float32, device=device).T
    pl.io.save(path, a)
    found = scipy.io.mmread(path, spmatrix=False)
    for part, expected in [(a.values, found.data), (a.rows, found.row), (a.cols, found.col)]:
        assert_equal(part, expected)
    x = tensor(rng.normal(size=(5, 4)), grad=True)[::2]
    pl.io.save(path, x)
    assert_equal(x.detach(), scipy.io.mmread(path, spmatrix=False))
    pl.io.save(path, x[0])
    assert_equal(pl.io.load(path), host(x.detach())[:1].T)


def test_every_dtype_is_saved(path):
    for dtype in ALL:
        x = pl.asarray([[0, 1, -2], [3, 0, -1]]).astype(dtype)
        pl.io.save(path, x)
        assert_equal(pl.io.load(path), widened(host(x)))
        pl.io.save(path, pl.sparse.from_dense(x))
        assert_equal(pl.io.load(path).to_dense(), widened(host(x)))


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz"])
@pytest.mark.parametrize("size", [30, 300])
def test_a_failed_save_leaves_the_old_file(name, size, tmp_path, rng):
    pl.io.save(tmp_path / name, pl.eye(2))
    before = snapshot(tmp_path)
    with file_size_limit(1000), pytest.raises(OSError, match="File too large"):
        pl.io.save(tmp_path / name, pl.asarray(rng.normal(size=(size, size))))
    assert snapshot(tmp_path) == before


def test_what_the_formats_cannot_hold(path):
    a = pl.sparse.from_diagonal(pl.ones(2))
    for call, cause in [
        (lambda: pl.io.save(path, pl.ones((2, 2, 2))), "a matrix or a vector"),
        (lambda: pl.io.save(path, {"a": pl.ones(2)}), "can hold one tensor"),
        (lambda: pl.io.save(path, a, compress=True), "compress needs"),
        (lambda: pl.io.save(path.with_suffix(".npz"), a), "cannot hold a sparse matrix"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert snapshot(path.parent) == {}


def test_a_pattern_ignores_the_values_that_it_carries(tmp_path):
    path = tmp_path / "a.mtx"
    path.write_text(CLEAN.replace("real", "pattern"))
    assert pl.io.load(path).values.tolist() == scipy.io.mmread(path, spmatrix=False).data.tolist()
