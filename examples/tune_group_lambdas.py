"""Tune one λ per group of features by gradient descent on a validation loss.

`jax.grad` goes through `jaxreg.fit`, so eight λ cost about as much to tune as one. A grid with ten
values for each would take 10⁸ fits.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

GROUPS = np.arange(120) // 15
# Two groups matter much, two a little, and four not at all.
SPREADS = np.array([1.0, 1.0, 0.25, 0.25, 0.0, 0.0, 0.0, 0.0])

rng = np.random.default_rng(0)
truth = SPREADS[GROUPS] * rng.normal(size=120)


def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(rows, 120))
    return X, X @ truth + rng.normal(size=rows)


train, validation, test = draw(100), draw(200), draw(5000)


def error(model: jaxreg.LinearFit, X: np.ndarray, y: np.ndarray) -> jax.Array:
    return jnp.mean((model.predict(X) - y) ** 2)


def fit(log_lambdas: jax.Array) -> jaxreg.LinearFit:
    return jaxreg.fit(*train, jaxreg.group_lasso(1.0, GROUPS, weights=jnp.exp(log_lambdas)))


# The start is the best single λ on a path.
shared = jaxreg.path(*train, jaxreg.group_lasso(1.0, GROUPS, weights=1.0))
best = int(np.argmin([error(model, *validation) for model in shared]))
log_lambdas = jnp.full(8, np.log(shared.lambdas[best]))
optimizer = optax.adam(0.1)


@jax.jit
def step(log_lambdas: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState]:
    slope = jax.grad(lambda log_lambdas: error(fit(log_lambdas), *validation))(log_lambdas)
    updates, state = optimizer.update(slope, state)
    return log_lambdas + updates, state


state = optimizer.init(log_lambdas)
for _ in range(60):
    log_lambdas, state = step(log_lambdas, state)

before, after = error(shared[best], *test), error(fit(log_lambdas), *test)
print("true spread of each group:", SPREADS)
print("its tuned λ:              ", np.exp(np.float64(log_lambdas)).round(2))
print(f"test error: {before:.2f} with one λ, {after:.2f} with eight; the noise alone gives 1.00")
