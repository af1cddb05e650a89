"""`jaxreg.sweep` against a Python loop over the same jitted training run."""

import argparse

import jax
import numpy as np
import optax

import jaxreg
from benchmarks import models
from benchmarks.measure import duration, header, race, row

# Name, the shape of the batch, the kernels, and the steps.
MODELS = [
    ("linear, 20 → 2", (200, 20), [(20, 2)], 300),
    ("linear, 500 → 2", (2000, 500), [(500, 2)], 30),
    ("network, 8 → 8 → 2", (32, 8), [(8, 8), (8, 2)], 300),
    ("network, 20 → 16 → 2", (64, 20), [(20, 16), (16, 2)], 300),
    ("network, 64 → 32 → 10", (128, 64), [(64, 32), (32, 10)], 100),
    ("network, 784 → 128 → 10", (128, 784), [(784, 128), (128, 10)], 20),
    ("network, 784 → 1024 → 10", (256, 784), [(784, 1024), (1024, 10)], 4),
    ("convolutional", (32, 16, 16, 3), [(3, 3, 3, 16), (3, 3, 16, 32), (512, 10)], 10),
]


def _compare(name: str, shape: tuple[int, ...], kernels: list[tuple[int, ...]], steps: int) -> None:
    x = jax.random.normal(jax.random.key(0), shape)
    y = (x.reshape(len(x), -1)[:, 0] > 0).astype(int)
    start = models.init(jax.random.key(1), kernels)

    def train(lam: jax.Array) -> jax.Array:
        tx = jaxreg.proximal(optax.adam(1e-2), jaxreg.l1(lam).on("kernel"))
        params = models.train(tx, models.cross_entropy, start, lambda _: (x, y), steps)
        return models.cross_entropy(params, x, y)

    lambdas, jitted = np.geomspace(1e-5, 1e-1, 64, dtype=np.float32), jax.jit(train)
    first, warm = race(
        lambda: [jitted(lam) for lam in lambdas],
        lambda: jaxreg.sweep(train, lam=lambdas, progress=False).outputs,
    )
    times = [f"{duration(w)} ({duration(f)})" for f, w in zip(first, warm, strict=True)]
    row(name, shape[0], *times, f"{warm[0] / warm[1]:.1f}×")


def run(options: argparse.Namespace) -> None:
    print("Warm time (first call) for 64 values of λ.\n")
    header("model", "batch", "loop", "`sweep`", "speed-up")
    for model in MODELS:
        _compare(*model)
