from collections import Counter

from bench.runner import cache as job_cache


def cache(*, prune: bool = False, older_than: float = 0) -> dict[str, int]:
    """Return the size in bytes, by kind, of the cache entries older than `older_than` days.

    `prune` deletes those entries. Datasets and pretrained weights are never deleted.
    """
    bytes_by_kind: Counter[str] = Counter()
    for entry in (job_cache.prune_cache if prune else job_cache.iter_cache_entries)(older_than):
        bytes_by_kind[entry.kind] += entry.size_bytes
    return dict(bytes_by_kind.most_common())
