"""Saying what has become of results that are held."""

from appliance.client.selection import some_of
from appliance.client.views import JobState


def held_standing(state: JobState) -> str:
    """What has become of a held run's results."""
    if state.is_pruned:
        return f"The results of {state.id} came from private data, and have been pruned"
    said = []
    if state.results:
        said.append(f"a person has released {some_of(file.path for file in state.results)}")
    if state.rejection:
        what = "the rest" if state.results else "them"
        said.append(f"a person has declined to release {what}: {state.rejection.detail}")
    if state.waits_for:
        said.append(f"they wait for a person to run `appliance release {state.id}`")
    elif not said:
        said.append(f"none is released, and `appliance release {state.id}` can do that")
    return f"The results of {state.id} come from private data and are held; {'; '.join(said)}"
