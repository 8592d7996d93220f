"""Sample a regression's posterior by Hamiltonian Monte Carlo, and compare the draws with its closed form.

One call runs a whole chain: a scan over draws, around a scan over leapfrog steps, around a gradient. The data are the
442 diabetes patients of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats
from sklearn.datasets import load_diabetes
from tqdm import trange

import lazyt
import lazyt.tensor as T
from lazyt.tensor.shared_randomstreams import RandomStreams

NOISE = 0.5  # a known variance, which with standard normal priors makes the posterior normal
WARM_UP, DRAWS = 200, 2500
LEAPS, LARGEST_STEP = 40, 0.02


def build_chain(features: np.ndarray, targets: np.ndarray) -> lazyt.Function:
    """A function from a starting point to the draws, and the share of proposals that were accepted."""
    streams = RandomStreams(seed=0)

    def energy(weights: lazyt.Variable) -> lazyt.Variable:
        return (T.sum((features @ weights - targets) ** 2) / NOISE + weights @ weights) / 2

    def leapfrog(weights: lazyt.Variable, momentum: lazyt.Variable, size: lazyt.Variable) -> list[lazyt.Variable]:
        halfway = momentum - size / 2 * T.grad(energy(weights), weights)
        moved = weights + size * halfway
        return [moved, halfway - size / 2 * T.grad(energy(moved), moved)]

    def transition(weights: lazyt.Variable) -> list[lazyt.Variable]:
        momentum = streams.normal(weights.shape, dtype="float64")
        size = streams.uniform((), LARGEST_STEP / 2, LARGEST_STEP, dtype="float64")  # a fixed size can resonate
        (path, momenta), _ = lazyt.scan(leapfrog, outputs_info=[weights, momentum], non_sequences=size, n_steps=LEAPS)
        fall = energy(weights) - energy(path[-1]) + (momentum @ momentum - momenta[-1] @ momenta[-1]) / 2
        accepted = T.log(streams.uniform((), dtype="float64")) < fall
        return [T.where(accepted, path[-1], weights), accepted]

    start = T.dvector("start")
    (draws, accepted), updates = lazyt.scan(transition, outputs_info=[start, None], n_steps=WARM_UP + DRAWS)
    return lazyt.function([start], [draws[WARM_UP:], accepted.mean()], updates=updates)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=8, help="how many chains to run")
    parser.add_argument("--plot", default="hmc.png", help="where to save the plot")
    options = parser.parse_args()

    data = load_diabetes()
    features, targets, names = scipy.stats.zscore(data.data), scipy.stats.zscore(data.target), data.feature_names
    chain = build_chain(features, targets)
    chains, acceptances = zip(*(chain(np.zeros(len(names))) for _ in trange(options.chains, desc="chains")))
    draws = np.concatenate(chains)

    covariance = np.linalg.inv(features.T @ features / NOISE + np.eye(len(names)))
    means, deviations = covariance @ features.T @ targets / NOISE, np.sqrt(covariance.diagonal())
    print(f"{len(draws)} draws, {np.mean(acceptances):.0%} accepted")
    print(f"{'':4}{'mean':>10}{'exact':>10}{'deviation':>12}{'exact':>10}")
    for name, column, mean, deviation in zip(names, draws.T, means, deviations):
        print(f"{name:4}{column.mean():10.4f}{mean:10.4f}{column.std():12.4f}{deviation:10.4f}")

    figure, grid = plt.subplots(2, 5, figsize=(11, 4.5), layout="constrained")
    for axes, name, column, mean, deviation in zip(grid.flat, names, draws.T, means, deviations):
        _, edges, _ = axes.hist(column, bins=50, density=True)
        axes.plot(edges, scipy.stats.norm.pdf(edges, mean, deviation))
        axes.set(xlabel=f"weight of {name}")
    figure.supylabel("density")
    figure.suptitle("Draws (bars) and the exact posterior (lines)")
    figure.savefig(options.plot)

    scores = (draws - means) / deviations
    margin = 4 / np.sqrt(len(draws) / 4)  # four standard errors, if four draws are worth one independent one
    agrees = np.allclose(scores.mean(axis=0), 0, atol=margin) and np.allclose(scores.std(axis=0), 1, atol=margin)
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
