"""Checkpoints and proofs from a home's published files. No proof reads more than a few hashes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from appliance.core.codes import ApplianceError
from appliance.home.layout import Home
from appliance.ledger import merkle, merkle_proofs


def read_checkpoint(home: Home) -> bytes:
    """The latest signed checkpoint."""
    try:
        return home.checkpoint.read_bytes()
    except FileNotFoundError:
        raise ApplianceError("no checkpoint has been published; start the worker, which writes one") from None


@contextmanager
def _stored_hashes(home: Home, size: int) -> Iterator[merkle_proofs.Read]:
    try:
        with home.hashes.open("rb", buffering=0) as file:
            if file.seek(0, 2) < merkle.stored_count(size) * merkle.HASH_BYTES:
                raise ApplianceError(f"log/hashes holds fewer than {size} entries")

            @cache
            def read(position: int) -> bytes:
                file.seek(position * merkle.HASH_BYTES)
                return file.read(merkle.HASH_BYTES)

            yield read
    except FileNotFoundError:
        raise ApplianceError("log/hashes has not been published; start the worker, which writes it") from None
    except ValueError as error:
        raise ApplianceError(str(error)) from None


def inclusion_proof(home: Home, index: int, size: int) -> list[bytes]:
    """The proof that entry `index` is among the log's first `size`."""
    return inclusion_proofs(home, [index], size)[0]


def inclusion_proofs(home: Home, indices: Iterable[int], size: int) -> list[list[bytes]]:
    """`inclusion_proof` for each of `indices`."""
    with _stored_hashes(home, size) as read:
        return [merkle_proofs.inclusion_proof(read, index, size) for index in indices]


def consistency_proof(home: Home, old_size: int, size: int) -> list[bytes]:
    """The proof that the log of `size` entries begins with the log of `old_size`."""
    with _stored_hashes(home, size) as read:
        return merkle_proofs.consistency_proof(read, old_size, size)
