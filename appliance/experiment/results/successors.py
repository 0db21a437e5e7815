"""What other climbs mean for one: those that supersede it, and those that need its sealed set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from appliance.client import Client
from appliance.client.views import ClimbOutline
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import ApplianceError, Unavailable
from appliance.experiment.render.wording import brief, some
from appliance.experiment.results.recorded import recorded_plan
from appliance.experiment.results.triage import Declaration


def read_outlines(client: Client) -> list[ClimbOutline]:
    """None from a client that cannot list climbs, as with a gateway of the first release."""
    try:
        return client.climbs()
    except Unavailable:
        raise
    except ApplianceError:
        return []


def _signed_plans(client: Client, outlines: Iterable[ClimbOutline]) -> Iterator[tuple[str, SignedPlan]]:
    """Of the climbs that were opened, the latest first."""
    openings = [outline.opening for outline in outlines if outline.opening]
    for opening in sorted(openings, key=lambda each: each.log_index or 0, reverse=True):
        if plan := recorded_plan(client, opening.job_id, opening.job_digest):
            yield opening.job_id, plan


def successors_among(client: Client, outlines: Iterable[ClimbOutline]) -> dict[str, list[Declaration]]:
    """By the id of the climb that they supersede, the latest first. Only one opened earlier can be."""
    opened = {each.id: each for each in outlines if each.opening}
    found, passed = defaultdict(list), set()
    for climb_id, plan in _signed_plans(client, opened.values()):
        passed.add(climb_id)
        if (said := plan.supersedes) and said.id not in passed:
            found[said.id].append(Declaration(climb_id=climb_id, supersedes=said.id, reason=said.reason))
    return dict(found)


def opened_after(outlines: Iterable[ClimbOutline], log_index: int | None) -> list[ClimbOutline]:
    return [each for each in outlines if each.opening and (each.opening.log_index or 0) > (log_index or 0)]


def superseded(said: Declaration) -> str:
    return f"superseded by {said.climb_id}: {brief(said.reason)} (its author's word)"


def closing_warnings(client: Client, climb_id: str) -> list[str]:
    """What to know before a close is queued: the other open climbs that name this one's sealed set."""
    plans = dict(_signed_plans(client, (each for each in read_outlines(client) if not each.closing)))
    if not (own := plans.pop(climb_id, None)) or not (dataset := own.sealed and own.sealed.dataset):
        return []
    rivals = [
        name
        for name, plan in plans.items()
        if plan.sealed and plan.sealed.dataset and plan.sealed.dataset.digest == dataset.digest
    ]
    if not rivals:
        return []
    return [
        f"closing {climb_id} can spend the sealed set {dataset.name}, which is also named by the open "
        f"{some(rivals, 5)}; the admin's `appliance cancel {climb_id}` ends a climb without using its set"
    ]
