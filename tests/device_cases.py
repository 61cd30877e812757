"""Fits that `test_devices.py` makes in its own process and, run as a script, in others with more devices.

`python device_cases.py OUT` has three virtual devices. With a port and a process's number, it is one of two hosts.
"""

import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxest as jx
from jaxest.data import in_place, sizes, source, survey

N = 3000
rng = np.random.default_rng(0)
x = np.sort(rng.normal(size=N))
# Sorted, so that each host has its own range and levels. One level is too rare for a sample.
TABLE = pd.DataFrame({"x": x, "g": np.where(x < -1, "m", "a"), "y": rng.poisson(np.exp(0.3 + 0.5 * x))})
TABLE.loc[N - 2 :, "g"], TABLE.loc[[5, N - 5], "x"] = "z", np.nan
WEIGHTS = rng.uniform(1, 2, N)
TWO_GROUPS = np.sort(np.r_[rng.normal(size=N - 900), rng.normal(4, 0.5, 900)])
REGRESSION, MIXTURE = jx.Poisson(rate=jx.Linear("x + g"), y="y"), jx.Mixture(jx.Normal(), 2)


def in_three_steps(p, y):
    mean, _ = jax.lax.scan(lambda so_far, _: (so_far + p["mean"] / 3, None), 0.0, length=3)
    return -0.5 * (y - mean) ** 2


def results(fit):
    return {"n_obs": fit.n_obs, "loglik": fit.loglik, "params": fit.params, "se": fit.se}, (fit.status, fit.terms)


def regression(own=lambda values: values, **options):
    """With sampling weights, so that its errors read the rows again."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = jx.fit_mle(REGRESSION, own(TABLE), sampling_weights=own(WEIGHTS), **options)
    return *results(fit), [str(warning.message) for warning in caught]


def mixture(own=lambda values: values, **options):
    return results(jx.fit_mle(MIXTURE, own(TWO_GROUPS), restarts=4, **options))


def stream_everything():
    source.MOST_LOADED, sizes.LARGEST_BLOCK, survey.DIGEST, survey.POOL = 0, 512, (128, 2**23), (1024, 2**23)


def on_three_devices():
    found = {"regression": regression(devices="all"), "mixture": mixture(devices=jax.devices())}
    fit = jx.fit_mle(jx.Model(in_three_steps, {"mean": jx.real()}), [1.0, 4.0], devices=3)
    found["scan"] = fit.params["mean"], fit.se["mean"], len(fit._objective.rows.weights.sharding.device_set)
    found["many"] = jx.fit_many(jx.Exponential(), np.arange(1.0, 41).reshape(20, 2), devices=3).params["rate"]
    found["posterior"] = jx.fit_posterior(jx.Poisson(rate=jx.Gamma(2, 1)), [1, 4], devices=3).mean["rate"]
    stream_everything()
    found["streamed"] = results(jx.fit_mle(jx.Normal(), source.MappedSource(x), devices=3))
    return found


def on_two_hosts(process):
    def own(values):
        return values[:700] if process == 0 else values[700:]

    def refusal(data):
        try:
            jx.fit_mle(jx.Exponential(), data, devices="all")
        except jx.DataError as error:
            return str(error)

    found = {"small": results(jx.fit_mle(jx.Normal(), own(x), devices="all"))}
    stream_everything()
    found["bad row"], found["no rows"] = refusal(own(np.r_[np.ones(N - 1), -1])), refusal(np.ones(1 - process))
    found["mixture"] = mixture(own, devices="all")
    in_place.MOST_COPIED = 0  # so that each pass fetches the rows
    return found | {"regression": regression(own, devices="all")}


if __name__ == "__main__":
    if len(sys.argv) == 2:
        jax.config.update("jax_num_cpu_devices", 3)
        found = on_three_devices()
    else:
        address, process = f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        found = on_two_hosts(process)
    Path(sys.argv[1]).write_bytes(pickle.dumps(found))
