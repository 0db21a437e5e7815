"""The boundary: a receipt goes in and a verdict comes out. Nothing else can spend a slot or start a job.

Steps 1 to 10 stand here in order, and `Boundary.present` goes through them. Any doubt refuses. A fault of the
appliance's own makes the work wait. What one kind of permit adds to a step is in `permits/`.
`Boundary.resume` takes up step 10 where an earlier worker left it.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from appliance.core import checks
from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.job import Job
from appliance.core.model import format_time, parse_time
from appliance.core.receipt import Receipt, SignedReceipt, parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.home.clock import now
from appliance.home.files import is_marked, remove
from appliance.home.layout import Home
from appliance.home.queue import snapshot_job
from appliance.home.room import is_full, require_room, while_there_is_room
from appliance.ledger.transaction import Launch, Spend, Transaction
from appliance.sandbox import disk
from appliance.sandbox.ending import not_started
from appliance.sandbox.pool import Pool
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Handover, Outcome, Spec, Work
from appliance.trust.keygen import require_signers, verify_signers
from appliance.trust.readers import require_reader
from appliance.trust.root import TrustRoot, read_trust_root
from appliance.worker.condition import Clock
from appliance.worker.faults import TRANSIENT, describe_fault, step
from appliance.worker.permits import resumed_slot, rules_for, ticket_rules
from appliance.worker.permits.slots import (
    Copy,
    NotYet,
    Permit,
    Presentation,
    RunName,
    Settlement,
    Site,
    Slot,
    Take,
    Ticket,
)
from appliance.worker.permits.spent import check_never_run, check_not_cancelled, check_unspent, is_cancelled
from appliance.worker.record.recorder import Recorder
from appliance.worker.record.refusals import Refusals

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_ROOM_FOR_ANY_TICKET = 64 << 20

log = logging.getLogger(__name__)


def verify(home: Home, data: bytes) -> Permit:
    """Steps 1 to 4: whose signatures a receipt bears."""
    with step(1):  # Not paused.
        check_not_paused(home)
    with step(2):  # Size, then strict parse.
        signed = parse_receipt(data)
    with step(3):  # The trust root, read afresh.
        root = read_trust_root(home)
    with step(4):  # ssh-keygen.
        return _verify_signatures(signed, root)


def check_not_paused(home: Home) -> None:
    if is_marked(home.pause_marker):
        raise Refusal(
            Code.EXECUTION_PAUSE_ACTIVE,
            "the appliance is paused",
            "after the admin's `resume`, approve it again",
        )


def _verify_signatures(signed: SignedReceipt, root: TrustRoot) -> Permit:
    principal = root.settings.principal
    signers = verify_signers(
        signed, allowed=root.allowed, revoked=root.revoked, principal=principal, needed=1, at=now()
    )
    return Permit(signed, root, signers)


def _check_enough_signers(permit: Permit) -> None:
    """The config says how many keys a route asks for, whatever the receipt says."""
    routes = permit.root.routes
    asked = [routes[route.name].signers for route in permit.receipt.routes.values() if route.name in routes]
    require_signers(len(permit.signers), max(asked, default=1))


def examine(site: Site, permit: Permit, presentation: Presentation, folder: Path) -> tuple[Copy, Slot]:
    """The rest of step 4, and steps 5 to 7: what would run, copied to `folder`. Nothing is spent."""
    receipt, ticket, rules = permit.receipt, presentation.ticket, rules_for(permit.receipt.kind)
    with step(4):
        _check_enough_signers(permit)
    with step(5):  # Ours, current, unspent. Once a permit is open, its own end and budget are the last two.
        with site.ledger.reading() as transaction:
            checks.check_audience(receipt, transaction.audience)
            if not ticket:
                checks.check_current(receipt, now(), permit.root.settings)
                check_unspent(transaction, receipt.nonce, step=5)
            else:
                check_not_cancelled(site.home, transaction, ticket.kind, ticket.id)
        if ticket:
            _check_ticket(site, permit, ticket)
    with step(7):  # Asked early, so that a job is not copied again and again while it waits for its turn.
        if ticket.kind != "close" if ticket else receipt.kind == "job":
            _check_free(site, permit)
    with step(6):  # Copy the job to private storage and hash the copy. Only the copy runs.
        remove(folder)
        folder.mkdir(parents=True)
        if job := rules.job_without_files(site, permit, ticket):
            copy = Copy(job, folder)
            copy.input.mkdir()
        elif ticket:
            copy = _copy_ticket(site, ticket, folder)
        else:
            copy = _copy_bound_job(site, permit, folder)
        if ticket:
            _check_copy(permit, ticket, copy)
    with step(7):  # Recompute the manifest.
        _check_routes(site, permit)
        slot = rules.slot_for(site, permit, presentation, copy)
        _confirm(slot, permit.root)
        # The first sandbox is started and inspected before the spend, which shows that its image is there.
        shown = slot.first_sandbox.manifest.image if slot.first_sandbox else None
        for manifest in receipt.routes.values():
            if manifest.image != shown:
                site.routes.require_image(manifest)
    return copy, slot


def _check_free(site: Site, permit: Permit) -> None:
    receipt, current = permit.receipt, permit.root.routes.values()
    try:
        site.routes.check_free([each for each in receipt.routes.values() if each in current])
    except Unavailable:
        if receipt.kind == "job":  # Or one that is cancelled would go on waiting.
            with site.ledger.reading() as transaction:
                check_not_cancelled(site.home, transaction, receipt.kind, receipt.job_id)
        raise


def _check_ticket(site: Site, permit: Permit, ticket: Ticket) -> None:
    """Anyone can queue a ticket, so all that can refuse it cheaply comes before its copy."""
    if permit.receipt.kind != ticket.permit_kind:
        raise Refusal(Code.NO_BOUND_JOB, f"{ticket.permit_id} is not a {ticket.permit_kind}", step=5)
    rules = ticket_rules(ticket.permit_kind)
    _check_manifests(permit, rules.STRANDED_ADVICE)
    rules.check_ticket(site, permit, ticket)


def _copy_job(site: Site, job_id: str, folder: Path) -> Copy:
    # Room for two, since it is copied once more if the outbox is another volume.
    progress = while_there_is_room(folder, copies=2)
    return Copy(snapshot_job(site.home.queue, job_id, folder / "input", progress), folder)


def _copy_bound_job(site: Site, permit: Permit, folder: Path) -> Copy:
    receipt = permit.receipt
    try:
        copy = _copy_job(site, receipt.job_id, folder)
        checks.check_bound(receipt, copy.job, copy.digest)
    except Refusal:
        # A job leaves the queue once it has run, and that is the better answer.
        with site.ledger.reading() as transaction:
            check_unspent(transaction, receipt.nonce, step=8)
            check_never_run(transaction, receipt.job_id)
        raise
    return copy


def _copy_ticket(site: Site, ticket: Ticket, folder: Path) -> Copy:
    try:
        return _copy_job(site, ticket.id, folder)
    except OSError as error:
        # Unless the disk is nearly full, this job is too large, and it must not hold up the others.
        require_room(folder, _ROOM_FOR_ANY_TICKET)
        if not is_full(error):
            raise
        raise Refusal(
            Code.JOB_MALFORMED, "its files are too large for the room on the appliance's disk"
        ) from None


def _check_copy(permit: Permit, ticket: Ticket, copy: Copy) -> None:
    """The receipt does not name a ticket's job. Its permit's rules say whether that may run."""
    if copy.job.kind != ticket.kind:
        raise Refusal(Code.JOB_MALFORMED, f"queue/{ticket.id} changed while it waited")
    ticket_rules(ticket.permit_kind).check_copy(permit, ticket, copy)


def _check_manifests(permit: Permit, next_step: str = checks.SIGN_AGAIN) -> None:
    for manifest in permit.receipt.routes.values():
        checks.check_manifest(manifest, permit.root.routes, next_step)


def _check_routes(site: Site, permit: Permit) -> None:
    _check_manifests(permit)
    for manifest in permit.receipt.routes.values():
        site.routes.check(manifest)
    checks.check_wall_seconds(permit.receipt)


def _confirm(slot: Slot, root: TrustRoot) -> None:
    """What a slot asks of the trust root, each time that is read."""
    slot.confirm(root)
    if slot.is_held:
        require_reader(root, now())


def _admit(
    transaction: Transaction, take: Take, admission: Admission, claim: str, receipt: bytes, job: bytes
) -> Spend:
    """Step 8's write, and the only place that spends. `take` names the slot, or refuses."""
    slot_name, particulars = take(transaction, parse_time(admission.time))
    return transaction.spend(slot_name, admission.model_copy(update=particulars), claim, receipt, job)


def forfeit(transaction: Transaction, ticket: Ticket, take: Take) -> Admission:
    """Spend an open permit's slot on nothing. No run can follow, so its receipt need not still verify."""
    check_never_run(transaction, ticket.id)
    opening, job = transaction.spend_of(ticket.permit_id), ticket.empty_job()
    assert opening
    changes = {"job_kind": job.kind, "job_id": job.id, "job_digest": job.to_digest(), "route": job.route}
    changes |= {"submitter": job.submitter, "time": format_time(now())}
    admission = opening.admission.model_copy(update=changes)
    return _admit(transaction, take, admission, ticket.claim, opening.receipt, job.to_bytes()).admission


@dataclass
class _Spent:
    """What steps 9 and 10 work from."""

    presentation: Presentation
    receipt: Receipt
    slot: Slot
    spend: Spend
    copy: Copy
    # None for a spend that has been taken over, until its receipt has passed steps 1 to 7 again.
    permit: Permit | None
    # The sandbox that was leased before the spend, if any, with its lease.
    parked: tuple[Sandbox, ExitStack] | None = None
    # Of a spend that has been taken over: the sandboxes that were on record for it.
    found: dict[str, Sandbox] = field(default_factory=dict)
    # Those and any launched here. Each keeps its results, and `leases` keeps it, until there is a verdict.
    recorded: list[Sandbox] = field(default_factory=list)
    leases: ExitStack = field(default_factory=ExitStack)

    def drop_parked(self) -> None:
        parked, self.parked = self.parked, None
        if parked:
            parked[1].close()


class Boundary:
    def __init__(self, site: Site, worker: str, pool: Pool, recorder: Recorder, clock: Clock) -> None:
        # Set when the worker is told to stop: nothing more is spent, and whatever waits gives up.
        self.stopping = threading.Event()
        self._site, self._home, self._worker = site, site.home, worker
        self._pool, self._recorder, self._clock = pool, recorder, clock

    def present(self, presentation: Presentation) -> Verdict:
        """Steps 1 to 10. Raises `Unavailable` or `NotYet`, with nothing spent, if the receipt must wait."""
        folder, permit = self._home.job_copy(self._worker, presentation.claim), None
        if presentation.ticket and presentation.ticket.runs_alone:
            self._pool.wait_until_idle()  # It is timed, and clearing up after another run would slow it.
        with ExitStack() as until_spent, ExitStack() as lease:
            until_spent.callback(remove, folder)
            try:
                permit = verify(self._home, presentation.data)  # steps 1 to 4
                copy, slot = examine(self._site, permit, presentation, folder)  # steps 5 to 7
                with step(7):
                    first = slot.first_sandbox
                    parked = (lease.enter_context(self._pool.lease(first)), lease) if first else None
                    disk.hold(folder, sum(map(disk.room_needed, slot.further_routes)))
                with step(8):
                    spend = self._spend(presentation, permit, copy, slot)
            except Refusal as refusal:
                return self._refuse(presentation, permit, refusal)
            until_spent.pop_all()
            return self._carry_out(_Spent(presentation, permit.receipt, slot, spend, copy, permit, parked))

    def resume(self, presentation: Presentation, spend: Spend) -> Verdict:
        """Follow the sandboxes that are on record for a spend which this worker has taken over."""
        assert spend.launches
        receipt = parse_receipt(spend.receipt).receipt
        copy = Copy(Job.read(spend.job), self._home.job_copy(spend.admission.worker, spend.claim))
        spent = _Spent(presentation, receipt, resumed_slot(self._site, spend, copy), spend, copy, None)
        manifests = {manifest.name: manifest for manifest in receipt.routes.values()}
        adopting = {
            name: self._pool.adopt(launch.worker, launch.sandbox, launch.boot_id, manifests[launch.route])
            for name, launch in spend.launches.items()
        }
        spent.found = {name: spent.leases.enter_context(each) for name, each in adopting.items()}
        spent.recorded += spent.found.values()
        return self._carry_out(spent)

    def _carry_out(self, spent: _Spent) -> Verdict:
        """From the spend to its verdict. Raises `NotYet` if that is left to another worker."""
        with spent.leases, ExitStack() as unless_left:
            unless_left.callback(remove, spent.copy.folder)
            try:
                settlement = self._perform(spent)
                return self._recorder.settle(spent.spend, settlement, spent.copy.input)
            except Handover:
                if self._is_settled(spent):
                    log.warning("%s was already settled by another worker", spent.spend.job_id)
                else:
                    log.warning("%s is left for the next worker", spent.spend.job_id)
                    unless_left.pop_all()
                    for sandbox in spent.recorded:
                        sandbox.is_handed_over = True
                raise NotYet from None

    def _perform(self, spent: _Spent) -> Settlement:
        try:
            if not spent.found:
                # Published first, so that a ledger rolled back past this spend fails the checkpoint.
                self._retry_transient(spent, 8, self._recorder.publisher.publish)
            spent.presentation.on_spent()
            for spec in spent.slot.later_sandboxes:
                self._pool.warm(spec)
            return spent.slot.perform(partial(self._run, spent))  # steps 9 and 10, for each of its runs
        except Handover:
            raise
        except Exception as error:
            log.warning("%s was spent and could not be finished", spent.spend.job_id, exc_info=True)
            # A permit may allow another run after an interruption, so no job may be able to cause one.
            return self._recorder.lost(spent.spend, describe_fault(error), interrupted=False)

    def _spend(self, presentation: Presentation, permit: Permit, copy: Copy, slot: Slot) -> Spend:
        """Step 8: one transaction, on disk before anything starts."""
        receipt, job, stored = permit.receipt, copy.job, permit.signed.to_bytes()
        if self.stopping.is_set():
            raise NotYet  # A kill may follow, and must not come between a spend and its launch.
        self._recorder.publisher.check_ready()
        # A large copy takes time, in which the admin may have paused, revoked or changed a route.
        check_not_paused(self._home)
        permit = self._reconfirm(permit, slot)
        with self._site.ledger.writing() as transaction:
            # Read once, after any wait for the ledger: an auditor holds this time to the receipt's.
            moment = now()
            self._clock.check()
            checks.check_audience(receipt, transaction.audience)
            if not presentation.ticket:
                checks.check_current(receipt, moment, permit.root.settings)
                check_unspent(transaction, receipt.nonce, step=8)
            check_never_run(transaction, job.id)
            check_not_cancelled(self._home, transaction, job.kind, job.id)
            admission = Admission(
                time=format_time(moment),
                audience=transaction.audience,
                job_kind=job.kind,
                job_id=job.id,
                job_digest=copy.digest,
                route=job.route,
                submitter=job.submitter,
                nonce=receipt.nonce,
                receipt_name=presentation.name,
                receipt_digest=digest_bytes(stored),
                signers=permit.signers,
                worker=self._worker,
                held=slot.is_held,
            )
            return _admit(transaction, slot.take, admission, presentation.claim, stored, copy.data)

    def _reconfirm(self, permit: Permit, slot: Slot) -> Permit:
        """Read the trust root again, and if it has changed, hold the permit to it again."""
        root = read_trust_root(self._home)
        if root != permit.root:
            permit = _verify_signatures(permit.signed, root)
            _check_enough_signers(permit)
            _check_manifests(permit)
        for manifest in permit.receipt.routes.values():
            for pin in manifest.data_sets:
                self._site.routes.datasets.check_privacy(pin)
        _confirm(slot, root)
        return permit

    def _run(
        self,
        spent: _Spent,
        name: RunName,
        spec: Spec,
        input: Path,
        text: bytes,
        results: Path,
        *,
        answers: Path | None = None,
        output: Path | None = None,
    ) -> Outcome:
        """Steps 9 and 10."""
        work = Work(
            spent.spend.job_id,
            input,
            text,
            min(spent.receipt.max_wall_seconds, spec.manifest.limits.wall_seconds),
            results,
            cancelled=partial(self._must_stop, spent),
            stalled=self._wait_out,
            answers=answers,
            output=output,
            is_mirrored=name == "job" and not spent.spend.admission.held,
        )
        if name in spent.found:
            outcome = spent.found[name].follow(work)
        elif spent.found:  # Its spend has been taken over, and this run had not begun.
            outcome = Outcome(Code.EXECUTION_NOT_STARTED, not_started("its worker was cut off"))
        else:
            outcome = self._launch(spent, name, spec, work)
        # A scorer alone gets another sandbox, and only once it is certain that it has never run.
        while name == "scorer" and outcome.code is Code.EXECUTION_NOT_STARTED and spent.recorded:
            outcome = self._launch(spent, name, spec, work)
        return outcome

    def _launch(self, spent: _Spent, name: RunName, spec: Spec, work: Work) -> Outcome:
        try:
            sandbox = self._retry_transient(spent, 9, partial(self._check_sandbox, spent, name, spec, work))
        except Refusal as refusal:
            cancelled = refusal.code is Code.JOB_CANCELLED
            code = Code.EXECUTION_CANCELLED if cancelled else Code.ROUTE_CHANGED_AFTER_AUTHORIZATION
            return Outcome(code, not_started(refusal.detail))
        except Unavailable as error:
            return Outcome(Code.EXECUTION_NOT_STARTED, not_started(error))
        # Step 10: run once. Whatever happens from here on, it is not tried again.
        return sandbox.launch(work)

    def _check_sandbox(self, spent: _Spent, name: RunName, spec: Spec, work: Work) -> Sandbox:
        """Step 9: compare the manifest with the container about to be launched, load it, and record it."""
        assert spent.permit
        for folder in (self._home.state, self._home.outbox):
            require_room(folder, 0)
        with ExitStack() as lease:
            if spent.parked and spent.parked[0].spec == spec:
                (sandbox, its_lease), spent.parked = spent.parked, None
                lease.enter_context(its_lease.pop_all())
            else:
                spent.drop_parked()
                disk.let_go(spent.copy.folder, disk.room_needed(spec.manifest))
                sandbox = lease.enter_context(self._pool.lease(spec))
            if sandbox.spec.manifest not in spent.receipt.routes.values():
                raise Refusal(Code.ROUTE_CHANGED_AFTER_AUTHORIZATION, "it is not one that was signed")
            self._reconfirm(spent.permit, spent.slot)
            departures = sandbox.departures()
            if departures == ["paused"]:
                raise Unavailable("engine", "a sandbox was paused before its launch, so another is taken")
            if departures:
                detail = f"the container differs from the manifest in: {', '.join(departures)}"
                raise Refusal(Code.ROUTE_CHANGED_AFTER_AUTHORIZATION, detail)
            self._check_wanted(spent)
            sandbox.load(work)
            self._record(spent, name, sandbox)
            spent.leases.enter_context(lease.pop_all())
        return sandbox

    def _record(self, spent: _Spent, name: RunName, sandbox: Sandbox) -> None:
        """Its boot id is on disk before the launch, so that a later worker can tell it from any other."""
        route = sandbox.spec.manifest.name
        launch = Launch(worker=self._worker, sandbox=sandbox.id, boot_id=sandbox.link.boot_id, route=route)
        try:
            with self._site.ledger.writing() as transaction:
                recorded = transaction.record_launch(spent.spend, name, launch)
        except Unavailable:
            sandbox.retire()  # The commit may only have seemed to fail.
            raise
        if not recorded:
            raise Handover
        spent.spend = recorded
        spent.recorded.append(sandbox)

    # What steps 8 to 10 ask while they wait or run.

    def _is_cancelled(self, spent: _Spent) -> bool:
        """Whether the run, its permit, or what waits for a comparison's run has been cancelled."""
        admission, receipt = spent.spend.admission, spent.receipt
        named = (
            (admission.job_kind, admission.job_id),
            (receipt.kind, receipt.job_id),
            ("run", admission.run_for),
        )
        return any(name and is_cancelled(self._home, kind, name) for kind, name in named)

    def _is_settled(self, spent: _Spent) -> bool:
        """Whether the ledger shows that another worker has given the spend its result."""
        with suppress(Refusal, Unavailable), self._site.ledger.reading() as transaction:
            current = transaction.spend_of(spent.spend.job_id)
            return bool(current and (current.result or not current.open))
        return False

    def _must_stop(self, spent: _Spent) -> bool:
        if self._home.job(spent.spend.job_id).attestation.exists():
            raise Handover  # Another worker has taken this one for dead.
        return self._is_cancelled(spent)

    def _check_wanted(self, spent: _Spent) -> None:
        if self._must_stop(spent):
            raise Refusal(Code.JOB_CANCELLED, "it was cancelled")

    def _wait_out(self, fault: Unavailable) -> None:
        """A launched job loses nothing by waiting for the next worker."""
        if self.stopping.is_set():
            raise Handover
        self._recorder.report(fault)

    def _retry_transient(self, spent: _Spent, number: int, action: Callable[[], T]) -> T:
        """Do a part of a step that launches nothing, retrying while the appliance is at fault."""
        has_waited = False
        while True:
            try:
                with step(number):
                    if has_waited or not spent.permit:
                        self._examine_again(spent)
                    return action()
            except (Refusal, Unavailable) as fault:
                if not _will_pass(fault, spent.presentation):
                    raise
                if self.stopping.wait(_RETRY_SECONDS):
                    if spent.recorded:
                        raise Handover from fault
                    raise
                if isinstance(fault, Unavailable):
                    self._recorder.report(fault)
            self._check_wanted(spent)
            has_waited = True
            spent.drop_parked()

    def _examine_again(self, spent: _Spent) -> None:
        """Steps 1 to 7 once more, but for the copy, which is private. Nothing read before a wait is used."""
        permit = verify(self._home, spent.presentation.data)
        _check_enough_signers(permit)
        with self._site.ledger.reading() as transaction:
            checks.check_audience(permit.receipt, transaction.audience)
        self._clock.check()
        if not spent.presentation.ticket:
            checks.check_current(permit.receipt, now(), permit.root.settings)
        _check_routes(self._site, permit)
        _confirm(spent.slot, permit.root)
        spent.permit = permit

    def _refuse(self, presentation: Presentation, permit: Permit | None, refusal: Refusal) -> Verdict:
        """Record a refusal from before the spend. A ticket's may instead wait, or end what it was for."""
        # A jump since the receipt was taken up must not be what refuses it.
        self._clock.check()
        refusals, ticket = Refusals(self._home, self._recorder), presentation.ticket
        if not ticket:
            return refusals.of_receipt(presentation, permit, refusal)
        if refusal.code in TRANSIENT:
            raise NotYet
        if ending := ticket_rules(ticket.permit_kind).ending_for(ticket, permit, refusal):
            try:
                return self._recorder.write(lambda transaction: ending(transaction, forfeit))
            except Refusal as obstacle:
                if ticket.is_own or obstacle.code in TRANSIENT:
                    raise NotYet from None  # The next look finds it ended, or tries again.
                refusal = obstacle
        return refusals.of_ticket(ticket, permit, refusal)


def _will_pass(fault: Refusal | Unavailable, presentation: Presentation) -> bool:
    """A config that others could have written ends a single job at once. A ticket waits it out."""
    if isinstance(fault, Unavailable):
        return True
    if fault.code is Code.TRUST_ROOT_UNSAFE:
        return presentation.ticket is not None
    return fault.code in TRANSIENT
