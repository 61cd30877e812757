"""Which formulas may be evaluated though they come from a file.

formulaic hands a formula's terms to `eval`, some as soon as it parses them. So each is checked first, on its syntax.
"""

import ast
import builtins
from collections.abc import Iterator

import numpy as np

from jaxest.data.formula import NAME
from jaxest.data.formula_names import escaped_formula

STATEFUL = {"Q", "bs", "cc", "center", "cr", "cs", "lag", "poly", "scale", "standardize"}
CONTRASTS = {"Diff", "Helmert", "Poly", "Sum", "Treatment"}
CONTRASTS |= {f"contr.{name}" for name in ("SAS", "custom", "diff", "helmert", "poly", "sum", "treatment")}
ELEMENTWISE = {"abs", "exp", "exp10", "exp2", "log", "log10", "log2", "round", "sqrt"}
ELEMENTWISE |= {f"np.{name}" for name, value in vars(np).items() if isinstance(value, np.ufunc)}
ELEMENTWISE |= {f"np.{name}" for name in ("around", "clip", "digitize", "isin", "round", "sinc", "where")}
FUNCTIONS = STATEFUL | CONTRASTS | ELEMENTWISE | {"C", "I", "hashed"}
CONSTANTS = CONTRASTS | {"np.e", "np.inf", "np.nan", "np.pi"}
OPERATIONS = (ast.BinOp, ast.BoolOp, ast.Compare, ast.UnaryOp, ast.boolop, ast.cmpop, ast.operator, ast.unaryop)
LITERALS = (ast.Constant, ast.Dict, ast.List, ast.Load, ast.Slice, ast.Tuple)


def is_safe(formula: str) -> bool:
    """Whether it holds only columns, arithmetic, formulaic's transforms and NumPy's elementwise functions."""
    from formulaic.errors import FormulaicError

    try:
        return all(map(_is_safe_code, _python_in(escaped_formula(formula))))
    except (FormulaicError, SyntaxError, ValueError, TypeError, IndexError, AttributeError, RecursionError):
        return False


def _python_in(formula: str) -> Iterator[str]:
    """Lazily, so that the formula is parsed only once its tokens have passed."""
    from formulaic import Formula
    from formulaic.parser.algos import tokenize

    yield from (token.token for token in tokenize(formula) if token.kind.value == "python")
    yield from (f.expr for term in Formula(formula) for f in term.factors if f.eval_method.value == "python")


def _is_safe_code(code: str) -> bool:
    from formulaic.utils.code import sanitize_variable_names

    columns = set(map("".join, NAME.findall(code)))  # which the data must have, so they hide any builtin

    def passes(node: ast.AST) -> bool:
        match node:
            case ast.Call(function, arguments, keywords):
                name = ast.unparse(function)
                # formulaic pastes a stateful call's text between double quotes, and runs the result.
                breaks_out = name in STATEFUL and not set(ast.unparse(node)).isdisjoint('"\\')
                return name in FUNCTIONS and not breaks_out and all(map(passes, [*arguments, *keywords]))
            case ast.keyword(name, value):
                return name is not None and name != "hash_func" and not name.startswith("_") and passes(value)
            case ast.Attribute():
                return ast.unparse(node) in CONSTANTS
            case ast.Name(name):
                return not name.startswith("__") and (name in columns or not hasattr(builtins, name))
            case ast.Subscript(value, index):  # pandas would call an index that is a function
                return passes(value) and passes(index) and not any(isinstance(n, ast.Name) for n in ast.walk(index))
        return isinstance(node, OPERATIONS + LITERALS) and all(map(passes, ast.iter_child_nodes(node)))

    return passes(ast.parse(sanitize_variable_names(code, {}, {}), mode="eval").body)
