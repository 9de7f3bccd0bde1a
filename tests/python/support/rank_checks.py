"""What each rank of a launch checks. Every rank knows all ranks' inputs, and so the results.

usage: mpirun -np N python -m support.rank_checks [--device D] [--backend B] [--transport T]
                                                 [CHECK...]
"""

import argparse
import functools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import plait as pl
from support import (
    ALL,
    COMPLEX,
    INEXACT,
    INTEGERS,
    NARROW_FLOATS,
    assert_close,
    assert_equal,
    assert_rounded_from,
    dtypes_on,
    host,
    numpy_dtype,
    widened,
)

CHECKS = {}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "min": np.min, "max": np.max}


def check(function):
    CHECKS[function.__name__] = function


class Job:
    def __init__(self, device="cpu", backend=None, dtypes=ALL):
        self.device, self.backend, self.dtypes = device, backend, dtypes_on(device, dtypes)
        self.comm = pl.distributed.init(backend, timeout=120)
        self.rank, self.size = self.comm.rank, self.comm.size
        self.rng = np.random.default_rng(0)

    def tensor(self, values, dtype=pl.float32, *, grad=False):
        x = pl.asarray(np.array(values, numpy_dtype(dtype)), device=self.device, copy=True)
        x.requires_grad = grad
        return x

    def draw(self, *shape, dtype=pl.float32):
        """Every rank's values along a first axis. Integers take their whole range."""
        shape, kind = (self.size, *shape), numpy_dtype(dtype)
        if dtype in INTEGERS:
            return self.rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind)
        real, imaginary = self.rng.normal(size=(2, *shape))
        return (
            real > 0 if dtype == pl.bool else real + 1j * imaginary if dtype in COMPLEX else real
        ).astype(kind)

    def own(self, array):
        return np.split(array, self.size)[self.rank]


@check
def reductions(job):
    for dtype in job.dtypes:
        values = job.draw(2 * job.size, 37, dtype=dtype)
        x = job.tensor(values[job.rank], dtype)
        for op, reduction in REDUCTIONS.items():
            if dtype in COMPLEX and op in ("min", "max"):
                continue
            wraps = dtype not in INEXACT and op != "mean"
            terms = values if wraps else widened(values) * 1.0
            exact = reduction(terms, axis=0).astype(terms.dtype)
            scale = np.abs(terms).sum(axis=0) if op in ("sum", "mean") else np.abs(exact)
            whole, part = job.comm.all_reduce(x, op), job.comm.reduce_scatter(x, op)
            assert whole.dtype == part.dtype == (dtype if wraps or dtype in INEXACT else pl.float32)
            assert_rounded_from(whole, exact, 4, scale)
            assert_rounded_from(part, job.own(exact), 4, job.own(scale))
        assert_equal(x, values[job.rank])


@check
def special_values(job):
    for dtype in [dtype for dtype in job.dtypes if dtype in (pl.float32, pl.float64, pl.bfloat16)]:
        values = np.tile([[-np.inf, np.inf, -1, 0]], (job.size, job.size))
        values[np.arange(job.size), 4 * np.arange(job.size) + 3] = np.nan
        for op in ("sum", "min", "max"):
            found = job.comm.all_reduce(job.tensor(values[job.rank], dtype), op)
            assert_equal(found, REDUCTIONS[op](values, axis=0))
    # In bfloat16, 256 + 1 is 256.
    found = job.comm.all_reduce(
        job.tensor(np.where(np.arange(job.size) == job.rank, 256, 1), pl.bfloat16)
    )
    assert_equal(found, np.full(job.size, 255 + job.size).astype(numpy_dtype(pl.bfloat16)))


def check_movements(job, x, values):
    comm, rank, size = job.comm, job.rank, job.size
    assert_equal(comm.broadcast(x, size - 1), values[-1])
    assert_equal(comm.all_gather(x), np.concatenate(values) if x.ndim else values)
    assert_equal(comm.shift(x), values[rank - 1])
    assert_equal(comm.shift(x, -size - 1), values[(rank + 1) % size])
    if x.ndim:
        assert_equal(comm.all_to_all(x), np.concatenate([job.own(sent) for sent in values]))
    if rank == 0:
        assert_equal(comm.send(x, size - 1), 0)
    if rank == size - 1:
        assert_equal(comm.recv(x, 0), values[0])


@check
def movements(job):
    for dtype in job.dtypes:
        values = job.draw(3 * job.size, 51, dtype=dtype)
        check_movements(job, job.tensor(values[job.rank], dtype), values)


@check
def views(job):
    values = job.draw(2 * job.size, 3 * job.size)
    for view in [
        lambda x: x.T,
        lambda x: x[::-2, 1:],
        lambda x: x[job.size :],
        lambda x: x[1, 2, ...],
        lambda x: x[:0],
        lambda x: x[:, :0],
        lambda x: x.__array_namespace__().broadcast_to(x[0], (job.size, 3 * job.size)),
    ]:
        x, seen = view(job.tensor(values[job.rank])), np.stack([view(v) for v in values])
        check_movements(job, x, seen)
        assert_close(job.comm.all_reduce(x), seen.sum(axis=0), atol=1e-6)
        if x.ndim:
            assert_equal(job.comm.reduce_scatter(x, "max"), job.own(seen.max(axis=0)))


@check
def asynchronous(job):
    comm, rank, size = job.comm, job.rank, job.size
    values = job.draw(size, 20_000)  # Too large for MPI to buffer.
    x = job.tensor(values[rank])
    expected = [
        (comm.all_reduce_async(x, "min"), values.min(axis=0)),
        (comm.broadcast_async(x), values[0]),
        (comm.all_gather_async(x), np.concatenate(values)),
        (comm.reduce_scatter_async(x, "max"), job.own(values.max(axis=0))),
        (comm.all_to_all_async(x), values[:, rank]),
        (comm.shift_async(x), values[rank - 1]),
    ]
    comm.all_reduce_async(x)
    x[...] = -1
    for pending, result in expected[:: 1 if rank % 2 else -1]:
        assert_equal(pending.wait(), result)
        assert pending.wait().shares_storage_with(pending.wait())
    if comm.transport(job.device) == "nccl" and size > 1:
        return  # NCCL runs a pair's calls in order, so both cannot start with the same one.
    arriving = [comm.recv_async(x, (rank - 1) % size) for _ in range(2)]
    comm.barrier()
    for factor in (1, 2):
        comm.send_async(job.tensor(values[rank] * factor), (rank + 1) % size)
    assert_equal(arriving[1].wait(), values[rank - 1] * 2)
    assert_equal(arriving[0].wait(), values[rank - 1])


def as_one_process(job):
    """Each collective, and the same on all ranks' tensors stacked."""
    comm, n = job.comm, job.size

    def to_all(y):
        return pl.broadcast_to(y, (n, *y.shape))

    def scattered(y):
        return y.reshape((n, -1, *y.shape[1:]))

    for op in REDUCTIONS:
        fold = functools.partial(getattr(pl, op), axis=0)
        yield lambda x, op=op: comm.all_reduce(x, op), lambda x, fold=fold: to_all(fold(x))
        yield lambda x, op=op: comm.reduce_scatter(x, op), lambda x, fold=fold: scattered(fold(x))
    yield lambda x: comm.broadcast(x, n - 1), lambda x: to_all(x[-1])
    yield comm.all_gather, lambda x: to_all(x.flatten(0, 1))
    yield lambda x: comm.all_gather(x[0, 0]), lambda x: to_all(x[:, 0, 0])
    yield lambda x: comm.all_to_all_async(x).wait(), lambda x: x.transpose(0, 1)
    yield comm.shift, lambda x: pl.roll(x, 1, axis=0)


@check
def derivatives(job):
    values, tangents = job.draw(job.size, 4), job.draw(job.size, 4)
    values[:, 0, 0], values[0, 0, 1] = 1, 0  # Ties, and a zero in a product.

    def derivatives_of(f, x, tangent):
        def loss(x):
            return pl.sin(f(x)).sum()

        return pl.grad(loss)(x), pl.jvp(f, [x], [tangent])[1], pl.hvp(loss, [x], [tangent])[0]

    for collective, stacked in as_one_process(job):
        found = derivatives_of(
            collective, job.tensor(values[job.rank]), job.tensor(tangents[job.rank])
        )
        expected = derivatives_of(stacked, pl.asarray(values), pl.asarray(tangents))
        for own, whole in zip(found, expected, strict=True):
            assert_close(own, host(whole)[job.rank], rtol=1e-4, atol=1e-5)


@check
def pipeline(job):
    """Each stage multiplies by its own weight, so a weight's gradient is the others' product."""
    comm, rank, last = job.comm, job.rank, job.size - 1
    weight = job.tensor(rank + 2, grad=True)

    def step():
        x = job.tensor(np.ones(50_000), grad=rank > 0)
        y = (comm.recv(x, rank - 1) if rank > 0 else x) * weight
        (y.mean() if rank == last else comm.send(y, rank + 1)).backward()

    for run in (step, pl.compile(step)):
        weight.grad = None
        run()
        assert_close(weight.grad, np.prod(np.arange(job.size) + 2.0) / (rank + 2), rtol=1e-5)
    if comm.transport(job.device) == "nccl" and job.size > 1:
        return
    x = job.tensor(np.ones(50_000), grad=True)
    sent = comm.send_async(x, (rank + 1) % job.size)
    ((comm.recv(x, (rank - 1) % job.size) * rank).sum() + sent.wait()).backward()
    assert_equal(x.grad, np.full(50_000, (rank + 1) % job.size))


@check
def compiled(job):
    def f(x):
        job.comm.all_gather_async(pl.exp(x))
        pending = job.comm.all_reduce_async(pl.sin(x), "mean")
        job.comm.barrier()
        other = pl.cumulative_sum(pl.cos(x), axis=0)
        return pending.wait() * job.comm.shift(pl.cumulative_sum(other, axis=0))

    fast = pl.compile(f)
    for _ in range(3):
        x = job.tensor(job.draw(3, 5000)[job.rank], grad=True)
        expected = f(x)
        assert_close(fast(x), host(expected.detach()), atol=1e-5)
        gradients = [pl.grad(lambda x, g=g: g(x).sum())(x) for g in (f, fast)]
        assert_close(gradients[1], host(gradients[0].detach()), atol=1e-5)


@check
def groups(job):
    comm, rank, size = job.comm, job.rank, job.size

    def members(group):
        return group.all_gather(job.tensor(rank)).tolist()

    assert comm.local_rank == rank
    half = comm.split(rank % 2, key=-rank)
    assert members(half) == list(range(size))[rank % 2 :: 2][::-1]
    assert (members(half)[half.rank], half.local_rank) == (rank, rank)
    assert members(half.split(half.rank)) == [rank]
    pair = 2 if size % 2 == 0 else 1
    for name in ("tensor", "expert", "pipeline"):
        mesh = pl.distributed.Mesh(comm, **{name: pair})
        grid = np.arange(size).reshape((pair, -1) if name == "pipeline" else (-1, pair))
        [row], [column] = np.nonzero(grid == rank)
        inner, outer = ("data", name) if name == "pipeline" else (name, "data")
        assert members(getattr(mesh, inner)) == grid[row].tolist()
        assert members(getattr(mesh, outer)) == grid[:, column].tolist()
    values = job.draw(999)
    for hosts in (None, rank // 2, min(rank, 1), rank):
        levels, x = comm.two_level(hosts), job.tensor(values[rank])
        assert levels.rank == rank
        assert_close(levels.all_reduce(x), values.sum(axis=0), atol=1e-6)
        assert_equal(levels.all_reduce(x, "max"), values.max(axis=0))


class Model:
    """Three layers, a frozen scale, a branch that only rank 0 takes, and one that none does."""

    def __init__(self, job, seed):
        rng = np.random.default_rng(seed)
        self.layers = [job.tensor(rng.normal(size=(7, 7)) / 3, grad=True) for _ in range(3)]
        self.scale = job.tensor(rng.normal())
        self.branch = job.tensor(rng.normal(size=7), pl.bfloat16, grad=True)
        self.unused = job.tensor(rng.normal(size=2), grad=True)
        self.params = [self.layers[0], self.branch, self.scale, *self.layers[1:], self.unused]

    def loss(self, x, rank):
        for weight in self.layers:
            x = pl.tanh(x @ weight)
        return ((x + self.branch if rank == 0 else x) * self.scale).mean()


def assert_same_gradients(model, reference):
    for own, expected in zip(model.params[:-1], reference.params[:-1], strict=True):
        if own.requires_grad:
            rtol = 2e-2 if own.dtype in NARROW_FLOATS else 1e-5
            assert_close(own.grad, host(expected.grad), rtol=rtol, atol=1e-6)


@check
def data_parallel(job):
    for wrap, bucket_bytes in [(lambda f: f, 1), (lambda f: f, 1 << 20), (pl.compile, 300)]:
        model, reference = Model(job, seed=job.rank), Model(job, seed=0)
        parallel = pl.distributed.DataParallel(
            iter(model.params), job.comm, bucket_bytes=bucket_bytes
        )
        for own, expected in zip(model.params, reference.params, strict=True):
            assert_equal(own.detach(), host(expected.detach()))
        backward = wrap(lambda x, model=model: model.loss(x, job.rank).backward())
        for _ in range(3):
            for x in model.params + reference.params:
                x.grad = None
            batches = [job.draw(5, 7) for _ in range(3)]
            for batch in batches:
                for rank, x in enumerate(batch):
                    (reference.loss(job.tensor(x), rank) / job.size).backward()
            backward(job.tensor(batches[0][job.rank]))
            with parallel.no_sync():
                backward(job.tensor(batches[1][job.rank]))
            spread = host(job.comm.all_gather(model.layers[0].grad[None]))
            assert (spread == spread[0]).all() == (job.size == 1)
            backward(job.tensor(batches[2][job.rank]))
            assert_same_gradients(model, reference)
            if wrap is not pl.compile:
                assert model.unused.grad is None
            elif model.unused.grad is not None:
                assert_equal(model.unused.grad, [0, 0])


@check
def data_parallel_edges(job):
    weight = job.tensor([1, 2], grad=True)
    parallel = pl.distributed.DataParallel([weight], job.comm)
    if job.rank == 0:
        (weight * job.size).sum().backward()
    else:
        parallel.synchronize()
    assert_close(weight.grad, [1, 1])

    weight.grad = None
    pl.compile(lambda w: (w * job.rank).sum().backward())(weight)
    assert_close(weight.grad, [(job.size - 1) / 2] * 2)
    assert_equal(
        pl.grad(lambda w: (w * weight).sum() * job.rank)(weight).detach(), [job.rank, 2 * job.rank]
    )
    if job.size > 1:
        with pytest.raises(ValueError, match="cannot keep their graph"):
            weight.sum().backward(create_graph=True)
        with pytest.raises(
            ValueError, match=r"rank 0 has 1 parameters of 1 .* rank 1 has 1 .* of 2"
        ):
            pl.distributed.DataParallel([job.tensor(np.ones(job.rank + 1))], job.comm)
    parallel.remove()
    weight.grad = None
    (weight * job.rank).sum().backward()
    assert_equal(weight.grad, [job.rank] * 2)


@check
def data_parallel_stays_with_the_parameters(job):
    def gradient_of(x):
        x.grad = None
        (x * job.rank).sum().backward()
        return x.grad

    live = pl.memory_stats(job.device).live_bytes
    weight, frozen = job.tensor([1, 2], grad=True), job.tensor([3.0])
    pl.distributed.DataParallel([weight, frozen, job.tensor([4], grad=True)], job.comm)
    assert_close(gradient_of(weight), [(job.size - 1) / 2] * 2)
    frozen.requires_grad = True
    if job.size > 1:
        with pytest.raises(ValueError, match="make a new DataParallel"):
            gradient_of(weight)
    with pl.distributed.DataParallel([weight, frozen], job.comm).no_sync():
        assert_equal(gradient_of(weight), [job.rank] * 2)
    assert_close(gradient_of(frozen), [(job.size - 1) / 2])
    del weight, frozen
    assert pl.memory_stats(job.device).live_bytes <= live


def trace_of(work):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        with pl.profile(path):
            work()
        return [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] == "X"]


@check
def overlap(job):
    """Buckets leave while backward goes on, and MPI reduces them on another thread."""
    if job.size == 1:
        return
    model = Model(job, seed=0)
    pl.distributed.DataParallel(model.layers, job.comm, bucket_bytes=1)
    x = job.tensor(np.ones((5, 7)))
    for step in (lambda f: f, pl.compile):
        events = trace_of(step(lambda: model.loss(x, job.rank).backward()))
        of = {
            kind: [e for e in events if kind in e["args"]["primitive"]]
            for kind in ("Start", "Communicate", "Matmul")
        }
        # A shared GPU's track may be shifted against the host's.
        queued = [e for e in of["Matmul"] if e["tid"] == of["Start"][0]["tid"]]
        assert of["Start"][0]["ts"] < queued[-1]["ts"]
        assert len(of["Communicate"]) >= 3
        assert of["Communicate"][-1]["tid"] != of["Matmul"][-1]["tid"]


@check
def checking(job):
    comm, rank = pl.distributed.init(job.backend, timeout=120, check=True), job.rank
    x = job.tensor(np.ones(4))
    is_last = rank == job.size - 1
    for call, message in [
        (lambda: comm.all_reduce(x[: 0 if is_last else 4]), r"float32 \[4\].*float32 \[0\]"),
        (lambda: comm.all_gather(x.astype(pl.int32) if is_last else x), "float32 .*int32"),
        (lambda: comm.all_reduce(x, "max" if is_last else "sum"), "sum.* max"),
        (lambda: comm.broadcast(x, rank), r", 0\).*, 1\)"),
        (lambda: comm.barrier() if is_last else comm.shift(x), "shift.* barrier"),
    ]:
        if job.size > 1:
            with pytest.raises(ValueError, match=f"the ranks disagree: rank 0 has .*{message}"):
                call()
    if job.size > 1 and rank == 0:
        comm.send(x.reshape((2, 2)), 1)
    if rank == 1:
        with pytest.raises(
            ValueError, match=r"rank 0 sends float32 \[2, 2\].* expects float32 \[4\]"
        ):
            comm.recv(x, 0)
    assert_equal(comm.split(0).all_reduce(x), np.full(4, job.size))


@check
def wrong_sizes(job):
    """Between a pair, MPI notices them without the checking mode."""
    if job.size == 1 or job.comm.transport(job.device) == "nccl":
        return
    for length, message in [(1, "sent a smaller tensor"), (3, "MPI failed")]:
        if job.rank == 0:
            job.comm.send(job.tensor(np.ones(length)), 1)
        if job.rank == 1:
            with pytest.raises(RuntimeError, match=message):
                job.comm.recv(job.tensor(np.ones(2)), 0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("checks", nargs="*", default=list(CHECKS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend")
    parser.add_argument("--transport", help="the one that is expected")
    parser.add_argument("--dtypes", default=",".join(dtype.name for dtype in ALL))
    options = parser.parse_args()
    job = Job(options.device, options.backend, map(pl.DType, options.dtypes.split(",")))
    transport = job.comm.transport(job.device)
    assert options.transport in (None, transport), transport
    for name in options.checks:
        start = time.monotonic()
        CHECKS[name](job)
        pl.synchronize(job.device)
        job.comm.barrier()
        if job.rank == 0:
            seconds = time.monotonic() - start
            print(f"{name} passed in {job.size} ranks by {transport}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
