import math
import pickle

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt import function, scan
from lazyt.random import philox
from lazyt.sandbox.rng_mrg import MRG_RandomStreams
from lazyt.tensor.shared_randomstreams import RandomStreams

N = 100_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)


def assert_distributed(sample, cdf):
    """Kolmogorov and Smirnov's test, at a level of 1 in 10,000."""
    levels = cdf(np.sort(sample.astype(float), None))
    assert np.abs(levels - (np.arange(sample.size) + 0.5) / sample.size).max() < 2.23 / math.sqrt(sample.size)


def assert_frequencies(sample, probabilities):
    """Pearson's test at about the same level, with the rare values pooled."""
    seen, expected = np.bincount(sample.ravel(), minlength=len(probabilities)), np.array(probabilities) * sample.size
    assert len(seen) == len(expected) and not seen[expected == 0].any()
    common = expected > 10
    statistic = ((seen - expected)[common] ** 2 / expected[common]).sum()
    assert statistic < common.sum() + 4 * math.sqrt(2 * common.sum()) + 5
    assert seen[~common].sum() <= 2 * expected[~common].sum() + 10


def binomial_masses(n, p):
    log_ways = [math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) for k in range(n + 1)]
    return np.exp(log_ways + np.arange(n + 1) * math.log(p) + np.arange(n, -1, -1) * math.log(1 - p))


def all_differ(x):
    return len(np.unique(x)) == x.size


def test_philox_gives_the_known_answers_of_random123(device):
    given = [T.vector(dtype="uint64") for _ in range(3)]
    rows = np.array([[0, 0, 0], [2**32 - 1] * 3, [0x243F6A88, 0x85A308D3, 0x13198A2E]], "uint64")
    blocks = np.transpose(function(given, list(philox.philox(*given)))(*rows.T))
    assert blocks.tolist() == [[0xFF1DAE59, 0x6CD10DF2], [0x2C3F628B, 0xAB4FD7AD], [0xDD7CE038, 0xF62A4C12]]


def test_every_back_end_gives_the_same_draws(device, monkeypatch):
    def draws():
        streams, n = RandomStreams(1), T.lscalar()
        steps, _ = scan(lambda h: h + streams.binomial(h.shape), outputs_info=T.zeros((n,), "int64"), n_steps=3)
        f = function([n], [streams.uniform((n, 3)), streams.random_integers((n,), -5, 5), steps, streams.normal((n,))])
        return f(20) + f(20)

    got = draws()
    monkeypatch.setattr(lazyt.config, "device", "cpu")
    for k, (a, b) in enumerate(zip(got, draws())):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-6 if k % 4 == 3 else 0)  # log and cos round differently


def test_counts_and_choices_are_the_same_on_every_back_end(device, monkeypatch):
    def draws():
        streams = RandomStreams(2)
        made = [streams.poisson(lam=np.array([0, 2, 50.0])), streams.multinomial((5,), 1, [0.2, 0.3, 0.5])]
        made += [streams.binomial((4,), 90, 0.4), streams.choice((3,), 9, replace=False)]
        return [x.tolist() for x in function([], made)()]

    got = draws()
    monkeypatch.setattr(lazyt.config, "device", "cpu")
    assert got == draws()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(cpu, dtype):
    s = MRG_RandomStreams(3)
    made = [
        s.uniform((N,), -1, 3, dtype=dtype),
        s.normal((N,), 2, 3, dtype=dtype),
        s.truncated_normal((N,), dtype=dtype),
    ]
    uniform, normal, widened, cut = function([], [*made, s.normal((N,), dtype=dtype, truncate=True)])()
    assert uniform.dtype == normal.dtype == cut.dtype == dtype
    assert_distributed(uniform, lambda x: (x + 1) / 4)
    assert_distributed(normal, lambda x: normal_cdf((x - 2) / 3))
    assert_distributed(cut, lambda x: (normal_cdf(x) - normal_cdf(-2)) / (1 - 2 * normal_cdf(-2)))
    assert abs(cut).max() <= 2 and abs(widened.std() - 1) < 0.01


def test_neighbours_steps_calls_and_draws_are_uncorrelated(cpu):
    streams = RandomStreams(4)
    steps, _ = scan(lambda: streams.uniform((N,)), n_steps=2)
    f = function([], [steps, streams.uniform((1, N))])
    rows = np.concatenate(f() + f())
    rows = np.concatenate([rows, np.roll(rows, 1, 1)])
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / math.sqrt(N)


def test_binomial_and_poisson(cpu):
    streams, n, p = RandomStreams(5), T.lscalar(), T.dscalar()
    f = function([n, p], streams.binomial((N,), n, p))
    for case in [(1, 0.3), (7, 0.5), (19, 0.5), (20, 0.5), (100, 0.97), (1000, 0.2), (50_000, 1e-4)]:
        assert_frequencies(f(*case), binomial_masses(*case))
    assert not f(9, 0).any() and not f(0, 0.5).any() and (f(99, 1) == 99).all()
    with pytest.raises(ValueError, match="p between 0 and 1"):
        f(3, 1.5)
    g = function([p], streams.poisson((N,), p))
    for mean in (0.1, 9.9, 10, 400):
        assert_frequencies(g(mean), [math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(600)])


def test_bernoulli_takes_its_shape_from_p(cpu):
    p = T.matrix()
    got = function([p], MRG_RandomStreams().binomial(p=p, dtype="float32", nstreams=6))(np.float32([[0, 0.3, 1]] * N))
    assert got.dtype == "float32" and not got[:, 0].any() and got[:, 2].all()
    assert_frequencies(got[:, 1].astype(int), [0.7, 0.3])


def test_multinomial(cpu):
    streams, p, chances = RandomStreams(6), T.matrix(), [0.2, 0, 0.5, 0.3, 0]
    f = function([p], [streams.multinomial(pvals=p), streams.multinomial(n=40, pvals=p)])
    one, many = f(np.float32([chances] * 20_000))
    assert (one.sum(1) == 1).all() and (many.sum(1) == 40).all() and not many[:, [1, 4]].any()
    assert_frequencies(one.argmax(1), chances)
    for k in (0, 2, 3):
        assert_frequencies(many[:, k], binomial_masses(40, chances[k]))
    with pytest.raises(ValueError, match="not negative"):
        f(np.float32([[0.5, -0.5]]))


def test_integers_choices_and_orderings(cpu):
    s, chances = RandomStreams(7), np.array([0.1, 0, 0.6, 0.3])
    integers, weighted, plain, distinct, orders, shuffled, pairs = function(
        [],
        [
            s.random_integers((N,), -2, 2),
            s.choice((100, 1000), 4, p=chances),
            s.choice((N,), np.array([0.5, 1.5])),
            s.choice((2, 5), 10, replace=False),
            s.permutation((N,), 3),
            s.shuffle_row_elements(np.tile(np.arange(4), (N, 1))),
            MRG_RandomStreams().choice(2, replace=False, p=np.tile(chances, (N, 1))),
        ],
    )()
    assert_frequencies(integers + 2, [0.2] * 5)
    assert_frequencies(weighted, chances)
    assert_frequencies((plain - 0.5).astype(int), [0.5, 0.5])
    assert weighted.shape == (100, 1000) and distinct.shape == (2, 5) and sorted(distinct.flat) == list(range(10))
    assert_frequencies(orders[:, 0] * 3 + orders[:, 1], (1 - np.eye(3)).ravel() / 6)
    assert (np.sort(shuffled) == np.arange(4)).all()
    assert_frequencies(shuffled[:, 0], [0.25] * 4)
    joint = np.outer(chances / (1 - chances), chances) * (1 - np.eye(4))
    assert_frequencies(pairs[:, 0] * 4 + pairs[:, 1], joint.ravel())


def test_seeding_and_states(cpu):
    streams = RandomStreams(8)
    x = streams.uniform((4,))
    f, frozen = function([], [x, x]), function([], x, no_default_updates=True)
    first, again = f()
    saved, second = x.rng.get_value(), f()[0]
    assert (first == again).all() and all_differ(np.stack([first, second])) and (frozen() == frozen()).all()
    x.rng.set_value(saved)
    assert (pickle.loads(pickle.dumps(x)).eval() == second).all() and (f()[0] == second).all()
    streams.seed()
    explicit = function([], x, updates=streams.updates(), no_default_updates=True)
    assert (explicit() == first).all() and (explicit() == second).all()
    streams.seed(9)
    assert (f()[0] == RandomStreams(9).uniform((4,)).eval()).all() and streams.state_updates[0][0] is x.rng


@pytest.mark.parametrize("passes_updates", [False, True])
def test_draws_are_fresh_in_nested_loops_that_stop_early(cpu, passes_updates):
    streams = RandomStreams(10)
    outside = streams.uniform((), dtype="float64")

    def outer(count):
        rows, updates = scan(lambda: streams.uniform((3,), dtype="float64"), n_steps=4, strict=True)
        return [count + 1, rows, outside], updates if passes_updates else {}, lazyt.until(count >= 4)

    (_, rows, same), updates = scan(outer, outputs_info=[0, None, None], n_steps=9)
    f = function([], [rows, same], updates=updates if passes_updates else None)
    (first, same), (second, _) = f(), f()
    assert first.shape == (5, 4, 3) and all_differ(np.stack([first, second])) and len(set(same)) == 1


@pytest.mark.parametrize("checkpoint", [None, 3])
def test_the_gradient_sees_the_draws_of_the_forward_pass(cpu, checkpoint):
    streams, x = RandomStreams(11), T.dvector()
    h, _ = scan(lambda h: h * streams.uniform(h.shape, 1, 2), outputs_info=x, n_steps=7, checkpoint=checkpoint)
    history, gradient = function([x], [h, T.grad(h[-1].sum(), x)])(np.ones(5))
    assert all_differ((history[1:] / history[:-1]).round(10))
    np.testing.assert_allclose(gradient, history[-1], rtol=1e-12)


def test_parameters_have_gradients_and_vmap_shares_a_draw(cpu):
    streams, std, rows = RandomStreams(12), T.dvector(), T.dmatrix()
    x = streams.normal(avg=1, std=std)
    mapped = lazyt.vmap(lambda row: row + streams.uniform(row.shape))(rows)
    value, gradient, mapped = function([std, rows], [x, T.grad(x.sum(), std), mapped])([2, 3], np.zeros((2, 3)))
    np.testing.assert_allclose(gradient, (value - 1) / [2, 3])
    assert (mapped[0] == mapped[1]).all() and all_differ(mapped[0])


def test_dropout_stores_no_random_bits(cpu):
    x, data = T.matrix(), np.ones((512, 1024), "float32")
    plan = function([x], x * RandomStreams(13).binomial(x.shape, p=0.5, dtype="float32")).explain(data)
    assert plan.launches <= 2 and plan.bytes_moved < 2.01 * data.nbytes


def test_a_loop_with_draws_is_resident_and_split_over_lanes(cpu):
    streams, x = RandomStreams(14), T.vector()
    h, _ = scan(lambda h: h + streams.normal(h.shape), outputs_info=x, n_steps=100)
    f, data = function([x], h[-1]), np.zeros(N, "float32")
    assert f.explain(data, target="sm_90").launches <= 4
    assert_distributed(f(data), lambda x: normal_cdf(x / 10))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda s: s.uniform((2,), low=np.zeros((2, 2))), "has 1 entries"),
        (lambda s: s.uniform((1,), low=np.zeros(3)), "where the draw has size 1"),
        (lambda s: s.choice((4,), 3, replace=False), "4 samples from 3"),
        (lambda s: s.choice((2,), 3, False, [1.0, 0, 0]), "as many positive"),
        (lambda s: s.choice((2,), 3, p=[0.5, 0.5]), "2 probabilities for a population of 3"),
        (lambda s: s.random_integers((2,), 3, 1), "low <= high"),
    ],
)
def test_bad_parameters(cpu, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(RandomStreams(0)).eval()


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
@pytest.mark.parametrize("name", ["uniform", "normal", "truncated_normal", "binomial", "random_integers", "poisson"])
def test_numpys_order_of_arguments_is_refused(streams, name):
    with pytest.raises(TypeError, match="first argument of a draw is its size"):
        getattr(streams(0), name)(*[1, 5, (3,)][name == "poisson" :])
