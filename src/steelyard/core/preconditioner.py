"""Finds the structure of a large problem: groups of targets that share their rows, such as areas.

Each group's part of the Hessian is inverted exactly. What ties groups together, such as national
margins, has low rank, and conjugate gradients remove it in a few products.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .arrays import Bools, Floats, Ints, Sparse

LARGEST_GROUP = 400


def find_groups(sketch: Sparse) -> Ints:
    """Label connected targets alike, cutting oversized groups between well and poorly connected targets."""
    from scipy.sparse.csgraph import connected_components

    links, degrees = sketch.tocoo(), np.diff(sketch.indptr)
    groups = connected_components(sketch, directed=False)[1]
    for _ in range(4):
        oversized = np.bincount(groups)[groups] > LARGEST_GROUP
        if not oversized.any():
            break
        hubs = oversized & (degrees > np.sqrt(degrees[oversized].min() * float(degrees[oversized].max())))
        kept = (groups[links.row] == groups[links.col]) & (hubs[links.row] == hubs[links.col])
        cut = sparse.coo_array((np.ones(kept.sum()), (links.row[kept], links.col[kept])), shape=sketch.shape)
        groups = connected_components(cut, directed=False)[1]
    oversized = np.bincount(groups)[groups] > LARGEST_GROUP
    return np.where(oversized, len(groups) + np.arange(len(groups)), groups)


class Preconditioner:
    """The diagonal blocks of a sketch of the Hessian, stacked by size."""

    def __init__(self, sketch: Sparse) -> None:
        self.sketch = sketch
        groups = find_groups(sketch)
        sizes = np.bincount(groups)[groups]
        order = np.lexsort((groups, sizes))
        links = sketch.tocoo()
        inside = groups[links.row] == groups[links.col]
        self.stacks: list[tuple[Ints, Floats]] = []
        place = np.empty_like(order)
        for size in np.unique(sizes):
            members = order[sizes[order] == size]
            place[members] = np.arange(len(members))
            own = inside & (sizes[links.row] == size)
            blocks = np.zeros((len(members), size))
            blocks[place[links.row[own]], place[links.col[own]] % size] = links.data[own]
            self.stacks.append((members.reshape(-1, size), blocks.reshape(-1, size, size)))
        self._last: tuple[Floats, Bools, BlockInverse] | None = None

    def inverse(self, ridge: Floats, free: Bools) -> BlockInverse:
        if self._last:
            last_ridge, last_free, inverse = self._last
            if np.array_equal(free, last_free) and np.allclose(ridge, last_ridge, rtol=0.5, atol=0):
                return inverse
        stacks = []
        for members, blocks in self.stacks:
            units = free[members] / np.sqrt(np.einsum("gii->gi", blocks) + ridge[members])
            scaled = blocks * units[:, :, None] * units[:, None, :]
            np.einsum("gii->gi", scaled)[:] = 1
            # The inverse is kept as R'R, which stays positive however rounding treats redundant targets.
            stacks.append((members, np.linalg.inv(np.linalg.cholesky(scaled)) * units[:, None, :]))
        self._last = ridge, free, BlockInverse(stacks)
        return self._last[2]


class BlockInverse:
    def __init__(self, stacks: list[tuple[Ints, Floats]]) -> None:
        self.stacks = stacks

    def __matmul__(self, vectors: Floats) -> Floats:
        result = np.empty(vectors.shape)
        for members, roots in self.stacks:
            result[members] = roots.mT @ (roots @ vectors[members])
        return result
