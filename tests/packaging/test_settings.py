"""`.env`, the locks and the key that `make up` is given."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.enroll import read_public_key
from scripts.host import ROOT, SetupError
from scripts.prepare import NO_GRAFANA, PROMETHEUS_STAND_IN, write_env

FOUND = {"COMPOSE_PROJECT_NAME": "appliance", "BASE_IMAGE": "base"}


@pytest.mark.parametrize(
    "saved",
    [
        b"COMPOSE_PROJECT_NAME=mine\n# note\n",
        b"COMPOSE_PROJECT_NAME=mine\n# note",
        b"\xef\xbb\xbfCOMPOSE_PROJECT_NAME=mine\r\n# note\r\n",
    ],
)
def test_a_users_settings_stay_however_the_file_was_saved(tmp_path, saved):
    (env := tmp_path / ".env").write_bytes(saved)
    write_env(env, FOUND)
    assert env.read_bytes() == b"COMPOSE_PROJECT_NAME=mine\n# note\nBASE_IMAGE=base\n"


def test_a_new_env_is_private_and_a_second_run_changes_nothing(tmp_path):
    env = tmp_path / ".env"
    write_env(env, FOUND | NO_GRAFANA)
    first = env.read_text()
    write_env(env, FOUND | NO_GRAFANA)
    assert (env.read_text(), env.stat().st_mode & 0o777) == (first, 0o600)


def test_stand_ins_go_once_the_real_images_can_be_pulled(tmp_path):
    write_env(env := tmp_path / ".env", FOUND | PROMETHEUS_STAND_IN | NO_GRAFANA)
    write_env(env, FOUND)
    assert env.read_text() == "COMPOSE_PROJECT_NAME=appliance\nBASE_IMAGE=base\n"


@pytest.mark.parametrize("line", ["GRAFANA_REPLICAS=0", "GRAFANA_IMAGE=mirror/grafana:12"])
def test_a_users_choice_about_grafana_outlives_a_run_with_no_registry(tmp_path, line):
    (env := tmp_path / ".env").write_text(f"{line}\n")
    write_env(env, NO_GRAFANA)
    write_env(env, {})
    assert env.read_text() == f"{line}\n"


def test_a_private_key_is_not_sent_to_the_appliance(tmp_path):
    (key := tmp_path / "key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\n")
    with pytest.raises(SetupError, match=r"is a private key.*key\.pub"):
        read_public_key(key)


def pins(lock):
    text = (ROOT / f"requirements/{lock}.txt").read_text()
    found = re.findall(r"^([\w.-]+)==(\S+).*\\\n    --hash=sha256:", text, re.MULTILINE)
    assert len(found) == len(re.findall(r"^\w", text, re.MULTILINE)), f"{lock} has a line with no pin or hash"
    return set(found)


def test_the_locks_satisfy_pyproject():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    base, extras = pyproject["project"]["dependencies"], pyproject["project"]["optional-dependencies"]
    groups = [*extras.values(), *pyproject["dependency-groups"].values()]
    wanted = {
        "build": pyproject["build-system"]["requires"],
        "worker": [line for line in base if not line.startswith(("bcrypt", "httpx", "wcmatch"))]
        + extras["postgres"],
        "gateway": base + extras["gateway"],
        "client": base + extras["mcp"],
        "tools": base + [line for group in groups for line in group],
    }
    for lock, lines in wanted.items():
        locked = pins(lock)
        for needed in map(Requirement, lines):
            versions = [version for name, version in locked if name == canonicalize_name(needed.name)]
            assert any(version in needed.specifier for version in versions), f"{needed}: run `make lock`"


@pytest.mark.parametrize("lock", ["worker", "gateway", "client"])
def test_what_ships_has_the_versions_that_are_tested(lock):
    assert pins(lock) - pins("tools") == set()
