"""`RandomStreams`: Theano's arguments, and a state for each draw."""

from collections.abc import Callable
from typing import Any

import numpy as np

import lazyt
from lazyt.core import dtypes
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.core.scalar_ops import promoted
from lazyt.random import counts, distributions, philox
from lazyt.tensor import elementwise as ew
from lazyt.tensor.convert import agreed_size, as_shape, as_size, as_tensor_variable, is_python_number
from lazyt.tensor.searching import permute_row_elements
from lazyt.tensor.shaping import product

TRUNCATED_STD = 0.87962566103423978  # of a standard normal that is cut at -2 and 2


class RandomStreams:
    """A source of draws. Each is a variable with new values at each call, and with its state in `.rng`.

    `size` is a shape, by default that of the parameters, and `ndim` is its length if it is a symbolic vector.
    """

    def __init__(self, seed: Any = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[Any, Variable]] = []
        self.seed()

    def seed(self, seed: Any = None) -> None:
        """Start again, as if this object and its draws had been made with `seed`, by default the first one."""
        self._seeds = np.random.PCG64(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._next_seed())

    def updates(self) -> list[tuple[Any, Variable]]:
        """Each draw's state and its next value. Functions apply these by default."""
        return list(self.state_updates)

    def __getitem__(self, rng: Any) -> np.ndarray:
        return rng.get_value()

    def __setitem__(self, rng: Any, value: Any) -> None:
        rng.set_value(value)

    def _next_seed(self) -> np.ndarray:
        return np.array(self._seeds.random_raw(), "uint64")

    def _draw(self, sample: Callable[[Variable], Variable], dtype: Any) -> Variable:
        state = lazyt.shared(self._next_seed(), "rng")
        update = (state, philox.advanced(state))
        state.__dict__.update(default_update=update[1], is_random_state=True)
        draw = prim.identity(ew.cast(sample(state), dtype))
        draw.__dict__.update(rng=state, update=update)
        self.state_updates.append(update)
        return draw

    def _scaled(
        self, standard: Callable[..., Variable], size: Any, origin: Any, scale: Any, ndim: int | None, dtype: Any
    ) -> Variable:
        origin, scale = as_tensor_variable(origin), as_tensor_variable(scale)
        shape = _shape(size, ndim, origin, scale)
        dtype = dtypes.canonical(promoted([ew.cast(0, None), origin, scale])[0] if dtype is None else dtype)
        if dtype not in dtypes.FLOATS:
            raise TypeError(f"a continuous distribution needs a float dtype, not {dtype}")
        working = dtypes.computed_in(dtype)
        origin, scale = ew.cast(origin, working), ew.cast(scale, working)
        return self._draw(lambda state: origin + scale * standard(state, shape, working), dtype)

    def uniform(
        self, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        """Floats between `low` and `high`."""
        check_order(size, high)
        return self._scaled(philox.unit, size, low, ew.subtract(high, low), ndim, dtype)

    def normal(
        self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        """Normal floats with mean `avg` and standard deviation `std`."""
        check_order(size, std)
        if is_python_number(std) and std < 0:
            raise ValueError(f"std must not be negative, but is {std}")
        return self._scaled(distributions.normal, size, avg, std, ndim, dtype)

    def truncated_normal(
        self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        """Normal floats cut at two standard deviations, then widened so that their own is `std`."""
        check_order(size, std)
        return self._scaled(distributions.truncated_normal, size, avg, ew.divide(std, TRUNCATED_STD), ndim, dtype)

    def binomial(
        self, size: Any = None, n: Any = 1, p: Any = 0.5, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """The number of successes in `n` trials of probability `p`."""
        check_order(size, p)
        if is_python_number(p) and not 0 <= p <= 1:
            raise ValueError(f"binomial needs p between 0 and 1, but it is {p}")
        n, p = as_tensor_variable(n), as_tensor_variable(p)
        return self._draw(lambda state: counts.binomial(state, _shape(size, ndim, n, p), n, p), dtype)

    def poisson(self, size: Any = None, lam: Any = 1.0, ndim: int | None = None, dtype: Any = "int64") -> Variable:
        """Poisson counts with mean `lam`."""
        check_order(size, lam)
        mean = as_tensor_variable(lam)
        return self._draw(lambda state: counts.poisson(state, _shape(size, ndim, mean), mean), dtype)

    def multinomial(
        self, size: Any = None, n: Any = 1, pvals: Any = (0.5, 0.5), ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """How many of `n` trials fall in each class. The classes are the last axis of `pvals` and of the result."""
        n, p = as_tensor_variable(n), _probabilities(pvals)
        return self._draw(lambda state: counts.multinomial(state, _shape(size, ndim, n, p.sum(-1)), n, p), dtype)

    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """Integers from `low` to `high`, both included."""
        check_order(size, high)
        low, high = ew.cast(low, "int64"), ew.cast(high, "int64")
        count = prim.checked(high - low + 1, high < low, ValueError, "random_integers needs low <= high")
        return self._draw(lambda state: low + distributions.below(state, _shape(size, ndim, count), count), dtype)

    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Variable:
        """Rows of `a`, or integers below a scalar `a`, with probabilities `p`. Each row of `p` gives `size` samples."""
        a, shape = as_tensor_variable(a), _shape(size, ndim)
        count = prim.size(a, 0) if a.ndim else as_size(a, "the population of choice")

        def sample(state: Variable) -> Variable:
            if p is not None:
                picked = distributions.choice(state, shape, _probabilities(p, count), replace)
            elif replace:
                failure = prim.Failure(ValueError, ("choice needs a population that is not empty",))
                picked = distributions.below(state, shape, prim.require(count, prim.fixed_size(1), count, failure, ()))
            else:
                order = distributions.permutation(state, [count])
                picked = prim.reshape(distributions.first_of(order, product(shape)), shape)
            return a[picked] if a.ndim else picked

        return self._draw(sample, (a.dtype if a.ndim else "int64") if dtype is None else dtype)

    def permutation(self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64") -> Variable:
        """Orderings of 0 to n - 1, along a last axis that follows `size`."""
        shape = [*_shape(size, ndim), as_size(n, "the length of a permutation")]
        return self._draw(lambda state: distributions.permutation(state, shape), dtype)

    def shuffle_row_elements(self, input: Any) -> Variable:
        """`input`, with each row of its last axis in an order of its own."""
        x = as_tensor_variable(input)
        return self._draw(
            lambda state: permute_row_elements(x, distributions.permutation(state, prim.sizes(x))), x.dtype
        )


def _probabilities(given: Any, count: Variable | None = None) -> Variable:
    p = as_tensor_variable(given)
    if not p.ndim:
        raise TypeError(f"the probabilities {describe(p)} must have an axis of classes, but are a scalar")
    if count is None:
        return p
    *rows, own = prim.sizes(p)
    own = agreed_size(own, count, ValueError, "choice got ", " probabilities for a population of ", "")
    return prim.broadcast(p, [*rows, own])


def _numpy_order(size: Any) -> TypeError:
    return TypeError(
        f"the first argument of a draw is its size, a tuple, but got {size}. Unlike NumPy's, the parameters "
        "come after it: write normal((3,), avg=0, std=1) or uniform((3,), low=1, high=5)"
    )


def check_order(size: Any, last: Any) -> None:
    """A number for the size and a tuple of integers for the `last` parameter are in each other's places."""
    if is_python_number(size) and isinstance(last, tuple) and not any(isinstance(x, float) for x in last):
        raise _numpy_order(size)


def _shape(size: Any, ndim: int | None, *parameters: Variable) -> list[Variable]:
    """The sizes of a draw, to which its parameters broadcast."""
    if size is None:
        return prim.sizes(ew.add(0, *parameters))
    if is_python_number(size) and (isinstance(size, float) or size <= 0):
        raise _numpy_order(size)
    shape = as_shape(size, ndim)
    for x in parameters:
        if x.ndim > len(shape):
            raise ValueError(f"the size of a draw has {len(shape)} entries, but {describe(x)} has {x.ndim} dimensions")
        for axis in range(-x.ndim, 0):
            if prim.known_value(shape[axis]) == 1 and not x.broadcastable[axis]:  # one draw must not serve several
                parts = (f"{describe(x)} has size ", " along an axis where the draw has size ", "")
                shape[axis] = agreed_size(prim.size(x, x.ndim + axis), shape[axis], ValueError, *parts)
    return shape
