"""Theano's other random streams: the same generator as `RandomStreams`, with other arguments and defaults."""

import functools
from collections.abc import Callable
from typing import Any

from lazyt.core.expr import Variable
from lazyt.random import distributions
from lazyt.random.streams import RandomStreams, check_order
from lazyt.tensor.convert import as_tensor_variable


def _with_nstreams(method: Callable[..., Variable]) -> Callable[..., Variable]:
    """`nstreams` comes after the method's own arguments."""

    @functools.wraps(method)
    def draw(*arguments: Any, nstreams: int | None = None, **options: Any) -> Variable:
        return method(*arguments[: method.__code__.co_argcount], **options)

    return draw


class MRG_RandomStreams(RandomStreams):
    """`RandomStreams` with a fixed default seed. `use_cuda` and `nstreams` are accepted and have no effect."""

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    uniform = _with_nstreams(RandomStreams.uniform)
    binomial = _with_nstreams(RandomStreams.binomial)
    multinomial = _with_nstreams(RandomStreams.multinomial)
    truncated_normal = _with_nstreams(RandomStreams.truncated_normal)

    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        truncate: bool = False,
    ) -> Variable:
        """Normal floats; with `truncate`, only those within two `std` of `avg`."""
        check_order(size, std)
        standard = distributions.truncated_normal if truncate else distributions.normal
        return self._scaled(standard, size, avg, std, ndim, dtype)

    def choice(
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
    ) -> Variable:
        """`size` samples for each row of `p`: positions in the row, or the entries of `a` there."""
        if a is None and p is None:
            raise TypeError("choice needs a population a, or probabilities p")
        return super().choice(size, as_tensor_variable(p).shape[-1] if a is None else a, replace, p, ndim, dtype)

    def multinomial_wo_replacement(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
    ) -> Variable:
        """`n` distinct positions for each row of `pvals`."""
        if size is not None:
            raise ValueError("multinomial_wo_replacement takes no size: pvals gives the number of rows")
        return self.choice(n, None, False, pvals, ndim, dtype)
