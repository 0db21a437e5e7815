"""`doctor` names each thing that is wrong, with its fix, and does not stop at the first."""

import os
import signal

import pytest

from appliance.admin import doctor
from appliance.core.model import format_time
from appliance.home.clock import now
from appliance.sandbox.docker import Docker
from tests.breaker.signed_job import OTHER_DIGEST, public
from tests.support.home import IMAGE
from tests.support.users import command_as_worker, unprivileged

pytestmark = pytest.mark.engine


def assert_each_is_named(report, *faults):
    failures = [line for line in report.splitlines() if line.startswith("FAIL")]
    for fault, fix in faults:
        assert any(fault in line and fix in line for line in failures), f"{fault} is not in:\n{report}"
    assert len(failures) == len(faults), report


def test_a_sound_home_has_no_fault_and_still_serves_after_root_has_examined_it(succeeds):
    with unprivileged() as made:
        report = succeeds(made.home, "doctor")
        assert "ok    the route python" in report
        assert "no worker is serving" in report

        made.start(command=command_as_worker())
        assert made.run().ok


def test_several_faults_are_each_named_with_a_fix(idle, command, monkeypatch):
    home, image = idle.home, idle.client.identity().routes["python"].image
    monkeypatch.setattr(doctor, "VERIFIER", "/nowhere/ssh-keygen")
    home.state.chmod(0o755)
    home.inbox.chmod(0o777)
    home.revoked_keys.chmod(0o666)
    os.chown(home.settings, 7, 7)
    home.allowed_signers.write_text(public(idle.key))
    home.route("python").write_text(home.route("python").read_text().replace(image, OTHER_DIGEST))
    home.route("broken").write_text("argv = [\n")
    home.ledger.unlink()
    (home.workers / "cut.json").write_text("")

    code, report, _ = command(home, "doctor")

    assert code == 1
    assert_each_is_named(
        report,
        ("ssh-keygen is missing", "install OpenSSH"),
        ("state is open", "chmod 700"),
        ("inbox is open", "chmod o-w"),
        ("revoked_keys can be written", "chmod go-w"),
        ("appliance.toml belongs to uid 7", "chown root"),
        ("allowed_signers: line 1", "put the principal"),
        ("broken.toml", "at end of document"),
        ("the route python: IMAGE_NOT_PRESENT", "docker pull"),
        ("ledger.db is missing", "appliance restore"),
    )


def test_a_fault_in_the_gateways_settings_is_named(idle, command):
    (idle.home.config / "gateway.toml").write_text("[webhok]\n")

    code, report, _ = command(idle.home, "doctor")

    assert code == 1
    assert_each_is_named(report, ("gateway.toml", "webhok: unknown key"))


def test_an_engine_that_cannot_be_reached_and_a_missing_home_are_both_named(idle, command, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{idle.folder}/no.sock")
    idle.home.queue.rmdir()

    code, report, _ = command(idle.home, "doctor")

    assert code == 1
    assert_each_is_named(report, ("cannot be reached", "is running"), ("lacks queue", "appliance init"))
    assert command(idle.home, "init")[0] == 0
    assert "lacks queue" not in command(idle.home, "doctor")[1]


def test_health_fails_and_doctor_names_the_file_while_the_published_log_is_damaged(appliance, command):
    home = appliance.home
    assert appliance.run().ok
    status = appliance.heartbeat()
    appliance.stop(number=signal.SIGKILL)  # or it would mend the log at once

    def health():
        fresh = status.model_copy(update={"time": format_time(now())})
        (home.workers / "worker.json").write_bytes(fresh.to_bytes())
        return command(home, "health")

    for path in (home.entries, home.hashes, home.checkpoint):
        whole = path.read_bytes()
        for harm in (lambda path: os.truncate(path, 10), os.unlink):
            harm(path)
            code, _, said = health()
            assert code == 1 and f"log/{path.name} is damaged" in said
        assert_each_is_named(
            command(home, "doctor")[1], (f"log/{path.name} is damaged", "publishes it again")
        )
        path.write_bytes(whole)
        assert health()[0] == 0


@pytest.mark.parametrize("options", [None, ["name=seccomp,profile=unconfined"]])
def test_an_engine_with_seccomp_off_is_a_failure(monkeypatch, options):
    engine_says(monkeypatch, SecurityOptions=options)
    assert [found.level for found in doctor.examine(None) if "seccomp" in found.text] == ["FAIL"]


def engine_says(monkeypatch, **changes):
    """`Components` is of the engine's version, and the rest of its info."""
    with Docker().calling() as api:
        info, version = api.info() | changes, api.version() | changes
    monkeypatch.setattr(type(api), "info", lambda _: info)
    monkeypatch.setattr(type(api), "version", lambda *_, **__: version)


def warnings(home=None):
    return [found.text for found in doctor.examine(home) if found.level == "warn"]


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("SELinux", {"SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"]}),
        ("snap's Docker", {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}),
        ("Podman", {"Components": [{"Name": "Podman Engine"}]}),
    ],
)
def test_an_engine_with_known_trouble_is_named(monkeypatch, name, sign):
    assert not any(name in text for text in warnings())
    engine_says(monkeypatch, **sign)
    assert [text.endswith("docs/deploying.md") for text in warnings() if name in text] == [True]


@pytest.mark.parametrize(
    ("version", "is_too_old"), [("8.9p1", True), ("9.0", True), ("9.1", False), ("10.0", False)]
)
def test_an_openssh_that_cannot_read_a_time_in_utc_is_named(monkeypatch, tmp_path, version, is_too_old):
    for name in ("ssh", "ssh-keygen"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho OpenSSH_{version} >&2\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(doctor, "VERIFIER", str(tmp_path / "ssh-keygen"))
    assert any("ends in Z" in text for text in warnings()) == is_too_old


def test_a_route_or_all_slots_that_can_outgrow_the_hosts_memory_are_named(idle, command, monkeypatch):
    engine_says(monkeypatch, MemTotal=1 << 30)
    assert not any("may take" in text for text in warnings(idle.home))  # 4 slots of 256 MiB just fit.

    for words, warning in (
        ("update python --memory 300m", "4 jobs at once on the route python may take 1.2 GiB"),
        (f"add big --image {IMAGE} --memory 2g -- true", "a job on the route big may take 2 GiB"),
    ):
        code, _, said = command(idle.home, "route", *words.split())
        assert (code, f"warning: {warning}" in said) == (0, True), said
    alone, together = (text for text in warnings(idle.home) if "may take" in text)
    assert "route big" in alone and "set slots = 3" in together
