"""A climb's plan, as its signer meets it: its terms, and which of the methods that it names came with it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from appliance.approval.screen import count
from appliance.climb import description
from appliance.climb.signed_plan import MAX_PLAN_BYTES, PLAN_FILE, SignedPlan, check_fit, read_signed_plan
from appliance.core.codes import Code, Refusal
from appliance.core.job import File, Job, digest_files
from appliance.core.published import Identity
from appliance.core.units import format_duration
from appliance.home.bounded import read_bounded


def _programs(job: Job) -> dict[str, list[File]]:
    """The files of `scorer`, `baseline` and each `candidates/NAME`, with paths relative to that folder."""
    found = defaultdict(list)
    for file in job.files:
        *folder, path = file.path.split("/", 2 if file.path.startswith("candidates/") else 1)
        if folder in (["scorer"], ["baseline"]) or len(folder) == 2:
            found["/".join(folder)].append(file.model_copy(update={"path": path}))
    return found


@dataclass(frozen=True)
class PackedPlan:
    """`programs` has the files of each folder that may be run, and `packed` each such method's folder."""

    signed_plan: SignedPlan
    programs: dict[str, list[File]]
    packed: dict[str, str]
    # If every run that the signature allows took its route's whole time limit.
    most_seconds: int

    @classmethod
    def read(cls, job: Job, folder: Path, identity: Identity, now: datetime) -> Self:
        """The plan that a job carries. Refuses one that would not open, or packs unlisted code."""
        programs, packed = _programs(job), {}
        try:
            if not any(file.path == PLAN_FILE for file in job.files):
                raise ValueError("it is missing")
            signed_plan = read_signed_plan(job, read_bounded(folder / PLAN_FILE, MAX_PLAN_BYTES))
            check_fit(signed_plan, identity.routes, identity.datasets, now)
            for name in sorted(programs.keys() - {"scorer"}):
                digest = digest_files(programs[name])
                if name != "baseline" and digest not in signed_plan.candidates:
                    raise ValueError(f"candidates: none is the digest of the files in {name}/")
                packed[digest] = name
        except ValueError as error:
            raise Refusal(Code.JOB_MALFORMED, f"{PLAN_FILE} of {job.id}: {error}") from None
        routes = identity.routes[signed_plan.candidate_route], identity.routes[signed_plan.scorer_route]
        allowed = zip(signed_plan.most_runs(), routes, strict=True)
        return cls(
            signed_plan, programs, packed, sum(runs * route.limits.wall_seconds for runs, route in allowed)
        )

    def terms(self) -> Iterator[tuple[str, str]]:
        """Every term, with each method's digest followed by where its files are."""
        methods = {*self.signed_plan.candidates}
        for label, text in description.terms(self.signed_plan):
            if label == "Baseline" or (label == "Candidate" and text in methods):
                text += f", in {self.packed[text]}/" if text in self.packed else ", NOT SHOWN"
            yield label, text
            if label == "Most runs":
                yield (
                    "Most time",
                    f"{format_duration(self.most_seconds)}, if each run takes its route's limit",
                )

    def warnings(self) -> Iterator[str]:
        if unseen := set(self.signed_plan.candidates) - self.packed.keys():
            yield (
                f"ONLY A DIGEST is given for {count(len(unseen), 'listed candidate')}: code may run that you "
                "were not shown. A plan that names folders brings their files along."
            )
        # The gravest comes last, next to the question.
        yield from reversed(description.warnings(self.signed_plan))
