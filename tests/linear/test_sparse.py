import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxreg as jr
from jaxreg.linear.newton import layout as sizes
from tests.linear.models import FAMILIES, data


def thinned(name, *shape):
    """With an empty column, a constant one, and a full one far from zero."""
    X, y, options = data(name, *shape)
    return np.column_stack([X * (X > 1.6), 0 * X[:, 0], 1 + 0 * X[:, 0], X[:, 3] + 1e4]), y, options


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("layout", ["dense working set", "sparse Hessian", "matrix-free"])
def test_sparse_equals_dense(name, layout, rng, monkeypatch):
    X, y, options = thinned(name, 60, 30)
    options |= {"standardize": True, "sample_weight": rng.integers(0, 3, 60), "tol": 1e-8}
    dense = jr.path(X, y, jr.elastic_net(), num_lambdas=8, **options)[:6]
    if layout != "dense working set":
        monkeypatch.setattr(sizes, "_FIXED_BYTES", -(10**9))
        monkeypatch.setattr(sizes, "_is_worth_forming", lambda *_: layout == "sparse Hessian")
    sparse = jr.path(
        scipy.sparse.csr_array(X), y, jr.elastic_net(), lambdas=dense.lambdas, **options
    )
    np.testing.assert_allclose(sparse.coef, dense.coef, atol=2e-3)
    assert sparse.converged.all() and not sparse.coef[:, 30:32].any()


@pytest.mark.parametrize("penalty", [jr.l2(), jr.group_lasso(groups=np.arange(33) % 7), jr.mcp()])
@pytest.mark.parametrize("intercept", [True, False])
def test_other_penalties(penalty, intercept):
    X, y, _ = thinned("gaussian", 100, 30)
    X[:, -1] -= 1e4
    sparse, dense = (
        jr.path(matrix, y, penalty, intercept=intercept, num_lambdas=10, tol=1e-9)
        for matrix in (scipy.sparse.csc_array(X), X)
    )
    np.testing.assert_allclose(sparse.lambdas, dense.lambdas)
    np.testing.assert_allclose(sparse.predict(X), dense.predict(X), atol=1e-3)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_array", "dok_array"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_formats_and_dtypes(kind, dtype):
    X, y, _ = data("gaussian")
    X = (20 * X * (X > 1.5)).astype(dtype)
    fit = jr.fit(getattr(scipy.sparse, kind)(X), y, jr.l1(0.01))
    np.testing.assert_allclose(fit.coef, jr.fit(X, y, jr.l1(0.01)).coef, atol=1e-5)
    assert fit.coef.dtype == (np.float32 if dtype is np.float32 else float)


def test_repeated_entries_add_up_and_the_input_stays():
    X = scipy.sparse.csc_array(([1.0, 2.0, 1.0, 0.0], [2, 0, 2, 1], [0, 3, 4]), shape=(3, 2))
    fit = jr.fit(X, [2, 0, 2.5], jr.l1(0.01))
    assert X.indices.tolist() == [2, 0, 2, 1]
    np.testing.assert_allclose(fit.coef, jr.fit(X.toarray(), [2, 0, 2.5], jr.l1(0.01)).coef)


def test_no_entries_at_all():
    fits = jr.path(scipy.sparse.csr_array((4, 3)), [0, 1, 1, 1], jr.l1(), family="binomial")
    assert fits.converged.all() and not fits.coef.any()
    np.testing.assert_allclose(fits.predict(scipy.sparse.csr_array((1, 3))), 0.75)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_it_is_never_made_dense(family, rng):
    X = scipy.sparse.random_array((20_000, 100_000), density=1e-4, format="csr", rng=rng)
    y = X[:, :200] @ np.full(200, 5.0) + 0.1 * rng.normal(size=20_000)
    y, options = y if family == "gaussian" else y > 1, {"family": family, "standardize": True}
    top = jr.lambda_max(X, y, jr.l1(), **options)
    tracemalloc.start()
    fits = jr.path(X, y, jr.l1(), lambdas=top * np.geomspace(1, 0.02, 8), **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fits.converged.all() and np.count_nonzero(fits.coef[-1]) > 150
    # Most of this is room for dense working columns, which is reserved but hardly touched.
    assert peak < 500e6, "the dense matrix has 16 GB"


def test_traced_arguments_are_refused():
    with pytest.raises(TypeError, match="sparse `X`"):
        jax.jit(lambda lam: jr.fit(scipy.sparse.eye_array(3), [0, 1, 2], jr.l1(lam)))(0.1)
