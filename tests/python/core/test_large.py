"""More than 2**31 elements. These take gigabytes, so they run only with `-m large`."""

import pytest

import plait as pl

pytestmark = pytest.mark.large

COUNT = 2**31 + 2**20


@pytest.fixture
def marked(device):
    """Ones that end in 2, 3, 4."""
    x = pl.ones(COUNT, dtype=pl.uint8, device=device)
    x[-3:] = [2, 3, 4]
    yield x
    del x
    pl.empty_cache()


def test_elementwise(marked):
    assert (marked + 1)[-4:].tolist() == [2, 3, 4, 5]
    assert (marked.reshape(-1, 1024) * marked[-1024:])[-1, -4:].tolist() == [1, 4, 9, 16]
    assert marked[::-1].copy()[:4].tolist() == [4, 3, 2, 1]


def test_reductions(marked):
    rows = marked.reshape(-1, 1024)
    assert marked.sum().item() == COUNT + 6
    assert rows.sum(axis=1)[-2:].tolist() == [1024, 1030]
    assert rows.sum(axis=0)[-2:].tolist() == [COUNT // 1024 + 2, COUNT // 1024 + 3]


def test_gather_and_scatter(marked):
    assert marked[[COUNT - 1, 0, -2]].tolist() == [4, 1, 3]
    rows = marked.reshape(-1, 1024)
    assert rows[pl.arange(len(rows), device=rows.device)][-1, -4:].tolist() == [1, 2, 3, 4]
    marked[[COUNT - 2]] = 9
    assert marked[-3:].tolist() == [2, 9, 4]


def test_scan(marked):
    totals = pl.cumulative_sum(marked, dtype=pl.uint32)
    assert totals[-4:].tolist() == [COUNT - 3, COUNT - 1, COUNT + 2, COUNT + 6]


def test_matmul(marked):
    rows = marked.reshape(-1, 128).astype(pl.bfloat16)
    for columns in (1, 8):
        product = rows @ pl.ones((128, columns), dtype=pl.bfloat16, device=rows.device)
        assert product[-2:, -1].tolist() == [128, 134]
