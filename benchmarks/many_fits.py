"""Many small fits with their errors, side by side with iminuit and statsmodels: same data, warm."""

import argparse
from collections.abc import Callable

import numpy as np
import statsmodels.api as sm
from iminuit import Minuit
from iminuit.cost import UnbinnedNLL
from scipy.special import expit
from timing import print_versions, timed

import jaxest as jx


def plain_minuit_weibull(y: np.ndarray) -> tuple[float, np.ndarray]:
    """As its manual has it: a log-density, a fixed start and the default strategy."""

    def log_density(y: np.ndarray, shape: float, scale: float) -> np.ndarray:
        return np.log(shape / scale) + (shape - 1) * np.log(y / scale) - (y / scale) ** shape

    search = Minuit(UnbinnedNLL(y, log_density, log=True), 1.0, 1.0)
    search.limits = 1e-9, None
    search.migrad().hesse()
    return -search.fval / 2, np.array(search.errors)


def tuned_minuit_weibull(y: np.ndarray) -> tuple[float, np.ndarray]:
    """From the moments of the logs, which are taken once. Strategy 0 is the quickest, and HESSE gives the errors."""
    logs = np.log(y)
    total, n = logs.sum(), len(y)

    def cost(shape: float, scale: float) -> float:
        log_scale = np.log(scale)
        hazard = np.exp(shape * (logs - log_scale)).sum()
        return hazard - n * (np.log(shape) - shape * log_scale) - (shape - 1) * total

    shape = np.pi / np.sqrt(6) / logs.std()
    search = Minuit(cost, shape, np.exp(total / n + np.euler_gamma / shape))
    search.errordef, search.strategy, search.limits = Minuit.LIKELIHOOD, 0, (1e-9, None)
    search.migrad().hesse()
    return -search.fval, np.array(search.errors)


def statsmodels_logit(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    fit = sm.Logit(y, x, check_rank=False).fit(disp=False)
    return fit.llf, fit.bse


def compare(name: str, model: object, data: object, peer: str, fit_one: Callable, args: argparse.Namespace) -> None:
    """The peer fits one data set at a time, so it is timed on the first few."""
    n_peer = min(args.peer_fits, args.fits)
    ours, fits = timed(lambda: jx.fit_many(model, data, progress=False), args.repeats)
    theirs, results = timed(lambda: [fit_one(i) for i in range(n_peer)], args.repeats)
    logliks, errors = map(np.array, zip(*results, strict=True))
    se = np.column_stack(list(fits.se.values()))[:n_peer]
    assert set(fits.status) == {"ok"} and (fits.loglik[:n_peer] >= logliks - 1e-8).all()
    ours, theirs = 1e6 * ours / args.fits, 1e6 * theirs / n_peer
    print(
        f"{name}: jaxest {ours:.1f} us a fit, {peer} {theirs:.0f} us, {theirs / ours:.1f}x; "
        f"errors differ by at most {np.abs(errors / se - 1).max():.1e}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"fits": 10_000, "rows": 200, "columns": 3, "peer-fits": 1000, "repeats": 5}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    args = parser.parse_args()
    print_versions("iminuit", "statsmodels")
    rng, shape = np.random.default_rng(0), (args.fits, args.rows)

    lives = 2.0 * rng.weibull(1.5, shape)
    compare("Weibull", jx.Weibull(), lives, "plain iminuit", lambda i: plain_minuit_weibull(lives[i]), args)
    compare("Weibull", jx.Weibull(), lives, "tuned iminuit", lambda i: tuned_minuit_weibull(lives[i]), args)

    x = rng.normal(size=(*shape, args.columns))
    y = 1.0 * (rng.random(shape) < expit(0.3 + x @ rng.normal(size=args.columns) / np.sqrt(args.columns)))
    design = np.concatenate([np.ones((*shape, 1)), x], axis=2)
    logit = jx.Bernoulli(jx.Linear(["x"]))
    compare("logit", logit, {"x": x, "y": y}, "statsmodels", lambda i: statsmodels_logit(design[i], y[i]), args)


if __name__ == "__main__":
    main()
