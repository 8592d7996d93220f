"""Fit a Van der Pol oscillator to the sunspot cycle through an adaptive solver, and compare it with SciPy's fit.

The oscillator's position stands for the Sun's magnetic field, and its square for the number of sunspots. The data are
the yearly numbers from 1954 to 1996, from NOAA's National Geophysical Data Center, as statsmodels ships them.
"""

import argparse
import sys
from types import ModuleType
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.integrate
import scipy.optimize
from statsmodels.datasets import sunspots
from tqdm import tqdm

import lazyt
import lazyt.tensor as T
from lazyt.gradient import disconnected_grad

START = {"position": 0.0, "velocity": 0.5, "frequency": 0.3, "damping": 0.1, "scale": 6.0}
TOLERANCE = 1e-9  # for the error of one step
MOST_STEPS = 10_000  # between two observations


def slope(xp: ModuleType, state: Any, parameters: Any) -> Any:
    """The differential equation, for `xp` either NumPy or lazyt.tensor."""
    position, velocity, frequency, damping = state[0], state[1], parameters[2], parameters[3]
    return xp.stack([velocity, damping * (1 - position**2) * velocity - frequency**2 * position])


def predict(parameters: lazyt.Variable, years: lazyt.Variable) -> lazyt.Variable:
    """Solves the equation by the Bogacki-Shampine method, whose two orders differ by an estimate of the error."""

    def attempt(state: lazyt.Variable, proposal: lazyt.Variable, remaining: lazyt.Variable) -> tuple:
        size = T.minimum(proposal, remaining)
        first = slope(T, state, parameters)
        second = slope(T, state + size / 2 * first, parameters)
        third = slope(T, state + size * 3 / 4 * second, parameters)
        moved = state + size * (2 * first + 3 * second + 4 * third) / 9
        gap = size * (-5 * first + 6 * second + 8 * third - 9 * slope(T, moved, parameters)) / 72
        error = disconnected_grad(abs(gap).max() / TOLERANCE)  # the fit must not steer the choice of steps
        state, remaining = T.where(error <= 1, moved, state), T.where(error <= 1, remaining - size, remaining)
        return [state, size * T.clip(0.9 * error ** (-1 / 3), 0.2, 5), remaining], lazyt.until(remaining <= 0)

    def advance(interval: lazyt.Variable, state: lazyt.Variable) -> lazyt.Variable:
        (states, _, _), _ = lazyt.scan(attempt, outputs_info=[state, interval, interval], n_steps=MOST_STEPS)
        return states[-1]

    states, _ = lazyt.scan(advance, years[1:] - years[:-1], parameters[:2])
    return (parameters[4] * T.concatenate([parameters[:1], states[:, 0]])) ** 2


def cost(parameters: lazyt.Variable, years: lazyt.Variable, counts: lazyt.Variable) -> lazyt.Variable:
    return T.mean((predict(parameters, years) - counts) ** 2) / counts.var()


def predict_with_scipy(parameters: np.ndarray, years: np.ndarray) -> np.ndarray:
    solution = scipy.integrate.solve_ivp(
        lambda _, state: slope(np, state, parameters),
        years[[0, -1]],
        parameters[:2],
        "LSODA",
        years,
        rtol=1e-11,
        atol=1e-11,
    )
    return (parameters[4] * solution.y[0]) ** 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="ode.png", help="where to save the plot")
    options = parser.parse_args()

    years, counts = sunspots.load().data.query("1954 <= YEAR <= 1996").to_numpy().T
    start, objective = list(START.values()), lazyt.value_and_grad(cost)
    with tqdm(desc="fitting") as bar:
        ours = scipy.optimize.minimize(objective, start, (years, counts), jac=True, callback=lambda _: bar.update()).x
    theirs = scipy.optimize.least_squares(lambda guess: predict_with_scipy(guess, years) - counts, start).x

    print(f"{'':10}{'lazyt':>11}{'SciPy':>11}")
    for name, value, expected in zip(START, ours, theirs):
        print(f"{name:10}{value:11.5f}{expected:11.5f}")
    times = np.linspace(years[0], years[-1], 400)
    curve, reference = lazyt.jit(predict)(ours, times), predict_with_scipy(ours, times)
    gap = np.abs(curve - reference).max() / reference.max()
    print(f"With the same parameters, the solutions differ by {gap:.1e} of their peak.")

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.plot(years, counts, "k.", label="observed")
    axes.plot(times, curve, linewidth=3, label="lazyt")
    axes.plot(times, predict_with_scipy(theirs, times), "--", label="SciPy")
    axes.set(title="A Van der Pol oscillator fitted to the solar cycle", xlabel="year", ylabel="sunspot number")
    axes.legend(ncols=3)
    figure.savefig(options.plot)

    agrees = gap < 1e-5 and np.allclose(ours, theirs, rtol=1e-3, atol=0)
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
