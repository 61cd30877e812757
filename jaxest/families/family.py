"""A family's slots: estimated, fixed, regressed or given a prior. With all of them fixed it is a distribution."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.data.dataset import Dataset
from jaxest.data.table import Table, quoted
from jaxest.errors import ModelError, whole_number
from jaxest.families.binding import bind_family
from jaxest.families.formulas import Formulas
from jaxest.families.joint_priors import NormalInverseGamma
from jaxest.families.reader import Reader
from jaxest.families.values import is_traced, short, unless_traced
from jaxest.models.likelihood import Binding, Estimable, Request
from jaxest.models.linear import Linear
from jaxest.models.parameters import JointPrior, Prior, as_numbers, checked_value
from jaxest.numerics.precision import jit, require_x64
from jaxest.numerics.trees import Array, Params


class Family(Formulas, Estimable):
    """A distribution whose slots are each estimated (None), fixed (a number), regressed or given a prior."""

    inner: Any = None  # the family that this one is made from, if any

    def __init__(
        self,
        given: dict[str, Any],
        y: Any,
        option: Hashable = None,
        *,
        known: Mapping[str, Any] | None = None,
        prior: JointPrior | None = None,
    ) -> None:
        """`known` holds what the formulas need besides the slots, each a number or the name of a column."""
        self.slots = tuple(given)
        self.given = {slot: self._slot_value(slot, value) for slot, value in given.items()}
        self.fixed = {slot: v for slot, v in self.given.items() if isinstance(v, np.ndarray) or is_traced(v)}
        self.y = y
        self.option = option  # a variant of the family that changes its formulas
        self.columns = {key: name for key, name in (known or {}).items() if isinstance(name, str)}
        self.constants = {key: value for key, value in (known or {}).items() if key not in self.columns}
        self.joint_prior = prior
        self._check_fixed()
        self._check_joint_prior()

    def __init_subclass__(cls) -> None:
        """Families are pytrees of their numbers. How to read a table is left behind, on the host."""

        def rebuild(settings: tuple[Any, ...], children: Any) -> Family:
            family = object.__new__(cls)
            (family.slots, family.option), (family.fixed, family.constants, family.inner) = settings, children
            return family

        jax.tree_util.register_pytree_node(
            cls, lambda f: ([f.fixed, f.constants, f.inner], (f.slots, f.option)), rebuild
        )

    def known(self, row: Params, key: str) -> Array:
        return row[key] if key in row else self.constants[key]

    def reader(self, table: Table, named: Sequence[Any]) -> Reader:
        for name in self.columns.values():
            table.column(name)  # a misspelt name would otherwise make the response look ambiguous
        return Reader.of(self, table, named)

    def encode(self, x: Any) -> np.ndarray:
        """Responses that come without a table, as numbers."""
        return as_numbers(x, "`x`")

    def bind(self, table: Table, request: Request) -> Binding:
        return bind_family(self, table, request)

    def location_and_scale(self, glance: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The centre of the features, shaped like one row's, and each one's scale."""
        features = np.asarray(self.features(glance.columns), float)
        center, unit = self.standardise(features.reshape(len(features), -1))
        return center.reshape(features.shape[1:]), unit

    @property
    def layers(self) -> list["Family"]:
        """This family and those that it is made from, outermost first."""
        return [self] if self.inner is None else [self, *self.inner.layers]

    @property
    def has_prior(self) -> bool:
        return self.joint_prior is not None or bool(self.priors) or any(v.has_prior for v in self.regressed.values())

    @property
    def priors(self) -> dict[str, Prior]:
        return {s: v for s, v in self.given.items() if not (v is None or s in self.fixed or isinstance(v, Linear))}

    @property
    def regressed(self) -> dict[str, Linear]:
        return {slot: value for slot, value in self.given.items() if isinstance(value, Linear)}

    def __repr__(self) -> str:
        shown = list(self._slots_shown().values())
        shown += [f"prior={self.joint_prior!r}"] * (self.joint_prior is not None)
        return f"{type(self).__name__}({', '.join([*shown, *self._settings_shown()])})"

    def _slots_shown(self) -> dict[str, str]:
        return {slot: f"{slot}={short(value)}" for slot, value in self.given.items() if value is not None}

    def _settings_shown(self) -> list[str]:
        return []

    # With every slot fixed, a family is a distribution.

    def log_prob(self, x: Any) -> Array:
        """The log-density at `x`, which is -inf outside the support. It can be traced by JAX."""
        require_x64()
        self._values()
        x = x if is_traced(x) else self.encode(x)
        if self.is_vector and x.shape[-1:] != (self._dimension(),):
            raise ModelError(f"`x` has shape {x.shape}, but its last axis must have length {self._dimension()}.")
        return unless_traced(_log_prob(self, {"y": x}))

    def sample(self, n: int, *, seed: int) -> np.ndarray:
        """`n` independent draws, along a new first axis."""
        require_x64()
        self._values()
        keys = jax.random.split(jax.random.PRNGKey(whole_number(seed, "`seed`", 0)), whole_number(n, "`n`", 0))
        return np.array(_sample(self, keys))

    @property
    def mean(self) -> Array:
        """The expected value."""
        require_x64()
        self._values()
        return unless_traced(_mean(self))

    @property
    def mode(self) -> Array:
        """The likeliest value. Raises `ModelError` if there is no single one."""
        return np.asarray(self.mode_of(self._values()))[()]

    def cdf(self, x: Any) -> Array:
        """The probability of a value of at most `x`."""
        return self.scipy(self._values()).cdf(x)

    def quantile(self, q: Any) -> Array:
        """The least value at which `cdf` reaches `q`."""
        if self.is_vector:
            raise ModelError(f"{type(self).__name__} has no quantiles, since its values are vectors.")
        return np.maximum(self.scipy(self._values()).ppf(q), self.support[0])

    def log_prior(self, value: Array) -> Array:
        return jnp.sum(_log_prob(self, {"y": value}))

    def span(self) -> tuple[Array, Array]:
        """The least and the most that a value can be, given the fixed slots."""
        return self.support

    def span_in(self, row: Params) -> tuple[Array, Array]:
        """As `span`, given the known columns too, and covering every component of a mixture. On the host."""
        least, most = self.span()
        return np.min(least), np.max(most)

    def stand_in(self, row: Params, d: int) -> Array:
        """For a family of vectors: a response of length `d` in the support, given the known columns."""
        return np.full(d, 1 / d)

    def corner(self) -> tuple[Array, Array] | None:
        """If the log-density is a constant less `slope * abs(y - at)`: `at` and `slope`."""
        return None

    def check_as_prior(self, name: str, shape: tuple[int, ...]) -> None:
        self._values(f"The prior on `{name}`, {self},")
        if self.is_discrete:
            raise ModelError(f"The prior on `{name}` is {self}, which is discrete. Use a continuous family.")
        if self.has_point_mass:
            raise ModelError(f"The prior on `{name}` is {self}, which has a point mass. Use a continuous family.")
        own = (*self.batch_shape(), *([self._dimension()] * self.is_vector))
        pairs = list(zip(own[::-1], shape[::-1], strict=False))
        if len(own) > len(shape) or any(a not in (1, b) for a, b in pairs) or (self.is_vector and own[-1] != shape[-1]):
            raise ModelError(f"The prior on `{name}` describes values of shape {own}, but `{name}` has shape {shape}.")

    def batch_shape(self) -> tuple[int, ...]:
        shapes = (np.shape(v)[: max(np.ndim(v) - self.slot_axes.get(s, 0), 0)] for s, v in self.fixed.items())
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise ModelError(f"The slots of {self} have shapes that do not broadcast together.") from None

    def working_values(self) -> Params:
        d = self._dimension()
        constraints = self.constraints(np.zeros(d), np.ones(d))
        return {slot: constraints[slot].from_public(value) for slot, value in self.fixed.items()}

    def _values(self, subject: str | None = None) -> Params:
        if missing := [slot for slot in self.slots if slot not in self.fixed]:
            raise ModelError(f"{subject or self} must have every slot fixed for this, but {missing} are not.")
        if self.columns:
            raise ModelError(f"{subject or self} needs numbers for this in place of {quoted(self.columns.values())}.")
        self.batch_shape()
        return self.fixed

    def _dimension(self) -> int:
        lengths = [np.shape(v)[-1] for s, v in self.fixed.items() if self.slot_axes.get(s) and np.ndim(v)]
        return max(lengths, default=1)

    def _slot_value(self, slot: str, value: Any) -> Any:
        if isinstance(value, Family):
            value._values(f"The prior on `{slot}`, {value},")
        if value is None or is_traced(value) or isinstance(value, Linear | Family | Prior):
            return value
        return as_numbers(value, f"{type(self).__name__}'s `{slot}`")

    def _check_fixed(self) -> None:
        d = self._dimension()
        for slot, constraint in self.constraints(np.zeros(d), np.ones(d)).items():
            if isinstance(value := self.given[slot], np.ndarray):
                label = f"{type(self).__name__}'s `{slot}`"
                if len(constraint.shape) == 2 and value.ndim < 2:
                    raise ModelError(f"{label} has shape {value.shape}, but must be a matrix.")
                for length in reversed(value.shape[: max(value.ndim - len(constraint.shape), 0)]):
                    constraint = constraint.stacked(length)
                checked_value(value, constraint, label)

    def _check_joint_prior(self) -> None:
        prior = self.joint_prior
        if prior is not None and not (isinstance(prior, JointPrior) and prior.slots == self.slots):
            raise ModelError(f"`prior=` must be a joint prior on {list(self.slots)}, but is {prior!r}.")
        # A prior on one number for `loc` can be on each of its coefficients instead.
        may_regress = isinstance(prior, NormalInverseGamma) and not getattr(self.given["loc"], "has_prior", True)
        taken = [
            slot for slot, value in self.given.items() if value is not None and not (may_regress and slot == "loc")
        ]
        if prior is not None and taken:
            raise ModelError(f"`prior=` covers {list(self.slots)}, so {taken} must be left out.")


@jit
def _log_prob(family: Family, row: Params) -> Array:
    inside = family.in_support(row)
    if not family.is_discrete:  # the ends cannot be fitted, but the density there has a limit
        inside = inside | (jnp.isfinite(row["y"]) & jnp.isin(row["y"], np.array(family.support)))
    inside = jnp.all(inside, axis=-1) if family.is_vector else inside
    missing = jnp.isnan(row["y"]).any(axis=-1) if family.is_vector else jnp.isnan(row["y"])
    return jnp.where(missing, jnp.nan, jnp.where(inside, family.log_density(family.working_values(), row), -jnp.inf))


@jit
def _mean(family: Family) -> Array:
    return family.expected(family.working_values(), {}) + jnp.zeros(family.batch_shape() + (1,) * family.is_vector)


@jit
def _sample(family: Family, keys: Array) -> Array:
    return jax.vmap(lambda key: family.draw(family.working_values(), key, {}))(keys)
