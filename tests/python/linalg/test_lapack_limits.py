"""LAPACK counts its workspace in 32 bits. Tracing reaches the check with no matrix in memory."""

import pytest

import plait as pl


class TracedError(Exception):
    """Ends a trace before it is run."""


def trace(function, shape, dtype):
    def traced(x):
        function(pl.broadcast_to(x, shape))
        raise TracedError

    pl.compile(traced)(pl.ones((), dtype=dtype))


def thin_svd(a):
    return pl.linalg.svd(a, full_matrices=False)


@pytest.mark.parametrize(
    ("function", "dtype", "fits", "too_large"),
    [
        (pl.linalg.eigh, pl.float32, (32766, 32766), (32767, 32767)),
        (pl.linalg.eigh, pl.complex64, (32766, 32766), (32767, 32767)),
        (pl.linalg.svd, pl.float64, (26753, 26753), (26754, 26754)),
        (pl.linalg.svd, pl.complex64, (20000, 20000), (21000, 21000)),
        (thin_svd, pl.float32, (23000, 50000), (23200, 50000)),
        (pl.linalg.svdvals, pl.float32, (40000, 40000), (2**31, 1)),
        (pl.linalg.qr, pl.float32, (2**30, 2), (2**31, 2)),
    ],
)
def test_a_matrix_too_large_for_lapack_is_refused(function, dtype, fits, too_large):
    with pytest.raises(TracedError):
        trace(function, fits, dtype)
    with pytest.raises(ValueError, match="32-bit"):
        trace(function, too_large, dtype)
