"""Clustering metrics and AUROC. Every metric is in [0, 1].

`table` is a contingency table, as returned by `build_contingency_table`.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def build_contingency_table(
    assignments: NDArray[np.int_], labels: ArrayLike, class_count: int
) -> NDArray[np.int_]:
    """Return clip counts of shape `[cluster_count, class_count]`."""
    from sklearn.metrics import confusion_matrix

    # Unlike `contingency_matrix`, this keeps the empty clusters and classes.
    cluster_count = int(assignments.max()) + 1
    indices = np.arange(max(cluster_count, class_count, 2))
    table = confusion_matrix(assignments, labels, labels=indices)
    return np.asarray(table[:cluster_count, :class_count])


def compute_purity(table: NDArray[np.int_]) -> float:
    """Return the accuracy of each cluster's majority class, which favours high cluster counts."""
    return float(table.max(axis=1).sum() / table.sum())


def match_clusters_to_classes(table: NDArray[np.int_]) -> NDArray[np.int_]:
    """Return each cluster's class in the most accurate one-to-one assignment; -1 if unmatched."""
    from scipy.optimize import linear_sum_assignment

    cluster_indices, class_indices = linear_sum_assignment(table, maximize=True)
    class_by_cluster = np.full(len(table), -1)
    class_by_cluster[cluster_indices] = class_indices
    return class_by_cluster


def compute_nmi(table: NDArray[np.int_]) -> float:
    """Return the mutual information divided by the arithmetic mean of the marginal entropies."""
    from sklearn.metrics import normalized_mutual_info_score

    clusters, labels = np.repeat(np.indices(table.shape).reshape(2, -1), table.ravel(), axis=1)
    return min(float(normalized_mutual_info_score(labels, clusters)), 1.0)


def compute_auroc(positive_scores: ArrayLike, negative_scores: ArrayLike) -> float:
    """Return the probability that a positive score exceeds a negative one. Ties count as 0.5."""
    from sklearn.metrics import roc_auc_score

    is_positive = np.repeat([True, False], [np.size(positive_scores), np.size(negative_scores)])
    return float(roc_auc_score(is_positive, np.append(positive_scores, negative_scores)))
