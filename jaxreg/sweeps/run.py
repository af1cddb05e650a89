"""`sweep`: one compiled program for a whole grid."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checks import is_traced, positive_integer
from jaxreg.closures import program_for
from jaxreg.progress import progress_bar
from jaxreg.sweeps.axes import Axis, listed, stack_axis
from jaxreg.sweeps.chunks import PROBE_SIZE, Plan, plan_chunks
from jaxreg.sweeps.result import SweepResult
from jaxreg.trees import PyTree


class _Program:
    """The traces and executables of one function."""

    def __init__(self, fn: Callable[..., PyTree]) -> None:
        # Jitted, so that the probe and the chunks share one trace of `fn`.
        self.point = jax.jit(fn)
        self.executables: dict[Any, tuple[Plan, Any]] = {}

    def chunk(self, names: tuple[str, ...], axes: list[Axis], size: int, start: Any) -> PyTree:
        """The outputs of `size` consecutive points. Past the end, the last point repeats."""
        shape = tuple(map(len, axes))

        def one(flat_index: jax.Array) -> PyTree:
            indices = jnp.unravel_index(jnp.minimum(flat_index, math.prod(shape) - 1), shape)
            values = [axis.take(index) for axis, index in zip(axes, indices, strict=True)]
            return self.point(**dict(zip(names, values, strict=True)))

        if size == 1:
            return jax.tree.map(lambda leaf: leaf[None], one(start))
        return jax.vmap(one)(start + jnp.arange(size, dtype=jnp.int32))

    def run(
        self,
        names: tuple[str, ...],
        axes: list[Axis],
        chunk_size: int | None,
        progress: bool | None,
    ) -> PyTree:
        shape = tuple(map(len, axes))
        points = math.prod(shape)
        leaves, structure = jax.tree.flatten(axes)
        context = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
        key = names, chunk_size, structure, tuple(map(jax.typeof, leaves)), context

        if is_traced(axes) or key not in self.executables:
            probe = jax.make_jaxpr(lambda: self.chunk(names, axes, PROBE_SIZE, np.int32(0)))()
            plan = plan_chunks(probe, points, chunk_size)

            def chunk(axes: list[Axis], start: Any) -> PyTree:
                return self.chunk(names, axes, plan.chunk_size, start)

            if is_traced(axes, probe.consts):
                starts = jnp.arange(0, points, plan.chunk_size, dtype=jnp.int32)
                return jax.tree.map(
                    lambda x: x.reshape(-1, *x.shape[2:])[:points].reshape(*shape, *x.shape[2:]),
                    jax.lax.map(lambda start: chunk(axes, start), starts),
                )
            lowered = jax.jit(chunk).lower(axes, np.int32(0))
            self.executables[key] = plan, lowered.compile(plan.compiler_options)

        plan, executable = self.executables[key]
        on_device = jax.device_put(axes)
        # JAX's settings are per thread, and this one decides how arguments are read.
        is_x64 = jax.config.jax_enable_x64

        def run_chunk(start: int) -> PyTree:
            with jax.enable_x64(is_x64):
                return jax.block_until_ready(executable(on_device, np.int32(start)))

        pool = ThreadPoolExecutor(plan.threads)
        try:
            chunks = pool.map(run_chunk, range(0, points, plan.chunk_size))
            return _join(list(_with_progress(chunks, plan.chunk_size, points, progress)), shape)
        finally:
            # After an error or Ctrl-C, the chunks that have not started never do.
            pool.shutdown(cancel_futures=True)


def _with_progress(
    chunks: Iterable[PyTree], size: int, points: int, progress: bool | None
) -> Iterable[PyTree]:
    with progress_bar(points, "sweep", "run", progress) as bar:
        for index, chunk in enumerate(chunks):
            bar.update(min(size, points - index * size))
            yield chunk


def _join(chunks: list[PyTree], shape: tuple[int, ...]) -> PyTree:
    def join(*parts: Any) -> jax.Array:
        # NumPy compiles nothing, but cannot hold random keys.
        xp: Any = jnp if jnp.issubdtype(parts[0].dtype, jax.dtypes.extended) else np
        flat = xp.concatenate([xp.asarray(part) for part in parts])[: math.prod(shape)]
        return jax.device_put(flat.reshape(*shape, *flat.shape[1:]))

    return jax.tree.map(join, *chunks)


def sweep(
    fn: Callable[..., PyTree],
    /,
    *,
    chunk_size: int | None = None,
    progress: bool | None = None,
    **axes: Any,
) -> SweepResult:
    """Call `fn` at every point of a Cartesian grid, compiled once and batched with `vmap`.

    Args:
        fn: a pure function that takes one keyword per axis, traced, and returns a tree of arrays.
        chunk_size: the most points to hold in memory at once. By default it follows from the
            sizes in `fn`: many small models at a time, and large ones one by one.
        progress: whether to show a progress bar. By default one appears after two seconds.
        **axes: the values of each keyword: numbers, random keys, or pytrees such as penalties.

    >>> def run(lam, seed):
    ...     return {"loss": (lam - 2) ** 2 + seed}
    >>> result = sweep(run, lam=[1, 2, 4], seed=[0, 1])
    >>> result.outputs["loss"].shape
    (3, 2)
    >>> result.best("loss", mean_over="seed")
    Best(point={'lam': 2}, index=(1,), value=0.5)
    """
    if not callable(fn):
        raise TypeError(f"`fn` must be a function, but got {fn!r}.")
    if not axes:
        raise ValueError("`sweep` needs at least one axis, such as `lam=[0.1, 1.0]`.")
    if chunk_size is not None:
        chunk_size = positive_integer("chunk_size", chunk_size)
    given = {name: listed(name, values) for name, values in axes.items()}
    stacked = [stack_axis(name, values) for name, values in given.items()]
    with program_for(_Program, fn) as program:
        return SweepResult(program.run(tuple(given), stacked, chunk_size, progress), given)
