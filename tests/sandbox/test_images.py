"""Any Linux image works as a route, and nothing is inherited from it but what the manifest says."""

import gc
import weakref
from pathlib import Path

import pytest

from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Refusal
from appliance.sandbox.docker import Docker
from appliance.sandbox.docker.image import volumes_of
from appliance.sandbox.pinning import DEFAULT_ENVIRONMENT, THREAD_VARIABLES, pin_route
from appliance.sandbox.rehearsal import try_sandbox
from tests.sandbox.images import program
from tests.sandbox.test_policy import weaken, writable_mounts

pytestmark = pytest.mark.engine

ONES = ("FROM_IMAGE", "PYTHONUNBUFFERED", *THREAD_VARIABLES)


def pinned(docker, image, *argv, **options):
    return pin_route(docker, "route", image, argv, **options).manifest


def test_learning_an_images_volumes_keeps_no_connection_to_the_engine_alive(images):
    asked = weakref.ref(engine := Docker())
    assert volumes_of(engine, images.make({"file": b""}, "VOLUME /kept")) == ("/kept",)
    del engine
    gc.collect()
    assert asked() is None


def test_an_image_from_scratch_with_no_shell_runs(run, docker, images):
    manifest = pinned(docker, images.make(program("/bin/cat")), "cat")
    ran = run(manifest=manifest, text=b"hello")
    assert (manifest.interpreter.path, ran.code, ran.stdout) == ("/bin/cat", "EXECUTION_COMPLETED", b"hello")


def test_an_images_entrypoint_user_and_health_check_are_ignored_and_its_variables_are_shown(
    run, docker, images
):
    image = images.make(
        program("/bin/sh") | program("/bin/cat"),
        'ENTRYPOINT ["/bin/cat", "/entrypoint"]',
        'CMD ["/command"]',
        "USER 0",
        "ENV FROM_IMAGE=1 HOME=/root",
        'HEALTHCHECK --interval=1ms CMD ["/bin/sh", "-c", "echo >/output/checked"]',
    )
    manifest = pinned(docker, image, "/bin/sh", "-c", "cat /proc/$$/environ /proc/self/status")

    ran = run(manifest=manifest)

    assert manifest.env == DEFAULT_ENVIRONMENT | dict.fromkeys(ONES, "1") | {"HOME": "/tmp"}
    *variables, status = ran.stdout.decode().split("\0")
    assert dict(pair.split("=") for pair in variables) == manifest.env
    assert "Uid:\t65534\t65534" in status
    assert (ran.code, ran.files) == ("EXECUTION_COMPLETED", {})


def test_an_images_volume_keeps_its_content_and_is_writable_only_without_the_policy(
    run, docker, images, monkeypatch
):
    files = program("/bin/sh") | {"/store": 0o777, "/store/seed": b"echo seed\n"}
    image = images.make(files, 'VOLUME ["/store/", "/tmp", "/output"]')
    manifest = pinned(docker, image, "/bin/sh", "-c", ". /store/seed; echo >/store/x && echo wrote")
    assert run(manifest=manifest).stdout == b"seed\n"
    weaken(monkeypatch, writable_mounts)
    assert run(manifest=manifest).stdout == b"seed\nwrote\n"


def test_home_and_output_are_writable_whatever_the_image_has_there(run, docker, images):
    files = program("/bin/sh") | {"/tmp": 0o755, "/output": 0o755, "/output/old": b"", "/input/old": b""}
    script = "echo >$HOME/x && echo >/output/x && echo /input/*"
    ran = run(manifest=pinned(docker, images.make(files), "/bin/sh", "-c", script))
    assert (ran.stdout, ran.files) == (b"/input/main.py\n", {"x": b"\n"})


def test_pins_follow_links_to_the_files_that_would_run(docker, images):
    files = {"/usr/bin/real": b"real", "/bin": Path("usr/bin"), "/usr/bin/tool": Path("/bin/real")}
    image = images.make(files | {"/app/v2/main": b"main", "/app/now": Path("v2")}, "WORKDIR /app")

    manifest = pinned(docker, image, "/bin/tool", "-x", "missing", "now/main")

    assert dict(manifest.interpreter) == {"path": "/usr/bin/real", "digest": digest_bytes(b"real")}
    assert dict(manifest.script) == {"path": "/app/v2/main", "digest": digest_bytes(b"main")}
    for absent in ("/bin/missing", "/app", "/input/run.sh"):
        with pytest.raises(ApplianceError, match=f"no executable file '{absent}'"):
            pinned(docker, image, absent)


def test_an_images_own_work_folder_is_never_hidden_by_accident(run, docker, images):
    files = program("/bin/sh") | {"/work/main.py": b"echo from the image\n"}
    named = pinned(docker, images.make(files, "WORKDIR /work"), "/bin/sh", "main.py")
    assert run(manifest=named).stdout == b"from the image\n"
    with pytest.raises(ApplianceError, match=r"/work/main\.py would be hidden"):
        pinned(docker, images.make(files), "/bin/sh", "/work/main.py")


def test_a_program_that_the_sandboxs_user_cannot_start_is_refused_before_any_job(docker, images, tmp_path):
    shell = program("/bin/sh")
    private = {
        "/root": 0o700,
        "/root/sh": shell["/bin/sh"],
        "/root/link": Path("/bin/sh"),
        "/root/run.sh": b"",
    }
    image = images.make(shell | private | {"/text": b"not a program", "/script": b"#!/root/sh\n"})
    for argv in ["/root/sh"], ["/root/link"], ["/bin/sh", "/root/run.sh"], ["/text"], ["/script"]:
        with pytest.raises(Refusal, match="cannot start") as refusal:
            try_sandbox(docker, pinned(docker, image, *argv), tmp_path)
        assert refusal.value.code == "ROUTE_MANIFEST_MISMATCH", argv
    unreadable = images.make(shell | {"/script": b"#!/bin/sh\n"}, unreadable="/script")
    with pytest.raises(Refusal, match="/script: Permission denied"):
        try_sandbox(docker, pinned(docker, unreadable, "/script"), tmp_path)


def test_trying_a_program_runs_none_of_it(run, docker, images):
    script = 'read runs </tmp/runs; echo "x$runs" >/tmp/runs; echo "x$runs"'
    assert (
        run(manifest=pinned(docker, images.make(program("/bin/sh")), "/bin/sh", "-c", script)).stdout
        == b"x\n"
    )
