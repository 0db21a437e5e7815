"""The real Compose stack, under a project name of its own."""

import json
import secrets
from contextlib import contextmanager

import httpx
from testcontainers.compose import DockerCompose

from scripts.host import ROOT, run
from scripts.stack import Stack, apart


def new_stack(settings, command=None):
    own = apart(f"appliance-test-{secrets.token_hex(4)}") | {"WORKER_NAME": "worker", "DRAIN_TIMEOUT": "30s"}
    return Stack(own | settings | {"COMPOSE_PROJECT_NAME": own["COMPOSE_PROJECT_NAME"]}, command)


@contextmanager
def running(stack):
    # testcontainers knows only the plugin's name, and Debian's Compose has no `up --wait`.
    compose = DockerCompose(ROOT, wait=False)
    compose.compose_command_property = [
        "env",
        *(f"{key}={value}" for key, value in stack.settings.items()),
        *stack.command,
    ]
    with compose:
        try:
            yield stack
        finally:
            stack.destroy()


def inspect(stack, service):
    return json.loads(run("docker", "inspect", stack.container(service)))[0]


def get(url, **params):
    return httpx.get(url, params=params, timeout=30, trust_env=False).raise_for_status()
