"""All three transformations with Optax's wrappers, Flax and Orbax."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen, nnx, serialization
from flax.training.train_state import TrainState

import jaxreg as jr
from tests.transforms.problems import START, loss, train

BUILDERS = {
    "add_penalty": lambda penalty, rate: optax.chain(jr.add_penalty(penalty), optax.sgd(rate)),
    "apply_prox": lambda penalty, rate: optax.chain(optax.sgd(rate), jr.apply_prox(penalty, rate)),
    "proximal": lambda penalty, rate: jr.proximal(optax.sgd(rate, 0.5), penalty),
}
PENALTY = jr.l1(0.2).on("first") + jr.group_lasso(0.2, group_axis=0).on("second")
PARAMS = {"first": {"kernel": START}, "second": START, "free": START}


@pytest.fixture(params=BUILDERS)
def build(request):
    return BUILDERS[request.param]


def run(tx, params=PARAMS, steps=30, **options):
    def gradient(params, step):
        return jax.tree.map(jax.grad(loss), params)

    return train(tx, params, steps, gradient, **options)


def test_multi_steps(build):
    tx = build(PENALTY, 0.05)
    chex.assert_trees_all_close(run(optax.MultiSteps(tx, 3), steps=92)[0], run(tx)[0], atol=1e-5)


def test_masked(build):
    mask = {"first": True, "second": False, "free": False}
    rest = optax.masked(optax.set_to_zero(), {key: not value for key, value in mask.items()})
    result = run(optax.chain(optax.masked(build(jr.l1(0.2), 0.05), mask), rest))[0]
    chex.assert_trees_all_close(result["first"], run(build(PENALTY, 0.05))[0]["first"], atol=1e-6)
    np.testing.assert_array_equal(result["second"], START)


def test_inject_hyperparams(build):
    tx = optax.inject_hyperparams(lambda lam, rate: build(jr.l1(lam), rate))(lam=9.0, rate=0.05)
    state = tx.init(PARAMS)
    state.hyperparams["lam"] = jnp.asarray(0.2)
    chex.assert_trees_all_close(run(tx, state=state)[0], run(build(jr.l1(0.2), 0.05))[0], atol=1e-5)
    direct = optax.inject_hyperparams(build)(PENALTY, optax.constant_schedule(0.05))
    chex.assert_trees_all_close(run(direct)[0], run(build(PENALTY, 0.05))[0], atol=1e-5)


def test_extra_arguments_are_accepted(build):
    tx = build(PENALTY, 0.05)
    with_extra = tx.update(PARAMS, tx.init(PARAMS), PARAMS, value=1.0)
    chex.assert_trees_all_equal(with_extra, tx.update(PARAMS, tx.init(PARAMS), PARAMS))


def test_extra_arguments_reach_the_wrapped_optimizer():
    tx, w = jr.proximal(optax.polyak_sgd(), jr.l1(1.0)), jnp.array([3.0])
    np.testing.assert_allclose(tx.update(jnp.ones(1), tx.init(w), w, value=2.0)[0], -1)


def test_missing_params_are_named(build):
    tx = build(PENALTY, 0.05)
    with pytest.raises(ValueError, match="needs the parameters"):
        tx.update(PARAMS, tx.init(PARAMS))


def test_a_bad_selector_raises_at_init(build):
    with pytest.raises(ValueError, match="matches no"):
        build(jr.l1().on("kernal"), 0.05).init(PARAMS)


def test_bfloat16(build):
    half = jax.tree.map(jnp.bfloat16, PARAMS)
    result = run(build(jax.tree.map(jnp.float32, PENALTY), 0.05), half)[0]
    chex.assert_trees_all_equal_dtypes(result, half)
    expected = run(build(PENALTY, 0.05))[0]
    chex.assert_trees_all_close(jax.tree.map(jnp.float32, result), expected, atol=0.15)


def test_linen_and_nnx_train_like_a_plain_tree(build, rng):
    x, y = jnp.asarray(rng.normal(size=(16, 6))), jnp.asarray(rng.normal(size=(16, 4)))
    tx = build((jr.l1(0.02) + jr.l2(0.1)).on("kernel") + jr.slope(0.01).on("bias"), 0.3)
    params = {"kernel": jnp.asarray(START), "bias": jnp.ones(4)}

    def error(prediction):
        return jnp.mean((prediction - y) ** 2)

    gradient = jax.grad(lambda params: error(linen.Dense(4).apply({"params": params}, x)))
    expected = train(tx, params, 20, lambda params, _: gradient(params))[0]

    state = TrainState.create(apply_fn=None, params=params, tx=tx)
    linen_step = jax.jit(lambda state: state.apply_gradients(grads=gradient(state.params)))
    model = nnx.Linear(6, 4, rngs=nnx.Rngs(0))
    nnx.update(model, params)
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)

    @nnx.jit
    def nnx_step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: error(model(x)))(model))

    for _ in range(20):
        state = linen_step(state)
        nnx_step(model, optimizer)
    chex.assert_trees_all_close(state.params, expected, atol=1e-5)
    chex.assert_trees_all_close(nnx.to_pure_dict(nnx.state(model)), expected, atol=1e-5)


def test_a_resumed_run_equals_an_unbroken_one(build, tmp_path):
    tx = build(lambda step: jax.tree.map(lambda lam: lam * step / 30, PENALTY), 0.05)
    saved, blank = run(tx), run(tx, steps=0)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", saved)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "run", blank)
    chex.assert_trees_all_equal(run(tx, restored[0], state=restored[1]), run(tx, steps=60))
    chex.assert_trees_all_equal(
        serialization.from_bytes(blank, serialization.to_bytes(saved)), saved
    )
