"""The real Compose stack, under a project name of its own."""

import json
import os
import secrets
from contextlib import contextmanager

import httpx
import pytest
from testcontainers.compose import DockerCompose

from scripts.host import ROOT, run, succeeds
from scripts.stack import PLUGIN, STANDALONE, Stack, apart

COMPOSES = (PLUGIN, STANDALONE)


def require(compose):
    """Skip the test unless this Compose can be used. CI installs both."""
    if not (os.environ.get("CI") or succeeds(*compose, "version")):
        pytest.skip(f"`{' '.join(compose)}` is not installed")
    if compose == STANDALONE and engine_version() >= 25:
        pytest.skip("Debian's Compose does not work with Engine 25 and later")
    return compose


def engine_version():
    return int(run("docker", "version", "--format", "{{.Server.Version}}").split(".")[0])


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
