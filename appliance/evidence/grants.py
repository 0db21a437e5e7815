"""A grant as the evidence shows it, and the rules that each job under it had to meet."""

import base64
from dataclasses import dataclass
from typing import Self

from appliance.core.codes import Code, Refusal
from appliance.core.grant import NAMESPACE, GrantTerms, HolderStatement
from appliance.core.job import Job
from appliance.core.model import parse_time
from appliance.core.receipt import SignedReceipt
from appliance.core.verdict import Admission, Record, UnderGrant, Verdict
from appliance.evidence.files import BadEvidence, agree, blaming
from appliance.evidence.signatures import verify
from appliance.evidence.trusted import check_in_time
from appliance.trust.signers import parse_allowed_signers
from appliance.trust.sshsig import check_hygiene, parse_signature


def revoked_grant(record: Record) -> str | None:
    """The id of the grant that a record revokes, if it is a revocation."""
    if isinstance(record, Verdict) and record.code is Code.GRANT_REVOKED and record.admission_index is None:
        return record.job_id
    return None


@dataclass(frozen=True)
class Grant:
    """The admission that opened a grant, the receipt that it names, and the terms that the receipt binds."""

    opening: Admission
    signed: SignedReceipt
    terms: GrantTerms

    @classmethod
    def of(cls, opening: Admission, signed: SignedReceipt, job: Job, folder: str) -> Self:
        """Fails unless it was opened within its receipt's time. `folder` holds its admission and job."""
        agree(folder + "admission.json", opening, "a grant's opening", job_kind="grant", grant=None)
        check_in_time(signed, opening, folder)
        try:
            return cls(opening, signed, GrantTerms.of(job))
        except Refusal as refusal:
            raise BadEvidence(f"{folder}job.json: {refusal.detail}") from None

    def check_job(
        self, admission: Admission, revocation: Verdict | None, revoked_keys: bytes, folder: str
    ) -> None:
        """Fail unless this grant let the job of `admission` run. Another use of its slot is not seen here."""
        opening, terms, under = self.opening, self.terms, admission.grant
        assert under is not None
        agree(
            name := folder + "admission.json",
            admission,
            "the grant",
            job_kind="job",
            audience=opening.audience,
            nonce=opening.nonce,
            receipt_digest=opening.receipt_digest,
            route=opening.route,
        )
        index = admission.log_index or 0
        rules = {
            f"it names the grant {under.id}, not {opening.job_id}": under.id != opening.job_id,
            "the grant had not been opened": index <= (opening.log_index or 0),
            f"slot {under.slot} is not among the grant's {terms.jobs}": not 0 <= under.slot < terms.jobs,
            f"the grant ended at {terms.ends_at}": parse_time(admission.time) >= parse_time(terms.ends_at),
            "the grant had been revoked": revocation is not None and index > (revocation.log_index or 0),
            "the holder signed the grant too": any(
                one.fingerprint == under.holder for one in opening.signers
            ),
        }
        for rule, broken in rules.items():
            if broken:
                raise BadEvidence(f"{name}: should have been refused: {rule}")
        with blaming(f"{name}: holder_signature"):
            self._check_holder(admission, under, revoked_keys)

    def _check_holder(self, admission: Admission, under: UnderGrant, revoked_keys: bytes) -> None:
        statement = HolderStatement(
            schema_version=1,
            audience=self.signed.receipt.audience,
            grant_id=under.id,
            nonce=admission.nonce,
            job_id=admission.job_id,
            job_digest=admission.job_digest,
        )
        if admission.holder_signature is None:
            raise ValueError("is missing")
        blob = base64.b64decode(admission.holder_signature, validate=True)
        check_hygiene(parse_signature(blob))
        allowed = parse_allowed_signers(f"holder {self.terms.holder}".encode()).clean
        at = parse_time(admission.time)
        key, _ = verify(statement.to_bytes(), blob, allowed, revoked_keys, "holder", NAMESPACE, at)
        if key is None:
            raise ValueError("is not the holder's signature for this job, or the holder's key is revoked")
        if key != under.holder:
            raise ValueError(f"is by {key}, but the record names the holder {under.holder}")
