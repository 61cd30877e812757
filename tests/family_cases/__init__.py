"""What the contract suite needs to know of each family. Every module here has a dict `CASES`."""

import importlib
import pkgutil
from typing import NamedTuple


class Case(NamedTuple):
    make: object  # from slots, as keywords, to the family
    truth: dict
    peer: object  # from parameters to a frozen scipy distribution, or an object with the same methods
    exact: object = None  # (y, **parameters) to the log-density, in mpmath
    extremes: tuple = ()  # (y, parameters) at which the log-density and its derivatives must match `exact`
    powers: dict | None = None  # the power of the data's unit that each slot is measured in; None if it has no unit
    shifts: tuple = ()  # the slots that move with the data's origin
    status: str = "ok"
    is_smooth: bool = True  # whether the errors come from the Hessian


def all_cases():
    modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return {name: case for module in modules for name, case in module.CASES.items()}
