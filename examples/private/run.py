"""An agent analyses data that it may not see, over MCP, in a throwaway appliance with a throwaway key.

It debugs on made-up data under a grant, and runs once on the private set. The operator releases its table,
but not the file of rows beside it. This script plays the admin, the operator and, in place of a model, the
agent. Run it as root. It needs Docker, OpenSSH and the `gateway` and `mcp` extras.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
from mcp import Client

sys.path.insert(0, str(Path(__file__).parents[1]))
from roles import agent_in, appliance, approve_grant, call, new_home, running

WARDS = ["cardiology", "maternity", "surgery"]


def chapter(title: str) -> None:
    print(f"\n\n=== {title} ===", flush=True)


def write_patients(folder: Path, count: int, domain: str) -> Path:
    """Both sets are invented. The one at clinic.example stands in for a hospital's records."""
    rows = [f"patient{n}@{domain},{WARDS[n % 3]},{1 + n * 7 % 11 + 2 * (n % 3)}" for n in range(count)]
    folder.mkdir()
    (folder / "patients.csv").write_text("\n".join(["email,ward,days", *rows, ""]))
    return folder


def set_up(work: Path, image: str) -> str:
    """Two data sets of one shape, and a route for each. Returns the agent's token."""
    chapter("The admin stores the private set, and a made-up one of the same shape")
    appliance("admin", "dataset", "add", "patients", write_patients(work / "real", 600, "clinic.example"))
    sample = write_patients(work / "made-up", 9, "made-up.example")
    appliance("admin", "dataset", "add", "sample", sample, "--public")
    program = ["--image", image, "--", "/usr/bin/python3", "/input/main.py"]
    appliance("admin", "route", "add", "real", "--dataset", "patients", *program)
    appliance("admin", "route", "add", "dev", "--dataset", "sample", "--allow-grants", *program)
    return appliance("admin", "token", "add", "analyst", "--role", "agent", secret=True).strip()


@contextmanager
def gateway(log: Path) -> Iterator[str]:
    """The URL of a gateway on a free port of this machine."""
    with running(log, "gateway", "--listen", "127.0.0.1:0") as process:
        while not (found := re.search(r"(http://127\.0\.0\.1:\d+)\n", log.read_text())):
            if process.poll() is not None:
                sys.exit("The gateway did not start.")
            time.sleep(0.05)
        yield found[1]


async def debug(agent: Client, script: Path, key: Path) -> None:
    chapter("The agent debugs on the made-up data, on one signature")
    asked, _ = await call(agent, "request_grant", "command", route="dev", jobs=5, purpose="Stays by ward")
    approve_grant(asked["command"], key)
    await call(agent, "wait_for_job", "ok", id=asked["id"], seconds=300)
    await call(agent, "run_job", "notes", "ok", "stderr", route="dev", folder=".", seconds=300)
    print("\nThe column is called days, so the agent mends its script.")
    script.write_text(script.read_text().replace('"nights"', '"days"'))
    await call(agent, "run_job", "ok", "outputs", route="dev", folder=".", id="mended", seconds=300)
    await call(agent, "read_result", "text", id="mended", path="output/rows.csv")


async def run_once(agent: Client, key: Path) -> None:
    chapter("The agent runs it once on the private set, and a person approves that job")
    await call(agent, "submit_job", "next", route="real", folder=".", id="stays")
    appliance("operator", "approve", "stays", "--key", key, "--yes")
    shown = "ok", "results", "stdout", "outputs", "next"
    await call(agent, "wait_for_job", *shown, id="stays", show=True, seconds=300)


def release(key: Path) -> None:
    chapter("The operator reads all of the results, and releases only the table")
    appliance("operator", "pending")
    appliance("operator", "release", "stays", "--key", key, "--no-sign")
    appliance("operator", "release", "stays", "--key", key, "--file", "table.csv", "--yes")
    appliance("operator", "reject", "stays", "--reason", "rows.csv names single patients")


async def collect(agent: Client) -> None:
    chapter("The agent gets the table, and not the rows")
    await call(agent, "wait_for_release", "results", "outputs", "rejection", id="stays", seconds=300)
    await call(agent, "read_result", "text", id="stays", path="output/table.csv")
    try:
        await call(agent, "read_result", id="stays", path="output/rows.csv")
    except RuntimeError as error:
        print(f"  {error}")
    else:
        sys.exit("The agent could read the rows.")
    await call(agent, "fetch_results", "files", id="stays", folder="results")


async def analyse(project: Path, key: Path, url: str, token: str) -> None:
    shutil.copytree(
        Path(__file__).with_name("analysis"), project, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A coding agent keeps its token in the project. That file is never sent.
    env = {"APPLIANCE_URL": url, "APPLIANCE_TOKEN": token}
    server = {"command": "appliance", "args": ["mcp"], "env": env}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"appliance": server}}))
    async with agent_in(project, APPLIANCE_HOME="", **env) as agent:
        await debug(agent, project / "main.py", key)
        await run_once(agent, key)
        release(key)
        await collect(agent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default="appliance-python:local", help="any image with /usr/bin/python3")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="a new folder to keep the home and project in"
    )
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error("--keep should name a new folder")
    with tempfile.TemporaryDirectory(prefix="appliance-private-") as scratch:
        (work := Path(options.keep or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        with new_home(work) as key:
            token = set_up(work, options.image)
            with running(work / "worker.log", "serve"), gateway(work / "gateway.log") as url:
                anyio.run(analyse, work / "project", key, url, token)


if __name__ == "__main__":
    main()
