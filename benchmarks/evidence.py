"""The CPU time of `verify` on a long log, and of `export` of a long climb through a gateway.

One job and one short climb really run. Their records are then repeated in the outbox, each copy with its own
id, files, receipt and signatures, so that the verifier has all its usual work to do.
"""

import argparse
import hashlib
import os
import resource
import sys
import tempfile
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from appliance.core.canonical import digest_bytes
from appliance.core.job import File, Job, digest_files
from appliance.core.receipt import NAMESPACE, SignedReceipt, parse_receipt
from appliance.core.verdict import Admission, Output
from appliance.home.records import read_record
from appliance.ledger import keys, merkle, notes
from appliance.ledger.attestation import attest
from benchmarks.timing import judge
from tests.evidence import keep
from tests.support.gateway import Gateway
from tests.support.home import Appliance, write_files


class Outbox:
    """Rewrites a stopped appliance's outbox from entry `size` on. Its ledger is left behind."""

    def __init__(self, appliance, size):
        self.home, self.key = appliance.home, keys.load(appliance.home.key.read_bytes())
        self.entries = self.home.entries.read_bytes().splitlines()[:size]

    def run_of(self, job_id):
        folder = self.home.job(job_id)
        admission, verdict = (read_record(path.read_bytes()) for path in (folder.admission, folder.verdict))
        return admission, verdict, Job.read(folder.job.read_bytes())

    def append(self, record, climb_id):
        record = record.model_copy(update={"log_index": len(self.entries)})
        self.entries.append(record.to_bytes())
        if climb_id:
            write_files(
                self.home.climb(climb_id), {f"{record.log_index:012d}.json": self.entries[-1] + b"\n"}
            )
        return record, self.entries[-1] + b"\n"

    def add(self, admission, verdict, job, signed, files):
        """Record a run of `job` under the receipt `signed`. Returns its attestation."""
        receipt = signed.to_bytes()
        same = {"job_id": job.id, "job_digest": job.to_digest(), "nonce": signed.receipt.nonce}
        admission = admission.model_copy(update=same | {"receipt_digest": digest_bytes(receipt)})
        admission, admitted = self.append(admission, admission.climb_id)
        verdict = verdict.model_copy(update=same | {"admission_index": admission.log_index})
        verdict, settled = self.append(verdict, admission.climb_id)
        attestation = attest(self.key, settled, verdict, admission, signed.receipt)
        records = {"admission.json": admitted, "verdict.json": settled, "attestation.json": attestation}
        write_files(
            self.home.job(job.id).path, files | records | {"job.json": job.to_bytes(), "receipt": receipt}
        )
        return attestation

    def seal(self):
        frontier, hashes = [], []
        for size, entry in enumerate(self.entries):
            frontier, added = merkle.append(frontier, size, merkle.leaf_hash(entry))
            hashes += added
        self.home.entries.write_bytes(b"".join(entry + b"\n" for entry in self.entries))
        self.home.hashes.write_bytes(b"".join(hashes))
        checkpoint = notes.sign_checkpoint(self.key, len(self.entries), merkle.root(frontier))
        self.home.checkpoint.write_bytes(checkpoint)


def another(job, verdict, number):
    """A job like this one with a program of its own, a verdict to match, and the files of both."""
    program, printed = b"print(%d)\n" % number, {"stdout": b"%d\n" % number, "stderr": b""}
    files = [File(path="main.py", digest=digest_bytes(program), executable=False)]
    outputs = [Output(path=name, digest=digest_bytes(data), size=len(data)) for name, data in printed.items()]
    return (
        job.model_copy(update={"id": f"copy-{number}", "files": files}),
        verdict.model_copy(update={"outputs": outputs}),
        printed | {"input/main.py": program},
    )


def long_log(appliance, runs):
    appliance.start()
    first = appliance.run().job_id
    appliance.stop()
    outbox, operator = Outbox(appliance, 2), load_ssh_private_key(appliance.key.read_bytes(), None)
    admission, verdict, job = outbox.run_of(first)
    signed = parse_receipt(appliance.home.job(first).receipt.read_bytes())
    for number in range(1, runs):
        job, verdict, files = another(job, verdict, number)
        fresh = {"job_id": job.id, "job_digest": job.to_digest(), "nonce": os.urandom(16).hex()}
        message = (receipt := signed.receipt.model_copy(update=fresh)).to_bytes()
        fields = NAMESPACE.encode(), b"", b"sha512", hashlib.sha512(message).digest()
        value = operator.sign(b"SSHSIG" + b"".join(len(field).to_bytes(4) + field for field in fields))
        signature = signed.signatures[0][: -len(value)] + value
        outbox.add(admission, verdict, job, SignedReceipt(receipt, message, (signature,)), files)
    outbox.seal()


def long_climb(appliance, attempts):
    """The climb `long`: one accepted attempt, and then worse ones."""
    appliance.start()
    keep.open_climb(appliance, "long", attempts=attempts + 1)
    keep.climb_through(appliance, "long", [keep.candidate(10), keep.candidate(7)])
    appliance.stop()
    home = appliance.home
    outbox = Outbox(appliance, Admission.read(home.job("long-end").admission.read_bytes()).log_index)
    signed = parse_receipt(home.job("long").receipt.read_bytes())
    admission, verdict, job = outbox.run_of("long-1")
    for number in range(2, attempts):
        job, verdict, files = another(job, verdict, number)
        digests = admission.digests.model_copy(update={"method": digest_files(job.files)})
        same = {"attempt": number, "digests": digests}
        verdict = verdict.model_copy(update=same | {"attempts_left": attempts - number})
        outbox.add(admission.model_copy(update=same), verdict, job, signed, files)
    admission, verdict, job = outbox.run_of("long-end")
    closing = verdict.model_copy(update={"attempts": attempts})
    home.climb_attestation("long").write_bytes(outbox.add(admission, closing, job, signed, {}))
    outbox.seal()


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def cpu_of(appliance, *arguments, says, env=None):
    """The CPU seconds of a command that must print `says`, with those of the programs that it starts."""
    before, printed = children_cpu(), appliance.cli(*arguments, env=env).stdout
    if says not in printed:
        raise RuntimeError(f"{arguments} printed {printed!r}")
    return children_cpu() - before


def verifying(folder, runs):
    with Appliance(folder, pool_size=0) as appliance:
        long_log(appliance, runs)
        says = f"{runs} for spent nonces"
        plain = cpu_of(appliance, "verify", says=says)
        signed = cpu_of(appliance, "verify", "--signers", appliance.home.allowed_signers, says=says)
    print(f"\n`verify` of a log with {runs:,} runs: {plain:.1f} s of CPU")
    most = 16 * runs / 15_000
    return judge(f"With `--signers`: {signed:.1f} s of CPU; target at most {most:.1f}", signed <= most)


def exporting(folder, attempts):
    with Appliance(folder, pool_size=0) as appliance:
        long_climb(appliance, attempts)
        with Gateway(appliance.home) as gateway:
            server, bundle = psutil.Process(gateway.process.pid), folder / "bundle"
            command = "export", "long", "--out", bundle, "--url", gateway.url
            token, before = {"APPLIANCE_TOKEN": gateway.token("viewer")}, sum(server.cpu_times()[:2])
            client = cpu_of(appliance, *command, says=str(bundle), env=token)
            served = sum(server.cpu_times()[:2]) - before
        trusted = "--appliance", appliance.home.identity, "--signers", appliance.home.allowed_signers
        checked = cpu_of(appliance, "verify", bundle, *trusted, says=f"{attempts}, none missing")
    most = 79 / 4 * attempts / 5000
    said = f"`export` of {attempts:,} attempts: {client:.1f} s of CPU, and {served:.1f} s in the gateway"
    met = judge(f"{said}; target at most {most:.1f} together", client + served <= most)
    print(f"\n`verify` of that bundle: {checked:.1f} s of CPU")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15_000)
    parser.add_argument("--attempts", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = (
            verifying(Path(scratch, "log"), options.runs),
            exporting(Path(scratch, "climb"), options.attempts),
        )
    sys.exit(not all(met))
