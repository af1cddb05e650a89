"""What the three transformations have in common."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.penalties.base import Penalty, check_penalty
from jaxreg.penalties.terms import Term, value_of_terms
from jaxreg.trees import Leaves, PyTree, widen

PenaltyOrSchedule = Penalty | Callable[[jax.Array], Penalty]


def penalty_at(penalty: PenaltyOrSchedule, step: Any) -> Penalty:
    return check_penalty(penalty(step) if callable(penalty) else penalty)


def bind_at(penalty: PenaltyOrSchedule, step: Any, params: PyTree) -> tuple[list[Term], Leaves]:
    """The terms of the penalty at this step, and the leaves that they act on."""
    if params is None:
        raise ValueError("A penalty needs the parameters: call `update(grads, state, params)`.")
    return penalty_at(penalty, step).bind(params)


def penalty_gradient(terms: list[Term], leaves: Leaves) -> Leaves:
    """A subgradient in float32 or wider, which is 0 for pruned weights and for constraints."""
    return jax.grad(value_of_terms, argnums=1)(terms, jax.tree.map(widen, leaves))


def update_towards(target: jax.Array, param: jax.Array, is_bounded: bool) -> jax.Array:
    """The update that takes `param` to `target`, and not past it if that `is_bounded`.

    Written as a difference, it is exactly −param for a target of zero. It stays in float32 for
    half-precision parameters, where a rounded difference would be far off.
    """
    param = widen(param)
    target = target.astype(param.dtype)
    update = target - param
    if not is_bounded:
        return update
    # The sum rounds at the size of `param`, which could turn a bound of 1e-8 into 0.
    overshoots = jnp.where(update > 0, param + update > target, param + update < target)
    return jnp.where(overshoots, update * (1 - jnp.finfo(param.dtype).eps), update)
