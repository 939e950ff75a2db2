"""Miss as little as possible, and then stay as close as possible to the design weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .arrays import Floats
from .blocks import Rows
from .goals import TOLERANCE, Goals
from .solver import Solution, solve

RISE = 5.0
DECISIVE = 1e5
"""A price that moves scores this far outweighs any difference in distance."""


def least_miss(rows: Rows, goals: Goals, prices: Floats, start: Floats) -> tuple[Solution, bool]:
    """Raise the price of a miss until the distance no longer matters. An infinite price never gives way.

    Also says whether the misses had stopped falling when the price could rise no further.
    """
    in_scores = (prices * goals.typical)[np.isfinite(prices) & goals.binding[:, None]]
    cost = prices / in_scores.max()
    solution = solve(rows, replace(goals, cost=cost), start.clip(-cost, cost), patience=100)
    drift, falling = np.zeros_like(start), np.inf
    while solution.met:
        missed = _misses(goals, solution) > TOLERANCE * goals.scale
        if not missed.any() or (cost * goals.typical)[missed].min() >= DECISIVE:
            return solution, bool(not missed.any() or falling < 1e-3)
        # In the end the multipliers are linear in the price, so the last change foretells the next.
        cost, lower_cost = cost * RISE, cost
        foretold = np.where(
            np.abs(solution.multipliers) >= lower_cost,
            np.copysign(cost, solution.multipliers),
            (solution.multipliers + RISE * drift).clip(-cost, cost),
        )
        foretold = np.where(foretold * solution.multipliers > 0, foretold, 0)
        dearer = solve(rows, replace(goals, cost=cost), foretold, patience=15)
        if not dearer.met:
            dearer = solve(rows, replace(goals, cost=cost), solution.multipliers, patience=100)
        if not dearer.met:
            return solution, bool(falling < 1e-3 and (lower_cost * goals.typical)[missed].min() >= 100)
        before, after = (
            np.sum(_misses(goals, s) * np.nan_to_num(prices, posinf=0)) for s in (solution, dearer)
        )
        drift, falling, solution = dearer.multipliers - solution.multipliers, 1 - after / before, dearer
    return solution, False


def _misses(goals: Goals, solution: Solution) -> Floats:
    return np.abs(solution.totals - solution.totals.clip(goals.lower, goals.upper))
