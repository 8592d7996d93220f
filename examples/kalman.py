"""Fit a local level model by differentiating through its Kalman filter, and compare it with statsmodels' fit.

The level is a random walk, seen through noise. The data are the Nile's yearly flow at Aswan from 1871 to 1970, from
Cobb (1978), "The Problem of the Nile", as statsmodels ships them.
"""

import argparse
import sys
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents
from tqdm import tqdm

import lazyt
import lazyt.tensor as T

# With its default tolerances, statsmodels stops short of the top of this flat likelihood.
STATSMODELS_OPTIONS = {"disp": False, "pgtol": 1e-9, "factr": 1e3}


def kalman_filter(log_variances: lazyt.Variable, flows: lazyt.Variable) -> list[lazyt.Variable]:
    """For each year after the first: the level's mean and variance, and the misfit of the flow."""
    noise, drift = T.exp(log_variances).reshape(2)

    def step(flow: lazyt.Variable, level: lazyt.Variable, variance: lazyt.Variable) -> list[lazyt.Variable]:
        error, spread = flow - level, variance + drift + noise
        gain = (variance + drift) / spread
        return [level + gain * error, gain * noise, T.log(spread) + error**2 / spread]

    # Nothing is known beforehand, so the first flow gives the level, to within the noise.
    histories, _ = lazyt.scan(step, flows[1:], [flows[0], noise, None])
    return histories


def cost(log_variances: lazyt.Variable, flows: lazyt.Variable) -> lazyt.Variable:
    """The negative of the exact diffuse log-likelihood."""
    _, _, misfits = kalman_filter(log_variances, flows)
    return (misfits.sum() + flows.size * np.log(2 * np.pi)) / 2


def fit(objective: Callable, flows: np.ndarray, callback: Callable | None = None) -> scipy.optimize.OptimizeResult:
    start = np.log([flows.var() / 2] * 2)
    return scipy.optimize.minimize(objective, start, (flows,), "L-BFGS-B", jac=True, tol=1e-12, callback=callback)


def statsmodels_model(flows: np.ndarray) -> UnobservedComponents:
    return UnobservedComponents(flows, "local level", use_exact_diffuse=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="kalman.png", help="where to save the plot")
    options = parser.parse_args()

    years, flows = nile.load().data[["year", "volume"]].to_numpy().T
    with tqdm(desc="fitting") as bar:
        found = fit(lazyt.value_and_grad(cost), flows, lambda _: bar.update())
    reference = statsmodels_model(flows).fit(**STATSMODELS_OPTIONS)

    ours, theirs = [*np.exp(found.x), -found.fun], [*reference.params, reference.llf]
    print(f"{'':15}{'lazyt':>13}{'statsmodels':>13}")
    for name, value, expected in zip(["noise variance", "drift variance", "log-likelihood"], ours, theirs):
        print(f"{name:15}{value:13.4f}{expected:13.4f}")

    levels, variances, _ = lazyt.jit(kalman_filter)(found.x, flows)
    margin = 2 * np.sqrt(variances)
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.plot(years, flows, "k.", label="flow")
    axes.plot(years[1:], levels, label="filtered level")
    axes.fill_between(years[1:], levels - margin, levels + margin, alpha=0.2, label="two standard deviations")
    axes.set(title="The Nile at Aswan", xlabel="year", ylabel="flow ($10^8$ m$^3$)")
    axes.legend()
    figure.savefig(options.plot)

    agrees = np.allclose(ours, theirs, rtol=1e-4, atol=0) and abs(ours[-1] - theirs[-1]) < 1e-6
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
