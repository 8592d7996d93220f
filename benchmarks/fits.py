"""The GARCH and Kalman examples' fits, timed beside `arch` and statsmodels.

Each library fits with its own optimiser and start, and must reach the same likelihood. Neither peer differentiates
its likelihood exactly: the gradient of `arch` is a forward difference, and that of statsmodels a complex step.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import arch
import numpy as np
import scipy.optimize

import lazyt
from benchmarks import machine, table
from benchmarks.measure import median_seconds
from examples import garch, kalman

LIKELIHOOD_GAP = 1e-3  # the most by which two fits' log-likelihoods may differ


@dataclass
class Fitter:
    library: str
    gradient: Callable[[], object]  # one likelihood with its gradient
    fit: Callable[[], float]  # from the data to the greatest log-likelihood


def with_lazyt(example: ModuleType, data: np.ndarray, point: np.ndarray, scale: int) -> Fitter:
    objective = lazyt.value_and_grad(example.cost)
    return Fitter("lazyt", partial(objective, point, data), lambda: -scale * example.fit(objective, data).fun)


def garch_fitters() -> list[Fitter]:
    returns, point = garch.load_returns().to_numpy(), np.array([0.05, 0.02, 0.1, 0.85])
    model, centred, variances = arch.arch_model(returns), returns - returns.mean(), np.empty_like(returns)
    backcast, bounds = model.volatility.backcast(centred), model.volatility.variance_bounds(centred)

    def likelihood(parameters: np.ndarray) -> float:
        residuals = returns - parameters[0]
        model.volatility.compute_variance(parameters[1:], residuals, variances, backcast, bounds)
        return model.distribution.loglikelihood([], residuals, variances)

    gradient = partial(scipy.optimize.approx_fprime, point, likelihood)  # which computes the likelihood too
    peer = Fitter("arch", gradient, lambda: arch.arch_model(returns).fit(disp="off").loglikelihood)
    return [with_lazyt(garch, returns, point, scale=len(returns)), peer]


def kalman_fitters() -> list[Fitter]:
    flows, point = kalman.nile.load().data["volume"].to_numpy(), np.array([15_000.0, 1_500.0])
    model = kalman.statsmodels_model(flows)

    def fit() -> float:
        # Asking only for the estimates spares it the smoother and the standard errors, which lazyt does not compute.
        fresh = kalman.statsmodels_model(flows)
        return fresh.loglike(fresh.fit(return_params=True, **kalman.STATSMODELS_OPTIONS))

    peer = Fitter("statsmodels", lambda: (model.loglike(point), model.score(point)), fit)
    return [with_lazyt(kalman, flows, np.log(point), scale=1), peer]


def print_rows(model: str, fitters: list[Fitter], duration: float) -> bool:
    """Returns whether the fits agree."""
    likelihoods = []
    for fitter in fitters:
        start = time.perf_counter()
        likelihoods.append(fitter.fit())
        first = time.perf_counter() - start
        times = [median_seconds(fitter.gradient, duration), median_seconds(fitter.fit, duration), first]
        table.print_row(
            model, fitter.library, *(f"{1e3 * seconds:,.3f}" for seconds in times), f"{likelihoods[-1]:.4f}"
        )
    return bool(np.ptp(likelihoods) < LIKELIHOOD_GAP)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    machine.add_device_option(parser, default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each call")
    args = parser.parse_args(argv)
    lazyt.config.device = args.device

    columns = ["Likelihood and gradient, ms", "Fit, ms", "First fit with compiling, ms", "Log-likelihood"]
    table.print_header(machine.describe(args.device, ["scipy", "arch", "statsmodels"]), "Model", "Library", *columns)
    failed = False
    with tempfile.TemporaryDirectory() as empty:
        lazyt.config.cache_dir = empty  # so that the first fit compiles
        for model, fitters in [("GARCH(1,1)", garch_fitters()), ("Local level", kalman_fitters())]:
            if not print_rows(model, fitters, args.seconds):
                print(f"the fits of {model} reach different likelihoods", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
