"""What Theano's programs rely on. `test_theano.py` runs this under `lazyt.theano`."""

import collections
import inspect
import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T

import lazyt.theano


def test_equality_is_identity():
    x, y = T.vectors("xy")
    assert [x == x, x == y, x == 0, x == "auto", x == np.ones(2)] == [True, False, False, False, False]
    assert [x != x, x != y, x != 0] == [False, True, True]
    assert -1 not in [x.shape[0], 2]
    assert T.eq(x, 1).eval({x: [1, 2]}).tolist() == [True, False]


def test_lazyts_own_comparisons_stay_elementwise():
    space = {"__name__": "lazyt.example", "x": T.vector()}
    assert eval("x == 1", space).eval({space["x"]: [1, 2]}).tolist() == [True, False]


def test_numpy_takes_variables_as_objects():
    x = T.matrix()
    assert np.prod([x.shape[0], 2, x.shape[1]]).eval({x: np.ones((3, 4))}) == 24
    with pytest.raises(TypeError, match="is symbolic"):
        np.asarray(x, "float32")
    assert T.nnet.relu(np.array([-1.0, 2.0])).tolist() == [0, 2]


def test_classes():
    x = T.TensorType("float32", [False], name="kind")("x")
    assert x.type == T.fvector and isinstance(x.type, T.TensorType) and not isinstance(x, T.TensorType)
    assert isinstance(T.constant(1), T.TensorConstant) and not isinstance(x, theano.Constant)
    assert theano.scalar.upcast("float32", "int32") == "float64"


def test_flags():
    theano.config.warn.subtensor_merge_bug = False
    theano.config.dnn.conv.algo_fwd = "small"
    assert (theano.config.warn.subtensor_merge_bug, theano.config.dnn.conv.algo_fwd) == (False, "small")

    @theano.change_flags({"warn.round": False}, floatX="float32", compute_test_value="raise")
    def inside():
        return T.vector().dtype, theano.config.compute_test_value, theano.config.warn.round

    assert inside() == inside() == ("float32", "raise", False)
    assert (T.vector().dtype, theano.config.compute_test_value, theano.config.device) == ("float64", "off", "cpu")
    assert not hasattr(theano.config.warn, "round")


@pytest.mark.parametrize(
    ("statement", "error", "advice"),
    [
        ("import theano.sparse", ImportError, "dense"),
        ("from theano import sparse", ImportError, "dense"),
        ("import theano.sandbox.cuda.dnn", ImportError, "device=cuda"),
        ("from theano.gpuarray import GpuKernelBase", ImportError, "device=cuda"),
        ("from theano.gof import local_optimizer", ImportError, "theano.clone"),
        ("theano.gof.COp", AttributeError, "perform"),
        ("T.nlinalg.eig", AttributeError, "eigh"),
        ("T.unheard_of", AttributeError, "as_op"),
        ("(T.vector() + 1).owner", AttributeError, "ancestors"),
    ],
)
def test_missing_names_say_what_to_use(statement, error, advice):
    with pytest.raises(error, match=f"lazyt.* has no theano.*{advice}"):
        exec(statement)


def test_guards():
    assert not hasattr(theano, "sparse") and not theano.gpuarray.pygpu_activated
    assert T.vector().owner is None
    lazyt.theano.install()
    assert __import__("theano") is theano


def test_old_aliases():
    assert np.zeros(1, np.float).dtype == "float64" and np.cast["float32"](0.5).dtype == "float32"
    assert isinstance([], collections.Iterable)
    assert inspect.getargspec(lambda a, b=1, **rest: a) == (["a", "b"], None, "rest", (1,))


def test_a_list_of_slices_is_a_key():
    x = T.matrix()
    assert x[[slice(None), slice(-2, None)]].eval({x: [[1, 2, 3]]}).tolist() == [[2, 3]]


def test_a_recurrent_network_with_dropout_learns():
    rng = np.random.RandomState(0)
    data = rng.randn(4, 64, 2)
    labels = (data.sum((0, 2)) > 0).astype("int32")
    parameters = u, w, v = [theano.shared(0.3 * rng.randn(*shape)) for shape in [(2, 8), (8, 8), (8, 2)]]
    x, y, rate = T.tensor3("x"), T.ivector("y"), T.scalar("rate")
    h, _ = theano.scan(lambda row, h: T.tanh(T.dot(row, u) + T.dot(h, w)), x, T.alloc(0.0, x.shape[1], 8))
    kept = theano.sandbox.rng_mrg.MRG_RandomStreams(1).binomial(h[-1].shape, p=0.9, dtype=theano.config.floatX)
    cost = -T.mean(T.log(T.nnet.softmax(T.dot(h[-1] * kept, v)))[T.arange(y.shape[0]), y])
    train = theano.function(
        [x, y, theano.In(rate, value=0.3)],
        cost,
        mode=theano.compile.mode.get_default_mode().excluding("fusion"),
        updates=[(p, p - rate * T.grad(cost, p)) for p in parameters],
    )
    costs = [train(data, labels) for _ in range(150)]
    assert costs[-1] < costs[0] / 4
    assert (pickle.loads(pickle.dumps(w)).get_value() == w.get_value()).all()
