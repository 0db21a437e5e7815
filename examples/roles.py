"""What the examples over MCP share: a throwaway home, and a script's parts as admin, operator and agent."""

import base64
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

APPLIANCE = [sys.executable, "-m", "appliance.cli"]


def appliance(who: str, *words: str | Path, secret: bool = False) -> str:
    """Show a command and run it. A `secret` output is returned, and not shown."""
    print(f"\n{who}$ appliance {shlex.join(map(str, words))}", flush=True)
    stdout = subprocess.PIPE if secret else None
    done = subprocess.run([*APPLIANCE, *words], stdin=subprocess.DEVNULL, stdout=stdout, text=True)
    if done.returncode:
        sys.exit(f"That command exited with {done.returncode}.")
    return done.stdout or ""


@contextmanager
def new_home(work: Path) -> Iterator[Path]:
    """Make a home in the folder `work`, for every later command. Yields the operator's key."""
    if os.geteuid():
        sys.exit("Run this as root, because a worker trusts only a config/ that root owns.")
    os.environ.update(APPLIANCE_HOME=str(work / "home"), XDG_CONFIG_HOME=str(work / "agent"))
    os.environ.pop("APPLIANCE_URL", None)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key"], check=True)
    appliance("admin", "init", "--signer", work / "key.pub")
    try:
        yield work / "key"
    finally:
        subprocess.run([*APPLIANCE, "image", "release"], stdout=subprocess.DEVNULL)


@contextmanager
def running(log: Path, *words: str) -> Iterator[subprocess.Popen[bytes]]:
    """A command in the background until the block ends. Its log is shown if the block fails."""
    with open(log, "wb") as file, subprocess.Popen([*APPLIANCE, *words], stderr=file) as process:
        try:
            yield process
        except BaseException:
            print(f"The log of `appliance {words[0]}`:", log.read_text(), sep="\n", file=sys.stderr)
            raise
        finally:
            process.terminate()


def agent_in(project: Path, **env: str) -> Client:
    """A client of `appliance mcp`, as a coding agent would start it."""
    words = [*APPLIANCE[1:], "mcp", "--root", str(project)]
    return Client(StdioServerParameters(command=APPLIANCE[0], args=words, env=os.environ | env))


async def _reply(agent: Client, tool: str, arguments: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    reply = await agent.call_tool(tool, arguments)
    text, *images = reply.content
    if reply.is_error:
        raise RuntimeError(f"{tool} failed: {text.text}")
    return json.loads(text.text), images


async def call(
    agent: Client, tool: str, *shown: str, **arguments: object
) -> tuple[dict[str, Any], list[bytes]]:
    """A tool's result and its pictures. Prints the fields in `shown`, or else the whole reply."""
    print(f"\nagent> {tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})")
    result, images = await _reply(agent, tool, arguments)
    # No call waits for long, so an agent asks again.
    while "seconds" in arguments and result.get("verdict", True) is None:
        show = tool != "wait_for_job" or arguments.get("show", False)
        later, images = await _reply(agent, "wait_for_job", {"id": result["id"], "show": show})
        result = {name: result[name] for name in ("grant", "notes", "warnings") if name in result} | later
    if not shown:
        print(
            json.dumps(result, ensure_ascii=False, separators=(",", ":")),
            *(f"[{image.mime_type}]" for image in images),
            sep="\n",
            flush=True,
        )
    for name in shown:
        items = result[name] if result[name] and isinstance(result[name], list) else [result[name]]
        value = "\n".join(item if isinstance(item, str) else json.dumps(item) for item in items)
        print(f"  {name + ':':<11}{value.strip()}".replace("\n", "\n" + " " * 13), flush=True)
    return result, [base64.b64decode(image.data) for image in images]


def approve_grant(command: str, key: Path) -> None:
    """The operator runs the command that the agent passed on."""
    words = [str(key) if word == "KEY" else word for word in shlex.split(command)]
    appliance("operator", *words[1:], "--yes")
