"""Selectors, weights, groups across leaves, and the sums that have no prox."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import jaxreg as jr
from jaxreg.trees import named_leaves
from tests import twins


@pytest.fixture
def params(rng):
    def layer(fan_in, fan_out):
        kernel, bias = rng.normal(size=(fan_in, fan_out)), rng.normal(size=fan_out)
        return {"kernel": jnp.asarray(kernel), "bias": jnp.asarray(bias)}

    return {"hidden": layer(5, 4), "out": layer(4, 2), "kernel_scale": jnp.ones(2)}


def moved(penalty, params):
    before, after = named_leaves(params), named_leaves(penalty.prox(params))
    return {"/".join(path) for path in before if after[path] is not before[path]}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("kernel", {"hidden/kernel", "out/kernel"}),
        ("out", {"out/kernel", "out/bias"}),
        ("out/bias", {"out/bias"}),
        ("*/bias", {"hidden/bias", "out/bias"}),
        (["out/bias", "kernel_*"], {"out/bias", "kernel_scale"}),
        (lambda path, leaf: leaf.ndim == 2 and path.startswith("h"), {"hidden/kernel"}),
        (
            {"hidden": False, "out": {"kernel": True, "bias": False}, "kernel_scale": True},
            {"out/kernel", "kernel_scale"},
        ),
    ],
)
def test_only_selected_leaves_move(params, selector, expected):
    assert moved(jr.l1(0.1).on(selector), params) == expected


def test_selectors_narrow_each_other(params):
    assert moved(jr.l1(0.1).on("kernel").on("out"), params) == {"out/kernel"}


@pytest.mark.parametrize("selector", ["kern", ["kernel", "bais"], lambda path, leaf: False])
def test_matching_nothing_raises_and_lists_the_paths(params, selector):
    with pytest.raises(ValueError, match=r"matches no floating-point leaf.*'hidden/kernel'"):
        jr.l1().on(selector).value(params)


def test_trees_of_the_network_libraries():
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1)))
    assert moved(jr.l1().on("layers/0/kernel"), nnx.state(model)) == {"layers/0/kernel"}
    boxed = linen.with_partitioning(linen.initializers.ones, (None, "model"))
    variables = linen.Dense(3, kernel_init=boxed).init(jax.random.key(0), jnp.ones(2))
    assert moved(jr.l1().on("*/kernel"), variables) == {"params/kernel"}
    mlp = eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(0))
    assert moved(jr.l1().on("weight"), mlp) == {"layers/0/weight", "layers/1/weight"}


def test_a_field_named_value_keeps_its_name():
    class Attention(eqx.Module):
        query: jax.Array
        value: jax.Array

    assert moved(jr.l1().on("value"), Attention(jnp.ones(2), jnp.ones(2))) == {"value"}


def test_weights_and_steps_as_trees():
    params = {"a": jnp.full(2, 3.0), "b": jnp.full(2, 3.0)}
    penalty = jr.l1(1.0, weights={"a": 0.0, "b": jnp.array([1.0, 2.0])})
    assert penalty.value(params) == 9
    result = penalty.prox(params, {"a": 1.0, "b": jnp.array([0.5, 0.25])})
    np.testing.assert_array_equal([result["a"], result["b"]], [[3, 3], [2.5, 2.5]])


def test_a_list_of_weights_follows_the_parameters():
    assert jr.l1(1.0, [0, 1]).value(jnp.array([5.0, 2.0])) == 2
    assert jr.l1(1.0, [0, 1]).value([jnp.array([5.0, 2.0]), jnp.array([1.0, 3.0])]) == 4


def test_a_group_spans_a_units_fan_in_and_fan_out(params):
    units = np.arange(4)
    groups = {"hidden": units, "out/kernel": units[:, None]}
    penalty = jr.group_lasso(0.7, groups=groups)

    def by_unit(tree):
        return np.vstack(
            [tree["hidden"]["kernel"], tree["hidden"]["bias"], tree["out"]["kernel"].T]
        )

    stacked, steps = by_unit(params), np.array([1.0, 0.1, 0.5, 9.0])
    expected = 0.7 * 8**0.5 * np.linalg.norm(stacked, axis=0).sum()
    np.testing.assert_allclose(penalty.value(params), expected, rtol=1e-6)
    result = penalty.prox(params, steps)
    np.testing.assert_allclose(
        by_unit(result), twins.shorten(stacked, steps * 0.7 * 8**0.5, 0), atol=1e-6
    )
    assert result["out"]["bias"] is params["out"]["bias"]
    gradient = by_unit(jax.grad(penalty.value)(result))
    assert np.isfinite(gradient).all()
    np.testing.assert_array_equal(gradient[:, 3], 0)


def test_group_weights_and_steps_along_several_axes(rng):
    x, weights = rng.normal(size=(2, 5, 3)), rng.uniform(size=(2, 3))
    result = jr.group_lasso(1.0, group_axis=(0, -1), weights=weights).prox(x, 2 * weights)
    np.testing.assert_allclose(result, twins.shorten(x, 2 * weights[:, None] ** 2, 1), atol=1e-6)


def test_balls_and_slope_take_all_leaves_together(rng):
    a, b = rng.normal(size=3), rng.normal(size=4)
    for penalty in (jr.l1_ball(1.0), jr.l2_ball(1.0), jr.slope(0.3)):
        joined = penalty.prox(np.concatenate([a, b]))
        np.testing.assert_allclose(np.concatenate(penalty.prox((a, b))), joined, atol=1e-6)


def test_max_norm_limits_each_filter_and_leaves_feasible_ones_alone(rng):
    kernel = jnp.asarray(rng.normal(size=(3, 3, 2, 4)) * [0.01, 1, 0.1, 5])
    result = jr.max_norm(1.0).prox(kernel)
    np.testing.assert_allclose(np.linalg.norm(result.reshape(-1, 4), axis=0)[[1, 3]], 1, rtol=1e-6)
    np.testing.assert_array_equal(result[..., ::2], kernel[..., ::2])


def test_any_penalties_on_disjoint_leaves(params):
    first, second = jr.nuclear_norm(0.5).on("kernel"), jr.mcp(0.5).on("bias")
    expected = second.prox(first.prox(params))
    jax.tree.map(np.testing.assert_array_equal, sum([first, second]).prox(params), expected)


@pytest.mark.parametrize(
    ("penalty", "alternative"),
    [
        (jr.l1() + jr.group_lasso(group_axis=0), "sparse_group_lasso"),
        (jr.l1() + jr.l1_ball(1), "add_penalty"),
        (jr.mcp() + jr.l2(), "add_penalty"),
        (jr.max_norm(1) + jr.non_negative(), "different leaves"),
        (jr.l2(weights=np.arange(3.0)) + jr.l2_ball(1), "uneven `weights`"),
        (jr.l2().on("0") + jr.l2_ball(1), "uneven"),
    ],
)
def test_other_sums_have_a_value_but_no_prox(penalty, alternative):
    params = (jnp.full((2, 3), 0.01), jnp.full((2, 3), 0.01))
    parts = penalty.left.value(params) + penalty.right.value(params)
    np.testing.assert_allclose(penalty.value(params), parts, rtol=1e-6)
    with pytest.raises(ValueError, match=alternative):
        penalty.prox(params)


@pytest.mark.parametrize(
    "penalty",
    [jr.group_lasso(group_axis=0), jr.group_lasso(groups=[0, 0, 1]), jr.slope(), jr.l2_ball(1)],
)
def test_coupled_penalties_refuse_a_step_per_coordinate(penalty):
    with pytest.raises(ValueError, match="`step_size`"):
        penalty.prox(jnp.ones((2, 3)), jnp.arange(6.0).reshape(2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.l1(-1), "`lam` must be finite and at least 0"),
        (lambda: jr.l1(np.nan), "`lam` must be finite"),
        (lambda: jr.l1(lambda step: 1.0), "anneal"),
        (lambda: jr.l1([1.0, 2.0]), "one number"),
        (lambda: jr.l1(weights=[1, -1]), "`weights` must be finite"),
        (lambda: jr.l1(weights=[1, 2]).value(jnp.ones(3)), "does not broadcast"),
        (lambda: jr.l1().value(jnp.arange(3)), "no floating-point"),
        (lambda: jr.l1().prox(jnp.ones(3), -1), "`step_size`"),
        (lambda: jr.l1(weights=[1, 0]).value([jnp.ones(2)]), "sequence of 1"),
        (lambda: jr.l1().on(3), "A selector is"),
        (lambda: jr.elastic_net(l1_ratio=1.5), "between 0 and 1"),
        (lambda: jr.group_lasso(), "exactly one"),
        (lambda: jr.group_lasso(group_axis=1).value(jnp.ones(3)), "does not exist"),
        (lambda: jr.group_lasso(groups={"a": 0, "*": 1}).value({"a": 1.0}), "overlap"),
        (lambda: jr.slope(weights=[1, 2]), "non-increasing"),
        (lambda: jr.nuclear_norm().value(jnp.ones(3)), "needs matrices"),
        (lambda: jr.box(1, 0), "`lo` ≤ `hi`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_penalty_is_an_immutable_differentiable_pytree():
    penalty = jr.l1(0.5) + jr.group_lasso(2.0, groups=["a", "a"])
    gradient = jax.grad(lambda penalty: penalty.value(jnp.array([3.0, -4.0])))(penalty)
    np.testing.assert_allclose(jax.tree.leaves(gradient), [7, 5 * 2**0.5], rtol=1e-6)
    assert not callable(penalty)
    with pytest.raises(dataclasses.FrozenInstanceError):
        penalty.left.lam = 1.0
