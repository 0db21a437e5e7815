"""Making and checking RFC 6962 proofs from a tree's stored hashes, with no I/O. The worker does neither."""

from collections.abc import Callable, Sequence

from appliance.ledger.merkle import HASH_BYTES, node_hash, root, stored_count

# The stored hash at a position, counted in hashes.
Read = Callable[[int], bytes]


def stored_frontier(read: Read, size: int, start: int = 0) -> list[bytes]:
    """The frontier of the first `size` leaves, or of the subtree from leaf `start` up to there."""
    frontier = []
    while start < size:
        level = (size - start).bit_length() - 1
        start += 1 << level
        frontier.append(read(stored_count(start - 1) + level))
    return frontier


def _path(index: int, size: int, stop: int | None = None) -> tuple[int, list[tuple[int, int]]]:
    """Walk from the root towards a leaf, stopping early at a subtree that ends at `stop`.

    Returns the first leaf of the subtree reached, and the span of each sibling passed, lowest first.
    """
    start, end, siblings = 0, size, []
    while end - start > 1 and end != stop:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return start, siblings[::-1]


def _inclusion_spans(index: int, size: int) -> list[tuple[int, int]]:
    if not 0 <= index < size:
        raise ValueError(f"a log of {size} entries has no entry {index}")
    return _path(index, size)[1]


def _consistency_spans(old_size: int, size: int) -> list[tuple[int, int]]:
    if not 0 < old_size <= size:
        raise ValueError(f"there is no proof from a log of {old_size} entries to one of {size}")
    start, siblings = _path(old_size - 1, size, stop=old_size)
    # When the old tree is itself a subtree of the new one, the verifier already has its root.
    return [(start, old_size), *siblings] if start else siblings


def inclusion_proof(read: Read, index: int, size: int) -> list[bytes]:
    """The proof that leaf `index` is in the tree of the first `size` leaves."""
    return [root(stored_frontier(read, end, start)) for start, end in _inclusion_spans(index, size)]


def consistency_proof(read: Read, old_size: int, size: int) -> list[bytes]:
    """The proof that the tree of `size` leaves begins with the tree of `old_size`, which is not empty."""
    return [root(stored_frontier(read, end, start)) for start, end in _consistency_spans(old_size, size)]


def _check_shape(proof: Sequence[bytes], spans: list[tuple[int, int]]) -> None:
    if len(proof) != len(spans) or any(len(item) != HASH_BYTES for item in proof):
        raise ValueError(f"the proof should be {len(spans)} hashes of {HASH_BYTES} bytes")


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree_root: bytes) -> None:
    """Raises ValueError unless the leaf hash is number `index` of the tree with this size and root."""
    spans = _inclusion_spans(index, size)
    _check_shape(proof, spans)
    result = leaf
    for (start, _), sibling in zip(spans, proof, strict=True):
        result = node_hash(result, sibling) if start > index else node_hash(sibling, result)
    if len(leaf) != HASH_BYTES or result != tree_root:
        raise ValueError("the proof does not lead to the checkpoint's root")


def verify_consistency(
    old_size: int, old_root: bytes, size: int, tree_root: bytes, proof: Sequence[bytes]
) -> None:
    """Raises ValueError unless the second tree begins with the first."""
    spans = _consistency_spans(old_size, size)
    _check_shape(proof, spans)
    old = new = old_root
    for (start, end), item in zip(spans, proof, strict=True):
        if end == old_size:
            old = new = item
        elif start >= old_size:
            new = node_hash(new, item)
        else:
            old, new = node_hash(item, old), node_hash(item, new)
    if (old, new) != (old_root, tree_root):
        raise ValueError("the proof does not join the two roots")
