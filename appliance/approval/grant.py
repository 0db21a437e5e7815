"""A grant, as its signer meets it: what must hold before signing, and what the signature lets happen."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from appliance.approval.screen import count, quote
from appliance.core.codes import Code, Refusal
from appliance.core.grant import GrantTerms
from appliance.core.job import Job
from appliance.core.model import parse_time
from appliance.core.published import Identity
from appliance.core.receipt import Receipt
from appliance.core.units import format_duration
from appliance.trust.signers import parse_public_keys
from appliance.trust.sshsig import check_strength, fingerprint


@dataclass(frozen=True)
class Grant:
    """`holder` is the fingerprint of the key in the terms."""

    terms: GrantTerms
    holder: str

    @classmethod
    def read(cls, job: Job, identity: Identity, now: datetime) -> Self:
        """The grant that a job asks for. Refuses one that the appliance would not open."""
        terms = GrantTerms.of(job)
        try:
            ((key, _),) = parse_public_keys(terms.holder.encode())
            check_strength(key)
            if key.authority:
                raise ValueError("it is a certificate, and should be a plain key")
        except ValueError as error:
            raise Refusal(Code.JOB_MALFORMED, f"the holder of the grant {job.id}: {error}") from None
        if job.route not in identity.grant_routes:
            raise Refusal(
                Code.GRANT_NOT_ALLOWED,
                f"the route {job.route} does not allow grants; the admin allows them with "
                f"`appliance route update {job.route} --allow-grants`",
            )
        if parse_time(terms.ends_at) <= now:
            raise Refusal(Code.GRANT_EXPIRED, f"{job.id} ended at {terms.ends_at}; the agent must ask again")
        return cls(terms, fingerprint(key.blob))

    def check_holder(self, expected: str | None, operators: Collection[str]) -> None:
        """Refuse a holder other than the one expected, and an operator's key. All are fingerprints."""
        if expected is not None and expected != self.holder:
            # Without the fingerprint that was found, which an operator in a hurry would paste.
            raise Refusal(
                Code.GRANT_HOLDER_MISMATCH,
                f"the request names another holder than {expected[:100]}, so nothing was signed. If that is "
                "the fingerprint that the agent gave you, its request was changed on the way",
            )
        if self.holder in operators:
            raise Refusal(
                Code.GRANT_HOLDER_MISMATCH,
                f"the holder, {self.holder}, is an operator's key; the agent must make a key of its own",
            )

    def facts(self, receipt: Receipt) -> Iterator[tuple[str, str]]:
        terms, manifest = self.terms, receipt.routes["job"]
        left = parse_time(terms.ends_at) - parse_time(receipt.issued_at)
        data = "".join(f"all of the data set {pin.name}, " for pin in manifest.data_sets)
        data += f"the device {manifest.device}, " if manifest.device else ""
        wall = receipt.max_wall_seconds
        yield "Holder", self.holder
        yield "Jobs", f"up to {terms.jobs}, each for at most {format_duration(wall)}"
        yield "Run time", f"at most {format_duration(terms.jobs * wall)} in all"
        yield "Ends", f"{terms.ends_at}, {format_duration(left.total_seconds())} after the receipt's issue"
        fate = "the agent gets all that it prints or writes"
        if manifest.is_private:
            fate = "all that it prints or writes is held until a person releases it"
        yield (
            "Reads",
            f"{data}the image, the route's environment and its own inputs. It has no network, and {fate}",
        )

    def warnings(self, receipt: Receipt) -> Iterator[str]:
        if receipt.routes["job"].is_private:
            yield (
                "PRIVATE DATA: holding stops mistakes and bulk copying. Unread code that means to signal can "
                "still do so, slowly, through its verdicts' codes, its timing, or a job that runs beside it."
            )
        yield (
            f"UNREAD CODE WILL RUN: whoever has the holder's key may run {count(self.terms.jobs, 'job')} of "
            "any code on this route, and no person will read it. "
            f"`appliance cancel {quote(receipt.job_id)}` revokes the grant."
        )
