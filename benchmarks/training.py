"""Sparse training: what `proximal` costs per step, and what it reaches."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg
from benchmarks import models
from benchmarks.measure import duration, header, race, row
from benchmarks.problems import synthetic

DENSE = [(784, 128), (128, 10)]
CONVOLUTIONAL = [(3, 3, 1, 16), (3, 3, 16, 32), (1568, 10)]
BATCH, STEPS, SEEDS = 128, 3000, 3


def _hundred_steps(tx: optax.GradientTransformation, style: str, data: Any) -> Callable[[], Any]:
    step = functools.partial(models.step, tx, models.cross_entropy)
    params = models.init(jax.random.key(0), DENSE)
    carry, batches = (params, tx.init(params)), list(zip(*data, strict=True))
    single = jax.jit(step, donate_argnums=0 if style == "donated" else ())
    scanned = jax.jit(
        lambda carry, data: jax.lax.scan(lambda c, b: (step(c, b), None), carry, data)[0]
    )

    def work() -> Any:
        nonlocal carry
        carry = (
            scanned(carry, data) if style == "scan" else functools.reduce(single, batches, carry)
        )
        return carry

    return work


def run_step(options: argparse.Namespace) -> None:
    adam = optax.adam(1e-3)
    contenders = {
        "`proximal`, L1": jaxreg.proximal(adam, jaxreg.l1(1e-4).on("kernel")),
        "`proximal`, groups": jaxreg.proximal(
            adam, jaxreg.group_lasso(1e-4, group_axis=0).on("kernel")
        ),
        "`proximal`, max-norm": jaxreg.proximal(adam, jaxreg.max_norm(2).on("kernel")),
        "`apply_prox`, L1": optax.chain(
            adam, jaxreg.apply_prox(jaxreg.l1(1e-4).on("kernel"), 1e-3)
        ),
        "`add_penalty`, L2": optax.chain(jaxreg.add_penalty(jaxreg.l2(1e-4).on("kernel")), adam),
    }
    key = jax.random.key(0)
    data = jax.random.uniform(key, (100, BATCH, 784)), jax.random.randint(key, (100, BATCH), 0, 10)
    print(f"A step of a 784-128-10 network with batches of {BATCH}, relative to plain Adam's.\n")
    header("loop", "Adam", *contenders)
    for style, label in {
        "jit": "jitted step",
        "donated": "with donation",
        "scan": "`scan`",
    }.items():
        work = [_hundred_steps(tx, style, data) for tx in (adam, *contenders.values())]
        _, (plain, *others) = race(*work, repeats=41)
        row(label, duration(plain / 100), *(f"{time / plain:.2f}×" for time in others))


def proxgen(rate: float, penalty: jaxreg.Penalty) -> optax.GradientTransformation:
    """Adam, then the prox in Adam's own metric (Yun, Lozano and Yang, 2021)."""
    adam = optax.adam(rate)

    def update(grads: Any, state: Any, params: Any) -> tuple[Any, Any]:
        updates, state = adam.update(grads, state)
        squares = optax.tree.bias_correction(state[0].nu, 0.999, state[0].count)
        steps = jax.tree.map(lambda v: rate / (jnp.sqrt(v) + 1e-8), squares)
        moved = penalty.prox(optax.apply_updates(params, updates), steps)
        return optax.tree.sub(moved, params), state

    return optax.GradientTransformation(adam.init, update)


def _compare(
    name: str, kernels: Any, loss: models.Loss, lam: float, rate: float, train: Any, test: Any
) -> None:
    penalty, adam = jaxreg.l1(lam).on("kernel"), optax.adam(rate)
    methods = {
        "L1 term in the loss": optax.chain(jaxreg.add_penalty(penalty), adam),
        "threshold after Adam": optax.chain(adam, jaxreg.apply_prox(penalty, rate)),
        "ProxGen": proxgen(rate, penalty),
        "`proximal`": jaxreg.proximal(adam, penalty),
    }

    def outcome(step: Any, tx: optax.GradientTransformation, seed: int) -> list[Any]:
        params = models.init(jax.random.key(seed), kernels)
        carry = params, tx.init(params)
        for rows in np.random.default_rng(seed).integers(len(train[0]), size=(STEPS, BATCH)):
            carry = step(carry, [part[rows] for part in train])
        params = carry[0]
        accuracy = jnp.mean(models.forward(params, test[0]).argmax(1) == test[1]) if test else 0
        zeros = jaxreg.sparsity(params, "kernel").fraction
        return [loss(params, *train) + penalty.value(params), zeros, accuracy]

    for index, (method, tx) in enumerate(methods.items()):
        step = jax.jit(functools.partial(models.step, tx, loss))
        results = np.array([outcome(step, tx, seed) for seed in range(SEEDS)])
        objective, zeros, accuracy = results.mean(0)
        spread = f"{objective:.3f} ± {results[:, 0].std(ddof=1):.3f}"
        row(
            "" if index else name, method, spread, f"{zeros:.0%}", f"{accuracy:.1%}" if test else ""
        )


def run_quality(options: argparse.Namespace) -> None:
    print(f"{STEPS:,} Adam steps of {BATCH}; the mean and standard deviation of {SEEDS} seeds.\n")
    header("problem", "method", "loss + penalty", "zeros in kernels", "test accuracy")
    if options.data and (file := options.data / "fashion_mnist.npz").exists():
        with np.load(file) as arrays:
            images, labels, is_train = (
                arrays["X"][..., None] / np.float32(255),
                arrays["y"],
                arrays["train"],
            )
        split = [(images[rows], labels[rows]) for rows in (is_train, ~is_train)]
        _compare("Fashion-MNIST, 784-128-10", DENSE, models.cross_entropy, 1e-4, 1e-3, *split)
        _compare(
            "Fashion-MNIST, convolutional", CONVOLUTIONAL, models.cross_entropy, 1e-4, 1e-3, *split
        )
    X, y = synthetic(5000, 1000, 0.6)
    lam = 0.1
    _compare(
        "lasso, 5,000 × 1,000",
        [(1000, 1)],
        models.squared_error,
        lam,
        3e-3,
        (X, y),
        None,
    )
    exact = jaxreg.fit(X, y, jaxreg.l1(lam))
    objective = np.mean((y - exact.predict(X)) ** 2) / 2 + lam * np.abs(exact.coef).sum()
    row("", "the exact minimiser", f"{objective:.3f}", f"{np.mean(exact.coef == 0):.0%}", "")
