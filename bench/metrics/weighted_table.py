"""The input of a metric function: a prediction table with resampling weights per recording."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd

type FloatArray = NDArray[np.floating]


class WeightedTable:
    """`weights[resample, recording]` is the number of times that a resample holds a recording.

    Recordings are indexed in ascending order of the `recording` column. The default is a single
    resample that holds each once. `table` may hold several seeds, so a metric must be a ratio.
    """

    def __init__(self, table: pd.DataFrame, weights: FloatArray | None = None) -> None:
        self.table = table
        self.recording_indices, recording_ids = table["recording"].factorize(sort=True)
        self.weights = np.ones((1, len(recording_ids))) if weights is None else weights

    def sum_values(self, values: ArrayLike = 1) -> FloatArray:
        """Sum `values`, one for each line of `table`, in each resample: `[resample_count]`."""
        totals = np.bincount(self.recording_indices, np.broadcast_to(values, len(self.table)))
        return np.asarray(self.weights @ totals.astype(self.weights.dtype), float)

    def sum_by_group(
        self, group_indices: NDArray[np.integer], group_count: int, values: ArrayLike = 1
    ) -> FloatArray:
        """Sum `values` by each line's group, such as its class: `[resample_count, group_count]`.

        A line whose group index is -1 is omitted.
        """
        mask = group_indices >= 0
        recordings, groups = self.recording_indices[mask], group_indices[mask]
        line_values = np.broadcast_to(values, len(mask))[mask].astype(self.weights.dtype)
        if len(self.weights) == 1:
            weighted_values = line_values * self.weights[0, recordings]
            return np.bincount(groups, weighted_values, group_count)[None].astype(float)

        from scipy.sparse import csr_array

        shape = self.weights.shape[1], group_count
        return np.asarray(
            self.weights @ csr_array((line_values, (recordings, groups)), shape), float
        )
