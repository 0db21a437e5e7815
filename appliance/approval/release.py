"""From held results to a signature: show the chosen files as a job's are shown, ask and sign."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from appliance.approval import drafts
from appliance.approval.contents import Contents
from appliance.approval.held import HeldResults, require_held
from appliance.approval.identities import read_identities
from appliance.approval.kinds import Kind, kind_of
from appliance.approval.operator import Operator
from appliance.approval.rejection import reject
from appliance.approval.screen import Screen, count, quote, some, submitter
from appliance.approval.signatures import add_signature
from appliance.approval.signing import Signing
from appliance.approval.terminal import Declined, print_rows, prompt, tell, tell_error
from appliance.core.codes import ApplianceError
from appliance.core.job import File, Job, sort_files
from appliance.core.receipt import SignedReceipt
from appliance.core.results import is_unfinished
from appliance.core.units import format_duration, format_size
from appliance.core.verdict import HeldFile


@dataclass(frozen=True)
class Release:
    """The review of `files`, which are the ones that the signature would publish."""

    signing: Signing
    results: HeldResults
    files: list[HeldFile]

    @property
    def _seconds(self) -> int:
        return drafts.lifetime(self.results.identity, self.signing.expires, self.results.signers_needed)

    def _contents(self, screen: Screen, *, full: bool) -> Contents:
        results = self.results
        files = sort_files(
            [File(path=file.path, digest=file.digest, executable=False) for file in self.files]
        )
        # Here the data is what has to be read, so it is cut no sooner than code.
        kinds: dict[str, Kind] = {
            file.path: "binary" if kind_of(file, results.folder, ()) == "binary" else "text" for file in files
        }
        shown = {file.path for name in self.signing.paths for file in results.named(name)}
        listed = Job(schema_version=1, id=results.job.id, route=results.job.route, files=files)
        return Contents(listed, results.folder, kinds, None, screen, full=full, show=shown)

    def rows(self, *, full: bool) -> Iterator[str]:
        screen = Screen(self.signing.width)
        contents = self._contents(screen, full=full)
        yield from contents.files(None)
        yield from contents.listing("Files to release")
        yield from screen.part("You are asked to sign", self._facts(full=full))
        for warning in self._warnings(contents):
            yield from screen.fact("WARNING", warning)

    def _facts(self, *, full: bool) -> Iterator[tuple[str, str]]:
        results, first = self.results, self.signing.first
        job, verdict = results.job, results.verdict
        chosen = {file.path for file in self.files}
        size = format_size(sum(file.size for file in self.files))
        yield (
            "Release",
            f"{count(len(self.files), 'file')} of {size}: {some([quote(file.path) for file in self.files])}",
        )
        yield (
            "Withheld",
            some([quote(file.path) for file in results.inventory.files if file.path not in chosen])
            or "nothing",
        )
        # Never of a chosen file: a gateway that lied here would make signing for it seem harmless.
        if earlier := sorted(results.released - chosen):
            yield (
                "Earlier",
                f"of those, the appliance says that it has released {some([*map(quote, earlier)])}",
            )
        yield "Job", f"{job.id}, on the {'route' if job.kind == 'job' else 'climb'} {job.route}"
        yield "From", submitter(job.submitter, full=full)
        yield "Ended", f"{verdict.code}, at {verdict.time[:16]}Z"
        yield "Audience", results.identity.audience
        yield (
            "Expires",
            first.receipt.expires_at if first else f"{format_duration(self._seconds)} after you sign",
        )
        if results.signers_needed > 1:
            yield "Signers", f"{results.signers_needed} different keys are needed"
        if first:
            yield from self.signing.trust.facts(first)

    def _warnings(self, contents: Contents) -> Iterator[str]:
        yield from contents.omitted.warnings()
        if contents.omitted.binary:
            yield "To open a picture or another binary file, answer s, or give --save DIR."
        if unfinished := [quote(file.path) for file in self.files if is_unfinished(file.path)]:
            yield f"The run was cut short, so these may be incomplete: {some(unfinished)}."
        if self.results.verdict.grant or self.results.job.kind != "job":
            yield "UNREAD CODE may have made these files, and can hide data in what looks like a summary."
        yield (
            "PRIVATE DATA WILL BE PUBLISHED: the agent, and all who can read the outbox, get these files and "
            "their names. That cannot be taken back. --file PATH releases only the files that it names."
        )

    def sign(self, key: Path, *, ask: bool) -> SignedReceipt:
        """Show the review, ask, and sign. The receipt is made only then, so reading uses none of its time."""
        print_rows(self.rows(full=self.signing.full))
        if ask:
            self._confirm()
        receipt = self.signing.first or self.results.draft(self.files, datetime.now(UTC), self._seconds)
        return add_signature(receipt, key)

    def _confirm(self) -> None:
        job_id = self.results.job.id
        what = f"{count(len(self.files), 'file')} of {job_id}"
        while True:
            match prompt(f"\nRelease {what}? [y]es, [N]o, [f]ull review, [s]ave, [r]eject:").lower():
                case "y" | "yes":
                    return
                case "f" | "full":
                    print_rows(self.rows(full=True))
                case "s" | "save":
                    self._save(Path(prompt("A new folder for all the held files:")).expanduser())
                case "r" | "reject":
                    reason = prompt("Reason, which the agent will read:")
                    fate = "were rejected" if reject(self.signing.client, job_id, reason) else "stay held"
                    raise Declined(f"the results of {job_id} {fate}")
                case "" | "n" | "no" | "q" | "quit":
                    raise Declined(f"nothing was signed, and the results of {job_id} stay held")

    def _save(self, target: Path) -> None:
        try:
            tell(self.results.save(target))
        except (ApplianceError, OSError) as error:
            tell_error(error)


def release_results(
    operator: Operator, job_id: str, files: Collection[str], identity: Path, save: Path | None, *, sign: bool
) -> None:
    """Decrypt a run's held results with `identity`, show those that `files` name, and sign for them."""
    signing, first = operator.signing, operator.signing.first
    require_held(signing.client, job_id)  # before a passphrase is asked for
    identities = read_identities(identity)
    with tempfile.TemporaryDirectory(prefix="appliance-release-") as private:
        with operator.meters.copying(f"Decrypting {job_id}") as progress:
            results = HeldResults.take(signing.client, job_id, Path(private, "held"), identities, progress)
        if sign and not operator.out:
            signing.require_enough(job_id, results.signers_needed, "release")
        if save:
            tell(results.save(save))
        chosen = results.chosen_by(first, datetime.now(UTC)) if first else results.choose(files)
        review = Release(signing, results, chosen)
        if not sign:
            print_rows(review.rows(full=signing.full))
            return
        signed = review.sign(operator.key, ask=operator.ask)
    operator.hand_over(signed, results.signers_needed)
