"""Operators whose result is piecewise constant along an order: total variation and sorted L1."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.prox.elementwise import magnitude
from jaxreg.prox.operator import operator


def _taut_string(x: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """The w nearest to zero whose running sums of w − x lie in [lower, upper] and end at 0.

    The running sum of w is a string pulled taut through a tube. Wherever a straight piece leaves
    the tube, the string touches the wall at the worst point, so each round pins that point in
    every piece at once. The rounds, about log(n) on typical input, are whole-array operations,
    which suits `vmap` and accelerators better than the sequential algorithms do.
    """
    n = x.size
    is_last = jnp.arange(n) == n - 1

    def pieces(side: jax.Array) -> jax.Array:
        ends = (side != 0).astype(jnp.int32)
        return jnp.cumsum(ends) - ends

    def per_piece(reduce: Any, values: jax.Array, piece: jax.Array) -> jax.Array:
        return reduce(values, piece, n, indices_are_sorted=True)[piece]

    def straighten(side: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The slopes for given pins (-1 on the lower wall, 1 on the upper), and the running sum."""
        piece = pieces(side)
        pinned = jnp.where(side < 0, lower, jnp.where(side > 0, upper, 0)).astype(x.dtype)
        before = jnp.roll(pinned, 1)
        target = x + pinned - before
        length = per_piece(jax.ops.segment_sum, jnp.ones(n, jnp.int32), piece).astype(x.dtype)
        slope = per_piece(jax.ops.segment_sum, target, piece) / length
        # The second pass removes the rounding error of a long sum.
        correction = per_piece(jax.ops.segment_sum, target - slope, piece) / length
        return slope + correction, jnp.cumsum(slope - target + correction) + pinned

    def pin_worst(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        side = state[0]
        running = straighten(side)[1]
        excess = jnp.where((side != 0) | is_last, 0, jnp.maximum(lower - running, running - upper))
        is_worst = (excess > 0) & (excess == per_piece(jax.ops.segment_max, excess, pieces(side)))
        return jnp.where(is_worst, jnp.where(running < lower, -1, 1), side), is_worst.any()

    # The loop carries integers only, so gradients flow through the last call alone.
    start = jnp.zeros(n, int), jnp.array(True)
    side, _ = jax.lax.while_loop(lambda state: state[1], pin_worst, start)
    return straighten(side)[0]


@operator({"threshold": 0})
def total_variation(x: Any, threshold: Any, *, axis: int = -1) -> jax.Array:
    """The prox of threshold · Σ|w[i+1] − w[i]| along `axis`.

    >>> total_variation([0.0, 0.0, 3.0, 4.0], 1.0)
    Array([0.5, 0.5, 3. , 3. ], dtype=float32)
    """
    if threshold.ndim or not x.ndim:
        raise ValueError("Total variation needs one number as `threshold`, and a non-scalar `x`.")
    denoise = jnp.vectorize(
        lambda row: _taut_string(row, -threshold, threshold), signature="(n)->(n)"
    )
    denoised = jnp.moveaxis(denoise(jnp.moveaxis(x, axis, -1)), -1, axis)
    return jnp.where(threshold == 0, x, denoised)


@operator({"thresholds": 0}, own_shape="thresholds")
def sorted_l1(x: Any, thresholds: Any) -> jax.Array:
    """The prox of Σ thresholds[i] · (i-th largest |w|), for non-increasing `thresholds`.

    >>> sorted_l1([4.0, -3.5, 0.5], [2.0, 1.0, 1.0])
    Array([ 2.25, -2.25,  0.  ], dtype=float32)
    """
    if thresholds.shape != (x.size,):
        raise ValueError(
            f"Sorted L1 needs one threshold for each of {x.size} entries, but got shape "
            f"{thresholds.shape}."
        )
    size = magnitude(x).ravel()
    order = jnp.argsort(-size)
    # With only a lower wall, the string is the non-increasing least-squares fit.
    pooled = _taut_string(size[order] - thresholds, 0, jnp.inf)
    shrunk = jnp.zeros_like(size).at[order].set(pooled, unique_indices=True).reshape(x.shape)
    return jnp.where(shrunk <= 0, 0, jnp.sign(x) * shrunk)
