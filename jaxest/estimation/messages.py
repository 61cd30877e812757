"""What a verdict means and what to do about it, in words."""

from jaxest.errors import listing
from jaxest.estimation.verdict import Verdict

STATUS_MESSAGES = {
    "ok": "A regular maximum.",
    "boundary": "The maximum has {names} on the edge of the allowed values, where a Wald error has no meaning.",
    "unidentified": (
        "The data do not determine {names}: other values fit equally well. Fix one of them, give it a prior, "
        "or simplify the model."
    ),
    "no_maximum": (
        "There is no maximum: the fit keeps improving as {names} run away, as under separation. Drop the terms "
        "responsible, or give them a prior and use fit_map."
    ),
    "degenerate": (
        "Every start collapsed a component onto a few points or one value (see {names}). Use fewer components, "
        "share or fix their width, look for outliers and tied values, or change any `init`."
    ),
}
REASONS = {
    "estimated": (
        "A maximum, by an estimate of the gain left. The model is too large to check through its Hessian that "
        "every parameter is identified."
    ),
    "fixed": "Every parameter is fixed, so nothing was estimated.",
    "kink": "A maximum on a kink, checked by one-sided slopes. Errors there come from the rows' scores.",
    "hard": (
        "No row changes component any more. This maximises the classification likelihood and not the mixture's, "
        "so it has no standard errors."
    ),
    "unbounded": (
        "There is no maximum: the density grows without bound as {names} run away, as when the model fits some "
        "rows exactly or an end point reaches a datum. Check the sign of the log-likelihood and any prior; else "
        "bound or fix them."
    ),
    "cap": "Stopped at the cap on iterations with about {gain:.2g} still to gain. Raise `max_iter`, or change `init`.",
    "stall": (
        "No step improves the fit, yet the gradient is not zero. The log-likelihood may jump here, or turn "
        "NaN just beyond: declare any bound as a constraint, compute in logs, or try another `init`."
    ),
    "non-finite": "The log-likelihood or its derivatives are not finite. Try another `init`.",
}


def message(verdict: Verdict, flagged: list[str]) -> str:
    template = REASONS[verdict.reason] if verdict.reason else STATUS_MESSAGES[verdict.status]
    if len(flagged) == 1:
        template = template.replace("run away", "runs away").replace("one of them", "it").replace("them", "it")
    return template.format(names=listing(flagged), gain=verdict.gain)
