"""A call like the last takes a short way. Everything that differs from it must still be noticed."""

import gc
import pickle
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lazyt
import lazyt.tensor as T
from lazyt.triton_gen.run import Recordings

DATA = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize(
    "other",
    [
        DATA.reshape(3, 2),
        np.asfortranarray(DATA),
        DATA[::-1],
        DATA.astype(">f4"),
        DATA.astype("int32"),
        pickle.loads(pickle.dumps(DATA)),
        np.frombuffer(b"\0" + DATA.tobytes(), "float32", offset=1).reshape(2, 3),
        DATA.tolist(),
        torch.tensor(DATA),
    ],
)
def test_another_kind_of_argument(cpu, other):
    x = T.fmatrix("x")
    f = lazyt.function([x], x.sum(0))
    for value in (DATA, DATA, other, other, DATA):
        result = f(value)
        assert_allclose(result, np.sum(np.asarray(value), 0))
        assert torch.is_tensor(result) == torch.is_tensor(value)


@pytest.mark.parametrize("args", [(), (DATA, DATA), (DATA[0],), (DATA.astype(float),), (np.ma.array(DATA),), (None,)])
def test_wrong_arguments_after_right_ones(cpu, args):
    x, w = T.fmatrix("x"), lazyt.shared(DATA)
    f = lazyt.function([x], x + w)
    f(DATA)
    with pytest.raises(TypeError):
        f(*args)


def test_a_scalar_that_sets_a_size(device):
    n = T.lscalar("n")
    f = lazyt.function([n], T.arange(n))
    assert [len(f(np.array(count))) for count in (7, 7, 9, 2**8 + 9)] == [7, 7, 9, 2**8 + 9]


def test_shared_memory_that_comes_to_overlap(device):
    x, a, b = T.dvector("x"), lazyt.shared(np.arange(99.0)), lazyt.shared(np.zeros(99))
    f = lazyt.function([x], updates={a: x[::-1] + b[::-1]})
    f(np.arange(99.0))
    f(a.get_value(borrow=True))
    assert_allclose(a.get_value(), np.arange(99))
    b.set_value(a.get_value(borrow=True), borrow=True)
    f(np.zeros(99))
    assert_allclose(a.get_value(), np.arange(99)[::-1])


def test_a_large_result_keeps_its_memory_while_any_view_does(cpu):
    x = T.dscalar("x")
    f = lazyt.function([x], T.ones((300, 300)) * x)
    kept = [f(0.0)[1:][::2].T, torch.from_numpy(f(1.0)), memoryview(f(2.0)), f(3.0).view(np.ndarray).ravel()]
    gc.collect()
    assert len({f(9.0).ctypes.data for _ in range(20)}) == 1
    assert all((np.asarray(result) == k).all() for k, result in enumerate(kept))


def test_calls_leak_no_references(cpu):
    i, w = T.lvector("i"), lazyt.shared(np.arange(3.0))
    f = lazyt.function([i], [w[i], T.arange(i.sum())])
    good, bad = np.array([1]), np.array([5])

    def blocks_after(calls):
        for _ in range(calls):
            f(good)
            with pytest.raises(IndexError):
                f(bad)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(good)

    before, after = blocks_after(100), blocks_after(2000)
    assert after[0] - before[0] < 200 and after[1] == before[1]


def test_launches_are_replayed_as_one_recording(device, monkeypatch):
    if device == "cpu":
        pytest.skip("a whole call is native")
    start = np.random.default_rng(0).normal(size=(40, 40)) / 9
    w, performed, perform = lazyt.shared(start), [], Recordings.perform
    f = lazyt.function([], updates={w: T.tanh(w @ w) + w.sum(0) / 99})
    monkeypatch.setattr(
        Recordings, "perform", lambda s, key, how: perform(s, key, lambda: performed.append(1) or how())
    )
    for _ in range(5):
        f()
        start = np.tanh(start @ start) + start.sum(0) / 99
    assert_allclose(w.get_value(), start)
    assert len(performed) == 2
