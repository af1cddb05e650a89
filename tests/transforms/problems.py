"""A correlated least-squares problem, and a training loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

_rng = np.random.default_rng(0)
A = _rng.normal(size=(80, 24))
A[:, 1:] += 0.5 * A[:, :-1]
Y = A[:, :6] @ (2 * _rng.normal(size=6)) + _rng.normal(size=80)
START = _rng.normal(size=(6, 4)).astype(np.float32)


def loss(w):
    return jnp.mean((A @ w.ravel() - Y) ** 2) / 2


def minimiser(penalty):
    """By textbook proximal gradient descent, which shares only the prox with `proximal`."""
    return jax.lax.fori_loop(
        0, 3000, lambda _, w: penalty.prox(w - 0.1 * jax.grad(loss)(w), 0.1), jnp.asarray(START)
    )


def train(tx, params=START, steps=2000, gradient=lambda w, step: jax.grad(loss)(w), state=None):
    """The final parameters and state."""

    def body(step, carry):
        updates, state = tx.update(gradient(carry[0], step), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    params = jax.tree.map(jnp.asarray, params)
    return jax.lax.fori_loop(0, steps, body, (params, tx.init(params) if state is None else state))
