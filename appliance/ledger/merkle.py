"""An RFC 6962 Merkle tree, with no I/O.

A writer keeps only the *frontier*: the roots of the complete subtrees that make up the tree, largest
first. Provers read the *stored hashes*, an append-only list in which each leaf's hash is followed by the hash
of each subtree that it completes.
"""

from hashlib import sha256

HASH_BYTES = 32


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def append(frontier: list[bytes], size: int, leaf: bytes) -> tuple[list[bytes], list[bytes]]:
    """Add a leaf hash to a tree of `size` leaves. Returns the new frontier and the hashes to store."""
    if len(frontier) != size.bit_count():
        raise ValueError(f"a frontier of {len(frontier)} hashes does not fit a tree of {size} leaves")
    kept, added = list(frontier), [leaf]
    while size & 1:
        added.append(node_hash(kept.pop(), added[-1]))
        size >>= 1
    return [*kept, added[-1]], added


def stored_count(size: int) -> int:
    """How many hashes are stored for `size` leaves. It is also the position of leaf number `size`."""
    return 2 * size - size.bit_count()


def root(frontier: list[bytes]) -> bytes:
    if not frontier:
        return sha256().digest()
    result = frontier[-1]
    for left in reversed(frontier[:-1]):
        result = node_hash(left, result)
    return result
