"""The Hessian of the dual, and two ways to solve with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from .arrays import Bools, Floats, Ints, Sparse
from .clock import time_left
from .goals import pick
from .preconditioner import Preconditioner

MOST_DENSE_TARGETS = 1000
DENSE_RIDGE = 1e-12
ITERATIVE_RIDGE = 1e-10
"""Ridges, as shares of the diagonal, let redundant targets stay in the problem."""

MOST_PRODUCTS = 500
QUICK_PRODUCTS = 20


class Curvature(Protocol):
    """Hessians with their ridges: one for each problem, or one that all problems share."""

    cost: float
    """The passes over the rows that it takes to make a fresh one."""

    ridge: Floats
    """What was added to the diagonal."""

    def times(self, vectors: Floats) -> Floats: ...

    def solve(self, vectors: Floats, free: Bools, accuracy: float) -> Floats:
        """Solve among the free targets. The others get zero."""

    def select(self, problems: Ints) -> Curvature: ...


class DenseCurvature:
    """Hessians held whole, as problems x targets x targets."""

    def __init__(self, hessians: Floats, ridge: Floats, cost: float) -> None:
        self.hessians = hessians
        self.ridge = ridge
        self.cost = cost

    @classmethod
    def damped(cls, hessians: Floats, damping: Floats, cost: float) -> DenseCurvature:
        diagonal = np.einsum("pii->pi", hessians)
        ridge = DENSE_RIDGE * diagonal.T + damping
        diagonal += ridge.T
        return cls(hessians, ridge, cost)

    def times(self, vectors: Floats) -> Floats:
        return self._apply(np.matmul, self.hessians, vectors)

    def solve(self, vectors: Floats, free: Bools, accuracy: float) -> Floats:
        # A unit diagonal makes pivoting indifferent to units. Held targets become rows of the identity.
        units = free / np.sqrt(np.einsum("pii->pi", self.hessians))
        scaled = self.hessians * units[:, :, None] * units[:, None, :]
        np.einsum("pii->pi", scaled)[:] = 1
        return units.T * self._apply(np.linalg.solve, scaled, units.T * vectors)

    def select(self, problems: Ints) -> DenseCurvature:
        if len(self.hessians) == 1:
            return self
        return DenseCurvature(self.hessians[problems], self.ridge[:, problems], self.cost)

    @staticmethod
    def _apply(operation: Callable[[Floats, Floats], Floats], matrices: Floats, vectors: Floats) -> Floats:
        if len(matrices) == 1:
            return operation(matrices[0], vectors)
        return operation(matrices, vectors.T[:, :, None])[:, :, 0].T


class IterativeCurvature:
    """Hessians known only by their products, solved by preconditioned conjugate gradients."""

    cost = 0.0

    def __init__(
        self,
        product: Callable[[Floats, Ints], Floats],
        preconditioner: Preconditioner,
        ridge: Floats,
        problems: Ints,
    ) -> None:
        self.product = product
        self.preconditioner = preconditioner
        self.ridge = ridge
        self.problems = problems
        self.was_quick = True

    @staticmethod
    def ridge_for(sketch: Sparse, damping: Floats) -> Floats:
        return np.asarray(ITERATIVE_RIDGE * sketch.diagonal()[:, None] + damping)

    def times(self, vectors: Floats) -> Floats:
        time_left()
        return self.product(vectors, self.problems) + self.ridge * vectors

    def solve(self, vectors: Floats, free: Bools, accuracy: float) -> Floats:
        inverse = self.preconditioner.inverse(self.ridge[:, 0], free)
        solution, residual = np.zeros(vectors.shape), vectors * free[:, None]
        direction = eased = inverse @ residual
        size = (residual * eased).sum(axis=0)
        enough = accuracy**2 * size
        products = 0
        while (going := size > enough).any() and products < MOST_PRODUCTS:
            image = self.times(direction) * free[:, None]
            bend = (direction * image).sum(axis=0)
            length = np.divide(size, bend, out=np.zeros(size.shape), where=going & (bend > 0))
            solution += length * direction
            residual -= length * image
            eased = inverse @ residual
            size, previous = (residual * eased).sum(axis=0) * (length > 0), size
            direction = eased + np.divide(size, previous, out=np.zeros(size.shape), where=going) * direction
            products += 1
        self.was_quick = products <= QUICK_PRODUCTS
        return solution

    def select(self, problems: Ints) -> IterativeCurvature:
        if len(self.problems) == 1:
            return self
        ridge = pick(self.ridge, problems)
        return IterativeCurvature(self.product, self.preconditioner, ridge, self.problems[problems])
