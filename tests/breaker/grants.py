"""One good grant and a good job under it, for a case to spoil in one way."""

import json
import os
import time

from appliance.core.canonical import canonical
from appliance.core.grant import NAMESPACE
from appliance.home.files import remove
from appliance.worker.intake.handlers import Handlers
from appliance.worker.intake.inbox import Inbox
from appliance.worker.permits.slots import Ticket
from tests.breaker.signed_job import SignedJob, public
from tests.support.home import signature, stamp


def plain(key):
    return " ".join(public(key).split()[:2])


class Grant(SignedJob):
    """A queued request for a grant on the route `python`. `signed()` is a good receipt for it."""

    def __init__(self, in_process, holder=None, **terms):
        super().__init__(in_process)
        self.edit_route(allow_grants=True)
        self.holder = holder or self.key("holder")
        remove(self.entry / "input")
        usual = {"schema_version": 1, "jobs": 3, "ends_at": stamp(3600), "purpose": "a night's work"}
        self.terms = usual | {"holder": plain(self.holder)} | terms
        self.request |= {"kind": "grant", "text": json.dumps(self.terms)}
        self.edit_job()
        self.fields |= {"kind": "grant", "job_digest": self.digest()}

    def open(self):
        verdict = self.in_process.present(self.signed())
        assert verdict.code == "GRANT_OPENED", verdict.detail
        return self

    def job(self, route="python", key=None, namespace=NAMESPACE, program=None, **changes):
        """A queued job with its `holder.sig`, made by plain ssh-keygen."""
        job = SignedJob(self.in_process, route)
        if program:
            (job.entry / "input/main.py").write_text(program)
        statement = {
            "schema_version": 1,
            "audience": self.fields["audience"],
            "grant_id": self.id,
            "nonce": self.fields["nonce"],
            "job_id": job.id,
            "job_digest": job.digest(),
        } | changes
        draft = job.folder / "holder.sig"
        draft.write_bytes(canonical(statement) + signature(statement, key or self.holder, namespace))
        os.rename(draft, job.entry / "holder.sig")
        return job

    def present(self, job, parts=None):
        """Take a job through the worker's own handler, and return its verdict or its refusal."""
        parts = parts or self.in_process.parts
        ticket = Ticket(job.id, "job", self.id, holder_file=(job.entry / "holder.sig").read_bytes())
        handlers = Handlers(self.home, Inbox(self.home), parts.boundary, parts.recorder, None)
        handlers.ticket(ticket, time.monotonic(), lambda _: None)
        return self.in_process.client.state(job.id).verdict

    def used(self):
        with self.in_process.parts.ledger.reading() as transaction:
            return transaction.slots_spent(self.fields["nonce"]) - 1
