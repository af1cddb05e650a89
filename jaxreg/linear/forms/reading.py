"""From a `Penalty` to its `Form`."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import scalar
from jaxreg.linear.forms.base import Form
from jaxreg.linear.forms.general import General
from jaxreg.linear.forms.norms import Groups, Sorted
from jaxreg.linear.forms.separable import Folded, Separable
from jaxreg.linear.scaling import Array, Factors, Moments, reciprocal, variable_units
from jaxreg.penalties import non_convex
from jaxreg.penalties.base import Atom, Penalty, check_penalty, field_values, map_field
from jaxreg.penalties.constraints import Box
from jaxreg.penalties.grouped import Grouped, GroupLasso, SparseGroupLasso
from jaxreg.penalties.grouping import IdGroups
from jaxreg.penalties.structured import Slope
from jaxreg.penalties.terms import split_into_blocks
from jaxreg.trees import PerLeaf


class Shrinkage(NamedTuple):
    """A penalty on `coef` with its `lam` taken out: elastic-net factors, and one other atom."""

    penalty: Penalty
    factors: Factors
    atom: Atom | None

    @property
    def has_dual(self) -> bool:
        return self.atom is None or isinstance(self.atom, Box | GroupLasso | Slope)

    @property
    def has_ties(self) -> bool:
        return isinstance(self.atom, Slope)

    def bounds(self, shape: tuple[int, ...], xp: Any = np) -> tuple[Array, Array] | None:
        """The lower and upper bounds of `coef`, if it has any."""
        if not isinstance(self.atom, Box):
            return None
        coef = jax.ShapeDtypeStruct(shape, jnp.float32)
        low, high = (
            xp.broadcast_to(end.like((), coef), shape) for end in (self.atom.lo, self.atom.hi)
        )
        return low, high

    def check_can_be_empty(self, shape: tuple[int, ...]) -> None:
        """Raise if it is plain that no λ makes every penalised coefficient zero."""
        (l1, l2), bounds = self.factors, self.bounds(shape)
        if np.any(l2) and not np.any(l1) and (self.atom is None or bounds):
            raise ValueError(
                "Ridge has no `lambda_max`: no finite λ makes its coefficients zero. `path` picks "
                "a grid for it."
            )
        if bounds and np.any(((bounds[0] > 0) | (bounds[1] < 0)) & (np.asarray(l1) > 0)):
            raise ValueError("There is no `lambda_max`, because the bounds exclude zero.")


def _per_column(node: Any, p: int) -> Any:
    """With several responses, make a vector of p values one per column, and not per response."""
    if isinstance(node, PerLeaf):
        entries = {
            path: value[:, None] if np.shape(value) == (p,) else value
            for path, value in node.entries.items()
        }
        return dataclasses.replace(node, entries=entries)
    if isinstance(node, Grouped) and isinstance(node.grouping, IdGroups):
        rules = tuple(
            (selector, (p, 1) if shape == (p,) else shape, ids)
            for selector, shape, ids in node.grouping.rules
        )
        return dataclasses.replace(node, grouping=IdGroups(rules, node.grouping.count))
    return node


def read_penalty(
    penalty: Penalty, shape: tuple[int, ...], needs_one_lam: bool
) -> tuple[Any, Shrinkage]:
    """λ and what it multiplies, for coefficients of this shape."""
    lams = field_values(check_penalty(penalty), "lam")
    if needs_one_lam and not lams:
        raise ValueError(
            "A path varies the penalty's `lam`, but this one has none. Add a penalty to the "
            "constraint, as in `l1() + non_negative()`, or use `fit`."
        )
    if needs_one_lam and len(lams) > 1:
        raise ValueError(
            "A path varies one `lam`, but this penalty is a sum with several. For L1 plus L2, use "
            "`elastic_net(l1_ratio=...)`."
        )
    for lam in lams:
        scalar("lam", lam)
    lam = lams[0] if len(lams) == 1 else 1.0
    if len(lams) == 1:
        penalty = map_field(lambda _: 1.0, penalty, "lam")
    if len(shape) == 2:
        penalty = jax.tree.map(
            lambda node: _per_column(node, shape[0]),
            penalty,
            is_leaf=lambda node: isinstance(node, PerLeaf | Grouped),
        )
    coef = jax.ShapeDtypeStruct(shape, jnp.float32)
    (block,) = split_into_blocks(*penalty.bind(coef))
    if isinstance(block.atom, GroupLasso):
        # This raises if the weights are not one per group.
        block.atom.group_factors({(): coef})  # type: ignore[dict-item]
    return lam, Shrinkage(
        penalty, Factors(block.l1.get((), 0.0), block.l2.get((), 0.0)), block.atom
    )


def _group_ids(atom: GroupLasso, shape: tuple[int, ...]) -> np.ndarray:
    leaves: Any = {(): jax.ShapeDtypeStruct(shape, jnp.float32)}
    return np.broadcast_to(atom.grouping.ids(leaves)[()], shape).ravel()


def form_of(
    shrinkage: Shrinkage,
    shape: tuple[int, ...],
    moments: Moments,
    standardize: bool,
    null_deviance: Array,
) -> Form:
    """The penalty over `null_deviance`, which is that of y over its scale."""
    xp, dtype = moments.x_scale.__array_namespace__(), moments.x_scale.dtype
    (l1, l2), atom, responses = shrinkage.factors, shrinkage.atom, math.prod(shape[1:])

    def flat(values: Any, for_intercepts: float = 0.0) -> Array:
        values = xp.broadcast_to(xp.asarray(values, dtype), shape).ravel()
        return xp.concatenate([values, xp.full(responses, for_intercepts, dtype)])

    def per_column(values: Array) -> Array:
        return values.reshape(-1, *[1] * (len(shape) - 1))

    to_coef = per_column(variable_units(moments))
    sd = xp.where(moments.x_scale > 0, moments.x_sd, 1)
    unit = flat(to_coef * per_column(sd) if standardize else to_coef)
    strength = 1 / (null_deviance * moments.y_scale**2)
    ridge = strength * xp.asarray(l2, dtype)

    if atom is None or isinstance(atom, Box):
        form = Separable(strength * flat(l1) * unit, strength * flat(l2) * unit * unit)
        if bounds := shrinkage.bounds(shape, xp):
            per_coef = flat(reciprocal(to_coef), 1)
            form.low = _scale_bound(flat(bounds[0], -np.inf), per_coef)
            form.high = _scale_bound(flat(bounds[1], np.inf), per_coef)
        return form
    if isinstance(atom, non_convex.Folded):
        knee = float(isinstance(atom, non_convex.SCAD))
        return Folded(strength * unit, 0 * unit, unit=unit, knee=knee, gamma=atom.gamma)
    if isinstance(atom, GroupLasso):
        ids = _group_ids(atom, shape)
        given = np.sqrt(np.bincount(ids)) if atom.weights is None else atom.weights.at(())
        weights = xp.broadcast_to(xp.asarray(given, dtype).ravel(), ids.max() + 1)
        share: Any = atom.l1_ratio if isinstance(atom, SparseGroupLasso) else 0.0
        weights, l1 = strength * atom.lam * (1 - share) * weights, strength * atom.lam * share
        # The intercepts join the last group, where a `unit` of 0 keeps them apart.
        ids = np.append(ids, [ids.max()] * responses)
        unit = xp.where(weights[ids] + l1 + ridge > 0, unit, 0)
        return Groups(unit, ridge, ids, weights, l1 if isinstance(atom, SparseGroupLasso) else None)
    if isinstance(atom, Slope):
        weights = strength * xp.asarray(atom.factors(math.prod(shape), xp), dtype)
        unit = xp.where(weights[0] + ridge > 0, unit, 0)
        return Sorted(unit, ridge, xp.concatenate([weights, xp.zeros(responses, dtype)]))
    return General(unit, shrinkage.penalty, shape, strength, np.arange(len(unit)))


def _scale_bound(bound: Array, factor: Array) -> Array:
    """bound·factor, with a derivative that is finite where the bound is not."""
    xp = bound.__array_namespace__()
    return xp.where(xp.isinf(bound), bound, xp.where(xp.isinf(bound), 0, bound) * factor)
