"""Checking and converting what users pass to the linear models."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxreg.checks import check_range, is_traced
from jaxreg.linear.scaling import Array, Factors
from jaxreg.penalties.base import Penalty, check_penalty
from jaxreg.penalties.elastic import Elastic
from jaxreg.penalties.terms import split_into_blocks


class Data(NamedTuple):
    """X in its own dtype, y less any offset, and weights that sum to 1."""

    X: Array
    y: Array
    weights: Array


def as_array(name: str, values: Any) -> Array:
    """A real NumPy or JAX array, without a copy if it is one already."""
    if scipy.sparse.issparse(values):
        raise TypeError(f"`{name}` is sparse, but only dense data is supported: use `.toarray()`.")
    if np.ma.is_masked(values):
        raise ValueError(f"`{name}` has masked entries. Drop or fill in the missing values.")
    if isinstance(values, jax.Array):
        array: Array = values
    else:
        try:
            array = np.asarray(values)
            # A table of mixed column types, such as floats and booleans, arrives as objects.
            if array.dtype == object and not any(isinstance(x, str) for x in array.flat):
                array = array.astype(float)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(values)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{name}` must be a rectangular array of numbers with none missing: {error}"
            ) from None
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(
            f"`{name}` must hold real numbers, but has dtype {array.dtype}. Encode text, "
            "categories and dates as numbers first."
        )
    return array


def check_finite(name: str, values: Array, summary: Array = None) -> None:
    """Raise if `values` hold NaN or inf. A `summary` that they would spoil saves a pass."""
    if is_traced(values, summary):
        return
    xp = values.__array_namespace__()
    with jax.ensure_compile_time_eval():
        if xp.isfinite(values if summary is None else summary).all():
            return
    bad = np.argwhere(~np.isfinite(np.asarray(values)))
    if not len(bad):
        raise ValueError(f"`{name}` is too large: its products overflow. Rescale it.")
    raise ValueError(
        f"`{name}` must be finite, but has NaN or inf in {len(bad)} of its entries, the first at "
        f"{bad[0].tolist()}. Drop or fill in the missing values."
    )


def as_matrix(X: Any) -> Array:
    X = as_array("X", X)
    if X.ndim != 2:
        raise ValueError(
            f"`X` must have a row per sample and a column per feature, but has shape {X.shape}. "
            "For a single feature, use `X.reshape(-1, 1)`."
        )
    return X


def as_vector(name: str, values: Any, rows: int) -> Array:
    """One finite number per row."""
    vector = as_array(name, values)
    if vector.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"`{name}` must have one number for each of the {rows} rows of `X`, but has shape "
            f"{vector.shape}."
        )
    check_finite(name, vector)
    return vector.reshape(rows)


def column_names(X: Any) -> tuple[str, ...] | None:
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def read_data(X: Array, y: Any, sample_weight: Any, offset: Any, on_host: bool) -> Data:
    """Check the rest of the data against `as_matrix(X)`. What is not traced stays in NumPy."""
    n, p = X.shape
    if not n or not p:
        raise ValueError(f"`X` has no {'columns' if n else 'rows'}: its shape is {X.shape}.")

    def vector(name: str, values: Any) -> Array:
        array = as_vector(name, values, n)
        return (np.asarray(array) if on_host else array).astype(float)

    y = vector("y", y) if offset is None else vector("y", y) - vector("offset", offset)
    weights = np.ones(n) if sample_weight is None else vector("sample_weight", sample_weight)
    check_range("sample_weight", weights)
    if not is_traced(weights) and not weights.any():
        raise ValueError("`sample_weight` is zero for every row.")
    if not on_host:
        check_finite("X", X)
    weights = weights / abs(weights).max()
    return Data(np.asarray(X) if on_host else X, y, weights / abs(weights).sum())


def read_lambdas(lambdas: Any) -> Array:
    lambdas = as_array("lambdas", lambdas)
    if lambdas.ndim != 1 or not lambdas.size:
        raise ValueError(
            f"`lambdas` must be a non-empty list of numbers, but has shape {lambdas.shape}. For "
            "the length of the default grid, use `num_lambdas`."
        )
    check_range("lambdas", lambdas)
    return lambdas


def read_penalty(penalty: Penalty, p: int, needs_one_lam: bool) -> tuple[Any, Factors]:
    """The penalty as λ and the factors that it multiplies, each a number or one per column."""
    terms, leaves = check_penalty(penalty).bind(jax.ShapeDtypeStruct((p,), jnp.float32))
    for term in terms:
        if not isinstance(term.atom, Elastic):
            raise NotImplementedError(
                f"Linear models take `l1`, `l2` and `elastic_net`, but got `{term.atom.name}`. "
                "`jaxreg.fista` minimises any smooth loss with it."
            )
    lam: Any = 1.0
    if len(terms) == 1 and isinstance(atom := terms[0].atom, Elastic):
        lam, terms = atom.lam, dataclasses.replace(atom, lam=1.0).terms(leaves)
    elif needs_one_lam:
        raise ValueError(
            "A path varies one `lam`, but this penalty is a sum with several. For L1 plus L2, use "
            "`elastic_net(l1_ratio=...)`."
        )
    (block,) = split_into_blocks(terms, leaves)
    return lam, Factors(block.l1.get((), 0.0), block.l2.get((), 0.0))
