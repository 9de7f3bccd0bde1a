"""Forks, the end of the process, and the processor's floating-point mode."""

import platform
import textwrap

import pytest

from support import processes

WORK = {
    "small": "while True: pl.add(x[0], 1)",
    "products": "while True: x @ x",
    "lapack": "while True: pl.linalg.svd(x)",
    "draws": "while True: pl.random.normal(shape=3)",
    "hooks": "while True: y = w * 2; y.register_hook(lambda g: sum(range(999)) * g); y.backward()",
    "grad": "while True: pl.grad(lambda t: t * sum(range(9999)))(w)",
    "compiled": "while True: step(x)",
    "numpy": "while True: np.asarray(pl.asarray(np.ones(9)) + np.ones(9))",
    "solver": "pl.sparse.linalg.jacobi(line, pl.ones(9999), rtol=0, maxiter=10**15)",
}


def run(code, **environment):
    start = "import os, signal, threading, time\nimport numpy as np\nimport plait as pl\n"
    return processes.python("-c", start + textwrap.dedent(code), timeout=120, **environment)


def beside_thread(work, code):
    return run(
        f"""
pl.set_num_threads(2)
x, w = pl.random.normal(shape=(200, 200)), pl.ones(())
w.requires_grad = True
i = pl.arange(9999)
line = pl.sparse.coo(
    pl.concat([pl.full(9999, 2.0), pl.full(2 * 9998, -1.0)]),
    pl.concat([i, i[1:], i[:-1]]), pl.concat([i, i[:-1], i[1:]]), (9999, 9999))
state = dict(h=x * 0)
step = pl.compile(lambda t: state.update(h=state["h"] + t))
for _ in range(3):
    step(x)
def work():
    started.set()
    {WORK[work]}
started = threading.Event()
thread = threading.Thread(target=work, daemon=True)
thread.start()
started.wait()
{code}
assert thread.is_alive()
"""
    )


@pytest.mark.parametrize("work", WORK)
def test_exit_with_a_daemon_thread_at_work(work):
    ended = beside_thread(work, "time.sleep(0.2)")
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize(
    "work", ["small", "products", "lapack", "draws", "hooks", "compiled", "solver"]
)
def test_fork_while_another_thread_computes(work):
    forks = """
for _ in range(10):
    time.sleep(0.002)
    if os.fork() == 0:
        signal.alarm(60)
        pl.linalg.svdvals(x @ x + pl.random.normal(shape=200))
        (w * w).backward()
        step(x)
        os._exit(0)
    assert os.wait()[1] == 0
"""
    ended = beside_thread(work, forks)
    assert ended.returncode == 0, ended.stderr


def test_a_forked_child_is_refused_its_parents_gpu(device):
    ended = run(
        f"""
        x = pl.ones(3, device="{device}") + 1
        if os.fork() == 0:
            signal.alarm(60)
            for use in (lambda: pl.ones(1, device="{device}"), lambda: (x + 1).tolist(), x.tolist,
                        lambda: pl.synchronize(x.device)):
                try:
                    use()
                    print("works")
                except ValueError as error:
                    print("spawn" if "spawn" in str(error) else error)
            del x
            pl.empty_cache()
            print(*pl.devices(software=True)[:1], (pl.ones(2) + 1).tolist())
        else:
            assert os.wait()[1] == 0
            assert (x + 1).tolist() == [3, 3, 3]
        """
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout == ("works\n" if device == "cpu" else "spawn\n") * 4 + "cpu [2.0, 2.0]\n"


@pytest.mark.parametrize(
    ("setup", "distinct"),
    [
        ("pass", 3),
        ("pl.random.normal()", 3),
        ("pl.random.default_generator()", 3),
        ("pl.random.seed(1)", 1),
        ("pl.random.seed(1); pl.random.normal()", 1),
        ("pl.random.default_generator().state = pl.random.Generator(1).state", 1),
    ],
)
def test_forked_workers_draw_alike_only_if_seeded(setup, distinct):
    ended = run(
        f"""
        {setup}
        for _ in range(2):
            if os.fork() == 0:
                break
            os.wait()
        print(pl.random.normal(shape=4).tolist())
        """
    )
    draws = ended.stdout.splitlines()
    assert (len(draws), len(set(draws))) == (3, distinct), ended.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the flags of x86")
@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("warm_up", ["pass", "a @ a"])
def test_results_do_not_depend_on_denormal_flags(warm_up, size):
    ended = run(
        f"""
        import ctypes
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        a = pl.full(({size}, {size}), 2.0**-70)
        {warm_up}
        libm.fegetenv(mode)
        mode[7] |= 0x8040
        libm.fesetenv(mode)
        for y in (a @ a, a * a, pl.compile(lambda a: a * a)(a)):
            print(*np.unique(np.asarray(y).view(np.int32)))
        libm.fegetenv(mode)
        assert mode[7] & 0x8040 == 0x8040
        """,
        PLAIT_NUM_THREADS="3",
    )
    assert (ended.returncode, ended.stdout) == (0, f"{size * 512}\n512\n512\n"), ended.stderr
