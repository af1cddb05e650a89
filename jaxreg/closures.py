"""Reusing the compiled program for a user's function, without reusing its stale data."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jaxreg.checks import is_traced

Built = TypeVar("Built")


def _captured(value: Any, seen: set[int]) -> Iterator[Any]:
    """The arrays and floats that a function reads from its closure and its module."""
    if isinstance(value, jax.Array | np.ndarray | float):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, dict | tuple):
            children = list(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, functools.partial):
            children = [value.func, value.args, value.keywords]
        elif inspect.isfunction(value):
            variables = inspect.getclosurevars(value)
            children = [*variables.nonlocals.values(), *variables.globals.values()]
        else:
            children = []
        for child in children:
            yield from _captured(child, seen)


class _Snapshot:
    """A function and the data that it captures now, compared by identity."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # Held so that their ids stay taken.
        self.captured = list(_captured(function, set()))
        # Each attribute access makes a new bound method.
        owner = (
            (function.__self__, function.__func__) if inspect.ismethod(function) else (function,)
        )
        self.key = tuple(x.hex() if type(x) is float else id(x) for x in (*owner, *self.captured))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Snapshot) and self.key == other.key


@functools.lru_cache(maxsize=16)
def _build_once(build: Callable[..., Any], snapshot: _Snapshot) -> Any:
    # A new wrapper, because JAX's own caches know the function by its identity.
    return build(lambda *args, **kwargs: snapshot.function(*args, **kwargs))


def build_for(build: Callable[[Callable[..., Any]], Built], function: Callable[..., Any]) -> Built:
    """`build(function)`, cached until `function` captures other data.

    `jax.jit` alone would answer a second solve with the first one's data when a loop or a notebook
    rebinds the `X` that `loss` reads.
    """
    snapshot = _Snapshot(function)
    builder = _build_once.__wrapped__ if is_traced(snapshot.captured) else _build_once
    return builder(build, snapshot)
