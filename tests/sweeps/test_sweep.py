import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxreg as jr
from jaxreg.sweeps.chunks import PROBE_SIZE, plan_chunks
from tests.transforms.problems import START, loss, train

GRID = {"lam": [0.01, 0.3, 1.0], "rate": [0.0, 0.4], "step": [0.01, 0.05], "seed": [0, 1]}


def noisy_training(lam, rate, step, seed):
    def gradient(w, index):
        key = jax.random.fold_in(jax.random.key(seed), index)
        return jax.grad(loss)(w * jax.random.bernoulli(key, 1 - rate, w.shape))

    w = train(jr.proximal(optax.sgd(step), jr.l1(lam)), START, 20, gradient)[0]
    return {"loss": loss(w), "params": w}


@pytest.mark.parametrize("chunk_size", [None, 1, 5])
def test_equals_the_runs_made_one_by_one(chunk_size):
    result = jr.sweep(noisy_training, **GRID, chunk_size=chunk_size)
    single = jax.jit(noisy_training)
    expected = [single(*point)["params"] for point in itertools.product(*GRID.values())]
    np.testing.assert_allclose(
        result.outputs["params"], np.reshape(expected, (3, 2, 2, 2, 6, 4)), atol=1e-5
    )
    assert result.axes == GRID


def test_one_trace_and_one_compilation(caplog):
    traces = []

    def fn(a, b):
        traces.append(1)
        return a * b

    with jax.log_compiles():
        jr.sweep(fn, a=[1.0, 2.0, 3.0], b=np.arange(7.0), chunk_size=4)
        result = jr.sweep(fn, a=[4.0, 5.0, 6.0], b=np.arange(7.0), chunk_size=4)
    assert len(traces) == 1
    assert sum(record.message.startswith("Compiling") for record in caplog.records) == 1
    np.testing.assert_array_equal(result.outputs, np.outer([4, 5, 6], np.arange(7)))


def test_axes_of_keys_vectors_and_penalties():
    keys = jax.random.split(jax.random.key(0), 2)
    result = jr.sweep(
        lambda penalty, w, key: (penalty.value(w), key),
        penalty=[jr.l1(1), jr.l1(2)],
        w=np.array([[1.0, -2.0], [0.0, 5.0]]),
        key=keys,
    )
    np.testing.assert_array_equal(result.outputs[0][..., 0], [[3, 5], [6, 10]])
    assert (result.outputs[1][1, 1] == keys).all()
    assert result.best(0).point["penalty"].lam == 1


def test_python_numbers_do_not_promote_half_precision():
    result = jr.sweep(lambda rate: rate * jnp.ones(2, jnp.bfloat16), rate=[0.5, 2])
    assert result.outputs.dtype == jnp.bfloat16


def test_float64_reaches_every_thread(x64):
    values = 1 + 1e-12 * np.arange(40)
    np.testing.assert_array_equal(jr.sweep(lambda a: a, a=values).outputs, values)


def test_under_jit_and_grad():
    result = jax.jit(lambda b: jr.sweep(lambda b, a: a + b, b=b, a=[0, 10, 20], chunk_size=4))(
        jnp.arange(2)
    )
    assert result.best(mode="max").point == {"b": 1, "a": 20}
    assert jax.grad(lambda c: jr.sweep(lambda a: c * a, a=[1.0, 2.0]).outputs.sum())(1.0) == 3


def test_a_diverged_point_neither_spoils_nor_wins():
    def fn(step):
        w = train(optax.sgd(step), steps=200)[0]
        # Like an accuracy, this score is finite and flattering when the weights are not.
        return {"score": jnp.where(jnp.isfinite(w).all(), -loss(w), 0), "params": w}

    result = jr.sweep(fn, step=[0.001, 100.0, 0.1])
    assert not np.isfinite(result.outputs["params"][1]).any()
    np.testing.assert_allclose(result.outputs["score"][2], fn(0.1)["score"], rtol=1e-5)
    with pytest.warns(UserWarning, match=r"diverged, because \['params'\]"):
        assert result.best("score", mode="max").point == {"step": 0.1}


def test_a_curve_that_ends_in_nan_has_diverged_but_a_placeholder_has_not():
    def fn(rate):
        return {"error": -rate, "curve": jnp.array([jnp.nan, 1, jnp.where(rate > 2, jnp.nan, 0)])}

    with pytest.warns(UserWarning, match="curve"):
        assert jr.sweep(fn, rate=[1, 2, 3]).best("error").point == {"rate": 2}


def test_best_averages_and_drops_settings_with_a_diverged_run():
    scores = jnp.array([[1.0, 5.0], [0.0, -jnp.inf], [2.0, 3.0]])
    result = jr.sweep(lambda seed, lam: {"a": {"b": scores[lam, seed]}}, seed=[0, 1], lam=range(3))
    assert result.best("a/b", mean_over="seed") == ({"lam": 2}, (2,), 2.5)
    assert result.best("a/b") == ({"seed": 0, "lam": 1}, (0, 1), 0)
    assert result.best(lambda outputs: -outputs["a"]["b"]).value == -5
    with pytest.raises(ValueError, match="Every setting has a diverged run"):
        result.best("a/b", mean_over=["lam", "seed"])


def test_table():
    result = jr.sweep(
        lambda lam: {"lam": 2 * lam, "curve": jnp.ones(3)}, lam=pd.Series([0.5, 2], [7, 3])
    )
    assert result.table() == [{"lam": 0.5, "output/lam": 1}, {"lam": 2, "output/lam": 4}]
    assert str(result.table()).splitlines()[1].split() == ["0.5", "1"]


def test_large_models_run_in_small_chunks():
    def points_in_flight(size):
        probe = jax.make_jaxpr(jax.vmap(lambda a: jnp.sin(a * jnp.ones(size)).sum()))
        plan = plan_chunks(probe(jnp.ones(PROBE_SIZE)), 10_000)
        return plan.chunk_size * plan.threads

    assert points_in_flight(10) >= 64
    assert points_in_flight(2**31 - 1) == 1


def test_progress_shows_on_long_runs_only(capsys, monkeypatch):
    def errors(**options):
        jr.sweep(lambda a: a, a=range(10), chunk_size=4, **options)
        return capsys.readouterr().err

    assert "10/10" in errors(progress=True)
    assert errors() == ""
    monkeypatch.setattr("jaxreg.progress._DELAY_SECONDS", 0)
    assert "10/10" in errors()
    assert errors(progress=False) == ""


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "at least one axis"),
        ({"a": []}, "`a` is empty"),
        ({"a": 0.1}, "`a` must be a list"),
        ({"a": ["relu", "tanh"]}, "traced"),
        ({"a": [jr.l1(), jr.l2()]}, "traced"),
        ({"a": [2**40]}, "do not fit int32"),
        ({"a": [1], "chunk_size": 0}, "`chunk_size`"),
    ],
)
def test_bad_input_is_named(axes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jr.sweep(lambda a: a, **axes)
