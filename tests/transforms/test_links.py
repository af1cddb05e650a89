import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxreg as jr
from tests import twins
from tests.transforms.problems import START, A, Y, loss, train


@pytest.mark.parametrize("penalty", [jr.l2(0.3), jr.group_lasso(0.1, group_axis=0) + jr.scad(0.2)])
def test_add_penalty_equals_a_term_in_the_loss(penalty):
    chained = train(optax.chain(jr.add_penalty(penalty), optax.adam(0.01)), steps=30)[0]
    total = jax.grad(lambda w: loss(w) + penalty.value(w))
    expected = train(optax.adam(0.01), steps=30, gradient=lambda w, _: total(w))[0]
    np.testing.assert_allclose(chained, expected, atol=1e-5)


@pytest.mark.parametrize("penalty", [jr.l0(), jr.l1() + jr.max_norm(1).on("a")])
def test_add_penalty_refuses_what_has_no_gradient(penalty):
    with pytest.raises(ValueError, match="apply_prox"):
        jr.add_penalty(penalty)


def test_apply_prox_after_sgd_is_ista_with_both_schedules():
    rate = optax.linear_schedule(0.1, 0.02, 40)
    tx = optax.chain(optax.sgd(rate), jr.apply_prox(lambda step: jr.l1(0.02 * step), rate))
    expected = START.ravel().astype(float)
    for step in range(40):
        moved = expected - float(rate(step)) * A.T @ (A @ expected - Y) / len(Y)
        expected = twins.soft(moved, float(rate(step)) * 0.02 * step)
    w = train(tx, steps=40)[0].ravel()
    np.testing.assert_allclose(w, expected, atol=1e-5)
    np.testing.assert_array_equal(w == 0, expected == 0)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_zeros_survive_apply_updates(dtype, rng):
    params, updates = (jnp.asarray(rng.uniform(-1, 1, 1000), dtype) for _ in range(2))
    tx = jr.apply_prox(jr.l1(jnp.float32(3)), 1.0)
    result = optax.apply_updates(params, tx.update(updates, tx.init(params), params)[0])
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, 0)
