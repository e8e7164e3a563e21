"""Suppresses the scores of a window that holds no signal: zeros, dither or a constant."""

from collections.abc import Collection, Sequence

import numpy as np

from bench.litert.graph_builder import GraphBuilder

# A window has no signal if it stays within about 8 steps of 16-bit audio of its mid-range.
NO_SIGNAL_DBFS = -72.0
# Not 0, so that the top class stays defined.
_SUPPRESSED_GAIN = 1e-3
# The gain rises to 1 between the limit and 1.25 times the limit.
_TRANSITION_SLOPE = 4


def add_signal_gate(
    graph: GraphBuilder, scores: int, labels: Sequence[str], no_signal_labels: Collection[str]
) -> int:
    """Scale the `[1, labels]` tensor `scores`, except those of `no_signal_labels`."""
    peak_to_peak = graph.add_binary_operator(
        "SUB",
        graph.add_reduction("REDUCE_MAX", graph.input),
        graph.add_reduction("REDUCE_MIN", graph.input),
    )
    limit = 2 * 10 ** (NO_SIGNAL_DBFS / 20)
    gain = graph.add_binary_operator("SUB", peak_to_peak, graph.add_constant([limit]))
    gain = graph.add_binary_operator("MUL", gain, graph.add_constant([_TRANSITION_SLOPE / limit]))
    gain = graph.add_binary_operator("MINIMUM", gain, graph.add_constant([1.0]))
    min_gains = np.where([label in no_signal_labels for label in labels], 1.0, _SUPPRESSED_GAIN)
    min_gains = min_gains if no_signal_labels else np.array([_SUPPRESSED_GAIN])
    gain = graph.add_binary_operator("MAXIMUM", gain, graph.add_constant(min_gains))
    return graph.add_binary_operator("MUL", scores, gain)
