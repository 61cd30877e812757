"""A posterior as a report."""

from typing import TYPE_CHECKING

import numpy as np

from jaxest.bayes.hypotheses import Hypotheses
from jaxest.bayes.inference import METHODS
from jaxest.bayes.priors import coverage, names_of
from jaxest.errors import listing, shown
from jaxest.estimation.summary import counted, scalar_cells
from jaxest.results import Report

if TYPE_CHECKING:
    from jaxest.bayes.posterior import Posterior

LIKELIEST = 5  # hypotheses to show


def summarise(posterior: "Posterior") -> Report:
    plan, likelihood, response = posterior._inquiry.plan, posterior._likelihood, posterior._reading.response
    method = METHODS[posterior.method]
    if posterior.method == "nuts":
        method += f", {counted(plan.chains, 'chain')} of {counted(plan.draws, 'draw')}"
    if posterior.log_evidence is not None:
        method += f"; log evidence {posterior.log_evidence:,.3f}"
    facts = {
        "Model": str(posterior.model),
        "Data": counted(posterior.n_obs, "observation") + (f" of {response}" if response else ""),
        "Method": method,
        "Status": f"{posterior.status}. {posterior.message}",
    }
    labels = dict(zip(posterior._scalars.names, posterior._scalars.labels, strict=True))
    flagged = [labels[name] for name in posterior.flagged]
    cells, more = scalar_cells(posterior.table(), list(labels.values()), flagged)
    notes = [more]
    if names := names_of(likelihood.space, coverage(likelihood)[0]):
        notes.append(f"With a flat prior in {listing(names)}, there is no evidence.")
    if isinstance(belief := posterior._belief, Hypotheses):
        notes.append("The likeliest values, each after its probability:")
        for i in np.argsort(-belief.shares, kind="stable")[:LIKELIEST]:
            values = ", ".join(f"{name} = {shown(own[i])}" for name, own in belief.values.items())
            notes.append(f"{belief.shares[i]:10.4g}:  {values}")
    return Report("Posterior", facts, cells, notes)
