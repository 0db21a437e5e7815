"""The moments at which a worker is killed, in the order in which it meets them. See `mortal.kill_at`."""

BEFORE_THE_SPEND = {
    "step 1": "after worker.boundary.check_not_paused",
    "step 2": "after worker.boundary.parse_receipt",
    "step 3": "after worker.boundary.read_trust_root",
    "step 4": "after worker.boundary.verify_signers",
    "step 5": "after worker.boundary.check_unspent",
    "step 6, half copied": "after home.tree.take_file",
    "step 7": "after core.checks.check_wall_seconds",
    "step 8, not begun": "before worker.boundary.Boundary._spend",
    "step 8, not committed": "after ledger.transaction.Transaction.spend",
}
BEFORE_THE_LAUNCH = {
    "step 8, committed": "after worker.boundary.Boundary._spend",
    "admission half published": "renaming /admission.json",
    "receipt still in the inbox": "before worker.intake.inbox.Inbox.discard",
    "step 9": "after sandbox.runner.Sandbox.departures",
    "launch not on record": "after ledger.transaction.Transaction.record_launch",
    "step 10, not launched": "before sandbox.runner.Sandbox.launch",
}
BEFORE_THE_VERDICT = {
    "step 10, running": "after sandbox.results.Streams.add",
    "step 10, output half stored": "after sandbox.results._store_file",
    "inputs half kept": "renaming /input",
    "verdict not committed": "after ledger.transaction.Transaction.settle",
}
AFTER_THE_VERDICT = {
    "verdict not published": "before worker.record.recorder.Recorder._publish",
    "attestation half published": "renaming /attestation.json",
    "verdict half published": "renaming /verdict.json",
    "queue entry half removed": "before worker.intake.queue.remove",
}
ALL = BEFORE_THE_SPEND | BEFORE_THE_LAUNCH | BEFORE_THE_VERDICT | AFTER_THE_VERDICT
