"""Timing and printing."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(*contenders: Callable[[], Any], repeats: int = 7) -> tuple[list[float], list[float]]:
    """First-call and median warm times. Contenders take turns, so that noise hits all alike."""
    first = [seconds(work) for work in contenders]
    warm = [[seconds(work) for work in contenders] for _ in range(repeats)]
    return first, np.median(warm, axis=0).tolist()


def duration(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
