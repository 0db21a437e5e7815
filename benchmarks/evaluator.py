"""What `Evaluator` adds to an attempt: against the plain client's submit and wait, on a folder made ahead."""

import argparse
import itertools
import sys
import tempfile
from functools import partial

from appliance.client import Client, connect
from appliance.evaluators import Evaluator
from benchmarks.speed import REST_SECONDS, SLOTS
from benchmarks.timing import compare, seconds, side_by_side
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import Appliance

PLAIN, OURS = "the client's submit and wait", "`Evaluator`, with a template"
MAIN = solver("K", "from knobs import K")


def measure(climber: Climber, title: str, rounds: int, **place: str) -> bool:
    climb = climber.open(attempts=2 * (rounds + 1))
    # Each is new, so that every attempt runs.
    knobs = (f"K = 10  # {number}" for number in itertools.count())
    evaluator = Evaluator(climb, climber.folder(MAIN), "knobs.py", **place)

    def plain(client: Client) -> float:
        folder = climber.folder({"main.py": MAIN, "knobs.py": next(knobs)})
        return seconds(lambda: client.wait(client.submit(climb, kind="candidate", input=folder)))

    with connect(**place) as client:
        ways = {PLAIN: partial(plain, client), OURS: partial(seconds, lambda: evaluator(next(knobs)))}
        times = side_by_side(ways, rounds, REST_SECONDS)
    if [each.score for each in climber.overview(climb).attempts] != [0.5] * 2 * (rounds + 1):
        sys.exit("not every attempt ran and was scored")
    return compare(title, times, PLAIN, {OURS: 1.1})


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds
    with (
        tempfile.TemporaryDirectory() as scratch,
        Appliance(scratch, slots=SLOTS, pool_size=SLOTS) as appliance,
        Gateway(appliance.home) as gateway,
    ):
        appliance.start()
        climber = Climber(appliance)
        near = measure(climber, "An attempt, on the home", rounds, home=str(appliance.home.root))
        far = measure(
            climber, "An attempt, over a gateway", rounds, url=gateway.url, token=gateway.token("agent")
        )
    return near and far


if __name__ == "__main__":
    sys.exit(not main())
