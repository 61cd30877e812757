"""The results that are kept in tests/saved as files of each format. `python tests/saved_cases.py` adds the newest."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxest as jx
from jaxest.estimation.saving.archive import VERSION

FOLDER = Path(__file__).parent / "saved"
FORMULA = "center(x) + bs(u, df=3) + C(day) + kind"


def table():
    """From no random generator, so that it is the same under every NumPy."""
    i = np.arange(100)
    x, u, noise = np.sin(1.7 * i), (0.618 * i) % 1, np.cos(2.9 * i**2)
    columns = {"x": x, "u": u, "y": 6 * (i // 10 % 3 == 0) + x + noise, "claims": (i * 7 % 5) + 2 * (x > 0)}
    days = pd.to_datetime("2024-03-01") + pd.to_timedelta(i % 3, "D")
    return pd.DataFrame(columns | {"day": days, "kind": np.where(i % 4, "car", "van"), "n": 1 + i % 2})


def wait(p, row):
    return jnp.log(p["rate"]) - p["rate"] * row["u"]


def draw_wait(p, key, row):
    return jax.random.exponential(key) / p["rate"]


WAITS = jx.Model(wait, {"rate": jx.positive()}, sample=draw_wait)
SLOPE = jx.Linear(["x"], prior=jx.Normal(0, 2), intercept_prior=jx.Normal(0, 5))
CASES = {
    "regression": lambda data: jx.fit_mle(jx.Poisson(jx.Linear(FORMULA), y="claims"), data, counts="n"),
    "mixture": lambda data: jx.fit_mle(jx.Mixture(jx.Normal(y="y"), 2), data, restarts=2),
    "hmm": lambda data: jx.fit_mle(jx.HMM(jx.Normal(y="y"), 2, initial=[0.5, 0.5]), data, restarts=2),
    "custom": lambda data: jx.fit_mle(WAITS, data),
    "counts": lambda data: jx.fit_posterior(jx.Poisson(jx.Gamma(2, 1), y="claims"), data),
    "normal": lambda data: jx.fit_posterior(jx.Normal(jx.Linear(["x"]), y="y"), data),
    "nuts": lambda data: jx.fit_posterior(jx.Poisson(SLOPE, y="claims"), data, chains=2, draws=400),
}


def readings(result):
    """What the result says, as JSON."""
    rows, estimates = table()[:5], result.table()
    return {
        "status": result.status,
        "labels": list(estimates.index),
        "table": estimates.iloc[:, :4].to_numpy().tolist(),
        "log_prob": result.log_prob(rows).tolist(),
    }


if __name__ == "__main__":
    (folder := FOLDER / f"v{VERSION}").mkdir(parents=True)  # the files of a released format never change
    results = {name: make(table()) for name, make in CASES.items()}
    for name, result in results.items():
        result.save(folder / f"{name}.npz")
    lines = [f"{json.dumps(name)}: {json.dumps(readings(result))}" for name, result in results.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
