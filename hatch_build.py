"""Compile the sandbox's two programs into the wheel, for each platform that a job's image can have."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import ziglang
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SANDBOX = Path(__file__).parent / "appliance" / "sandbox"
TARGETS = {"amd64": "x86_64-linux-musl", "arm64": "aarch64-linux-musl"}
# Only libc's headers are used: the program makes its own system calls.
FLAGS = [
    "-O2",
    "-s",
    "-static",
    "-nostdlib",
    "-fno-builtin",
    "-fno-stack-protector",
    "-Wall",
    "-Wextra",
    "-Werror",
]


def compile_supervisors() -> None:
    (SANDBOX / "bin").mkdir(exist_ok=True)
    zig = [sys.executable, "-m", "ziglang"]
    headers = Path(ziglang.__file__).parent / "lib" / "libc" / "include"
    for architecture, target in TARGETS.items():
        includes = [f"-isystem{headers / folder}" for folder in (target, "generic-musl")]
        for source in (SANDBOX / "supervisor").glob("*.c"):
            output = SANDBOX / "bin" / f"{source.stem}-{architecture}"
            subprocess.run(
                [*zig, "cc", "-target", target, *FLAGS, *includes, source, "-o", output], check=True
            )


class CompileSupervisors(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_supervisors()


if __name__ == "__main__":
    compile_supervisors()
