"""Forecasting which columns the next block of λ needs. A wrong forecast costs only time."""

from typing import NamedTuple

import numpy as np

from jaxreg.linear.scaling import Factors

_MAX_BLOCK = 64
# Candidates beyond those that the forecast sends into the model.
_SPARE_COLUMNS = 50


class Point(NamedTuple):
    """A solution, or an attempt at one, over all columns."""

    lam: float
    coef: np.ndarray
    correlation: np.ndarray


class Forecast(NamedTuple):
    """Correlations as a line in λ through the furthest point seen."""

    lead: Point
    slope: np.ndarray
    # Columns that a failed attempt has shown to be needed.
    wanted: np.ndarray


def next_block(
    start: Point,
    forecast: Forecast,
    factors: Factors,
    is_signed: np.ndarray,
    lambdas: np.ndarray,
    limit: int,
) -> tuple[int, np.ndarray, np.ndarray]:
    """How many of `lambdas` to take, the penalised columns for them, and each column's sign.

    There are at most `limit` columns, and those that are active at `start` come first.
    """
    l1, (lead, slope, wanted) = factors.l1, forecast
    is_active = start.coef != 0
    active, is_candidate = np.flatnonzero(is_active & is_signed), is_signed & ~is_active

    # Go as far as the line sends a limited number of columns into the model. More would make
    # every pivot dearer, and fewer would mean more passes over the data.
    at_zero = lead.correlation - lead.lam * slope
    entry = np.abs(at_zero) / np.maximum(l1 - np.sign(at_zero) * slope, 1e-100)
    entry *= is_candidate & (lead.coef == 0)
    quota = min(int(100 + 0.3 * len(active)), (limit - len(active)) // 2)
    horizon = np.partition(entry, -quota)[-quota] if quota < len(entry) else 0
    lowest = min(max(horizon, lead.lam / 5), lead.lam)
    if factors.l2.any():
        # The block shares one ridge, which must be near each λ's own.
        lowest = max(lowest, lambdas[0] / 2)
    count = min(max(int(np.count_nonzero(lambdas >= lowest)), 1), _MAX_BLOCK)

    at_end = at_zero + lambdas[count - 1] * slope
    margin = np.minimum(
        lambdas[count - 1] * l1 - np.abs(at_end), lambdas[0] * l1 - np.abs(start.correlation)
    )
    if len(wanted):
        margin[wanted] -= 3 * np.abs(margin).max()
    margin[~is_candidate] = np.inf
    expected = min(int(np.count_nonzero(margin < 0)), quota + len(wanted), 3 * quota)
    room = min(int(1.15 * expected + 0.08 * len(active)) + _SPARE_COLUMNS, int(is_candidate.sum()))
    room = min(room, limit - len(active))
    inactive = np.argpartition(margin, room - 1)[:room]

    now = start.correlation[inactive]
    sides = np.where(np.abs(now) > 0.9 * start.lam * l1[inactive], now, at_end[inactive])
    signs = np.copysign(1, np.concatenate([start.coef[active], sides]))
    return count, np.concatenate([active, inactive]), signs
