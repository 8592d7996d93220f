"""Checks gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyt.autodiff.products import Lop
from lazyt.core.errors import GradientError
from lazyt.core.expr import TensorType, Variable
from lazyt.runtime.function import Function, function
from lazyt.tensor.convert import as_array

_STEP_AND_TOLERANCE = {"float32": (3e-3, 1e-2), "float64": (1e-6, 1e-4)}


def verify_grad(
    fun: Callable[..., Variable],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
) -> None:
    """Raise GradientError unless the gradient of `fun` at the float arrays `pt` matches central differences.

    Each of `n_tests` weights the result at random. An element passes if it is within either tolerance.
    """
    points = [np.array(as_array(point), order="C") for point in pt]
    for k, point in enumerate(points):
        if point.dtype.name not in _STEP_AND_TOLERANCE:
            raise TypeError(f"verify_grad needs float32 or float64 points, but point {k} is {point.dtype}")
    inputs = [TensorType(x.dtype, [n == 1 for n in x.shape])(f"input {k}") for k, x in enumerate(points)]
    if not isinstance(output := fun(*inputs), Variable):
        raise TypeError(f"verify_grad needs a function that returns one variable, not {output!r:.80}")
    step, tolerance = max(_STEP_AND_TOLERANCE.get(x.dtype, (0, 0)) for x in [*inputs, output])
    abs_tol, rel_tol = (tolerance if given is None else given for given in (abs_tol, rel_tol))
    weights = TensorType("float64", output.broadcastable)("weights")
    value = function(inputs, output, no_default_updates=True, on_unused_input="ignore")
    products = Lop(output, inputs, weights, disconnected_inputs="ignore")
    gradient = function([*inputs, weights], products, no_default_updates=True, on_unused_input="ignore")
    rng = np.random.default_rng(0) if rng is None else rng
    for _ in range(n_tests):
        chosen = np.asarray(rng.uniform(0.5, 1.5, value(*points).shape))
        for k, (point, claimed) in enumerate(zip(points, gradient(*points, chosen))):
            for index in np.ndindex(point.shape):
                slope = _central_difference(value, points, chosen, point, index, eps or step)
                if not abs(slope - claimed[index]) <= max(abs_tol, rel_tol * (abs(slope) + abs(claimed[index]))):
                    raise GradientError(
                        f"the gradient for input {k} at {index} is {claimed[index]}, but differences give {slope}"
                    )


def _central_difference(
    value: Function, points: list[np.ndarray], weights: np.ndarray, point: np.ndarray, index: Any, step: float
) -> float:
    """The slope of the weighted `value` along one element of `point`, which is among the `points`."""
    centre, sides = point[index], []
    for shift in (step, -step):
        point[index] = centre + shift * max(1.0, abs(float(centre)))
        sides.append((float(point[index]), (value(*points) * weights).sum()))
    point[index] = centre
    (right, above), (left, below) = sides
    return (above - below) / (right - left)
