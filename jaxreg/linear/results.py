"""What `fit` and `path` return."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import is_traced
from jaxreg.linear.inputs import as_matrix, as_vector, check_finite, column_names
from jaxreg.linear.scaling import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class LinearFit:
    """A fitted linear model.

    Attributes:
        coef: one coefficient per column, on the caller's scale.
        intercept: 0 if none was fitted.
        gap: an upper bound on the objective's excess, over half the mean null deviance.
        converged: whether `gap` is at most `tol`.
        feature_names: the column names, if `X` was a DataFrame.
    """

    coef: Array
    intercept: Array
    gap: Array
    converged: Array
    feature_names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})

    def predict(self, X: Any, kind: str = "mean", *, offset: Any = None) -> Array:
        """One prediction per row of `X`, after any leading axes of `coef`.

        For the Gaussian family, "mean" and "link" are the same. The columns of a DataFrame are
        matched by name.
        """
        if kind not in ("mean", "link"):
            raise ValueError(f'`kind` must be "mean" or "link" for a Gaussian model, not {kind!r}.')
        names, X = column_names(X), as_matrix(X)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"`X` has {X.shape[1]} columns, but the model {self.coef.shape[-1]}.")
        coef = self.coef[..., self._positions(names)]
        is_jax = isinstance(X, jax.Array) or isinstance(coef, jax.Array)
        matmul = functools.partial(jnp.matmul, precision="highest") if is_jax else np.matmul
        if is_jax and isinstance(X, np.ndarray) and X.dtype.kind in "iu":
            X = X.astype(float)  # JAX would wrap int64 around.
        with np.errstate(invalid="ignore"):
            link = matmul(coef, X.T) + self.intercept[..., None]
        if not is_traced(link) and np.isfinite(self.gap).all():
            check_finite("X", X, summary=link)
        return link if offset is None else link + as_vector("offset", offset, len(X))

    def _positions(self, names: tuple[str, ...] | None) -> Any:
        """Where each of these columns is in `coef`."""
        known = self.feature_names
        if names is None or known is None or names == known:
            return slice(None)
        position = {name: index for index, name in enumerate(known)}
        if sorted(names) != sorted(position):
            raise ValueError(
                "The column names of `X` are not those that the model was fitted with, or repeat. "
                f"These differ: {sorted(set(names) ^ set(known))[:10]}."
            )
        return np.array([position[name] for name in names])

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.coef, "shape"):
            return f"{type(self).__name__}(coef={self.coef})"
        counts = np.count_nonzero(self.coef, axis=-1)
        sizes = " to ".join(map(str, sorted({np.min(counts), np.max(counts)})))
        fits = f"{np.size(counts)} fits, " if np.ndim(counts) else ""
        return (
            f"{type(self).__name__}({fits}{sizes} of {self.coef.shape[-1]} coefficients non-zero, "
            f"gap ≤ {np.max(self.gap):.1e}, converged={bool(np.all(self.converged))})"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class LinearPath(LinearFit):
    """The fields of `LinearFit` with a leading λ axis, and `lambdas`. `path[i]` is one fit."""

    lambdas: Array

    def __getitem__(self, index: Any) -> LinearFit:
        """One fit for an integer, and a shorter path for a slice, a mask or an array of indices."""
        if not is_traced(index):
            # NumPy raises where JAX would clamp, which is also what ends iteration.
            index = np.arange(len(self))[index]
        coef, intercept = self.coef[index], self.intercept[index]
        fields = coef, intercept, self.gap[index], self.converged[index], self.feature_names
        return LinearPath(*fields, self.lambdas[index]) if np.ndim(index) else LinearFit(*fields)

    def __len__(self) -> int:
        return len(self.lambdas)
