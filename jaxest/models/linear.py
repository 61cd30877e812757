"""A slot regressed on covariates, as the user describes it."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from jaxest.data.design import Design
from jaxest.data.formula import FormulaDesign
from jaxest.errors import ModelError
from jaxest.models.links import LINKS
from jaxest.models.parameters import Prior


class Linear:
    """Makes a slot depend on covariates: `link(slot) = intercept + covariates @ slopes + offset`.

    The slot's entry in `Fit.params` is then the coefficients, intercept first. A vector slot has a row
    of them for each entry; `probs` has one for each level after the first.

    Parameters
    ----------
    terms : str or list of column names
        A formula's right-hand side, such as `"age + C(kind)"`, or numeric columns of one or two dimensions.
    intercept : bool
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "softmax". By default the one that
        keeps the slot within its range.
    offset : str, optional
        A column that is added to the predictor, on the scale of the link.
    prior, intercept_prior : family with every slot fixed, optional
        On the slopes, in the data's units, and on the intercept. With `fit_map`, a `Normal` gives ridge
        regression and a `Laplace` gives the lasso.

    Examples
    --------
    >>> import jaxest as jx
    >>> claims = {"claims": [1, 3, 5, 7], "kind": ["car", "car", "van", "van"]}
    >>> fit = jx.fit_mle(jx.Poisson(rate=jx.Linear("kind"), y="claims"), claims)
    >>> fit.predict({"kind": ["van", "car"]}).round(6).tolist()
    [6.0, 2.0]
    """

    def __init__(
        self,
        terms: str | Sequence[Hashable],
        intercept: bool = True,
        link: str | None = None,
        offset: Hashable = None,
        prior: Any = None,
        intercept_prior: Any = None,
    ) -> None:
        if not isinstance(terms, str):
            is_list = hasattr(terms, "__len__") and not isinstance(terms, set) and getattr(terms, "ndim", 1) == 1
            if not (is_list and all(isinstance(name, str | int | np.integer) for name in terms)):
                raise ModelError(
                    "`terms` must be a formula such as 'age + C(kind)' or a list of column names, but is a "
                    f"{type(terms).__name__}. Put arrays in the data, as in {{'x': x, 'y': y}} with jx.Linear(['x'])."
                )
            terms = tuple(name.item() if isinstance(name, np.generic) else name for name in terms)
        if not isinstance(intercept, bool | np.bool_):
            raise ModelError(f"`intercept` must be True or False, but is {intercept!r}.")
        if link is not None and not (isinstance(link, str) and link in LINKS):
            raise ModelError(f"`link` must be one of {list(LINKS)}, but is {link!r}.")
        if not (offset is None or isinstance(offset, str | int | np.integer)):
            raise ModelError(f"`offset` must be the name of a column, but is a {type(offset).__name__}.")
        for name, value in {"prior": prior, "intercept_prior": intercept_prior}.items():
            if not (value is None or isinstance(value, Prior)):
                raise ModelError(f"`{name}` must be a family such as jx.Normal(0, 1), but is {value!r}.")
        self.terms, self.intercept, self.link, self.offset = terms, bool(intercept), link, offset
        self.prior, self.intercept_prior = prior, intercept_prior

    @property
    def has_prior(self) -> bool:
        return self.prior is not None or self.intercept_prior is not None

    def design(self, is_implied: bool, available: Collection[Hashable]) -> Design:
        """What reads the covariates. With `is_implied`, other slots act as the intercept."""
        if isinstance(self.terms, str):
            return FormulaDesign(self.terms, self.intercept, is_implied, available)
        return Design(self.terms, self.intercept and not is_implied)

    def __repr__(self) -> str:
        is_long = not isinstance(self.terms, str) and len(self.terms) > 12
        terms = self.terms if isinstance(self.terms, str) else list(self.terms)
        options = {name: getattr(self, name) for name in ("link", "offset", "prior", "intercept_prior")}
        shown = [f"<{len(terms)} columns>" if is_long else repr(terms), *["intercept=False"] * (not self.intercept)]
        return f"Linear({', '.join(shown + [f'{name}={v!r}' for name, v in options.items() if v is not None])})"
