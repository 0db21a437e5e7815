"""An agent's pandas analysis over MCP on one signature, in a throwaway appliance with a throwaway key.

This script plays the admin, the operator and, in place of a model, the agent. Run it as root, because a
worker trusts only a `config/` that root owns. It needs Docker, OpenSSH and the `mcp` extra.
"""

import argparse
import base64
import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters

HERE = Path(__file__).parent
APPLIANCE = [sys.executable, "-m", "appliance.cli"]
IMAGE = "appliance-night:local"
# Each region's units a day in January, and how many more in each later month.
REGIONS = {"north": (40, 1), "south": (20, 3), "west": (60, -2)}


def appliance(who: str, *words: str | Path) -> None:
    print(f"\n{who}$ appliance {shlex.join(map(str, words))}", flush=True)
    if status := subprocess.run([*APPLIANCE, *words], stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"That command exited with {status}.")


def set_up(key: Path, base: str) -> None:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    appliance("admin", "init", "--signer", key.with_suffix(".pub"))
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


async def call(agent: Client, tool: str, **arguments: object) -> tuple[dict[str, Any], list[bytes]]:
    """A tool's result and its pictures."""
    print(f"\nagent> {tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})")
    reply = await agent.call_tool(tool, arguments)
    text, *images = reply.content
    print(text.text, *(f"[{image.mime_type}]" for image in images), sep="\n", flush=True)
    if reply.is_error:
        raise RuntimeError(f"{tool} failed")
    return json.loads(text.text), [base64.b64decode(image.data) for image in images]


async def night(project: Path, key: Path, plot: Path) -> None:
    server = StdioServerParameters(
        command=APPLIANCE[0], args=[*APPLIANCE[1:], "mcp", "--root", str(project)], env=dict(os.environ)
    )
    async with Client(server) as agent:
        await call(agent, "list_routes")
        asked, _ = await call(agent, "request_grant", route="analysis", jobs=10, purpose="Sales by region")
        words = [str(key) if word == "KEY" else word for word in shlex.split(asked["command"])]
        appliance("operator", *words[1:], "--yes")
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
    if os.geteuid():
        parser.error("run it as root, because a worker trusts only a config/ that root owns")
    with tempfile.TemporaryDirectory(prefix="appliance-night-") as name:
        work = Path(name).resolve()
        os.environ.update(APPLIANCE_HOME=str(work / "home"), XDG_CONFIG_HOME=str(work / "agent"))
        os.environ.pop("APPLIANCE_URL", None)
        set_up(work / "key", options.base)
        make_project(work / "project")
        with (
            open(work / "worker.log", "wb") as log,
            subprocess.Popen([*APPLIANCE, "serve"], stderr=log) as worker,
        ):
            try:
                anyio.run(night, work / "project", work / "key", options.plot)
            except BaseException:
                print("The worker's log:", (work / "worker.log").read_text(), sep="\n", file=sys.stderr)
                raise
            finally:
                worker.terminate()
                worker.wait()
                subprocess.run([*APPLIANCE, "image", "release"])


if __name__ == "__main__":
    main()
