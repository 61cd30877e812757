"""Reading vectors in which some cells may be missing."""

from typing import TYPE_CHECKING

import numpy as np

from jaxest.data.response import Response
from jaxest.data.table import Table
from jaxest.errors import DataError, listing
from jaxest.families.binding import dependent_columns
from jaxest.families.reader import Reader
from jaxest.numerics.trees import Params

if TYPE_CHECKING:
    from jaxest.families.multivariate_normal import MultivariateNormal


class GapReader(Reader):
    """If the training data have gaps, `family` becomes one that integrates them out."""

    family: "MultivariateNormal"

    def __call__(self, table: Table) -> tuple[Params, np.ndarray | None]:
        is_training, y = self.width is None, self.values(table)
        self._check_width(y)
        with np.errstate(all="ignore"):
            if y.dtype.kind != "f" or np.isfinite(y.sum()):
                return {"y": y}, None
        missing = np.isnan(y)
        if np.isinf(y).any():
            self._present(y)  # which names them
        present = ~missing.all(axis=1)
        if is_training and (missing.any(axis=1) & present).any():
            self._refuse_empty_columns(missing)
            self.family = self.family.for_gaps(y)
            self.family.response = self.response
        return {"y": y}, present

    def covariates(self, table: Table, present: np.ndarray | None) -> Params:
        """A row's observed cells predict its others. A regression predicts from its covariates alone."""
        names = self.response.names
        holds_response = names is None or table.columns is None or any(name in table.columns for name in names)
        return self(table)[0] if holds_response and not self.family.regressed else {}

    def _refuse_empty_columns(self, missing: np.ndarray) -> None:
        if empty := np.flatnonzero(missing.all(axis=0)).tolist():
            names = listing([self.response.label_of(j, missing.shape[1]) for j in empty])
            raise DataError(f"Every value of {names} is missing. Drop what has no values.")


def refuse_exact_fits(y: np.ndarray, response: Response) -> None:
    """A full covariance has no maximum if one column is a linear function of others wherever all are seen."""
    seen, d = ~np.isnan(y), y.shape[1]
    for j in np.flatnonzero(seen.sum(axis=0) <= d).tolist():
        if 1 < (n := seen[:, j].sum()) <= (beside := seen[seen[:, j]].all(axis=0).sum()):
            raise DataError(
                f"A full covariance needs more than {beside} values of {response.label_of(j, d)}, but there are {n}."
            )
    whole = y[seen.all(axis=1)]
    if len(whole) <= d:
        return
    columns = np.arange(d)
    # Each round has fewer columns, and so more rows in which all of them are seen.
    while 1 < len(dependent := columns[dependent_columns(whole)]) < len(columns):
        columns, whole = dependent, y[np.ix_(seen[:, dependent].all(axis=1), dependent)]
    if len(dependent) > 1 and np.ptp(whole, axis=0).all():
        names = listing([response.label_of(j, d) for j in dependent])
        raise DataError(f"These are linearly dependent wherever all are seen: {names}. Drop one of them.")
