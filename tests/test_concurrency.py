"""Threads and processes."""

import functools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T


def in_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result(120) for future in [pool.submit(job) for job in jobs]]


def test_native_code_releases_the_gil(cpu):
    """The loop ends only once Python, on another thread, has written to its argument."""
    flag, data = T.dvector("flag"), np.zeros(99)

    def step(k):
        return k + 1, lazyt.until(flag[k % flag.shape[0]] > 0)

    f = lazyt.function([flag], lazyt.scan(step, outputs_info=np.int64(0), n_steps=10**10)[0][-1])
    f(np.ones(99))
    threading.Timer(0.05, data.fill, [1]).start()
    assert f(data) < 10**10


def test_one_function_from_eight_threads(device):
    x, total, calls = T.dvector("x"), lazyt.shared(np.zeros(())), 200 if device == "cpu" else 3
    f = lazyt.function([x], (x - x.mean()) * 2, updates={total: total + x[1]})

    def job(size):
        return all((f(np.arange(size * 1.0)) == 2 * np.arange(size) - (size - 1)).all() for _ in range(calls))

    assert all(in_threads(*(functools.partial(job, size) for size in range(40, 48))))
    assert total.get_value() == 8 * calls


def test_functions_that_share_variables_lose_no_update(device):
    size, calls = (50_000, 150) if device == "cpu" else (20, 6)
    a, b, order = lazyt.shared(np.zeros(size)), lazyt.shared(np.zeros(size)), np.arange(size)[::-1]

    def add_to(*variables):
        f = lazyt.function([], updates={x: x[order] + 1 for x in variables})  # while the others run
        for _ in range(calls):
            f()

    def look():
        return max(np.ptp(a.get_value()) for _ in range(calls))

    jobs = [functools.partial(add_to, *variables) for variables in [[a], [b], [a, b], [b, a]]]
    assert in_threads(*jobs, look)[-1] == 0
    assert (a.get_value() == 3 * calls).all() and (b.get_value() == 3 * calls).all()


WORKERS = """
import multiprocessing, threading, time
import numpy as np
import lazyt, lazyt.tensor as T

def work(f):
    x, w = T.dvector(), lazyt.shared(np.ones(10**6 if lazyt.config.device == "cpu" else 9))
    return f(2).item(), (x * 3).eval({x: [1]}).item(), float(lazyt.asarray(2.0) + 1), w.get_value().min()

def inherited():
    assert work(f) == (2, 3, 3, 1)

def hold(lock, started):
    with lock:
        started.set()
        time.sleep(0.2)

def fork_during(job, *arguments):
    started.clear()
    (thread := threading.Thread(target=job, args=arguments, daemon=True)).start()
    started.wait()
    (child := multiprocessing.get_context("fork").Process(target=inherited, daemon=True)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0, (job, arguments)
    finish.set()
    thread.join()
    finish.clear()

def pause(value):
    if threading.current_thread() is not threading.main_thread():
        started.set()
        finish.wait()
    return value

if __name__ == "__main__":
    from lazyt.cpu_gen import jit
    from lazyt.fusion import planner
    from lazyt.lazy import tape
    from lazyt.triton_gen.compiler import TRITON_LOCK

    n, w, started, finish = T.dscalar(), lazyt.shared(1.0), threading.Event(), threading.Event()
    lazyt.shared(np.ones(10**6)).get_value()  # starts torch's threads
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map_async(work, [lazyt.function([n], n * w)]).get(100) == [(2, 3, 3, 1)]
    f = lazyt.function([n], lazyt.as_op(T.dscalar, T.dscalar)(pause)(n) * w, updates={w: w * w})
    fork_during(f, 1)
    for lock in (jit._compiling, tape._lock, TRITON_LOCK):
        fork_during(hold, lock, started)
    optimise = planner.optimise
    planner.optimise = lambda outputs: optimise(pause(outputs))
    fork_during((n + 1).eval, {n: 1})
"""


def test_workers_and_forks_at_awkward_moments(device, tmp_path):
    if device == "cuda":
        pytest.skip("CUDA does not outlive a fork")
    (script := tmp_path / "workers.py").write_text(WORKERS)
    variables = os.environ | {"LAZYT_DEVICE": device}
    done = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr


def test_cuda_after_a_fork_is_a_clear_error(device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    f = lazyt.function([], lazyt.shared(np.ones(3)) + 1)
    f()
    if not (child := os.fork()):
        try:
            f()
        except RuntimeError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
