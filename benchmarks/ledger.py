"""Admission, start-up and proofs with a long log, and admissions a second at PostgreSQL."""

import argparse
import hashlib
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
from sqlalchemy import insert, update

from appliance.core.codes import Code
from appliance.core.published import Metrics
from appliance.core.verdict import Admission
from appliance.home.layout import Home
from appliance.ledger import merkle, schema
from appliance.ledger.peers import Peers
from appliance.ledger.store import Ledger
from appliance.worker.permits.slots import Settlement
from appliance.worker.permits.spent import check_never_run, check_unspent
from appliance.worker.record.recorder import verdict_on
from benchmarks.timing import appears, compare, judge, seconds, side_by_side
from tests.support.home import Appliance
from tests.support.postgres import Postgres

BATCH = 10_000


def lengthen(appliance: Appliance, size: int) -> None:
    """Run one real job, then repeat its two entries and its spend under new ids until the log is this long.

    The copies get no folders in the outbox, and no stored receipt or job: admission reads neither.
    """
    appliance.start()
    first = appliance.run()
    appliance.stop()
    home, templates = appliance.home, appliance.home.entries.read_bytes().splitlines()
    with closing(Ledger(home)) as ledger, home.entries.open("ab") as log, home.hashes.open("ab") as tree:
        frontier: list[bytes] = []
        for position, body in enumerate(templates):
            frontier, _ = merkle.append(frontier, position, merkle.leaf_hash(body))
        for begin in range(2, size, BATCH):
            entries, spends = [], []
            for position in range(begin, min(begin + BATCH, size)):
                nonce = hashlib.sha256(b"%d" % (position // 2)).hexdigest()[:32]
                body = templates[position % 2].replace(first.nonce.encode(), nonce.encode())
                body = body.replace(first.job_id.encode(), nonce[:14].encode())
                body = body.replace(b'"log_index":%d' % (position % 2), b'"log_index":%d' % position)
                frontier, hashes = merkle.append(frontier, position, merkle.leaf_hash(body))
                claim, kind = (None, "verdict") if position % 2 else (f"sha256:{nonce}{nonce}", "admission")
                row = {"position": position, "kind": kind, "body": body, "start": log.tell(), "claim": claim}
                entries.append(row | {"hashes": b"".join(hashes), "root": merkle.root(frontier)})
                if claim:
                    row = {
                        "nonce": nonce,
                        "slot": "",
                        "job_id": nonce[:14],
                        "claim": claim,
                        "admission": body,
                    }
                    spends.append(row | {"receipt": b"", "job": b"", "open": False})
                log.write(body + b"\n")
                tree.writelines(hashes)
            with ledger.database.bulk(write=True) as connection:
                connection.execute(insert(schema.entries), entries)
                connection.execute(insert(schema.spends), spends)
                head = {"size": position + 1, "length": log.tell(), "frontier": b"".join(frontier)}
                connection.execute(update(schema.head), head)
        home.checkpoint.write_bytes(ledger.sign_checkpoint(size, merkle.root(frontier)))
    for path in (home.metrics, home.state / "published.json"):
        path.write_bytes(Metrics(log_size=size).to_bytes())
    os.sync()


def admission(appliance: Appliance) -> float:
    job_id = appliance.submit("pass")
    receipt, folder = appliance.sign(appliance.fields(job_id)), appliance.home.job(job_id)
    taken = seconds(lambda: (appliance.drop(receipt), appears(folder.admission)))
    appears(folder.verdict)
    return taken


def bytes_read(pid: int) -> int:
    return int(psutil.Process(pid).io_counters().read_chars)


def long_log(folder: Path, size: int, rounds: int) -> bool:
    with Appliance(folder / "empty", pool_size=2) as empty, Appliance(folder / "long", pool_size=2) as long:
        lengthen(long, size)
        extra = -bytes_read(empty.start().pid) + bytes_read(long.start().pid)
        name = f"{size:,} entries"
        ways = {"empty ledger": partial(admission, empty), name: partial(admission, long)}
        met = compare(
            "Admission, receipt to spend", side_by_side(ways, rounds, 0.5), "empty ledger", {name: 1.2}
        )
        long.client.inclusion_proof(0, size)
        before = bytes_read(os.getpid())
        long.client.inclusion_proof(size // 3, size)
        proof, whole = bytes_read(os.getpid()) - before, long.home.entries.stat().st_size
        said = (
            f"Of a log of {whole / 1e6:.0f} MB, start-up reads {extra / 1e3:.0f} kB more than with none, "
            f"and an inclusion proof {proof / 1e3:.0f} kB"
        )
        return judge(said, max(extra, proof) < whole / 100) and met


def admit_for(home: Home, url: str, template: Admission, receipt: bytes, span: float) -> int:
    """All that a worker asks of the database for one job: claim, checks, spend, verdict and release."""
    count, result = 0, Settlement(code=Code.EXECUTION_COMPLETED, detail="exit 0")
    with closing(Ledger(home, url)) as ledger:
        peers, end = Peers(ledger.database, str(os.getpid())), time.monotonic() + span
        while time.monotonic() < end:
            peers.claim(nonce := os.urandom(16).hex())
            with ledger.reading() as transaction:
                transaction.answer_to(nonce)
                check_unspent(transaction, nonce, step=5)
            with ledger.writing() as transaction:
                check_unspent(transaction, nonce, step=8)
                check_never_run(transaction, nonce)
                fresh = template.model_copy(update={"nonce": nonce, "job_id": nonce})
                spend = transaction.spend("", fresh, nonce, receipt, b"{}")
            with ledger.writing() as transaction:
                transaction.spend_of(nonce)
                transaction.settle(verdict_on(spend.admission, result), nonce)
            peers.release(nonce)
            count += 1
    return count


def at_the_database(folder: Path, span: float) -> None:
    print(f"\n| Writers at PostgreSQL ({span:g} s each) | admissions and verdicts a second |\n|---|--:|")
    with (
        Postgres() as postgres,
        Appliance(folder, database_url=(url := postgres.new_database())) as appliance,
    ):
        appliance.start()
        job = appliance.home.job(appliance.run().job_id)
        appliance.stop()
        template, receipt = Admission.read(job.admission.read_bytes()), job.receipt.read_bytes()
        for writers in (1, 3, 8):
            with ProcessPoolExecutor(writers) as processes:
                work = partial(processes.submit, admit_for, appliance.home, url, template, receipt, span)
                counts = [future.result() for future in [work() for _ in range(writers)]]
            print(f"| {writers} | {sum(counts) / span:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        held = long_log(Path(scratch), options.entries, options.rounds)
        at_the_database(Path(scratch, "shared"), options.seconds)
    sys.exit(not held)
