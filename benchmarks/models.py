"""Small plain-JAX models, and a training loop, for the sweep and training benchmarks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

Params = list[dict[str, jax.Array]]
Loss = Callable[[Params, jax.Array, jax.Array], jax.Array]


def init(key: jax.Array, kernel_shapes: list[tuple[int, ...]]) -> Params:
    draw = jax.nn.initializers.lecun_normal()
    keys = jax.random.split(key, len(kernel_shapes))
    return [
        {"kernel": draw(key, shape), "bias": jnp.zeros(shape[-1])}
        for key, shape in zip(keys, kernel_shapes, strict=True)
    ]


def forward(params: Params, x: jax.Array) -> jax.Array:
    """A ReLU network. A kernel with four axes is a convolution with stride 2."""
    for index, layer in enumerate(params):
        x = jax.nn.relu(x) if index else x
        if layer["kernel"].ndim == 4:
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.lax.conv_general_dilated(x, layer["kernel"], (2, 2), "SAME", None, None, layout)
        else:
            x = x.reshape(len(x), -1) @ layer["kernel"]
        x += layer["bias"]
    return x


def cross_entropy(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(forward(params, x), y).mean()


def squared_error(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.l2_loss(forward(params, x)[:, 0], y).mean()


def step(tx: optax.GradientTransformation, loss: Loss, carry: Any, batch: Any) -> Any:
    params, state = carry
    updates, state = tx.update(jax.grad(loss)(params, *batch), state, params)
    return optax.apply_updates(params, updates), state


def train(
    tx: optax.GradientTransformation,
    loss: Loss,
    params: Params,
    batch_at: Callable[[jax.Array], Any],
    steps: int,
) -> Params:
    def body(index: jax.Array, carry: Any) -> Any:
        return step(tx, loss, carry, batch_at(index))

    return jax.lax.fori_loop(0, steps, body, (params, tx.init(params)))[0]
