"""Fit a GARCH(1,1) model to daily returns by maximum likelihood, and compare the estimates with those of `arch`.

The data are the S&P 500's closes from 1999 to 2018, from Yahoo! Finance, as `arch` ships them.
"""

import argparse
import sys
from collections.abc import Callable

import arch
import arch.data.sp500
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.optimize
from tqdm import tqdm

import lazyt
import lazyt.tensor as T

NAMES = ["mean", "omega", "alpha", "beta"]


def load_returns() -> pd.Series:
    return 100 * arch.data.sp500.load()["Adj Close"].pct_change().dropna()


def variances(parameters: lazyt.Variable, returns: lazyt.Variable) -> lazyt.Variable:
    mean, omega, alpha, beta = parameters.reshape(4)
    # As in `arch`, a weighted mean of the first squares stands in for the days before the data.
    weights = 0.94 ** np.arange(75)
    before = (returns[:75] - returns.mean()) ** 2 @ weights / weights.sum()
    squares = T.concatenate([before[None], (returns[:-1] - mean) ** 2])
    history, _ = lazyt.scan(lambda square, previous: omega + alpha * square + beta * previous, squares, before)
    return history


def cost(parameters: lazyt.Variable, returns: lazyt.Variable) -> lazyt.Variable:
    """The negative log-likelihood of a day, on average."""
    variance = variances(parameters, returns)
    return T.mean(T.log(2 * np.pi * variance) + (returns - parameters[0]) ** 2 / variance) / 2


def fit(objective: Callable, returns: np.ndarray, callback: Callable | None = None) -> scipy.optimize.OptimizeResult:
    start = [returns.mean(), 0.1 * returns.var(), 0.1, 0.8]
    bounds = [(None, None), (1e-6, None), (0, 1), (0, 1)]
    return scipy.optimize.minimize(
        objective, start, (returns,), "SLSQP", jac=True, bounds=bounds, tol=1e-12, callback=callback
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="garch.png", help="where to save the plot")
    options = parser.parse_args()

    series = load_returns()
    returns = series.to_numpy()
    with tqdm(desc="fitting") as bar:
        found = fit(lazyt.value_and_grad(cost), returns, lambda _: bar.update())
    reference = arch.arch_model(returns).fit(disp="off")

    ours, theirs = [*found.x, -found.fun * len(returns)], [*reference.params, reference.loglikelihood]
    print(f"{'':15}{'lazyt':>13}{'arch':>13}")
    for name, value, expected in zip([*NAMES, "log-likelihood"], ours, theirs):
        print(f"{name:15}{value:13.5f}{expected:13.5f}")

    volatility = np.sqrt(lazyt.jit(variances)(found.x, returns))
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.plot(series.index, returns, color="silver", linewidth=0.5, label="return")
    axes.plot(series.index, found.x[0] + 2 * volatility, "C0", linewidth=1, label="two standard deviations, fitted")
    axes.plot(series.index, found.x[0] - 2 * volatility, "C0", linewidth=1)
    axes.set(title="GARCH(1,1) on the S&P 500", xlabel="year", ylabel="daily return (%)")
    axes.legend()
    figure.savefig(options.plot)

    agrees = np.allclose(ours, theirs, rtol=5e-4, atol=0) and abs(ours[-1] - theirs[-1]) < 1e-3
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
