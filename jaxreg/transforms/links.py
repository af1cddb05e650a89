"""A penalty as one link of an Optax chain: its gradient first, or its prox last."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxreg.penalties.base import Penalty, atoms
from jaxreg.penalties.non_convex import L0
from jaxreg.penalties.terms import prox_of_terms
from jaxreg.transforms.shared import (
    PenaltyOrSchedule,
    bind_at,
    penalty_at,
    penalty_gradient,
    update_towards,
)
from jaxreg.trees import PerLeaf, PyTree, named_leaves, replace_leaves, widen


class PenaltyState(NamedTuple):
    """The state of `add_penalty` and `apply_prox`: the step count, for schedules."""

    count: jax.Array  # type: ignore[assignment]


def _check_has_gradient(penalty: Penalty) -> None:
    for atom in atoms(penalty):
        if atom.is_constraint or isinstance(atom, L0):
            better = "`proximal` or `apply_prox`" if atom.is_constraint else "`apply_prox`"
            raise ValueError(
                f"The gradient of `{atom.name}` is zero, so `add_penalty` would do nothing. "
                f"Use {better}."
            )


def add_penalty(penalty: PenaltyOrSchedule) -> optax.GradientTransformationExtraArgs:
    """Add the penalty's gradient. Put it before the optimizer.

    This equals adding `penalty.value(params)` to the loss. It suits `l2`. With `l1`, weights
    hover near zero and never reach it: use `proximal` for sparsity.

    Args:
        penalty: a `Penalty`, or a function from the step count to one.

    >>> import jaxreg
    >>> tx = optax.chain(add_penalty(jaxreg.l2(0.5)), optax.sgd(1.0))
    >>> params = jnp.array([2.0, -1.0])
    >>> tx.update(jnp.zeros(2), tx.init(params), params)[0]
    Array([-1. ,  0.5], dtype=float32)
    """
    _check_has_gradient(penalty_at(penalty, jnp.zeros((), jnp.int32)))

    def init(params: PyTree) -> PenaltyState:
        state = PenaltyState(jnp.zeros((), jnp.int32))
        bind_at(penalty, state.count, params)  # A selector that matches nothing raises here.
        return state

    def update(
        updates: PyTree, state: PenaltyState, params: PyTree = None, **_: Any
    ) -> tuple[PyTree, PenaltyState]:
        grads = named_leaves(updates)
        added = {
            path: (widen(grads[path]) + gradient).astype(jnp.result_type(grads[path]))
            for path, gradient in penalty_gradient(*bind_at(penalty, state.count, params)).items()
        }
        return replace_leaves(updates, added), PenaltyState(optax.safe_increment(state.count))

    return optax.GradientTransformationExtraArgs(init, update)


def apply_prox(penalty: PenaltyOrSchedule, step_size: Any) -> optax.GradientTransformationExtraArgs:
    """Apply the penalty's prox to the updated parameters. Put it last.

    After plain SGD with `step_size` as its learning rate, this is proximal gradient descent,
    which is exact: it reaches the minimiser of loss + penalty. After momentum, Adam or any other
    optimizer it solves a different problem, and `proximal` is the exact method. Use it there only
    to keep a constraint or for `l0`.

    It acts on every selected leaf, also one that an earlier link froze, and belongs inside
    `optax.MultiSteps`.

    Args:
        penalty: a `Penalty`, or a function from the step count to one.
        step_size: as for `Penalty.prox`, or a schedule.

    >>> import jaxreg
    >>> tx = optax.chain(optax.sgd(0.5), apply_prox(jaxreg.l1(1.0), 0.5))
    >>> params = jnp.array([2.0, -0.25])
    >>> optax.apply_updates(params, tx.update(jnp.zeros(2), tx.init(params), params)[0])
    Array([1.5, 0. ], dtype=float32)
    """

    def steps_at(count: jax.Array) -> PerLeaf:
        return PerLeaf.parse("step_size", step_size(count) if callable(step_size) else step_size)

    def init(params: PyTree) -> PenaltyState:
        state = PenaltyState(jnp.zeros((), jnp.int32))
        # Report a penalty without a prox, or a bad step size, before training starts.
        steps_at(state.count).check_fits(params)
        jax.eval_shape(prox_of_terms, *bind_at(penalty, state.count, params), steps_at(state.count))
        return state

    def update(
        updates: PyTree, state: PenaltyState, params: PyTree = None, **_: Any
    ) -> tuple[PyTree, PenaltyState]:
        terms, leaves = bind_at(penalty, state.count, params)
        moves = named_leaves(updates)
        moved = {path: widen(leaf) + moves[path] for path, leaf in leaves.items()}
        targets = prox_of_terms(terms, moved, steps_at(state.count))
        bounded = {path for term in terms if term.atom.is_constraint for path in term.paths}
        new = {
            path: update_towards(targets[path], leaves[path], path in bounded) for path in leaves
        }
        return replace_leaves(updates, new), PenaltyState(optax.safe_increment(state.count))

    return optax.GradientTransformationExtraArgs(init, update)
