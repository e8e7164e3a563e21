import numpy as np

from bench.studies import similarity_search


def test_search_discounts_a_direction_that_varies_within_every_class(monkeypatch):
    rng = np.random.default_rng(0)
    class_indices = np.arange(606) % 6
    # Each class has one dimension, and 10 others vary more than that.
    vectors = np.hstack(
        [np.eye(6)[class_indices], rng.normal(0, 0.45, (606, 10)), np.zeros((606, 80))]
    )
    vectors = (vectors + 3 * np.eye(96)[-1]).astype(np.float32)

    def compute_precision():
        similarities = similarity_search.compute_example_similarities(
            vectors[6:], vectors[:6, None]
        )
        return np.mean(class_indices[6:][np.argsort(-similarities, axis=0)[:50]] == np.arange(6))

    monkeypatch.setattr(similarity_search, "MAX_WHITENING_VECTORS", 500)
    whitened_precision = compute_precision()
    monkeypatch.setattr(similarity_search, "MIN_WHITENING_VECTORS", 1000)
    assert whitened_precision > max(0.9, compute_precision() + 0.05)
