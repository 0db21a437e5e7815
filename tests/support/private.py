"""A private data set that holds a marker, and the means to look for it and to sign for held files."""

import base64
import hashlib
import json
import os

from appliance.admin.datasets import add_dataset
from appliance.core.canonical import digest_bytes
from appliance.core.verdict import Verdict
from appliance.home.held import read_inventory
from tests.support.folders import contents, read_all, walk
from tests.support.home import eventually, stamp, write_files

MARKER = "ada.quartz-5e1f@example.org"
# The marker is in no job's own source, which is not held.
READ = "import os, sys, time\nsecret = open('/data/secret').read()\n"
TABLE = "customers,1\n"
ANALYSIS = f"""{READ}
print("counted 1")
print("warning:", secret, file=sys.stderr)
open("table.csv", "w").write({TABLE!r})
open("rows.csv", "w").write(secret)
"""


def add_private_route(appliance, name="private", **options):
    files = write_files(appliance.folder / "private-set", {"secret": MARKER})
    add_dataset(appliance.home, "customers", files, sealed=False)
    appliance.add_route(
        name, dataset="customers", **{"memory_bytes": 256 << 20, "wall_seconds": 60} | options
    )


def await_held(appliance, job_id):
    """The verdict of a held job, once the checkpoint covers it."""
    verdict = appliance.wait(job_id)
    assert verdict.held, verdict
    eventually(lambda: int(appliance.client.checkpoint().split(b"\n")[1]) > verdict.log_index)
    return verdict


def run_held(appliance, code=ANALYSIS, route="private", keys=(), **submission):
    job_id = appliance.submit(code, route=route, **submission)
    appliance.drop(appliance.sign(appliance.fields(job_id), *keys))
    await_held(appliance, job_id)
    return job_id


def held_files(home, job_id):
    """By path, as a reader of the encrypted copy would learn them."""
    commitments = Verdict.read(home.job(job_id).verdict.read_bytes()).commitments
    return {file.path: file for file in read_inventory(home.held_results(job_id), commitments).files}


def release_fields(home, job_id, *paths):
    """The fields of a good receipt that releases these files."""
    leaf = home.job(job_id).verdict.read_bytes().removesuffix(b"\n")
    verdict, files = Verdict.read(leaf), held_files(home, job_id)
    return {
        "schema_version": 1,
        "kind": "release",
        "audience": json.loads(home.identity.read_bytes())["audience"],
        "job_id": job_id,
        "job_digest": verdict.job_digest,
        "routes": {},
        "max_wall_seconds": 0,
        "issued_at": stamp(),
        "expires_at": stamp(3600),
        "nonce": os.urandom(16).hex(),
        "release": {
            "verdict_index": verdict.log_index,
            "verdict_digest": digest_bytes(leaf),
            "commitments": sorted(files[path].commitment for path in paths),
        },
    }


def published_results(home, job_id):
    """The results in a job's folder of the outbox, by path."""
    folder = home.job(job_id).path
    paths = [*(folder / name for name in ("stdout", "stderr", "outcome.json")), *walk(folder / "output")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def traces(home):
    """The marker, its plain digests, and the plain digest of each held file that has it."""
    marker = MARKER.encode()
    marked = {marker, marker + b"\n", *(data for data in contents(home.results).values() if marker in data)}
    digests = (hashlib.new(name, data) for name in ("sha256", "sha1", "md5") for data in marked)
    return {marker, *(digest.hexdigest().encode() for digest in digests)}


def leaks(home):
    """The places, among all that the gateway or an agent can read, that have a trace of the marker."""
    wanted, found = traces(home), []
    for path, data in read_all(home.config, home.queue, home.inbox, home.outbox):
        if path.name == "attestation.json":
            data = base64.b64decode(json.loads(data)["payload"])
        if any(trace in os.fsencode(path) + (data or b"") for trace in wanted):
            found.append(path.relative_to(home.root).as_posix())
    return found
