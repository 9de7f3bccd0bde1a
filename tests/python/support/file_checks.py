"""What the tests of the file formats share."""

import contextlib
import resource
import signal

import pytest

import plait as pl


def assert_refused(path, cause, culprit=None):
    """Loading names the file at fault and the cause, and allocates no tensor."""
    before = pl.memory_stats().allocations
    with pytest.raises(ValueError, match=cause) as raised:
        pl.io.load(path)
    assert str(culprit or path) in str(raised.value)
    assert pl.memory_stats().allocations == before


@contextlib.contextmanager
def file_size_limit(size):
    """Writes fail beyond `size` bytes of a file, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
