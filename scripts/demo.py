"""Run a signed job on the real stack, and see a replay and a tampered job refused.

The stack is a Compose project of its own, so your appliance never trusts the throwaway key.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from scripts.host import SetupError, run, run_main
from scripts.prepare import prepare
from scripts.stack import Stack, apart

PROJECT = "appliance-demo"

_PROGRAM = """\
import os, socket, sys

print(f"Hello, {sys.stdin.read()}!")
print("uid:", os.getuid())
print("network interfaces:", *dict(socket.if_nameindex()).values())
flags = os.statvfs("/").f_flag
print("root is read-only:", bool(flags & os.ST_RDONLY))
"""


def heading(text: str) -> None:
    print(f"\n\n{text}\n{'#' * len(text)}", flush=True)


class Demo:
    """Agent and operator reach the volumes through the gateway's container. The key stays on the host."""

    def __init__(self, stack: Stack, key: Path) -> None:
        self.inside = ["docker", "exec", "--interactive", stack.container("gateway")]
        self.key = key

    def write(self, path: str, text: str) -> None:
        run(*self.inside, "sh", "-c", 'mkdir -p "${0%/*}" && cat >"$0"', path, stdin=text)

    def appliance(self, *arguments: str, exit_code: int = 0, show: bool = True) -> str:
        print("$ appliance", *arguments, flush=True)
        done = subprocess.run(
            [*self.inside, "appliance", *arguments], input="", stdout=subprocess.PIPE, text=True
        )
        if show:
            print(done.stdout, end="", flush=True)
        if done.returncode != exit_code:
            raise SetupError(f"`appliance {arguments[0]}` exited with {done.returncode}, not {exit_code}")
        return done.stdout

    def submit(self, job_id: str) -> None:
        self.write("/tmp/job/main.py", _PROGRAM)
        self.appliance(
            "submit",
            "python",
            "--id",
            job_id,
            "--text",
            "operator",
            "--input",
            "/tmp/job",
            "--submitter=agent",
        )

    def sign(self, job_id: str) -> str:
        draft = self.appliance("draft", job_id, show=False)
        print("$ ssh-keygen -Y sign -n appliance-receipt -f throwaway", flush=True)
        signature = run("ssh-keygen", "-Y", "sign", "-n", "appliance-receipt", "-f", self.key, stdin=draft)
        self.write(receipt := f"/tmp/{job_id}.receipt", f"{draft}{signature}\n")
        return receipt

    def see_refused(self, receipt: str, code: str) -> None:
        self.appliance("drop", receipt, exit_code=1)
        latest = json.loads(run(*self.inside, "appliance", "log", "--json", "--limit=1"))
        if latest["code"] != code:
            raise SetupError(f"the verdict should have been {code}, but was {latest['code']}")

    def play(self) -> None:
        heading("1. An agent queues a job")
        self.submit("hello")
        heading("2. The operator reviews it, and signs a receipt")
        receipt = self.sign("hello")
        heading("3. The receipt goes in the inbox, and the job runs in a sealed container")
        self.appliance("drop", receipt)
        self.appliance("wait", "hello", "--timeout", "120")
        self.appliance("logs", "hello")
        heading("4. The same receipt is presented again")
        self.see_refused(receipt, "NONCE_ALREADY_SPENT")
        heading("5. A second job is signed, and then the agent changes its code")
        self.submit("tampered")
        receipt = self.sign("tampered")
        print("$ echo 'print(\"never approved\")' >>queue/tampered/input/main.py", flush=True)
        self.write("/appliance/queue/tampered/input/main.py", _PROGRAM + 'print("never approved")\n')
        self.see_refused(receipt, "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT")
        heading("6. All of it is on record")
        self.appliance("log")


def perform(stack: Stack) -> None:
    stack.destroy()
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder) / "throwaway"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "throwaway", "-f", key)
        stack.start(key.with_suffix(".pub").read_text())
        Demo(stack, key).play()

    token = stack.admin("token", "add", "demo", "--role", "viewer")
    address = f"{stack.url('gateway')}/metrics"
    print(f"$ curl {address}")
    with build_opener(ProxyHandler({})).open(address, timeout=30) as page:
        for line in page.read().decode().splitlines():
            if line.startswith(("appliance_executions_total", "appliance_refusals_total")):
                print(f"{line}\n" if float(line.split()[-1]) else "", end="")

    heading("What now")
    print(f"""The throwaway key is deleted. The demo's stack is still running:
{stack.pages()}
The gateway's page takes this read-only token: {token}

Remove the demo:              make demo-down
Go on with your own SSH key:  make up && ./admin enroll ~/.ssh/id_ed25519.pub""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--down", action="store_true", help="remove the demo's stack and its data")
    if parser.parse_args().down:
        Stack(apart(PROJECT)).destroy()
    else:
        perform(Stack(prepare() | apart(PROJECT)))


if __name__ == "__main__":
    run_main(main)
