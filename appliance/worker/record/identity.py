"""`outbox/appliance.json`: what an operator needs to draft a receipt, and an auditor to check one."""

import fcntl
from contextlib import suppress

from appliance.core.codes import Refusal
from appliance.core.published import Identity
from appliance.home.datasets import published_datasets
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.locks import open_lock
from appliance.trust.root import read_file, read_route, read_settings, route_files
from appliance.trust.signers import parse_public_keys
from appliance.trust.sshsig import fingerprint


def _revoked_keys(home: Home) -> list[str]:
    with suppress(Refusal):  # A KRL lists no keys. Step 3 reports any other fault.
        return [fingerprint(key.blob) for key, _ in read_file(home.revoked_keys, parse_public_keys)]
    return []


def publish_identity(home: Home, audience: str, public_key: str, verifier_key: str, *, wait: bool) -> None:
    """The worker and the admin each read the facts under one lock, so older ones never replace newer."""
    with open_lock(home.identity_lock) as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        data = _describe(home, audience, public_key, verifier_key)
        if not home.identity.exists() or home.identity.read_bytes() != data:
            write_atomic(home.identity, data)


def _describe(home: Home, audience: str, public_key: str, verifier_key: str) -> bytes:
    settings, routes = read_settings(home), [read_route(path) for path in route_files(home)]
    identity = Identity(
        audience=audience,
        public_key=public_key,
        verifier_key=verifier_key,
        principal=settings.principal,
        max_receipt_lifetime_seconds=settings.max_receipt_lifetime_seconds,
        routes={route.name: route.manifest for route in routes},
        grant_routes=[route.name for route in routes if route.allow_grants],
        revoked_keys=_revoked_keys(home),
        packages={route.name: route.packages for route in routes if route.packages},
        datasets=published_datasets(home),
    )
    return identity.model_dump_json(indent=2).encode() + b"\n"
