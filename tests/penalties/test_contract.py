"""What every penalty promises, checked against a naive twin."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxreg as jr
from tests import twins

SHAPE = (4, 3)
WEIGHTS = np.array([0.0, 1.0, 2.5])
IDS = np.array([[7], [2], [7], [5]])
RANKS = stats.norm.ppf(1 - 0.1 * np.arange(1, 13) / 24)


class Case(NamedTuple):
    make: Callable  # lam -> Penalty
    value: Callable  # (w, lam) -> float
    prox: Callable  # (x, lam, step) -> w


def separable(make, value):
    return Case(
        make,
        lambda w, lam: value(np.abs(w)[..., None], lam).sum(),
        lambda x, lam, step: twins.by_search(lambda size: value(size, lam))(x, step),
    )


def constraint(make, project):
    def value(w, lam):
        return 0 if np.allclose(project(w, lam), w, atol=1e-5) else np.inf

    return Case(make, value, lambda x, lam, step: project(x, lam))


def plus(a, b):
    return Case(
        lambda lam: a.make(lam) + b.make(lam),
        lambda w, lam: a.value(w, lam) + b.value(w, lam),
        lambda x, lam, step: twins.dykstra(
            x, lambda v: a.prox(v, lam, step), lambda v: b.prox(v, lam, step)
        ),
    )


def by_id(x, lam, step):
    result = np.empty_like(x)
    for group in np.unique(IDS):
        rows = IDS[:, 0] == group
        result[rows] = twins.shorten(x[rows], step * lam * np.sqrt(x[rows].size))
    return result


def elastic(make, ratio):
    return Case(
        make,
        lambda w, lam: lam * (ratio * np.abs(w) + (1 - ratio) * w**2 / 2).sum(),
        lambda x, lam, step: twins.soft(x, step * lam * ratio) / (1 + step * lam * (1 - ratio)),
    )


L1, L2, NET = elastic(jr.l1, 1), elastic(jr.l2, 0), elastic(jr.elastic_net, 0.5)
COLUMNS = Case(
    lambda lam: jr.group_lasso(lam, group_axis=-1),
    lambda w, lam: lam * 2 * np.linalg.norm(w, axis=0).sum(),
    lambda x, lam, step: twins.shorten(x, 2 * step * lam, 0),
)
CASES = {
    "l1": separable(jr.l1, lambda size, lam: lam * size),
    "l2": separable(jr.l2, lambda size, lam: lam * size**2 / 2),
    "weighted elastic_net": separable(
        lambda lam: jr.elastic_net(lam, 0.3, WEIGHTS),
        lambda size, lam: lam * WEIGHTS[:, None] * (0.3 * size + 0.35 * size**2),
    ),
    "l0": separable(jr.l0, lambda size, lam: lam * (size != 0)),
    "mcp": separable(jr.mcp, lambda size, lam: twins.mcp(size, lam, 3)),
    "scad": separable(jr.scad, lambda size, lam: twins.scad(size, lam, 3.7)),
    "group_lasso by axis": COLUMNS,
    "group_lasso by id": Case(
        lambda lam: jr.group_lasso(lam, groups=IDS),
        lambda w, lam: (
            lam * sum(np.linalg.norm(g := w[IDS[:, 0] == i]) * g.size**0.5 for i in (2, 5, 7))
        ),
        by_id,
    ),
    "sparse_group_lasso": plus(L1, COLUMNS)._replace(
        make=lambda lam: jr.sparse_group_lasso(2 * lam, group_axis=1)
    ),
    "slope": Case(
        jr.slope,
        lambda w, lam: lam * RANKS @ np.sort(np.abs(w).ravel())[::-1],
        lambda x, lam, step: twins.sorted_l1(x, step * lam * RANKS),
    ),
    "total_variation": Case(
        lambda lam: jr.total_variation(lam, axis=0),
        lambda w, lam: lam * np.abs(np.diff(w, axis=0)).sum(),
        lambda x, lam, step: np.apply_along_axis(twins.total_variation, 0, x, step * lam),
    ),
    "nuclear_norm": Case(
        jr.nuclear_norm,
        lambda w, lam: lam * np.linalg.norm(w, "nuc"),
        lambda x, lam, step: twins.nuclear(x, step * lam),
    ),
    "max_norm": constraint(lambda c: jr.max_norm(3 * c), lambda x, c: twins.l2_ball(x, 3 * c, 0)),
    "l1_ball": constraint(jr.l1_ball, twins.l1_ball),
    "l2_ball": constraint(jr.l2_ball, twins.l2_ball),
    "box": constraint(lambda hi: jr.box(0.1, hi), lambda x, hi: np.clip(x, 0.1, hi)),
    "non_negative": constraint(lambda _: jr.non_negative(), lambda x, _: np.maximum(x, 0)),
}
CASES |= {
    "l1 + max_norm": plus(L1, CASES["max_norm"]),
    "box + elastic_net": plus(CASES["box"], NET),
    "l2_ball + elastic_net": plus(CASES["l2_ball"], NET),
    "l1 + non_negative": plus(L1, CASES["non_negative"]),
    "l2 + group_lasso": plus(L2, CASES["group_lasso by id"]),
    "slope + l2": plus(CASES["slope"], L2),
    "l1_ball + l2": plus(CASES["l1_ball"], L2),
    "nuclear_norm + l2": plus(CASES["nuclear_norm"], L2),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def x(rng):
    return jnp.asarray(1.5 * rng.normal(size=SHAPE))


@pytest.mark.parametrize(("lam", "step"), [(0.4, 1.0), (1.3, 0.5), (0.2, 6.0)])
def test_prox_minimises_its_own_value(case, x, lam, step, rng):
    penalty, exact = case.make(lam), np.asarray(x, float)
    w = penalty.prox(x, step)
    np.testing.assert_allclose(w, case.prox(exact, lam, step), atol=1e-4)
    for point in (x, w):
        expected = case.value(np.asarray(point, float), lam)
        np.testing.assert_allclose(penalty.value(point), expected, rtol=1e-5, atol=1e-6)

    def objective(point):
        return penalty.value(point) + jnp.sum((point - x) ** 2) / (2 * step)

    assert np.isfinite(objective(w))
    for size in (0.01, 0.3, 2):
        nudged = w + jnp.asarray(size * rng.normal(size=SHAPE))
        assert objective(w) <= objective(penalty.prox(nudged, 1e-3)) + 1e-4


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float64])
def test_dtypes_and_structure_survive(case, x, dtype):
    with jax.enable_x64(dtype == jnp.float64):
        params = {"w": [x.astype(dtype)], "step": jnp.arange(3), "key": jax.random.key(0)}
        penalty = jax.tree.map(jnp.float32, case.make(0.4))
        result = penalty.prox(params, jnp.float32(0.5))
        chex.assert_trees_all_equal_shapes_and_dtypes(result, params)
        assert result["step"] is params["step"]
        assert result["key"] is params["key"]
        np.testing.assert_allclose(result["w"][0].astype("f"), penalty.prox(x, 0.5), atol=0.03)
        value = penalty.value(result)
        assert value.dtype == jnp.promote_types(dtype, jnp.float32)
        assert np.isfinite(value)


def test_jit_and_vmap_equal_eager(case, x):
    def both(lam, x):
        return case.make(lam).prox(x, 0.7), case.make(lam).value(x)

    lams, xs = jnp.array([0.2, 0.9]), jnp.stack([x, x[::-1] / 9])
    eager = [both(float(lam), point) for lam, point in zip(lams, xs, strict=True)]
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *eager)
    chex.assert_trees_all_close(jax.jit(jax.vmap(both))(lams, xs), stacked, atol=1e-5)


def test_gradients_at_zero_are_finite(case):
    def gradients(lam, w):
        of_value = jax.grad(case.make(lam).value)(w)
        return of_value, jax.grad(lambda lam, w: case.make(lam).prox(w).sum(), (0, 1))(lam, w)

    of_value, of_prox = jax.jit(gradients)(0.4, jnp.zeros(SHAPE))
    np.testing.assert_array_equal(of_value, 0)
    chex.assert_tree_all_finite(of_prox)


def test_a_new_lam_does_not_retrace(case, x):
    traces = []

    @jax.jit
    def run(penalty):
        traces.append(1)
        return penalty.prox(x), penalty.value(x)

    for lam in (0.5, 1, np.float32(0.25), np.float64(2)):
        run(case.make(lam))
    assert len(traces) == 1


def test_no_two_penalties_share_a_structure_and_so_a_compiled_program():
    structures = [jax.tree.structure(case.make(0.5)) for case in CASES.values()]
    assert all(structures.count(structure) == 1 for structure in structures)


def test_closed_forms_for_a_diagonal_hessian(x, rng):
    hessian, lam = rng.uniform(0.2, 3, SHAPE), 0.6
    expected = np.sign(x) * np.maximum(np.abs(x) - lam / hessian, 0)
    np.testing.assert_allclose(jr.l1(lam).prox(x, 1 / hessian), expected, atol=1e-6)
    expected = hessian * x / (hessian + lam)
    np.testing.assert_allclose(jr.l2(lam).prox(x, 1 / hessian), expected, atol=1e-6)
