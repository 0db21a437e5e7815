"""What other climbs mean for one: those that supersede it, and those that have its sealed set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from appliance.client import Client
from appliance.client.views import ClimbOutline
from appliance.climb.signed_plan import SignedPlan
from appliance.core.model import Model, Name
from appliance.core.route import DatasetPin
from appliance.experiment.results.recorded import recorded_plan
from appliance.experiment.text import brief


class Declaration(Model):
    """A signed plan's statement that it supersedes another climb. Nobody checks its `reason`."""

    climb_id: Name
    supersedes: Name
    reason: str

    @property
    def in_words(self) -> str:
        return f"superseded by {self.climb_id}: {brief(self.reason)} (its author's word)"


def _signed_plans(client: Client, outlines: Iterable[ClimbOutline]) -> Iterator[tuple[str, SignedPlan]]:
    """The id and plan of each admitted climb, latest first. A plan that cannot be read back is left out."""
    openings = [outline.opening for outline in outlines if outline.opening]
    for opening in sorted(openings, key=lambda each: each.log_index or 0, reverse=True):
        if signed := recorded_plan(client, opening):
            yield opening.job_id, signed


def successors_among(client: Client, outlines: Iterable[ClimbOutline]) -> dict[str, list[Declaration]]:
    """For each climb's id, the later climbs that supersede it, latest first."""
    found, later = defaultdict(list), set()
    for climb_id, signed in _signed_plans(client, outlines):
        later.add(climb_id)
        if (said := signed.supersedes) and said.id not in later:
            found[said.id].append(Declaration(climb_id=climb_id, supersedes=said.id, reason=said.reason))
    return dict(found)


def _with_sealed_set(client: Client, outlines: Iterable[ClimbOutline], dataset: DatasetPin) -> Iterator[str]:
    for climb_id, signed in _signed_plans(client, outlines):
        if signed.sealed and signed.sealed.dataset and signed.sealed.dataset.digest == dataset.digest:
            yield climb_id


def open_climbs_with(client: Client, dataset: DatasetPin) -> list[str]:
    """The ids of the open climbs that have this sealed set, latest first."""
    return list(_with_sealed_set(client, (each for each in client.climbs() if not each.closing), dataset))


def spender_of(client: Client, dataset: DatasetPin) -> str | None:
    """The id of a climb whose closing used this sealed set, if the caller can see one."""
    spenders = (
        each
        for each in client.climbs()
        if each.closing and each.closing.confirmation and each.closing.confirmation.look
    )
    return next(_with_sealed_set(client, spenders, dataset), None)
