"""Descend a quadratic bowl with a learning rate that changes between calls, and compare the end with `lstsq`.

The bowl is the squared error of predicting the progress of diabetes from total and LDL cholesterol. The data are
the 442 patients of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats
from sklearn.datasets import load_diabetes
from tqdm import tqdm

import lazyt
import lazyt.tensor as T

SCHEDULE = [(0.5, 10), (0.2, 500)]  # (rate, steps): the first rate overshoots the valley at every step


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="bowl.png", help="where to save the plot")
    options = parser.parse_args()

    data = load_diabetes()
    columns = [data.feature_names.index(name) for name in ("s1", "s2")]
    features, targets = scipy.stats.zscore(data.data[:, columns]), scipy.stats.zscore(data.target)

    def error(point: lazyt.Variable) -> lazyt.Variable:
        return T.mean((features @ point - targets) ** 2)

    weights, rate = lazyt.shared(np.array([-1.4, 0.9]), "weights"), lazyt.shared(0.0, "rate")
    descend = lazyt.function([], updates={weights: weights - rate * T.grad(error(weights), weights)})

    figure, axes = plt.subplots(figsize=(7, 6), layout="constrained")
    for value, steps in SCHEDULE:
        rate.set_value(value)  # the compiled function reads it at each call
        path = [weights.get_value()]
        for _ in tqdm(range(steps), desc=f"rate {value}"):
            descend()
            path.append(weights.get_value())
        axes.plot(*np.transpose(path), ".-", label=f"rate {value}")

    ours, theirs = weights.get_value(), np.linalg.lstsq(features, targets)[0]
    print(f"lazyt {ours}\nlstsq {theirs}")

    grid = np.stack(np.meshgrid(np.linspace(-1.6, 1.0, 80), np.linspace(-0.7, 1.9, 80)), axis=-1)
    heights = lazyt.jit(lazyt.vmap(lazyt.vmap(error)))(grid)
    axes.clabel(axes.contour(grid[..., 0], grid[..., 1], heights, levels=14, colors="silver", zorder=0))
    axes.plot(*theirs, "k+", markersize=14, label="least squares")
    axes.set(title="Mean squared error", xlabel="weight of total cholesterol", ylabel="weight of LDL cholesterol")
    axes.legend()
    figure.savefig(options.plot)

    agrees = np.allclose(ours, theirs, rtol=1e-6, atol=0)
    print(f"The answers {'agree' if agrees else 'DISAGREE'}. The plot is in {options.plot}.")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
