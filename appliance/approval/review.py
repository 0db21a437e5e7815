"""The review: a snapshot and the receipt for it, in rows that are safe to print.

The parts that a job can make long come first and the summary last, so that no flood scrolls it away.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from appliance.approval.base import Base
from appliance.approval.contents import MAX_LISTED, Contents
from appliance.approval.kinds import declares_coding, file_declares_coding, is_loadable, kind_of
from appliance.approval.screen import Screen, count, quote, some, submitter
from appliance.approval.signatures import Trust
from appliance.approval.snapshot import Snapshot
from appliance.climb.signed_plan import PLAN_FILE
from appliance.core.codes import ApplianceError
from appliance.core.entry import missing_scripts, named_inputs
from appliance.core.model import parse_time
from appliance.core.receipt import Receipt, SignedReceipt
from appliance.core.route import Manifest, differences
from appliance.core.units import format_duration, format_size

_Fact = tuple[str, str]


def _manifest_facts(manifest: Manifest, *, in_private_climb: bool) -> Iterator[_Fact]:
    limits = manifest.limits
    yield "Image", manifest.image
    yield "Argv", " ".join(map(quote, manifest.argv))
    yield "Workdir", quote(manifest.workdir)
    for name, value in manifest.env.items():
        yield "Env", quote(f"{name}={value}")
    for label, pin in (("Program", manifest.interpreter), ("Script", manifest.script)):
        if pin:
            yield label, f"{quote(pin.path)} {pin.digest}"
    for data_set in manifest.data_sets:
        yield "Data set", f"{data_set.name} {data_set.digest}"
    if manifest.is_private:
        yield "Results", f"held: {'a' if manifest.datasets else 'the'} set is private"
    elif manifest.data_sets and not in_private_climb:
        yield "Results", f"NOT HELD: {'the sets are' if manifest.datasets else 'the set is'} public"
    if manifest.device:
        yield (
            "Device",
            f"{manifest.device}. The host's driver, and all that it adds, is outside the image's digest",
        )
    yield (
        "Runtime",
        f"{manifest.runtime}, {quote(manifest.platform)}, sandbox policy {manifest.policy_version}",
    )
    amounts = [
        f"{format_duration(limits.wall_seconds)} wall",
        f"{format_size(limits.memory_bytes)} memory",
        f"{limits.cpu_millis / 1000:g} CPU",
        f"{limits.processes} processes",
        f"{format_size(limits.output_bytes)} output in {limits.output_files} files",
        f"{format_size(limits.disk_bytes)} disk"
        if limits.disk_bytes
        else f"{format_size(limits.tmp_bytes)} /tmp",
        f"{format_size(limits.shm_bytes)} /dev/shm",
        f"{format_duration(limits.grace_seconds)} grace",
    ]
    yield "Limits", ", ".join(amounts)


class Review:
    """`base` is the job to compare with, or the reason that there is none. `notes` are further warnings."""

    def __init__(
        self,
        snapshot: Snapshot,
        base: Base | str,
        trust: Trust,
        width: int,
        *,
        full: bool = False,
        show: Collection[str] = (),
        notes: Collection[str] = (),
    ) -> None:
        job, folder = snapshot.job, snapshot.folder
        if missing := set(show) - {file.path for file in job.files}:
            raise ApplianceError(f"{job.id} has no file {quote(min(missing))}")
        self.snapshot, self.base, self.trust, self.notes = snapshot, base, trust, notes
        self.screen = Screen(width)
        named = set(snapshot.entry_files(named_inputs))
        self.kinds = {file.path: kind_of(file, folder, named) for file in job.files}
        compared = base if isinstance(base, Base) else None
        self.contents = Contents(job, folder, self.kinds, compared, self.screen, full=full, show=show)

    def rows(self, signed: SignedReceipt) -> Iterator[str]:
        plan, grant = self.snapshot.plan, self.snapshot.grant
        # The text of a plan or a grant, and plan.json, are shown as its terms.
        if not (plan or grant):
            yield from self.contents.text()
        yield from self.contents.files(PLAN_FILE if plan and PLAN_FILE not in self.contents.show else None)
        yield from self.contents.listing("Files under /input")
        if plan:
            yield from self.screen.part("Plan", self._terms(plan.terms()))
        if grant:
            yield from self.screen.part("Grant", [("Purpose", grant.terms.purpose or "none is given")])
        for role, manifest in signed.receipt.routes.items():
            title = f"Route {manifest.name}" + ("" if role == "job" else f", for the {role}")
            facts = _manifest_facts(manifest, in_private_climb=bool(plan and plan.signed_plan.is_private))
            yield from self.screen.part(title, facts)
        yield from self.summary(signed)

    def summary(self, signed: SignedReceipt) -> Iterator[str]:
        """The last part. Its counts are of the rows that `rows` gave."""
        yield from self.screen.part("You are asked to sign", self._facts(signed))
        for warning in self._warnings(signed.receipt):
            yield from self.screen.fact("WARNING", warning)

    def _terms(self, terms: Iterable[_Fact]) -> Iterator[_Fact]:
        seen: Counter[str] = Counter()
        for label, text in terms:
            seen[label] += 1
            if label != "Candidate" or self.contents.full or seen[label] <= MAX_LISTED:
                yield f"{label:<10}", text
            else:
                self.contents.omitted.candidates += 1

    def _facts(self, signed: SignedReceipt) -> Iterator[_Fact]:
        job, receipt = self.snapshot.job, signed.receipt
        routes = " and ".join(dict.fromkeys(manifest.name for manifest in receipt.routes.values()))
        size = format_size(sum(map(self.contents.size, job.files)))
        lifetime = parse_time(receipt.expires_at) - parse_time(receipt.issued_at)
        yield receipt.kind.title(), f"{receipt.job_id}, on the route {routes}"
        yield "From", submitter(job.submitter, full=self.contents.full)
        yield "Digest", receipt.job_digest
        if self.snapshot.grant:
            yield from self.snapshot.grant.facts(receipt)
        else:
            text = format_size(len(job.text.encode()))
            yield "Input", f"{text} of text, {count(len(job.files), 'file')} of {size}"
            yield "Base", self._base()
            yield "Wall", f"at most {format_duration(receipt.max_wall_seconds)} for each run"
        yield "Audience", receipt.audience
        expiry = f"{receipt.expires_at}, {format_duration(lifetime.total_seconds())} after its issue"
        yield "Expires", expiry if receipt.kind == "job" else f"{expiry}, unless it has opened by then"
        if self.snapshot.signers_needed > 1:
            yield "Signers", f"{self.snapshot.signers_needed} different keys are needed"
        yield from self.trust.facts(signed)

    def _base(self) -> str:
        if isinstance(base := self.base, str):
            return f"none: {base}"
        changes = Counter(map(self.contents.change, self.snapshot.job.files))
        changes["gone"] = len(self.contents.removed)
        counts = ", ".join(f"{number} {change}" for change, number in sorted(changes.items()) if number)
        keys = ", ".join(signer.fingerprint for signer in base.signers)
        hidden = "" if self.contents.full else " What is unchanged is not shown."
        return (
            f"{base.job.id}, signed {base.receipt.issued_at} by {keys} (verified). "
            f"Files: {counts or 'none'}.{hidden}"
        )

    def _warnings(self, receipt: Receipt) -> Iterator[str]:
        """The gravest come last, next to the question."""
        snapshot = self.snapshot
        yield from self.notes
        if missing := snapshot.entry_files(missing_scripts):
            yield f"MISSING: the route's argv names {some([*map(quote, missing)])}, which the job lacks."
        if isinstance(self.base, Base) and (changed := differences(self.base.receipt.routes, receipt.routes)):
            yield f"The route has changed since the base, in: {some([*map(quote, changed)])}"
        yield from self.contents.omitted.warnings()
        yield from self._disguises()
        if snapshot.plan:
            yield from snapshot.plan.warnings()
        if snapshot.grant:
            yield from snapshot.grant.warnings(receipt)

    def _disguises(self) -> Iterator[str]:
        """The ways in which the job may do other than it reads."""
        job, folder, omitted = self.snapshot.job, self.snapshot.folder, self.contents.omitted
        odd_names = [f"the name {quote(path)}" for path in self.kinds if not path.isascii()]
        if places := [*omitted.foreign, *odd_names]:
            yield f"Letters beyond ASCII, which can imitate others, are in {some(places)}"
        # These look at every file, since one that is unchanged or left out acts on those that are shown.
        if loadable := [quote(path) for path, kind in self.kinds.items() if is_loadable(folder / path, kind)]:
            yield f"CAN RUN UNSEEN, or stand in for source that was shown: {some(loadable)}."
        encoded = ["the text"] if declares_coding(job.text.encode()) else []
        encoded += [quote(path) for path in self.kinds if file_declares_coding(folder / path)]
        if encoded:
            yield f"ANOTHER ENCODING is declared in {some(encoded)}: a comment there may be code."
