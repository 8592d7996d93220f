"""Odd inputs, allocations that cannot succeed, and Ctrl-C: NumPy's answer or a clear error, and no loss."""

import itertools
import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt.cpu_gen import callbacks, steps, threads
from lazyt.triton_gen.run import Run

FOR_EVER = 10**12


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_division_never_traps(device, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 7, -1 if limits.min else 1]
    a, b = np.array(list(itertools.product(values, values)), dtype).T
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    got = lazyt.function([x, y], [x // y, x % y, x // 0, x[0] // y[4]])(a, b)
    with np.errstate(all="ignore"):
        assert [part.tolist() for part in got] == [part.tolist() for part in (a // b, a % b, a // 0, a[0] // b[4])]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_arrays(device, shape):
    def compute(space, x):
        return [x.sum(0), x.T @ x, space.cumsum(x, 1), space.sort(x), space.concatenate([x, x])[::-1], x.prod()]

    x, data = T.dmatrix("x"), np.zeros(shape)
    for got, want in zip(lazyt.function([x], compute(T, x))(data), compute(np, data)):
        assert_array_equal(got, want, strict=True)
    with pytest.raises(ValueError, match=r"empty|zero-size|size 0"):
        x.max().eval({x: data})


def odd_arrays():
    data = np.arange(1200.0).reshape(30, 40)
    return [
        np.frombuffer(data.tobytes()).reshape(30, 40),
        np.frombuffer(b"\0" + data.tobytes(), offset=1).reshape(30, 40),
        data.astype(">f8"),
        data.astype(">f8")[::-1, ::2],
        data[::-1, ::-1],
        data[:1][::-1],  # which NumPy calls contiguous
        as_strided(data, (30, 40), (8, 8)),
        as_strided(data, (30, 40), (324, 4))[::2, ::2],
        np.broadcast_to(data[0], (30, 40)),
    ]


def test_odd_layouts_wherever_data_enters(device):
    x = T.dmatrix("x")
    f = lazyt.function([x], [x + 1, x.max(0)])
    for data in odd_arrays():
        before, w = np.array(data, float), lazyt.shared(data, borrow=True)
        for got, want in zip(f(data), [before + 1, before.max(0)]):
            assert_array_equal(got, want)
        assert_array_equal(np.asarray(lazyt.asarray(data)), before)
        assert_array_equal(T.constant(data).attr, before)
        lazyt.function([], updates={w: w + 1})()
        assert_array_equal(w.get_value(), before + 1)
        assert_array_equal(data, before)


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize("value", [MASKED, [MASKED], [1.0, np.ma.masked]], ids=["array", "nested", "element"])
def test_masked_arrays_are_refused(cpu, value):
    x = T.TensorType("float64", [False] * (1 + (np.ndim(value[0]) > 0)))()
    w = lazyt.shared(np.zeros([2] * x.ndim))
    for enter in [lazyt.function([x], x), lazyt.shared, w.set_value, lazyt.asarray, T.constant, x.__add__]:
        with pytest.raises(TypeError, match="masked"):
            enter(value)


def test_more_than_2_to_the_31_elements(cpu):
    data = np.zeros(2**31 + 70, "int8")  # its pages are not touched until they are written
    data[[5, -3]] = 1, 9
    x, i = T.bvector("x"), T.lscalar("i")
    got = lazyt.function([x, i], [x.sum(), x.argmax(), x[i], x[::-1][2], x[2**31 :].max()])(data, 2**31 + 67)
    assert [int(part) for part in got] == [10, 2**31 + 67, 9, 9, 9]
    result = (x + 1).eval({x: data})
    assert result[-4:].tolist() == [1, 10, 1, 1] and result.min() == 1


def test_offsets_past_2_to_the_31(device):
    """Kernels that read a few elements, so that the interpreter can run them too."""
    data = np.zeros((2**16 + 1, 2**15), "int8")
    data[-1, 5] = 9
    x, i = T.bmatrix("x"), T.ivector("i")
    got = lazyt.function([x, i], [x[i, 5], x[:: 2**12, 5], x[-1, :40].max()])(data, [0, 2**16])
    assert [part.tolist() for part in got] == [[0, 9], [0] * 16 + [9], 9]


@pytest.mark.parametrize("huge", [2**15, 2**32])
@pytest.mark.parametrize("kind", ["result", "temporary", "found by the device"])
def test_too_large_an_allocation(device, kind, huge):
    sizes, n, calls = T.lvector("sizes"), T.lscalar("n"), lazyt.shared(0)
    size = sizes.sum() if kind == "found by the device" else n
    cube = T.ones((size, size, size))
    output = T.sort(cube)[0, 0] if kind == "temporary" else cube
    f = lazyt.function([sizes, n], output, updates={calls: calls + 1}, on_unused_input="ignore")
    with pytest.raises(MemoryError, match="bytes"):
        f([huge], huge)
    assert calls.get_value() == 0
    assert f([5], 5).min() == 1 and calls.get_value() == 1


def test_until_allocates_for_the_steps_taken(device):
    x = T.dvector("x")
    h, _ = lazyt.scan(lambda h: (h * 2, lazyt.until(h.sum() > 20)), outputs_info=x, n_steps=FOR_EVER)
    history, gradient = lazyt.function([x], [h, T.grad(h[-1].sum(), x)])(np.ones(3))
    assert history[:, 0].tolist() == [2, 4, 8, 16] and gradient.tolist() == [16] * 3


@contextmanager
def signalled_soon(number=signal.SIGINT):
    timer = threading.Timer(0.15, os.kill, [os.getpid(), number])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def nested(h):
    return lazyt.scan(T.cos, outputs_info=h, n_steps=3)[0][-1]


STEPS = {
    "scalar": ((), lambda h: h * 0.5 + 1),
    "threaded lanes": ((4096,), T.cos),
    "products": ((80, 80), lambda h: T.tanh(h @ h.T)),
    "library calls": ((300,), lambda h: T.sort(-h)),
    "nested": ((3,), nested),
    "until": ((3,), lambda h: (T.cos(h), lazyt.until(h.sum() > 9))),
}


@pytest.mark.parametrize("kind", STEPS)
def test_ctrl_c_stops_a_loop(device, kind):
    if device != "cpu" and (kind != "scalar" or device != "interpret"):
        pytest.skip("only native loops poll")
    shape, step = STEPS[kind]
    n, w, calls = T.lscalar("n"), lazyt.shared(np.ones(shape)), lazyt.shared(0)
    last = lazyt.scan(lambda h: step(T.sin(h)), outputs_info=w, n_steps=n)[0][-1]
    f = lazyt.function([n], updates={calls: calls + 1, w: last})
    f(100)
    want = w.get_value()
    w.set_value(np.ones(shape))
    f(100)
    with pytest.raises(KeyboardInterrupt), signalled_soon():
        f(FOR_EVER)
    assert calls.get_value() == 2
    assert_array_equal(w.get_value(), want)
    w.set_value(np.ones(shape))
    f(100)
    assert_array_equal(w.get_value(), want)


def test_the_next_poll_is_due_within_a_second(cpu, monkeypatch):
    """It reads the deadline that the loop has set itself, so a slow machine cannot fail it."""
    words, caller = [], callbacks.caller
    monkeypatch.setattr(callbacks, "caller", lambda answer: words.append(caller(answer)) or words[-1])
    n = T.lscalar("n")
    lazyt.scan(T.cos, outputs_info=np.float64(1), n_steps=n)[0][-1].eval({n: 10**6})
    assert 0 < words[-1][callbacks._NEXT_POLL] < time.clock_gettime_ns(time.CLOCK_MONOTONIC) + 10**9 // 2


@pytest.mark.skipif(min(threads.CORES, torch.get_num_threads()) < 2, reason="needs two threads")
def test_ctrl_c_stops_other_threads_once_the_caller_has_done_its_share(cpu, monkeypatch):
    def with_an_idle_caller(tiles, with_a_vigil=steps.with_a_vigil):
        f = tiles.module.function(f"{tiles.name}.others", [x.dtype for x in tiles.parameters])
        *_, worker, _ = f.parameters
        with f.when(f.less(0, worker)):
            f.call(tiles.name, f.parameters)
        return with_a_vigil(f)

    monkeypatch.setattr(steps, "with_a_vigil", with_an_idle_caller)
    n, x = T.lscalar("n"), T.dvector("x")
    f = lazyt.function([n, x], lazyt.scan(lambda h: T.cos(T.sin(h)), outputs_info=x, n_steps=n)[0][-1])
    f(100, np.ones(4096))
    with pytest.raises(KeyboardInterrupt), signalled_soon():
        f(FOR_EVER, np.ones(4096))


def test_a_signal_handler_can_read_variables_but_not_repeat_the_call(cpu):
    n, w, seen = T.lscalar("n"), lazyt.shared(np.float64(3)), []
    f = lazyt.function([n], updates={w: lazyt.scan(T.cos, outputs_info=w, n_steps=n)[0][-1]})
    f(100)
    w.set_value(3)
    previous = signal.signal(signal.SIGUSR1, lambda *_: (seen.append(w.get_value()), f(1)))
    try:
        with pytest.raises(RuntimeError, match="inside its own call"), signalled_soon(signal.SIGUSR1):
            f(FOR_EVER)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == [3] and w.get_value() == 3


def test_ctrl_c_between_two_updates_waits_for_both(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", "interpret")
    a, b, action = lazyt.shared(np.ones((40, 40))), lazyt.shared(np.ones((40, 40))), Run._action
    f = lazyt.function([], updates={a: b @ b, b: b + b.sum()})

    def interrupt_once_a_has_changed():
        if a.get_value().max() > 1:
            signal.raise_signal(signal.SIGINT)

    def interrupted_action(run, step):
        launch = action(run, step)
        return lambda: (launch(), interrupt_once_a_has_changed())

    monkeypatch.setattr(Run, "_action", interrupted_action)
    with pytest.raises(KeyboardInterrupt):
        f()
    assert_allclose([a.get_value()[0, 0], b.get_value()[0, 0]], [40, 1601])


def test_a_failure_of_any_kind_changes_nothing(device):
    refuse = lazyt.as_op(T.dvector, T.dvector)(lambda v: v if v[0] else 1 // 0)
    x, i, a, b = T.dvector("x"), T.lscalar("i"), lazyt.shared(np.zeros(2)), lazyt.shared(np.zeros(1))
    updates = {a: a + refuse(x) * x[i], b: T.concatenate([b, T.linalg.cholesky(x[1:, None])[0]])}
    f = lazyt.function([x, i], updates=updates)
    for arguments, error in [
        (([0, 1], 0), ZeroDivisionError),
        (([1, 1], 2), IndexError),
        (([1, -1], 0), np.linalg.LinAlgError),
    ]:
        with pytest.raises(error):
            f(*arguments)
    f([1, 4], 0)
    assert a.get_value().tolist() == [1, 4] and b.get_value().tolist() == [0, 2]
