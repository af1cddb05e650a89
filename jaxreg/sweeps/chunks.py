"""Choosing how many points of a sweep run at once, from the shapes in its program."""

import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

# The batch size at which the program is inspected: a prime, so that it shows in the shapes.
PROBE_SIZE = 7919

# On a CPU, batching pays while a batch of the largest array stays in cache, and loses after.
_CPU_CACHE_BYTES = 2**19
_CPU_MEMORY_BYTES = 2**30


class Plan(NamedTuple):
    chunk_size: int
    threads: int


def _equations(node: Any) -> Iterator[Any]:
    """Every equation in a jaxpr, those in loops, branches and calls included."""
    if isinstance(node, tuple | list):
        for child in node:
            yield from _equations(child)
    for equation in getattr(node, "eqns", ()):
        yield equation
        yield from _equations(list(equation.params.values()))


def plan_chunks(probe: Any, points: int) -> Plan:
    """A plan for a program whose jaxpr for `PROBE_SIZE` points is `probe`."""
    equations = list(_equations(probe))
    arrays = [var.aval for eqn in equations for var in eqn.outvars if hasattr(var.aval, "shape")]
    sizes = [a.size // PROBE_SIZE * a.dtype.itemsize for a in arrays if a.size % PROBE_SIZE == 0]
    # An upper bound, as if no buffer were ever reused.
    point_bytes = max(sum(sizes), 1)

    device = jax.local_devices()[0]
    if device.platform != "cpu":
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        return Plan(even_chunk_size(points, max(memory // 2 // point_bytes, 1)), 1)

    # XLA runs small operations on one core, so chunks run side by side.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    in_memory = max(_CPU_MEMORY_BYTES // point_bytes, 1)
    threads = min(cores or 1, in_memory, points)
    largest = min(_CPU_CACHE_BYTES // max(*sizes, 1), in_memory // threads)
    # A batch of kernels becomes a grouped convolution, which is several times slower on a CPU.
    is_grouped = any(
        eqn.params.get("feature_group_count", 1) % PROBE_SIZE == 0 for eqn in equations
    )
    if is_grouped or largest < 4:
        return Plan(1, threads)
    # Below 8 points, a second thread gains less than a halved batch loses.
    return Plan(even_chunk_size(points, min(largest, max(-(-points // threads), 8))), threads)


def even_chunk_size(points: int, largest: int) -> int:
    """The size that needs no more chunks than `largest`, and pads the last one least."""
    return math.ceil(points / math.ceil(points / largest))
