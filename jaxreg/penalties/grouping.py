"""Ways to divide the entries of some leaves into groups.

A grouping moves between two layouts, both dictionaries of arrays: a value per entry, which
broadcasts to each leaf, and a value per group.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import is_traced
from jaxreg.prox.norms import root
from jaxreg.trees import Leaves, Path, PerLeaf, Selector, check_broadcasts, path_name, widen


@dataclasses.dataclass(frozen=True)
class AxisGroups:
    """In each leaf, one group per index along `axes`."""

    axes: tuple[int, ...]
    spans_leaves = False

    def members(self, leaves: Leaves) -> Leaves:
        return leaves

    def _shape(self, path: Path, leaf: jax.Array) -> tuple[int, ...]:
        """The leaf's shape with 1 on the axes that run within a group."""
        if not all(-leaf.ndim <= axis < leaf.ndim for axis in self.axes):
            raise ValueError(
                f"`group_axis` {self.axes} does not exist in the leaf '{path_name(path)}' of shape "
                f"{leaf.shape}. Select the leaves to group with `.on(...)`."
            )
        kept = {axis % leaf.ndim for axis in self.axes}
        return tuple(size if axis in kept else 1 for axis, size in enumerate(leaf.shape))

    def ids(self, leaves: Leaves) -> dict[Path, np.ndarray]:
        """Within each leaf, the number of each entry's group."""
        shapes = {path: self._shape(path, leaf) for path, leaf in leaves.items()}
        return {path: np.arange(math.prod(shape)).reshape(shape) for path, shape in shapes.items()}

    def sums(self, leaves: Leaves) -> Leaves:
        return {path: _sum_to(leaf, self._shape(path, leaf)) for path, leaf in leaves.items()}

    def sizes(self, leaves: Leaves) -> dict[Path, Any]:
        return {
            path: leaf.size / max(math.prod(self._shape(path, leaf)), 1)
            for path, leaf in leaves.items()
        }

    def spread(self, per_group: Leaves, leaves: Leaves) -> Leaves:
        return per_group

    def read(self, values: PerLeaf, leaves: Leaves) -> Leaves:
        per_group = {}
        for path, leaf in leaves.items():
            value, shape = jnp.asarray(values.at(path)), self._shape(path, leaf)
            compact = tuple(leaf.shape[axis] for axis in sorted(a % leaf.ndim for a in self.axes))
            if value.shape not in ((), compact, shape):
                raise _not_per_group(values.name, value.shape, compact)
            per_group[path] = value.reshape(shape) if value.ndim else value
        return per_group


@dataclasses.dataclass(frozen=True)
class IdGroups:
    """Entries with equal ids form a group, across leaves. Groups are ordered by id."""

    # Per rule: the leaves it covers (None for all), and its ids as their shape and int32 bytes,
    # which can be hashed.
    rules: tuple[tuple[Selector | None, tuple[int, ...], bytes], ...] = dataclasses.field(
        repr=False
    )
    count: int
    spans_leaves = True

    @classmethod
    def parse(cls, groups: Any) -> "IdGroups":
        given = groups if isinstance(groups, Mapping) else {None: groups}
        if is_traced(list(given.values())):
            raise TypeError("`groups` must be known before tracing: build the ids with NumPy.")
        labels = [np.asarray(ids) for ids in given.values()]
        flat = np.concatenate([ids.ravel() for ids in labels]) if labels else np.empty(0)
        if not flat.size or np.any(flat != flat):
            raise ValueError("`groups` must give every entry an id, but is empty or holds NaN.")
        distinct = np.unique(flat)
        rules = tuple(
            (
                None if selector is None else Selector.parse(selector),
                ids.shape,
                np.searchsorted(distinct, ids).astype(np.int32).tobytes(),
            )
            for selector, ids in zip(given, labels, strict=True)
        )
        return cls(rules, len(distinct))

    def ids(self, leaves: Leaves) -> dict[Path, np.ndarray]:
        found = {}
        for selector, shape, data in self.rules:
            for path, leaf in (selector.pick(leaves) if selector else leaves).items():
                if path in found:
                    raise ValueError(
                        f"`groups` gives the leaf '{path_name(path)}' two sets of ids, but groups "
                        "may not overlap."
                    )
                check_broadcasts("groups", shape, path, np.shape(leaf))
                padded = (1,) * (np.ndim(leaf) - len(shape)) + shape
                found[path] = np.frombuffer(data, np.int32).reshape(padded)
        return found

    def members(self, leaves: Leaves) -> Leaves:
        return {path: leaves[path] for path in self.ids(leaves)}

    def sums(self, leaves: Leaves) -> Leaves:
        partial = [
            jax.ops.segment_sum(_sum_to(leaves[path], ids.shape).ravel(), ids.ravel(), self.count)
            for path, ids in self.ids(leaves).items()
        ]
        return {(): functools.reduce(operator.add, partial)}

    def sizes(self, leaves: Leaves) -> dict[Path, Any]:
        partial = [
            np.bincount(ids.ravel(), minlength=self.count) * (leaves[path].size / ids.size)
            for path, ids in self.ids(leaves).items()
        ]
        return {(): sum(partial)}

    def spread(self, per_group: Leaves, leaves: Leaves) -> Leaves:
        values = jnp.asarray(per_group[()])
        return {
            path: values[ids] if values.ndim else values for path, ids in self.ids(leaves).items()
        }

    def read(self, values: PerLeaf, leaves: Leaves) -> Leaves:
        if set(values.entries) != {()}:
            raise ValueError(f"`{values.name}` must be one number or one per group, not a tree.")
        value = jnp.asarray(values.entries[()])
        if value.shape not in ((), (self.count,)):
            raise _not_per_group(values.name, value.shape, (self.count,))
        return {(): value}


Grouping = AxisGroups | IdGroups


def parse_grouping(groups: Any, group_axis: Any) -> Grouping:
    if (groups is None) == (group_axis is None):
        raise ValueError("Give exactly one of `groups` (an id per entry) and `group_axis`.")
    if groups is not None:
        return IdGroups.parse(groups)
    return AxisGroups(tuple(map(operator.index, np.atleast_1d(group_axis))))


def group_norms(grouping: Grouping, leaves: Leaves) -> Leaves:
    squares = grouping.sums({path: widen(leaf) ** 2 for path, leaf in leaves.items()})
    return jax.tree.map(root, squares)


def _sum_to(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return x.sum([axis for axis, size in enumerate(shape) if size == 1], keepdims=True)


def _not_per_group(name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"`{name}` of a grouped penalty must be one number or one per group, of shape {wanted}, "
        f"but has shape {shape}."
    )
