"""Reading `y` and `offset` for each family, as float arrays with a column per response."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import check_range, is_traced
from jaxreg.linear.inputs import as_array, as_vector, check_finite
from jaxreg.linear.scaling import Array, reciprocal


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classes:
    """The sorted labels. Known ones are static, since JAX can hold neither text nor int64."""

    traced: Array
    known: tuple[Any, ...] = dataclasses.field(metadata={"static": True})
    dtype: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, labels: Array) -> "Classes":
        if is_traced(labels):
            return cls(labels, (), None)
        return cls(None, tuple(labels.tolist()), labels.dtype)

    @property
    def labels(self) -> Array:
        return np.array(self.known, self.dtype) if self.traced is None else self.traced


def _floats(values: Array) -> Array:
    """In float64 unless traced, so that JAX's float32 mode costs no digits yet."""
    return (values if is_traced(values) else np.asarray(values)).astype(float)


def _table(name: str, values: Any, rows: int) -> Array:
    table = as_array(name, values)
    if table.ndim == 2 and len(table) == rows and table.shape[1] > 1:
        check_finite(name, table)
        return _floats(table)
    return _floats(as_vector(name, table, rows))[:, None]


def read_offset(offset: Any, rows: int, responses: int, family: str) -> Array:
    table = _table("offset", offset, rows)
    if table.shape[1] != responses and (table.shape[1] > 1 or family != "gaussian"):
        raise ValueError(
            f"`offset` must have shape {(rows, responses)[: min(responses, 2)]}, like the linear "
            f"predictor, but has shape {np.shape(offset)}."
        )
    return table


def _known_labels(y: Any, weights: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, and the sorted labels of the rows that have weight."""
    if np.ma.is_masked(y):
        raise ValueError("`y` has masked entries. Drop the rows without a label.")
    # Left to itself, NumPy would turn a NaN or a 1 in a list of strings into text.
    is_text = isinstance(y, list | tuple) and any(isinstance(label, str) for label in y)
    labels = np.asarray(y, object if is_text else None)
    as_vector("y", np.zeros(labels.shape, bool), len(weights))
    labels = labels.reshape(-1)
    if labels.dtype == object:
        if all(isinstance(label, str) for label in labels):
            labels = labels.astype(str)
        elif any(isinstance(label, str) for label in labels):
            raise ValueError("`y` mixes text labels with numbers or missing values.")
        else:
            labels = np.array(labels.tolist())
    if labels.dtype.kind not in "US":
        check_finite("y", as_array("y", labels))
    classes = np.unique(labels if is_traced(weights) else labels[np.asarray(weights) > 0])
    if len(classes) < 2:
        raise ValueError(
            f"`y` has only one class, {classes[0].item()!r}, among the rows with weight. A "
            "classifier needs at least two."
        )
    return labels, classes


def _binary(y: Any, weights: Array) -> tuple[Array, Array, Classes]:
    if _has_tracers(y):
        labels = as_vector("y", y, len(weights))
        classes: Array = jnp.stack([labels.min(), labels.max()])
        # A third label cannot be refused here, so it spoils the fit.
        encoded = jnp.where(labels == classes[1], 1.0, jnp.where(labels == classes[0], 0.0, np.nan))
        return encoded[:, None], weights, Classes.of(jax.lax.stop_gradient(classes))
    labels, classes = _known_labels(y, weights)
    if len(classes) > 2:
        raise ValueError(
            f"`y` has {len(classes)} different values, but the binomial family takes two classes. "
            'For more, or for counts of each outcome, use `family="multinomial"`.'
        )
    return (labels == classes[1]).astype(float)[:, None], weights, Classes.of(classes)


def _has_tracers(y: Any) -> bool:
    return is_traced(y[:1] if isinstance(y, list) else y)


def _multiclass(y: Any, weights: Array) -> tuple[Array, Array, Classes]:
    if np.shape(y)[1:] not in ((), (1,)):
        counts = _table("y", y, len(weights))
        check_range("y", counts)
        totals = counts.sum(1)
        if not is_traced(counts, weights) and not np.all(weights @ counts):
            raise ValueError("`y` has a column, and so a class, that no row with weight is in.")
        shares = counts * reciprocal(totals)[:, None]
        return shares, weights * totals, Classes.of(np.arange(counts.shape[1]))
    if _has_tracers(y):
        raise TypeError(
            "The number of classes must be known before tracing, but `y` is traced. Pass "
            "`jax.nn.one_hot(y, num_classes)`."
        )
    labels, classes = _known_labels(y, weights)
    if classes.dtype.kind == "f" and len(classes) > 2 and np.any(classes % 1):
        raise ValueError("`y` must hold class labels, but has numbers with fractions.")
    return (labels[:, None] == classes).astype(float), weights, Classes.of(classes)


def _survival(y: Any, weights: Array) -> Array:
    """Times and events from two columns, a pair of vectors, or a record with one boolean field."""
    rows = len(weights)
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        y = tuple(y[field] for field in sorted(fields, key=lambda field: y[field].dtype == bool))
    if isinstance(y, tuple | list) and len(y) == 2 and (rows != 2 or isinstance(y, tuple)):
        parts = [_floats(as_vector("y", part, rows)) for part in y]
        y = (jnp if is_traced(parts) else np).column_stack(parts)
    if np.shape(y) != (rows, 2):
        raise ValueError(
            f"For the Cox family `y` must be `(time, event)`, or have those as its two columns for "
            f"each of the {rows} rows of `X`, but has shape {np.shape(y)}."
        )
    table = _table("y", y, rows)
    if is_traced(table):
        return table
    if not np.isin(table[:, 1], (0, 1)).all():
        raise ValueError(
            "The second part of `y` must be 1 for an event and 0 for a censored time, but has "
            "other values. The order is `(time, event)`."
        )
    if not is_traced(weights) and not np.asarray(weights) @ table[:, 1]:
        raise ValueError("`y` has no event among the rows with weight: every time is censored.")
    # Only the order of the times matters, and ranks survive float32 where timestamps would not.
    return np.column_stack([np.unique(table[:, 0], return_inverse=True)[1], table[:, 1]])


def read_targets(family: str, y: Any, weights: Array) -> tuple[Array, Array, Classes | None]:
    """The targets, the weights (times any counts in `y`), and the labels of any classes."""
    if family in ("binomial", "multinomial"):
        return (_binary if family == "binomial" else _multiclass)(y, weights)
    if family == "cox":
        return _survival(y, weights), weights, None
    if family == "gaussian":
        return _table("y", y, len(weights)), weights, None
    values = _floats(as_vector("y", y, len(weights)))
    if family == "poisson":
        check_range("y", values)
        if not is_traced(values, weights) and not np.asarray(weights) @ values:
            raise ValueError("`y` is zero for every row, so the Poisson model has no optimum.")
    return values[:, None], weights, None
