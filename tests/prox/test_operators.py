import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxreg import prox
from tests import twins

SIGNALS = {
    "noise": lambda rng: rng.normal(size=60),
    "walk": lambda rng: rng.normal(size=60).cumsum(),
    "ties": lambda rng: rng.integers(-2, 3, 60).astype(float),
    "zigzag": lambda rng: (-1.0) ** np.arange(60) * np.arange(60) / 10,
    "constant": lambda rng: np.full(60, 0.1),
}


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("strength", [0.01, 0.5, 3.0, 300.0])
def test_ordered_operators_match_their_twins(signal, strength, rng):
    for _ in range(5):
        x = SIGNALS[signal](rng)
        thresholds = strength * np.sort(rng.integers(0, 5, 60))[::-1] / 4
        for result, expected in [
            (prox.total_variation(x, strength), twins.total_variation(x, strength)),
            (prox.sorted_l1(x, thresholds), twins.sorted_l1(x, thresholds)),
            (prox.project_l1_ball(x, strength), twins.l1_ball(x, strength)),
        ]:
            np.testing.assert_allclose(result, expected, atol=2e-5)


def test_long_float32_inputs_stay_accurate(rng):
    x = rng.normal(size=200_000).astype(np.float32)
    thresholds = np.linspace(3, 0, x.size, dtype=np.float32)
    expected = twins.sorted_l1(x.astype(float), thresholds)
    np.testing.assert_allclose(prox.sorted_l1(x, thresholds), expected, atol=1e-4)
    # The optimality conditions of total variation: bounded running sums, tight at each jump.
    w = np.asarray(prox.total_variation(x + 5, 20.0), float)
    dual, jumps = np.cumsum(w - (x + 5))[:-1], np.diff(w)
    assert np.abs(dual).max() < 20.05
    np.testing.assert_allclose(dual[jumps != 0], 20 * np.sign(jumps[jumps != 0]), atol=0.05)


def test_l1_ball_far_smaller_than_its_input():
    result = prox.project_l1_ball([1e8, -1e8, 3.0], 1.0)
    np.testing.assert_allclose(result, [0.5, -0.5, 0], rtol=1e-6)
    np.testing.assert_array_equal(prox.project_l1_ball([1.0, -2.0], 0.0), 0)


@pytest.mark.parametrize("step", [0.3, 2.0, 2.7, 3.0, 3.5, 10.0])
@pytest.mark.parametrize(("name", "gamma"), [("mcp", 3.0), ("scad", 3.7)])
def test_folded_operators_are_global_minimisers_at_any_step(name, gamma, step, rng):
    x = rng.uniform(-6, 6, 40)
    expected = twins.by_search(lambda size: getattr(twins, name)(size, 0.8, gamma))(x, step)
    np.testing.assert_allclose(getattr(prox, name)(x, 0.8, gamma, step), expected, atol=1e-4)


@pytest.mark.parametrize(
    "operator",
    [
        prox.soft_threshold,
        prox.group_soft_threshold,
        prox.project_l1_ball,
        prox.project_l2_ball,
        prox.total_variation,
        prox.singular_value_threshold,
        lambda x, t: prox.singular_value_threshold(x.T, t),
        lambda x, t: prox.sorted_l1(x, t * jnp.linspace(2, 0.5, x.size)),
    ],
)
def test_derivatives_match_finite_differences(operator, rng, x64):
    arguments = jnp.asarray(rng.normal(size=(5, 3))), jnp.asarray(1.2)
    check_grads(operator, arguments, order=1, eps=1e-6)


def test_singular_value_threshold_has_a_derivative_at_repeated_values(x64):
    check_grads(prox.singular_value_threshold, (2 * jnp.eye(4, 3), 0.5), order=1, eps=1e-6)


def test_numbers_do_not_promote_the_dtype():
    x = jnp.array([1.5, -0.25], jnp.bfloat16)
    assert prox.soft_threshold(x, jnp.float32(0.5)).dtype == jnp.bfloat16
    np.testing.assert_array_equal(prox.soft_threshold(np.array([3, -1]), 0.5), [2.5, -0.5])


def test_nan_is_not_hidden():
    for operator in (prox.soft_threshold, prox.hard_threshold, prox.mcp, prox.scad):
        assert jnp.isnan(operator(jnp.nan, 1.0))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="`threshold` must be finite and at least 0"):
        prox.soft_threshold(jnp.ones(2), -1.0)
    with pytest.raises(ValueError, match=r"`amount` has shape \(3, 1\)"):
        prox.shrink(jnp.ones(3), jnp.ones((3, 1)))
    with pytest.raises(TypeError, match="complex"):
        jax.jit(prox.soft_threshold)(jnp.ones(2, complex), 1.0)
