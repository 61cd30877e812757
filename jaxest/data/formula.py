"""Covariates from a formula, through formulaic.

Left alone, formulaic squares small integers in their own type, codes a missing or unseen label as the
baseline, and keeps levels that no row has. So it is given only clean columns.
"""

import keyword
import numbers
import re
import warnings
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from jaxest.data.design import Columns, Design, covariate, side_by_side
from jaxest.data.table import Table, in_all_rows, numeric, rows_kept
from jaxest.errors import DataError, ModelError, listing, name_rows

MOST_CELLS = 2**30  # in the indicators of one column's levels
MOST_LEVELS = 10_000
# A name in backticks, in Q(...), or bare and not a function, attribute or keyword argument. Strings are skipped.
NAME = re.compile(
    r"""`([^`]+)`|\bQ\(\s*['"](.+?)['"]\s*\)|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)(?!\w|\s*\(|\s*=[^=])"""
)


class FormulaDesign(Design):
    def __init__(self, text: str, has_intercept: bool, is_implied: bool, available: Collection[Hashable]) -> None:
        """With `is_implied`, levels are coded as if there were an intercept, but there is none."""
        from formulaic import Formula, SimpleFormula
        from formulaic.errors import FormulaicError
        from formulaic.transforms import TRANSFORMS

        try:
            formula = Formula(text)
        except (FormulaicError, SyntaxError) as error:
            raise ModelError(f"The formula {text!r} cannot be read: {str(error).splitlines()[0]}") from None
        if not isinstance(formula, SimpleFormula):
            raise ModelError(f"The formula {text!r} must be one right-hand side. Name the response with `y=`.")
        terms = [term for term in formula if term.degree]
        has_intercept = has_intercept and len(terms) < len(formula) and not is_implied
        self.text, self.formula = text, Formula([*Formula("1" if has_intercept or is_implied else "0"), *terms])
        variables = []
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "lookup":
                variables.append(factor.expr)
            else:
                names = filter(None, map("".join, NAME.findall(factor.expr)))
                variables += [n for n in names if n in available or not (n in TRANSFORMS or keyword.iskeyword(n))]
        super().__init__(list(dict.fromkeys(variables)), has_intercept)
        self.as_labels = [n for n in self.variables if re.search(rf"\bC\(\s*`?{re.escape(n)}`?\s*[,)]", text)]
        self.levels: dict[Hashable, Any] = {}
        self.spec: Any = None

    def read(self, table: Table) -> Columns:
        is_new = self.spec is not None
        return {
            name: covariate(table, name) if is_new and name not in self.levels else self._numbers_or_labels(table, name)
            for name in self.variables
        }

    def matrix(self, columns: Columns, kept: np.ndarray | None, n_rows: int) -> np.ndarray:
        import pandas as pd
        from formulaic.errors import DataMismatchWarning, FormulaicError

        clean = {name: self._clean(name, rows_kept(values, kept), kept) for name, values in columns.items()}
        wide = {name: values for name, values in clean.items() if values.ndim > 1}
        frame = pd.DataFrame({n: v for n, v in clean.items() if n not in wide}, index=range(n_rows), copy=False)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                built = (self.spec or self.formula).get_model_matrix(frame, context=wide, na_action="ignore")
        except DataMismatchWarning as warning:
            raise DataError(
                f"{self.text!r} meets a level that the fit did not: {str(warning).split('. They')[0]}."
            ) from None
        except (FormulaicError, TypeError, ValueError) as error:
            raise ModelError(f"The formula {self.text!r} cannot be computed from these data: {error}") from error
        self.spec = built.model_spec
        constant = next((at for term, at in self.spec.term_indices.items() if not term.degree), [])
        parts = {name: np.asarray(built[name]) for j, name in enumerate(self.spec.column_names) if j not in constant}
        for name, values in parts.items():
            if (bad := ~np.isfinite(numeric(values, f"The term {name}"))).any():
                raise DataError(f"The term {name} is not finite in {name_rows(in_all_rows(bad, kept))}.")
        self.names = list(parts)
        return side_by_side([numeric(values, name) for name, values in parts.items()], n_rows)

    def _numbers_or_labels(self, table: Table, name: str) -> Any:
        import pandas as pd

        column = table.column(name)
        dtype = getattr(column, "dtype", None)
        if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
            return pd.Categorical(
                column if isinstance(column, pd.Series) else np.asarray(column), list(dtype.categories)
            )  # type: ignore[union-attr]
        cells = (
            column
            if isinstance(column, pd.Series)
            else np.ma.filled(np.ma.asarray(column), np.nan)
            if _is_plain(column)
            else np.ma.asarray(column, dtype=object).filled(np.nan)
        )
        if np.ndim(cells) > 1 or pd.api.types.infer_dtype(cells) not in (
            "string",
            "mixed",
            "mixed-integer",
            "unknown-array",
        ):
            return covariate(table, name)
        labels = pd.Categorical(cells)
        if name not in self.as_labels:
            if any(isinstance(level, numbers.Number | np.ndarray) for level in labels.categories):
                return covariate(table, name)
            _refuse_numbers_as_text(name, labels)
        return labels

    def _clean(self, name: str, values: Any, kept: np.ndarray | None) -> Any:
        import pandas as pd

        is_numeric = isinstance(values, np.ndarray)
        if is_numeric:
            values = values.astype(float, copy=False)
            if name not in self.as_labels and name not in self.levels:
                return values
            values = values.astype(int) if (values == values.round()).all() else values
        labels = pd.Categorical(values).remove_unused_categories()
        levels = self.levels.setdefault(name, labels.categories) if self.spec is None else self.levels[name]
        if len(levels) > MOST_LEVELS or len(levels) * len(labels) > MOST_CELLS:
            raise DataError(
                f"Column {name!r} has {len(levels):,} levels in {len(labels):,} rows. The limits are {MOST_LEVELS:,} "
                f"levels and {MOST_CELLS:,} levels times rows."
            )
        labels = labels.set_categories(levels)
        if (unseen := labels.isna()).any():
            raise DataError(
                f"Column {name!r} holds {np.asarray(values)[unseen].tolist()[0]!r} in "
                f"{name_rows(in_all_rows(unseen, kept))}, but the fit's levels are {listing(levels.tolist())}."
            )
        return values if is_numeric and name in self.as_labels else labels


def _is_plain(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"


def _refuse_numbers_as_text(name: str, labels: Any) -> None:
    """One stray word makes a file's reader give a column of numbers as text."""
    import pandas as pd

    values = np.asarray(pd.to_numeric(labels.categories, errors="coerce"), float)
    is_number = np.isfinite(values)
    if is_number.mean() > 0.5 and (is_number.sum() > 20 or (values[is_number] % 1).any()):
        stray = labels.isin(labels.categories[~is_number])
        found = (
            f"{labels[stray][0]!r} where a number belongs, in {name_rows(stray)}" if stray.any() else "numbers as text"
        )
        raise DataError(f"Column {name!r} holds {found}. Convert it, or write C({name}) if its values are labels.")
