"""Most checks are in support/rank_checks.py, since starting ranks takes longer than any check."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import plait as pl
from support import assert_equal, processes, rank_checks

pytestmark = pytest.mark.whole_build

PROGRAMS = Path(pl.__file__).parents[2] / "examples"
# For Open MPI 4 and 5: ranks yield when idle, and talk only within this machine.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PLAIT_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
OVER_TCP = {"OMPI_MCA_btl": "self,tcp"}


def run(*command, **environment):
    return processes.run(*command, timeout=600, **SETTINGS | environment)


def launch(ranks, *command, **environment):
    if shutil.which("mpirun") is None:
        pytest.skip("there is no mpirun")
    return run(
        "mpirun", "--oversubscribe", "--bind-to", "none", "-np", ranks, *command, **environment
    )


def program(source):
    return sys.executable, "-c", f"import os, sys, time\nimport plait as pl\n{source}"


def assert_checks_pass(ranks, *options, **environment):
    result = launch(ranks, sys.executable, "-m", rank_checks.__name__, *options, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(f"passed in {ranks} ranks") == len(rank_checks.CHECKS)


@pytest.mark.parametrize("name", rank_checks.CHECKS)
def test_a_group_of_one(name):
    rank_checks.CHECKS[name](rank_checks.Job())


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("over_tcp", [False, True], ids=["shared memory", "TCP"])
def test_ranks(ranks, over_tcp):
    # Three ranks also cut small tensors into the pieces that those of gigabytes travel in.
    pieces = {"PLAIT_MPI_PIECE_BYTES": "400"} if ranks == 3 and not over_tcp else {}
    transport = "mpi" if ranks > 1 else "local"
    options = "--backend", "mpi", "--transport", transport
    assert_checks_pass(ranks, *options, **(OVER_TCP if over_tcp else pieces))


def test_tensors_of_a_gpu_are_staged_through_the_host(device):
    if device == "cpu":
        pytest.skip("the CPU's tensors are on the host")
    options = "--device", device, "--transport", "staged", "--dtypes", "float32,bfloat16,uint8"
    assert_checks_pass(2, *options)


def test_nccl_with_one_rank(cuda):
    assert_checks_pass(1, "--device", cuda, "--backend", "nccl", "--transport", "nccl")


@pytest.fixture
def fakes():
    """A fake driver with two GPUs, which copies but runs no kernel, and a fake NCCL."""
    folder = PROGRAMS.parent / "tests/cpp/fake_driver"
    if not (folder / "libnccl.so.2").exists():
        pytest.skip("the fake NCCL is not built")
    return folder


def test_an_old_nccl_is_refused(fakes):
    source = 'pl.distributed.init("nccl").transport("cuda")'
    result = launch(2, *program(source), LD_LIBRARY_PATH=str(fakes), FAKE_NCCL_VERSION="21304")
    assert "is older than NCCL 2.14" in result.stderr


def test_what_is_asked_of_nccl(fakes, tmp_path):
    source = """
import numpy as np
comm = pl.distributed.init("nccl")
rank, device = comm.rank, f"cuda:{comm.rank % 2}"
values = np.arange(54, dtype=np.float32).reshape(3, 3, 6)
x = pl.asarray(values[rank], device=device)
try:
    comm.all_reduce(x)
except ValueError as error:
    print(error)
assert pl.distributed.init().all_reduce(x).tolist() == values.sum(0).tolist()

os.environ["NCCL_HOSTID"] = str(rank)
comm = pl.distributed.init()
if rank == 2:
    comm.send(x, 0)
if rank == 0:
    assert comm.recv(x, 2).tolist() == values[2].tolist()
for found, expected in [
    (comm.all_reduce(x), values.sum(0)),
    (comm.split(0).all_reduce(x), values.sum(0)),
    (comm.reduce_scatter(x), values.sum(0)[rank, None]),
    (comm.broadcast(x, 1), values[1]),
    (comm.all_gather(x), np.concatenate(values)),
    (comm.all_to_all(x), values[:, rank]),
    (comm.shift(x), values[rank - 1]),
]:
    assert found.tolist() == expected.tolist()
print(f"by {comm.transport(device)}", flush=True)

comm = pl.distributed.init(timeout=3)
comm.transport(device)
comm.all_gather(x) if rank == 0 else time.sleep(3000)
"""
    result = launch(3, *program(source), LD_LIBRARY_PATH=str(fakes), FAKE_NCCL_FOLDER=str(tmp_path))
    assert result.stdout.count('the backend is "nccl", but ranks share a GPU') == 3, result.stderr
    assert result.stdout.count("by nccl") == 3, result.stderr
    assert "ending the process, since all_gather: timed out after 3 s" in result.stderr
    assert result.returncode != 0


@pytest.mark.large
def test_counts_past_two_to_the_31():
    source = """
comm = pl.distributed.init()
n = 2**31 + 6
x = pl.full(n, comm.rank + 1, dtype=pl.uint8)
x[-1] += 10
def ends(y): return y[:: y.size - 1].tolist()
other = [2 - comm.rank, 12 - comm.rank]
assert ends(comm.broadcast(x, 1)) == [2, 12]
assert ends(comm.all_gather(x)) == [1, 12]
assert ends(comm.all_to_all(x)) == [1, 2 + 10 * comm.rank]
assert ends(comm.shift(x)) == other
assert comm.send(x, 1) == 0 if comm.rank == 0 else ends(comm.recv(x, 0)) == other
pl.empty_cache()
x = x[n // 4 * 3 - 3 :].astype(pl.int32)
assert x.nbytes > 2**31 and ends(comm.all_reduce(x)) == [3, 23]
assert ends(comm.reduce_scatter(x[x.size % 2 :])) == [3, 3 + 20 * comm.rank]
"""
    result = launch(2, *program(source))
    assert result.returncode == 0, result.stderr


FAILURES = {
    "is killed": ("os.kill(os.getpid(), 9)", "signal 9"),
    "raises": ("1 / 0", "ZeroDivisionError"),
    "leaves": ("sys.exit(0)", "all_reduce: timed out after 3 s"),
    "hangs": ("time.sleep(3000)", "an earlier call has timed out"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_rank_that_fails_ends_the_job(failure):
    action, message = FAILURES[failure]
    timeout = 3 if "timed out" in message else 3000
    source = f"""
patient = pl.distributed.init()
patient.barrier()
comm = pl.distributed.init(timeout={timeout})
if comm.rank == 1:
    {action}
for _ in range(2):
    try:
        comm.all_reduce(pl.ones(3))
    except RuntimeError as error:
        print(error, flush=True)
"""
    result = launch(2, *program(source))
    assert result.returncode != 0
    assert message in result.stdout + result.stderr


def test_a_rank_that_never_arrives():
    source = """
if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
    time.sleep(3000)
pl.distributed.init(timeout=1)
"""
    result = launch(2, *program(source))
    assert result.returncode != 0
    assert "init: timed out after 1 s" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"PLAIT_MPI_SHIM": "/nonexistent.so"}, "MPI shim.* could not be loaded"),
        ({}, "NUM_TASKS is 2, but MPI has 1"),
    ],
    ids=["without_shim", "with_shim"],
)
def test_a_rank_of_several_never_goes_on_alone(settings, message):
    if not settings and shutil.which("mpirun") is None:
        pytest.skip("there is no MPI")
    result = run(*program("pl.distributed.init()"), SLURM_STEP_NUM_TASKS="2", **settings)
    assert result.returncode != 0
    assert re.search(message, result.stderr), result.stderr


def test_alone_it_needs_no_mpi():
    source = "comm = pl.distributed.init()\nprint(comm, comm.transport())"
    result = run(*program(source), PLAIT_MPI_SHIM="/nonexistent.so")
    assert result.stdout == "Communicator(rank=0, size=1) local\n"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c, x: pl.distributed.init("gloo"), ValueError, 'backend is "gloo"'),
        (lambda c, x: pl.distributed.init(timeout=0), ValueError, "timeout is 0"),
        (lambda c, x: c.all_reduce(x, "avg"), ValueError, 'all_reduce: op is "avg"'),
        (
            lambda c, x: c.reduce_scatter(x * 1j, "max"),
            TypeError,
            "complex64 numbers have no order",
        ),
        (lambda c, x: c.all_to_all(x[0]), ValueError, r"axis 0 of the shape \[\]"),
        (lambda c, x: c.broadcast(x, 1), ValueError, "broadcast: there is no rank 1 among 1"),
        (lambda c, x: c.send(x, -1), ValueError, "send: there is no rank -1"),
        (lambda c, x: c.recv(x, 0), ValueError, "sent itself nothing"),
        (lambda c, x: (c.send(x, 0), c.recv(x[1:], 0)), ValueError, r"sent itself float32 \[2\]"),
        (lambda c, x: c.split(-1), ValueError, "color -1"),
        (lambda c, x: c.two_level(-1), ValueError, "host -1"),
        (
            lambda c, x: pl.compile(c.shift_async(x).wait)(),
            ValueError,
            "both start a call and wait",
        ),
        (lambda c, x: pl.fuse(c.all_reduce)(x), ValueError, "fuse"),
        (lambda c, x: pl.distributed.Mesh(c, tensor=2), ValueError, "do not suit 1 ranks"),
        (lambda c, x: pl.distributed.Mesh(c, data=-1, expert=-1), ValueError, "do not suit"),
        (
            lambda c, x: pl.distributed.DataParallel([x, x], c),
            ValueError,
            "1 is also given earlier",
        ),
        (lambda c, x: pl.distributed.DataParallel([x * 2], c), ValueError, "0 is computed"),
        (lambda c, x: pl.distributed.DataParallel([1], c), TypeError, "not a Tensor"),
        (
            lambda c, x: pl.distributed.DataParallel([x], c, bucket_bytes=0),
            ValueError,
            "bytes is 0",
        ),
    ],
)
def test_bad_input(call, error, message):
    comm, x = pl.distributed.init(), pl.ones(2)
    assert isinstance(comm, pl.distributed.Communicator)
    x.requires_grad = True
    with pytest.raises(error, match=message):
        call(comm, x)
    pending = comm.all_reduce_async(x.detach())
    assert isinstance(pending, pl.distributed.Pending)
    assert_equal(pending.wait(), [1, 1])


def test_the_demo_follows_the_loss_of_one_process(tmp_path):
    text = tmp_path / "text"
    text.write_text(" ".join(str(n * n) for n in range(2000)))
    # Training amplifies rounding errors, so only the first steps agree to the digits shown.
    command = PROGRAMS / "train_transformer", "--text", text, "--steps", 8, "--device", "cpu"
    command += "--sample", 0, "--out", tmp_path / "model.safetensors"

    def losses(result):
        assert result.returncode == 0, result.stderr
        return [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]

    alone = losses(run(*command))
    assert len(alone) == 8
    for ranks in (2, 3):
        assert losses(launch(ranks, *command)) == pytest.approx(alone, abs=2e-3)


def test_a_tensor_parallel_mlp_has_the_gradients_of_one_process():
    result = launch(4, PROGRAMS / "tensor_parallel_mlp", "--device", "cpu")
    assert result.returncode == 0, result.stderr
    assert "On a 2 x 2 mesh" in result.stdout
