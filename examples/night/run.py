"""An agent's pandas analysis over MCP on one signature, in a throwaway appliance with a throwaway key.

This script plays the admin, the operator and, in place of a model, the agent. Run it as root, because a
worker trusts only a `config/` that root owns. It needs Docker, OpenSSH and the `mcp` extra.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import anyio

sys.path.insert(0, str(Path(__file__).parents[1]))
from roles import agent_in, appliance, approve_grant, call, new_home, running

HERE = Path(__file__).parent
IMAGE = "appliance-night:local"
# Each region's units a day in January, and how many more in each later month.
REGIONS = {"north": (40, 1), "south": (20, 3), "west": (60, -2)}


def set_up(base: str) -> None:
    appliance("admin", "image", "build", IMAGE, "--from", base, "--pip", "pandas", "--pip", "matplotlib")
    route = ["analysis", "--image", IMAGE, "--memory", "1g", "--allow-grants"]
    appliance("admin", "route", "add", *route, "--", "/usr/bin/python3", "/input/main.py")


def make_project(project: Path) -> None:
    """The two programs and a year of made-up sales, whose price column is not named as `totals` expects."""
    for name in ("totals", "growth"):
        shutil.copytree(HERE / name, project / name)
    with (project / "totals/sales.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["day", "region", "units", "price"])
        for day in (date(2025, 1, 1) + timedelta(number) for number in range(365)):
            for region, (units, trend) in REGIONS.items():
                rows.writerow([day, region, units + trend * (day.month - 1), 2.5])


async def night(project: Path, key: Path, plot: Path) -> None:
    async with agent_in(project) as agent:
        await call(agent, "list_routes")
        asked, _ = await call(agent, "request_grant", route="analysis", jobs=10, purpose="Sales by region")
        approve_grant(asked["command"], key)
        await call(agent, "wait_for_job", id=asked["id"])

        failed, _ = await call(agent, "run_job", route="analysis", folder="totals", seconds=300)
        if "KeyError: 'unit_price'" not in failed["stderr"]:
            raise RuntimeError("the first try should have failed on a column's name")
        script = project / "totals/main.py"
        script.write_text(script.read_text().replace("unit_price", "price"))
        _, (picture,) = await call(
            agent, "run_job", route="analysis", folder="totals", id="totals", seconds=300
        )
        plot.write_bytes(picture)

        last, _ = await call(
            agent, "run_job", route="analysis", folder="growth", from_jobs=["totals"], seconds=300
        )
        if not last["ok"]:
            raise RuntimeError("the second job failed")
    appliance("operator", "grant", "show", asked["id"])
    print(f"\nThe plot that the agent saw is in {plot}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="appliance-python:local", help="the image to add the packages to")
    parser.add_argument("--plot", type=Path, default=Path("night.png"), help="where the plot goes")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="appliance-night-") as name,
        new_home(work := Path(name).resolve()) as key,
    ):
        set_up(options.base)
        make_project(work / "project")
        with running(work / "worker.log", "serve"):
            anyio.run(night, work / "project", key, options.plot)


if __name__ == "__main__":
    main()
