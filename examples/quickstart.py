"""A sparse network, a sweep that picks its λ, and a certified lasso path, on real data.

Both data sets ship with scikit-learn: handwritten digits (Alpaydin and Kaynak, 1998) and diabetes
progression (Efron, Hastie, Johnstone and Tibshirani, 2004).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_diabetes, load_digits

import jaxreg

STEPS, BATCH = 1500, 64

images, labels = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(images))
train, validation, test = [
    (jnp.asarray(images[rows] / 16), jnp.asarray(labels[rows]))
    for rows in np.split(order, [900, 1350])
]
network = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(10)])


def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(network.apply(params, x), y).mean()


def accuracy(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean(network.apply(params, x).argmax(1) == y)


def fit_network(lam: jax.Array | float, seed: jax.Array | int) -> dict[str, Any]:
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))
    )
    # This line is all that sparse training needs. The loss itself has no penalty term.
    tx = jaxreg.proximal(optimizer, jaxreg.l1(lam).on("kernel"))

    def step(carry: Any, rows: jax.Array) -> tuple[Any, None]:
        params, state = carry
        grads = jax.grad(loss)(params, train[0][rows], train[1][rows])
        updates, state = tx.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    init_key, batch_key = jax.random.split(jax.random.key(seed))
    params = network.init(init_key, train[0])
    batches = jax.random.randint(batch_key, (STEPS, BATCH), 0, len(train[0]))
    (params, _), _ = jax.lax.scan(step, (params, tx.init(params)), batches)
    return {
        "params": params,
        "validation_loss": loss(params, *validation),
        "zeros": jaxreg.sparsity(params, "kernel").fraction,
    }


print("1. A network trained with L1 has exact zeros.\n")
params = jax.jit(fit_network)(1e-3, 0)["params"]
print(jaxreg.sparsity(params, "kernel"))
print(f"Test accuracy: {accuracy(params, *test):.1%}\n")

print("2. One compiled sweep trains 14 networks and picks λ on validation data.\n")
result = jaxreg.sweep(fit_network, lam=[0, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2], seed=[0, 1])
best = result.best("validation_loss", mean_over="seed")
params = jax.tree.map(lambda leaf: leaf[best.index][0], result.outputs["params"])
print(result.table())
print(f"Best λ: {best.point['lam']:g}, with test accuracy {accuracy(params, *test):.1%}\n")

print("3. A lasso path, with a proof of optimality at every λ.\n")
diabetes = load_diabetes(scaled=False)
fits = jaxreg.path(diabetes.data, diabetes.target, jaxreg.l1(), standardize=True)
print(fits)
for index in (5, 15, 30, 99):
    chosen = np.compress(fits.coef[index] != 0, diabetes.feature_names)
    print(f"λ = {fits.lambdas[index]:6.3f}, gap {fits.gap[index]:.0e}: {' '.join(chosen)}")
