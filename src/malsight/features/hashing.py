"""The hashing trick, with the buckets and signs of scikit-learn's `FeatureHasher`."""

from collections.abc import Iterable

import mmh3


def find_bucket(token: str, bucket_count: int) -> int:
    """Return the bucket that a token falls in.

    Args:
        token: Any text.
        bucket_count: The number of buckets.

    Returns:
        An index below `bucket_count`.
    """
    return abs(mmh3.hash(token)) % bucket_count


def count_tokens(tokens: Iterable[str], bucket_count: int) -> list[float]:
    """Count the tokens in each bucket.

    Args:
        tokens: Any texts.
        bucket_count: The number of buckets.

    Returns:
        One count for each bucket.
    """
    buckets = [0.0] * bucket_count
    for token_hash in map(mmh3.hash, tokens):
        buckets[abs(token_hash) % bucket_count] += 1
    return buckets


def sum_signed_weights(items: Iterable[tuple[str, float]], bucket_count: int) -> list[float]:
    """Sum the weights in each bucket. A token with a negative hash subtracts its weight.

    Args:
        items: Pairs of a token and its weight.
        bucket_count: The number of buckets.

    Returns:
        One sum for each bucket.
    """
    buckets = [0.0] * bucket_count
    for token, weight in items:
        token_hash = mmh3.hash(token)
        buckets[abs(token_hash) % bucket_count] += weight if token_hash >= 0 else -weight
    return buckets
