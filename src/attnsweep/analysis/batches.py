"""Which replies ran together at each moment of a window, and which of those batches was the most typical."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from attnsweep.schema.requests import RequestRecord


class Batches:
    """Each reply counts with the context that it has half-way through."""

    def __init__(self, read: Sequence[RequestRecord]) -> None:
        self._first_s = np.array([record.first_token_s for record in read])
        self._last_s = np.array([record.last_token_s for record in read])
        self._contexts = np.array([(r.input_tokens or 0) + (r.output_tokens or 0) / 2 for r in read], float)
        sizes = np.column_stack([np.ones(len(read)), self._contexts])
        order = np.argsort(changes_s := np.append(self._first_s, self._last_s))
        self._changes_s = changes_s[order]
        self._held = np.cumsum(np.vstack([(0, 0), np.vstack([sizes, -sizes])[order]]), axis=0)

    def held_at(self, at_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each instant, the replies, and the tokens of their contexts."""
        return self._held[np.searchsorted(self._changes_s, at_s)]

    def typical_contexts(self, at_s: NDArray[np.float64], steps_s: NDArray[np.float64]) -> list[int]:
        """Of the batch nearest to these steps' mean in its size, its total context and its steps' length.

        The totals alone would not do. A decode kernel may take as long as its longest context needs, and
        may change its plan at some size of batch.
        """
        _, firsts, batch, counts = np.unique(
            np.searchsorted(self._changes_s, at_s), return_index=True, return_inverse=True, return_counts=True
        )
        figures = np.column_stack([self.held_at(at_s[firsts]), np.bincount(batch, steps_s) / counts])
        means = np.average(figures, axis=0, weights=counts)
        off = np.divide(figures - means, means, out=np.zeros_like(figures), where=means > 0)
        moment_s = at_s[firsts[np.argmin((off**2).sum(axis=1))]]
        running = (self._first_s <= moment_s) & (moment_s <= self._last_s)
        return sorted(round(each) for each in self._contexts[running].tolist())
