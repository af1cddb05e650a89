"""`proximal`: any optimizer, made to minimise loss + penalty by feeding a subgradient back.

Thresholding after an optimizer is right only for plain SGD. Here the optimizer sees g + s instead,
where s is a subgradient of the penalty at the current parameters. It rests only where g + s = 0,
which is the optimality condition. The rules that keep s a subgradient are in `rules`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxreg.penalties.base import atoms
from jaxreg.penalties.non_convex import L0
from jaxreg.penalties.terms import split_into_blocks
from jaxreg.transforms.rules import Memory, Rule, rule_for
from jaxreg.transforms.shared import PenaltyOrSchedule, bind_at, penalty_at
from jaxreg.trees import Leaves, PyTree, named_leaves, replace_leaves, subset, widen


class ProximalState(NamedTuple):
    """The state of `proximal`. `memory` is keyed by path, and covers penalised leaves only."""

    count: jax.Array  # type: ignore[assignment]
    inner_state: optax.OptState
    memory: dict[str, Memory]


def proximal(
    optimizer: optax.GradientTransformation, penalty: PenaltyOrSchedule
) -> optax.GradientTransformationExtraArgs:
    """Make `optimizer` minimise loss + penalty, with exact zeros and exactly kept constraints.

    Pass it the gradient of the loss alone. It needs no learning rate and has nothing to tune. Its
    resting points are the minimisers (stationary points, for MCP and SCAD) for every optimizer
    that rests only at zero gradient: SGD, momentum, Adam, RMSProp, Adagrad, Lion and chains of
    them. Around AdamW the zeros are exact too, and the weight decay stays decoupled. Convergence
    around adaptive optimizers is tested, not proven.

    Weights that `optimizer` freezes stay bit-identical, so put masks, clipping and
    `optax.apply_if_finite` inside, and no link that changes the update after. Under a norm
    constraint, freeze all the weights that share a norm or none of them.

    Args:
        optimizer: a complete Optax optimizer, learning rate included.
        penalty: a `Penalty` with a prox, or a function from the step count to one.

    >>> import jaxreg
    >>> tx = proximal(optax.adam(0.05), jaxreg.l1(1.0))
    >>> params = jnp.ones(2)
    >>> state, update = tx.init(params), jax.jit(tx.update)
    >>> for _ in range(300):
    ...     updates, state = update(params - jnp.array([4.0, 0.5]), state, params)
    ...     params = optax.apply_updates(params, updates)
    >>> params.round(2)
    Array([3., 0.], dtype=float32)
    """
    if not hasattr(optimizer, "update"):
        raise TypeError(
            f"`optimizer` must be an Optax optimizer such as `optax.adam(1e-3)`, but got "
            f"{optimizer!r}. The order is `proximal(optimizer, penalty)`."
        )
    if any(isinstance(atom, L0) for atom in atoms(penalty_at(penalty, jnp.zeros((), jnp.int32)))):
        raise ValueError("`l0` has no subgradient for `proximal` to feed back. Use `apply_prox`.")
    inner = optax.with_extra_args_support(optimizer)

    def rules_at(count: jax.Array, params: PyTree) -> list[Rule]:
        terms, leaves = bind_at(penalty, count, params)
        blocks = split_into_blocks(terms, leaves)
        return [rule_for(block, subset(leaves, block.paths), count) for block in blocks]

    def init(params: PyTree) -> ProximalState:
        count = jnp.zeros((), jnp.int32)
        memory = {rule.key: kept for rule in rules_at(count, params) if (kept := rule.init())}
        return ProximalState(count, inner.init(params), memory)

    def update(
        updates: PyTree, state: ProximalState, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, ProximalState]:
        rules, grads = rules_at(state.count, params), named_leaves(updates)
        memory = {rule.key: rule.refresh(state.memory.get(rule.key, {})) for rule in rules}
        totals = {
            path: widen(grads[path]) + subgradient
            for rule in rules
            for path, subgradient in rule.subgradient(memory[rule.key]).items()
        }
        # The optimizer's own state must keep the dtype that it would have without a penalty.
        fed = {path: total.astype(jnp.result_type(grads[path])) for path, total in totals.items()}
        updates, inner_state = inner.update(
            replace_leaves(updates, fed), state.inner_state, params, **extra_args
        )
        proposed = named_leaves(updates)
        corrected: Leaves = {}
        for rule in rules:
            moves, memory[rule.key] = rule.correct(memory[rule.key], totals, proposed)
            corrected |= moves
        kept = {key: memory[key] for key in state.memory}
        count = optax.safe_increment(state.count)
        return replace_leaves(updates, corrected), ProximalState(count, inner_state, kept)

    return optax.GradientTransformationExtraArgs(init, update)
