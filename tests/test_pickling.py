"""Pickles and deep copies of variables, graphs and functions; deep graphs; and functions that are dropped."""

import copy
import gc
import io
import linecache
import pickle
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt.core.expr import walk
from lazyt.random.streams import RandomStreams
from lazyt.triton_gen import compiler, interpreter


def repickled(value):
    return pickle.loads(pickle.dumps(value))


copiers = pytest.mark.parametrize("copied", [repickled, copy.deepcopy])


def chain(x, depth):
    for _ in range(depth // 2):
        x = T.sin(x) + x
    return x


@copiers
def test_a_deep_graph(cpu, copied):
    x = T.dscalar("x")
    y = chain(x, 2000)
    last, first = copied([y, x])
    assert lazyt.pp(last) == lazyt.pp(y) and lazyt.debugprint(last, "str") == lazyt.debugprint(y, "str")
    assert first in set(walk([T.grad(last, first)]))


def test_a_deep_graph_compiles(cpu):
    x = T.dscalar("x")
    y = chain(x, 1200)
    assert_allclose(lazyt.function([x], [y, T.grad(y, x)])(1.0), [np.pi, 0], atol=1e-9)


def test_each_node_of_a_graph_is_written_once():
    nodes = walk([chain(T.dscalar("x"), 2000)])
    assert len(pickle.dumps(nodes)) < 2 * len(pickle.dumps(nodes[-1]))


def test_picklers_that_take_turns(cpu):
    x = T.dscalar("x")
    y, files = chain(x, 2000), [io.BytesIO(), io.BytesIO()]
    picklers = list(map(pickle.Pickler, files))
    for value in (x, y, y + 1):
        for pickler in picklers:
            pickler.dump(value)
    for file in files:
        reader = pickle.Unpickler(io.BytesIO(file.getvalue()))
        first, middle, last = reader.load(), reader.load(), reader.load()
        assert last.operands[0] is middle and walk([last])[0] is first


class Scaled(lazyt.SharedVariable):
    pass


@lazyt.as_op(T.dvector, T.dvector)
def doubled(x):
    return 2 * x


class Model:
    def __init__(self):
        self.x, self.streams = T.dmatrix("x"), RandomStreams(3)
        self.w = Scaled(np.eye(2), T.dmatrix, "w", False, False)
        self.w.rate, self.w.tag.note = 0.1, self.x.sum()
        self.h = lazyt.scan(lambda row, h: T.tanh(row + h @ self.w), self.x, T.zeros_like(self.x[0]))[0]
        self.row, self.sizes = self.x[0], self.x.shape
        self.cost = (lazyt.gradient.grad_clip(self.h, -1, 1) * self.streams.normal(self.sizes)).sum()
        step = T.grad(self.cost, self.w) * self.w.rate
        self.train = lazyt.function([self.x], {"cost": self.cost}, updates={self.w: self.w - step}, name="train")


@copiers
def test_a_model(cpu, copied):
    model, data = Model(), np.ones((3, 2))
    model.train(data)
    twin = copied(model)
    assert type(twin.w) is Scaled and twin.w.rate == 0.1 and twin.x in set(walk([twin.w.tag.note]))
    assert repr(twin.train) == repr(model.train)
    assert twin.train(data) == model.train(data)
    assert_array_equal(twin.w.get_value(), model.w.get_value())
    twin.w.set_value(np.zeros((2, 2)))
    assert model.w.get_value().any()
    written = T.set_subtensor(twin.row, twin.sizes[0])
    assert written.eval({twin.x: data})[0].tolist() == [3, 3]
    assert_allclose(T.grad(twin.h.sum(), twin.x).eval({twin.x: data}), 1 - np.tanh(data) ** 2)


@copiers
def test_options_aliases_and_operations(cpu, copied):
    x, k, w = T.dvector("x"), T.dscalar("k"), lazyt.shared(np.ones(2), "w")
    inputs = [x, lazyt.In(k, value=1.0, update=k + 1)]
    f = lazyt.function(inputs, doubled(x) * k + lazyt.clone(w, share_inputs=False) + T.ones(2), check_nan=True)
    f([1, 2])
    g, (v, same) = copied([f, [w, w]])
    v.set_value([0, 10])
    assert v is same and g(x=[1, 2]).tolist() == [5, 19] and (f["k"], g["k"]) == (2, 3)
    with pytest.raises(lazyt.NanGuardError):
        g([np.nan, 0])
    assert copy.copy(f)([0, 0]).tolist() == [2, 2] and f["k"] == 3


def test_a_function_carries_no_code(cpu):
    x = T.dvector("x")
    f = lazyt.function([x], T.tanh(x).sum())
    before = pickle.dumps(f)
    f([1.0])
    assert len(pickle.dumps(f)) == len(before)


def test_a_fresh_process(cpu):
    """It has not met bfloat16, and its own nodes have lower serials than those that it loads."""
    chain(T.scalar(), 2000)
    x, w = T.vector("x", "bfloat16"), lazyt.shared(T.cast([1, 2], "bfloat16").eval())
    script = """
import pickle, sys, numpy as np
x = pickle.load(sys.stdin.buffer)
assert np.dtype(x.dtype).itemsize == 2
x, y = pickle.load(sys.stdin.buffer)
import lazyt
assert lazyt.grad((y * 3).sum(), x).eval({x: [1, 1]}).tolist() == [3, 6]
"""
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(x) + pickle.dumps([x, x * w]), check=True)


def test_a_dropped_function_is_freed(device):
    w, x = lazyt.shared(np.ones(3)), T.dvector("x")

    def made_and_dropped(scale):
        f = lazyt.function([x], x * scale, updates={w: w + x})
        f(np.ones(3))
        return [weakref.ref(f), *(weakref.ref(plan.executable) for plans in f._plans.plans.values() for plan in plans)]

    references = [reference for scale in range(3) for reference in made_and_dropped(scale)]
    gc.collect()
    assert not any(reference() for reference in references)


def test_triton_keeps_nothing_of_a_kernel_that_has_left_the_bounded_caches(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", "interpret")
    monkeypatch.setattr(interpreter, "launcher", interpreter.launcher.__wrapped__)
    monkeypatch.setattr(compiler, "compile_kernel", compiler.compile_kernel.__wrapped__)
    x = T.dvector("x")

    def kernels_after(operations):
        for operation in operations:
            f = lazyt.function([x], operation(x))
            f(np.ones(3))
            assert f.explain(target="sm_90").kernels[0].registers
        f = None
        gc.collect()
        files = [thing.__code__.co_filename for thing in gc.get_objects() if type(thing) is types.FunctionType]
        return [name for name in [*files, *linecache.cache] if name.startswith("<lazyt kernel")]

    assert kernels_after([]) == kernels_after([T.arctan, T.arcsinh])
    assert compiler.FILENAME not in linecache.cache


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compiling_leaks_no_native_memory():
    script = """
import mmap
from lazyt.cpu_gen import jit

def resident_after(numbers):
    for k in numbers:
        jit.Code(jit.Object(jit.compiled(f"define i64 @run() {{ ret i64 {k} }}", False), ()), "run", {})
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

before = resident_after(range(300))
assert resident_after(range(300, 700)) - before < 400 * 4000
"""
    subprocess.run([sys.executable, "-c", script], check=True)
