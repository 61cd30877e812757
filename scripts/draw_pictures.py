"""Draw the picture in the README: python scripts/draw_pictures.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxest as jx

PATH = Path(__file__).parents[1] / "docs" / "images" / "gallery.png"


def main() -> None:
    rng = np.random.default_rng(0)
    minutes = np.r_[rng.normal(52, 5, 500), rng.normal(68, 3, 300), rng.normal(82, 5, 700)]
    mixture = jx.fit_mle(jx.Mixture(jx.Normal(), 3), {"minutes": minutes}, restarts=32)
    coin = jx.fit_posterior(jx.Bernoulli(p=jx.Beta(3, 3)), [1, 0, 0, 0, 0, 1, 0, 0, 0, 0])

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    mixture.plot(ax=left).set_title("A mixture")
    mixture.plot("restarts", ax=middle).set_title("Each of its starts")
    coin.plot(ax=right).set_title("A coin, by three estimators")
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    PATH.parent.mkdir(exist_ok=True)
    figure.savefig(PATH, dpi=100)


if __name__ == "__main__":
    main()
