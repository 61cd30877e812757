"""Covariates from a formula, through formulaic.

Left alone, formulaic squares small integers in their own type, codes a missing or unseen label as the
baseline, and keeps levels that no row has. So it is given only clean columns.
"""

import keyword
import math
import numbers
import re
import warnings
import zlib
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from jaxest.data.design import Columns, Design, as_factor, side_by_side
from jaxest.data.formula_names import escaped_formula, escaped_name, unescaped
from jaxest.data.memory import gigabytes, require_memory
from jaxest.data.source import NotRowwise
from jaxest.data.table import Table, cells_of, factorise, in_all_rows, numeric, quoted, rows_kept
from jaxest.errors import DataError, ModelError, listing, name_rows

MOST_CELLS = 2**30  # in the indicators of one column's levels
MOST_LEVELS = 10_000
COPIES = 2  # of the matrix, while it is being built
MOST_REPEATED = 2**21  # rows that counts are written out to, for a transform to learn from
PLAIN_CALL = re.compile(r"(C|log|np\.log)\(\w+\)")
FOR_MISSING = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
LEARNING = re.compile(r"\b(center|scale|standardize|poly|bs|cc|cr|cs)\(")
# A name in backticks, in Q(...), or bare and not a function, attribute or keyword argument. Strings are skipped.
NAME = re.compile(
    r"""`([^`]+)`|\bQ\(\s*['"](.+?)['"]\s*\)|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)(?!\w|\s*\(|\s*=[^=])"""
)


class FormulaDesign(Design):
    def __init__(self, text: str, has_intercept: bool, is_implied: bool, available: Collection[Hashable]) -> None:
        """With `is_implied`, levels are coded as if there were an intercept, but there is none."""
        from formulaic import Formula, ModelSpec, SimpleFormula
        from formulaic.errors import FormulaicError
        from formulaic.transforms import TRANSFORMS

        try:
            formula = Formula(escaped_formula(text))
        except (FormulaicError, SyntaxError) as error:
            raise ModelError(f"The formula {text!r} cannot be read: {str(error).splitlines()[0]}") from None
        if not isinstance(formula, SimpleFormula):
            raise ModelError(f"The formula {text!r} must be one right-hand side. Name the response with `y=`.")
        terms = [term for term in formula if term.degree]
        has_intercept = has_intercept and len(terms) < len(formula) and not is_implied
        self.text, self.formula = text, Formula([*Formula("1" if has_intercept or is_implied else "0"), *terms])
        factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
        self.computed = [factor for factor in factors if factor.eval_method.value == "python"]
        variables = []
        for factor in factors:
            if factor in self.computed:
                names = filter(None, map("".join, NAME.findall(factor.expr)))
                variables += [n for n in names if n in available or not (n in TRANSFORMS or keyword.iskeyword(n))]
            elif factor.eval_method.value == "lookup":
                variables.append(factor.expr)
        variables = list(map(unescaped, variables))
        super().__init__(list(dict.fromkeys(variables)), has_intercept)
        self.as_labels = {n for n in variables if re.search(rf"\bC\(\s*(`|Q\(.)?{re.escape(n)}(`|.\))?\s*[,)]", text)}
        self.levels: dict[Hashable, Any] = {}
        self.spec: Any = ModelSpec(self.formula, na_action="ignore")
        self.entangled: dict[str, int] = {}  # a checksum of each term that depends on other rows than its own
        self.recalled: set[str] | None = None  # the transforms whose state came from a file

    @property
    def is_trained(self) -> bool:
        return self.names is not None

    def learnt(self) -> dict[str, Any]:
        encoders = self.spec.encoder_state.items()
        return super().learnt() | {
            "levels": {name: levels.tolist() for name, levels in self.levels.items()},
            "factors": {factor: list(state["categories"]) for factor, (_, state) in encoders if "categories" in state},
            "transforms": dict(self.spec.transform_state),
            "checksums": self.entangled,
        }

    def recall(self, learnt: dict[str, Any]) -> None:
        import pandas as pd
        from formulaic.parser.types import Factor

        super().recall(learnt)
        self.levels = {name: pd.Index(levels, tupleize_cols=False) for name, levels in learnt["levels"].items()}
        encoders = {factor: (Factor.Kind.CATEGORICAL, {"categories": own}) for factor, own in learnt["factors"].items()}
        self.spec = self.spec.update(transform_state=learnt["transforms"], encoder_state=encoders)
        self.entangled, self.recalled = dict(learnt["checksums"]), set(learnt["transforms"])

    def learn_counts(self, columns: Columns, kept: np.ndarray | None, counts: np.ndarray) -> None:
        from formulaic import Formula, ModelSpec
        from formulaic.parser.types import Term

        learning = [Term([factor]) for factor in self.computed if LEARNING.search(factor.expr)]
        if not learning or (counts % 1).any():  # fractions are weights, and stand for no rows
            return
        # Rounding up keeps every row, and so the range that a spline must cover.
        repeats = np.ceil(counts * min(1.0, max(MOST_REPEATED, 4 * len(counts)) / counts.sum())).astype(int)
        rows = np.repeat(np.arange(len(counts)), repeats)
        used = {n: v[rows] for n, v in self._cleaned(columns, kept).items() if n in unescaped(str(learning))}
        learnt = self._build(ModelSpec(Formula(learning), na_action="ignore"), used, len(rows)).model_spec
        self.spec = self.spec.update(transform_state=learnt.transform_state)

    def require_rowwise(self) -> None:
        if terms := [*(factor.expr for factor in self.computed if LEARNING.search(factor.expr)), *self.entangled]:
            raise NotRowwise(
                f"{listing(terms)} must see all the rows at once. Write the term with numbers, as in "
                "I((x - 50) / 10), or store it as a column."
            )

    def matrix(self, columns: Columns, kept: np.ndarray | None, n_rows: int) -> np.ndarray:
        clean = self._cleaned(columns, kept)
        self._refuse_if_huge(clean, n_rows)
        built = self._build(self.spec, clean, n_rows)
        terms = _terms(built)
        # Another formulaic may spell a transform otherwise, and would then learn it anew from these rows.
        if self.recalled is not None and not self.recalled.issuperset(built.model_spec.transform_state):
            raise ModelError(f"The file lacks the state of a transform in {self.text!r}, as formulaic names it. Refit.")
        for name, values in terms.items():
            if (bad := ~np.isfinite(values)).any():
                raise DataError(f"The term {name} is not finite in {name_rows(in_all_rows(bad, kept))}.")
        if not self.is_trained:
            self.spec, self.names = built.model_spec, list(terms)
            self.entangled = {name: _checksum(terms[name]) for name in self._entangled_terms(clean, terms)}
        elif changed := [name for name, checksum in self.entangled.items() if _checksum(terms[name]) != checksum]:
            raise ModelError(
                f"A row's value of {listing(changed)} depends on the other rows, so the fit does not apply to new "
                "data. Use center() or scale(), which keep what they learnt, or compute the term as a column."
            )
        return side_by_side(list(terms.values()), n_rows)

    def _refuse_if_huge(self, columns: Columns, n_rows: int) -> None:
        """An interaction has a column for each combination of its factors' levels."""
        widths = {n: len(self.levels[n]) if n in self.levels else math.prod(v.shape[1:]) for n, v in columns.items()}

        def width_of(factor: Any) -> int:
            names = map("".join, NAME.findall(factor.expr))
            is_computed = factor in self.computed and not factor.expr.startswith(("C(", "Q("))
            return 1 if is_computed else max(widths.get(unescaped(name), 1) for name in [factor.expr, *names])

        width = sum(math.prod(map(width_of, term.factors)) for term in self.formula)
        subject = f"The formula {self.text!r} has up to {width:,} columns, so for {n_rows:,} rows it"
        require_memory(COPIES * width * n_rows, subject, "Use fewer levels or interactions.", DataError)

    def _build(self, spec: Any, columns: Columns, n_rows: int) -> Any:
        import pandas as pd
        from formulaic.errors import DataMismatchWarning, FormulaicError

        columns = columns | {escaped_name(name): values for name, values in columns.items()}
        wide = {name: values for name, values in columns.items() if values.ndim > 1}
        frame = pd.DataFrame({n: v for n, v in columns.items() if n not in wide}, index=range(n_rows), copy=False)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                return spec.get_model_matrix(frame, context={"sqrt": np.sqrt, **wide})
        except DataMismatchWarning as warning:
            raise DataError(f"{self.text!r} meets an unknown level: {str(warning).split('. They')[0]}.") from None
        except (FormulaicError, TypeError, ValueError) as error:
            kind = DataError if self.is_trained else ModelError
            raise kind(f"The formula {self.text!r} cannot be computed from these data: {error}") from error

    def _entangled_terms(self, columns: Columns, terms: dict[str, np.ndarray]) -> set[str]:
        """Those such as `I(x - x.mean())`, whose highest or lowest value changes when its row is taken alone."""
        suspects = {factor for factor in self.computed if not PLAIN_CALL.fullmatch(factor.expr)}
        names, entangled = self.spec.column_names, set()
        for term, places in self.spec.term_indices.items():
            if places and suspects.intersection(term.factors):
                values = terms[unescaped(names[places[0]])]
                ends = [values.argmin(), values.argmax()]
                try:
                    alone = [
                        self._build(self.spec, {n: v[[row]] for n, v in columns.items()}, 1).iloc[0, places[0]]
                        for row in ends
                    ]
                except DataError:
                    alone = [np.nan, np.nan]
                if not np.allclose(alone, values[ends], rtol=0, atol=1e-9 * np.abs(1.0 * values[ends]).max()):
                    entangled.add(unescaped(names[places[0]]))
        return entangled

    def _column(self, table: Table, name: Hashable) -> Any:
        """Numbers as an array, or labels as a pandas Categorical."""
        if not self.is_trained or name in self.levels:
            labels = _labels(table.column(name), name in self.as_labels or name in self.levels, name)
            if labels is not None:
                return labels
        values = super()._column(table, name)
        return values.ravel() if name in self.as_labels and values.size == len(values) else values

    def _cleaned(self, columns: Columns, kept: np.ndarray | None) -> Columns:
        return {name: self._clean(name, rows_kept(values, kept), kept) for name, values in columns.items()}

    def _clean(self, name: Hashable, values: Any, kept: np.ndarray | None) -> Any:
        import pandas as pd

        if is_numeric := isinstance(values, np.ndarray):
            if name not in self.as_labels and name not in self.levels:
                return values.astype(float, copy=False)
            if values.ndim > 1:
                raise DataError(f"Column {name!r} has shape {values.shape}, but labels must have one axis.")
            is_whole = values.dtype.kind != "f" or ((values == values.round()) & (np.abs(values) < 2.0**63)).all()
            values = values.astype(int if is_whole else float)
        labels = pd.Categorical(values)
        is_used = np.bincount(labels.codes.astype(np.intp) + 1, minlength=len(labels.categories) + 1)[1:] > 0
        labels = labels if is_used.all() else labels.remove_unused_categories()  # which sorts the rows
        levels = self.levels.setdefault(name, labels.categories)
        if len(levels) > MOST_LEVELS or len(levels) * len(labels) > MOST_CELLS:
            raise DataError(
                f"Column {name!r} has {len(levels):,} levels in {len(labels):,} rows, whose indicators would need "
                f"{gigabytes(len(levels) * len(labels))}. The limits are {MOST_LEVELS:,} levels and {MOST_CELLS:,} "
                "levels times rows."
            )
        labels = labels.set_categories(levels)
        if (unseen := labels.isna()).any():
            raise DataError(
                f"Column {name!r} holds {np.asarray(values)[unseen].tolist()[0]!r} in "
                f"{name_rows(in_all_rows(unseen, kept))}, but the fit's levels are {quoted(levels.tolist())}."
            )
        return values if is_numeric and name in self.as_labels else labels


def _terms(built: Any) -> dict[str, np.ndarray]:
    """The columns of formulaic's matrix, without the intercept."""
    spec = built.model_spec
    if built.shape[1] < len(spec.column_names):
        raise ModelError(f"Two of the terms {quoted(spec.column_names)} have the same name. Rename a column.")
    places = [j for term, columns in spec.term_indices.items() if term.degree for j in columns]
    names = list(map(unescaped, spec.column_names))
    return {names[j]: numeric(built.iloc[:, j], f"The term {names[j]}") for j in places}


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def _labels(column: Any, is_declared: bool, name: Hashable) -> Any:
    """The column as a pandas Categorical, or None if it is to be read as numbers."""
    import pandas as pd

    dtype: Any = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        is_pandas = isinstance(dtype, pd.CategoricalDtype)
        return pd.Categorical(column if is_pandas else np.asarray(column), list(dtype.categories))
    if getattr(dtype, "kind", "O") in "biuf":
        return None
    cells = cells_of(column)
    cells = cells[:, 0] if cells.shape[1:] == (1,) else cells
    if cells.ndim > 1 or cells.dtype.kind in "biuf":
        return None
    try:
        found, levels = factorise(cells, f"column {name!r}")
    except DataError:  # each cell is itself a row of numbers
        return None
    if all(isinstance(level, numbers.Number) for level in levels):
        return None
    labels = pd.Categorical.from_codes(found, pd.Index(levels, tupleize_cols=False))
    if is_declared:
        return labels
    if not all(isinstance(level, str | bytes) for level in levels):
        return None
    _refuse_numbers_as_text(name, labels)
    return labels


def _refuse_numbers_as_text(name: Hashable, labels: Any) -> None:
    """One stray word makes a file's reader give a column of numbers as text."""
    import pandas as pd

    values = np.asarray(pd.to_numeric(labels.categories, errors="coerce"), float)
    is_number = np.isfinite(values)
    words = {str(word).strip().lower() for word in labels.categories[~is_number]}
    are_measurements = is_number.sum() > 20 or (values[is_number] % 1).any()
    if is_number.mean() > 0.5 and (are_measurements or (words and words <= FOR_MISSING)):
        stray = labels.isin(labels.categories[~is_number])
        found = (
            f"{labels[stray][0]!r} where a number belongs, in {name_rows(stray)}" if stray.any() else "numbers as text"
        )
        raise DataError(
            f"Column {name!r} holds {found}. Convert it, or write {as_factor(name)} if its values are labels."
        )
