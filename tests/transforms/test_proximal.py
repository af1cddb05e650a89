import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxreg as jr
from tests.transforms.problems import START, loss, minimiser, train


def decaying(rate):
    """Optimizers that take steps of a fixed size can only come to rest as it decays."""
    return optax.cosine_decay_schedule(rate, 2000)


OPTIMIZERS = {
    "sgd": optax.sgd(0.1),
    "momentum": optax.sgd(0.03, 0.9),
    "adam": optax.adam(decaying(0.05)),
    "rmsprop": optax.rmsprop(decaying(0.03)),
    "adagrad": optax.adagrad(0.5),
    "lion": optax.lion(decaying(0.02), weight_decay=0),
    "chain": optax.chain(optax.clip_by_global_norm(1.0), optax.nadam(decaying(0.05))),
}
MAIN = {
    "l1": jr.l1(0.1),
    "elastic_net": jr.elastic_net(0.3),
    "groups": jr.group_lasso(0.15, group_axis=0),
    "max_norm": jr.max_norm(1.0),
}
OTHERS = {
    "l2": jr.l2(0.3),
    "weighted l1": jr.l1(0.2, weights=[0, 1, 2, 1]),
    "sparse groups": jr.sparse_group_lasso(0.15, groups=np.arange(6)[:, None] // 2),
    "groups + l2": jr.group_lasso(0.15, group_axis=0) + jr.l2(0.2),
    "l1 + non_negative": jr.l1(0.1) + jr.non_negative(),
    "elastic_net + max_norm": jr.elastic_net(0.2) + jr.max_norm(1.0),
    "box": jr.box(-0.1, 1.0),
    "l1_ball": jr.l1_ball(4.0),
    "slope": jr.slope(0.05),
    "total_variation": jr.total_variation(0.1),
    "nuclear_norm": jr.nuclear_norm(0.5),
}
# One penalty for each of the two rules.
BOTH_RULES = pytest.mark.parametrize(
    "make", [jr.l1, lambda lam: jr.group_lasso(lam, group_axis=0)], ids=["l1", "groups"]
)


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [(optimizer, name) for optimizer in OPTIMIZERS for name in MAIN]
    + [("adam", name) for name in OTHERS],
)
def test_reaches_the_minimiser_with_its_zeros(optimizer, name):
    penalty = (MAIN | OTHERS)[name]
    w, expected = train(jr.proximal(OPTIMIZERS[optimizer], penalty))[0], minimiser(penalty)
    np.testing.assert_allclose(w, expected, atol=1e-3)
    np.testing.assert_array_equal(w == 0, expected == 0)
    assert np.isfinite(penalty.value(w))


@pytest.mark.parametrize("optimizer", [optax.sgd(0.02, 0.9), optax.adam(0.02)])
def test_is_right_where_thresholding_afterwards_is_not(optimizer):
    def gradient(w, step):
        return w - jnp.array([8.0, 1.0])

    w = train(jr.proximal(optimizer, jr.l1(5.0)), jnp.ones(2), gradient=gradient)[0]
    np.testing.assert_allclose(w, [3, 0], atol=1e-3)
    naive = optax.chain(optimizer, jr.apply_prox(jr.l1(5.0), 0.02))
    assert abs(train(naive, jnp.ones(2), gradient=gradient)[0][0] - 3) > 1


def test_adamw_has_exact_zeros_and_still_decays():
    plain = train(jr.proximal(optax.adam(0.01), jr.l1(0.1)))[0]
    decayed = train(jr.proximal(optax.adamw(0.01, weight_decay=0.03), jr.l1(0.1)))[0]
    assert jnp.sum(decayed == 0) >= 10
    assert jnp.linalg.norm(decayed) < jnp.linalg.norm(plain)


def test_noise_does_not_revive_zeros():
    def gradient(w, step):
        return jax.grad(loss)(w) + 0.5 * jax.random.normal(jax.random.key(step), w.shape)

    w = train(jr.proximal(optax.adam(decaying(0.03)), jr.l1(0.3)), gradient=gradient)[0]
    expected = minimiser(jr.l1(0.3))
    assert jnp.sum(w == 0) >= jnp.sum(expected == 0) - 1
    np.testing.assert_allclose(w, expected, atol=0.08)


@BOTH_RULES
def test_a_zero_lam_is_the_plain_optimizer(make):
    w = train(jr.proximal(optax.adam(0.05), make(0.0)), steps=50)[0]
    np.testing.assert_allclose(w, train(optax.adam(0.05), steps=50)[0], atol=1e-5)


@BOTH_RULES
def test_hazard_a_pretrained_model_is_not_thresholded_at_once(make):
    # The weights are loaded after `init`, as they often are.
    tx = jr.proximal(optax.adam(1e-3), make(0.1))
    w = train(tx, steps=5, state=tx.init(-jnp.asarray(START)))[0]
    assert jnp.abs(w - START).max() < 0.01


@BOTH_RULES
@pytest.mark.parametrize("before", [0.0, 0.01, 0.3])
def test_hazard_a_change_of_lam_gives_no_kick(make, before):
    tx = jr.proximal(optax.sgd(0.01), lambda step: make(jnp.where(step < 1000, before, 0.1)))
    w, state = train(tx, steps=1000)
    assert jnp.abs(train(tx, w, steps=1, state=state)[0] - w).max() < 0.01
    np.testing.assert_allclose(train(tx, w, 8000, state=state)[0], minimiser(make(0.1)), atol=2e-3)


@pytest.mark.parametrize("penalty", [jr.mcp(1.0), jr.scad(1.0)])
def test_hazard_folded_penalties_settle(penalty):
    target = jnp.array([0.5, 1.5, -2.5, 6.0])
    tx = jr.proximal(optax.adam(decaying(0.05)), penalty)
    w = train(tx, jnp.ones(4), gradient=lambda w, step: w - target)[0]
    np.testing.assert_allclose(w, penalty.prox(target), atol=1e-3)
    assert w[0] == 0


def test_hazard_l0_names_apply_prox():
    with pytest.raises(ValueError, match="apply_prox"):
        jr.proximal(optax.adam(0.1), jr.l0(0.1))


@pytest.mark.parametrize("penalty", [jr.box(-1, 1), jr.l2_ball(1), jr.l1(1e-3) + jr.box(-1, 1)])
def test_hazard_a_weight_leaves_a_constraint_soon(penalty):
    def gradient(w, step):
        return w - jnp.where(step < 3000, 2.0, 0.5)

    tx = jr.proximal(optax.sgd(0.1), penalty)
    np.testing.assert_allclose(train(tx, jnp.zeros(1), 3000, gradient)[0], 1, atol=1e-5)
    assert train(tx, jnp.zeros(1), 3030, gradient)[0] < 0.7


def test_an_infeasible_start_is_projected_and_then_forgotten():
    penalty = jr.max_norm(1.0)
    tx = jr.proximal(optax.adam(0.02), penalty)
    assert penalty.value(train(tx, 10 * START, steps=1)[0]) == 0
    w = train(tx, 1e4 * START, 600, lambda w, _: jax.grad(loss)(penalty.prox(w)))[0]
    np.testing.assert_allclose(w, minimiser(penalty), atol=1e-2)


@BOTH_RULES
def test_hazard_bfloat16_keeps_a_float32_memory(make):
    def gradient(w, step):
        # The second row belongs to an all-zero feature.
        return (w - 2) * jnp.array([[1], [0]], w.dtype)

    tx = jr.proximal(optax.adam(0.05), make(jnp.float32(0.1)))
    w, state = train(tx, jnp.ones((2, 1), jnp.bfloat16), 500, gradient)
    assert w.dtype == state.inner_state[0].mu.dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves(state.memory)} == {jnp.dtype("float32")}
    assert w[1, 0] == 0
    assert abs(w[0, 0] - 1.9) < 0.1


@pytest.mark.parametrize(
    "penalty",
    [
        jr.elastic_net(0.5),
        jr.group_lasso(0.5, groups=np.arange(4)),
        jr.max_norm(0.1),
        jr.slope(0.1),
    ],
)
def test_hazard_frozen_weights_stay_bit_identical(penalty):
    params = {"frozen": jnp.asarray(START), "live": jnp.asarray(START)}
    optimizer = optax.selective_transform(
        optax.adam(0.05), freeze_mask={"frozen": True, "live": False}
    )
    result = train(
        jr.proximal(optimizer, penalty), params, 100, lambda p, _: jax.tree.map(jax.grad(loss), p)
    )[0]
    np.testing.assert_array_equal(result["frozen"], START)
    assert jnp.abs(result["live"] - START).max() > 0.1


@pytest.mark.parametrize("penalty", [*MAIN.values()], ids=MAIN)
def test_hazard_a_non_finite_step_leaves_no_trace(penalty):
    tx = jr.proximal(optax.apply_if_finite(optax.adam(0.05), 5), penalty)
    w, state = train(tx, steps=100)
    bad = jax.grad(loss)(w).at[0, 0].set(jnp.nan)
    updates, after = jax.jit(tx.update)(bad, state, w)
    np.testing.assert_array_equal(optax.apply_updates(w, updates), w)
    chex.assert_trees_all_close(after.memory, state.memory, rtol=1e-6)


@BOTH_RULES
def test_divergence_is_not_hidden(make):
    w = train(jr.proximal(optax.sgd(0.1), make(0.1)), steps=2, gradient=lambda w, _: w * jnp.nan)[0]
    assert jnp.isnan(w).all()


def test_the_state_covers_penalised_leaves_only_in_the_stored_format():
    """Checkpoints hold these keys and shapes. Changing them needs a migration."""
    params = {
        "a": {"kernel": jnp.ones((2, 3)), "bias": jnp.ones(3)},
        "b": jnp.ones((3, 1)),
        "c": 1.0,
    }
    penalty = jr.l1().on("kernel") + jr.max_norm(1).on("b") + jr.l2().on("c")
    state = jr.proximal(optax.sgd(0.1), penalty).init(params)
    assert state._fields == ("count", "inner_state", "memory")
    assert jax.tree.map(jnp.shape, state.memory) == {
        "a/kernel": {"subgradient": (2, 3)},
        "b": {"subgradient": {"b": (3, 1)}, "strength": (), "update_norm": (), "gradient_norm": ()},
    }
    assert jr.add_penalty(jr.l2()).init(params)._fields == ("count",)


@pytest.mark.parametrize("penalty", [jr.l1(0.5), jr.l1(0.5) + jr.non_negative()])
def test_single_frozen_entries_stay_bit_identical(penalty):
    optimizer = optax.chain(optax.sgd(0.1), optax.stateless(lambda u, _: u * jnp.array([1, 0])))
    w = train(jr.proximal(optimizer, penalty), jnp.full(2, 1.1), 500, lambda w, _: w - 4)[0]
    assert abs(w[0] - 3.5) < 1e-4
    assert w[1] == np.float32(1.1)


def test_a_tiny_bound_is_not_rounded_away():
    penalty, start = jr.box(1e-8), jnp.array([100.0, 3.0, 1.0])
    sgd = optax.sgd(1.0)
    for tx in (jr.proximal(sgd, penalty), optax.chain(sgd, jr.apply_prox(penalty, 1.0))):
        w = train(tx, start, 1, lambda w, _: 200 * w)[0]
        assert jnp.all((w >= 1e-8) & (w < 1e-4))


@pytest.mark.parametrize("name", ["sparse groups", "slope", "weighted l1", "box"])
def test_float32_parameters_in_x64_mode(name, x64):
    target = jnp.asarray(START[::-1].copy())
    w = train(jr.proximal(OPTIMIZERS["adam"], OTHERS[name]), gradient=lambda w, _: w - target)[0]
    assert w.dtype == jnp.float32
    np.testing.assert_allclose(w, OTHERS[name].prox(target), atol=1e-3)
