import jax
import jax.numpy as jnp
import pandas as pd

import jaxreg as jr

PARAMS = {"a": {"kernel": jnp.eye(4), "bias": jnp.zeros(4)}, "step": jnp.zeros(9, int)}


def test_counts_per_leaf_and_in_total():
    report = jax.jit(jr.sparsity)(PARAMS)
    assert report.fractions == {"a/bias": 1, "a/kernel": 0.75}
    assert abs(report.fraction - 0.8) < 1e-6
    assert pd.DataFrame(report.table())["zeros"].tolist() == [4, 12, 16]
    assert jr.sparsity(PARAMS, "kernel").fraction == 0.75


def test_a_name_cannot_break_the_table():
    lines = repr(jr.sparsity({"a\nb\x1b[31m": jnp.ones(1)})).splitlines()
    assert len(lines) == 3
    assert lines[1].startswith(r"a\nb\x1b[31m")
