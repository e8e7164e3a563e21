"""Identifies test items by their audio and labels, so that results on them can be compared."""

from collections import Counter
from collections.abc import Iterable

from bench.files import compute_json_digest

_DIGEST_LENGTH = 12


def compute_item_digests(identities: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Return a digest for each name in the `(name, identity)` pairs. It ignores the name.

    The blocks of one recording share a name and a digest. Copies get distinct digests.
    """
    identities_by_name: dict[str, list[object]] = {}
    for name, identity in identities:
        identities_by_name.setdefault(name, []).append(identity)
    copy_counts, digests = Counter[str](), {}
    for name, members in identities_by_name.items():
        digest = compute_json_digest(members)
        copy_counts[digest] += 1
        digests[name] = compute_json_digest([digest, copy_counts[digest]])[:_DIGEST_LENGTH]
    return digests


def describe_test_items(digests: dict[str, str], scored_names: Iterable[str]) -> dict[str, object]:
    """Return the item fields of a `DatasetRecord`. `digests` includes the excluded test items."""
    test_items = {name: digests[name] for name in scored_names}
    excluded_items = {name: digest for name, digest in digests.items() if name not in test_items}
    return {"test_items": test_items, "excluded_items": excluded_items}
