"""Counting exact zeros."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.checks import is_traced
from jaxreg.tables import Table
from jaxreg.trees import PyTree, Selector, float_leaves, path_name


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class SparsityReport:
    """Exact zeros by path. It is a pytree, so a jitted training step can return it."""

    zeros: dict[str, jax.Array]
    sizes: tuple[tuple[str, int], ...] = dataclasses.field(metadata={"static": True})

    @property
    def fractions(self) -> dict[str, jax.Array]:
        """The share of zeros in each leaf."""
        return {name: self.zeros[name] / float(max(size, 1)) for name, size in self.sizes}

    @property
    def fraction(self) -> jax.Array:
        """The share of zeros over all leaves."""
        # Summed as floats: a large model has more zeros than an int32 holds.
        total = float(max(sum(size for _, size in self.sizes), 1))
        return jnp.asarray(sum(zeros / total for zeros in self.zeros.values()))

    def table(self) -> Table:
        """One row per leaf and one for the total."""
        rows = [(name, size, int(self.zeros[name])) for name, size in self.sizes]
        rows.append(("total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
        return Table(
            {"leaf": name, "size": size, "zeros": zeros, "fraction": zeros / max(size, 1)}
            for name, size, zeros in rows
        )

    def __repr__(self) -> str:
        counts = list(self.zeros.values())
        if is_traced(counts) or any(jnp.ndim(count) for count in counts):
            return f"SparsityReport(zeros={self.zeros})"
        return repr(self.table())


def sparsity(params: PyTree, selector: Any = None) -> SparsityReport:
    """Count the exact zeros in each floating-point leaf, or in those that `selector` picks.

    >>> sparsity({"kernel": jnp.array([0.0, 0.0, 0.0, 2.0]), "bias": jnp.ones(1)})
    leaf    size  zeros  fraction
    bias       1      0         0
    kernel     4      3      0.75
    total      5      3       0.6
    """
    leaves = float_leaves(params)
    if selector is not None:
        leaves = Selector.parse(selector).pick(leaves)
    named = {path_name(path) or "params": leaf for path, leaf in leaves.items()}
    return SparsityReport(
        {name: jnp.sum(leaf == 0) for name, leaf in named.items()},
        tuple((name, jnp.size(leaf)) for name, leaf in named.items()),
    )
