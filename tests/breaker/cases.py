"""Every way to be refused: the code, the step, words that the cause must hold, and how to bring it about.

A case is given a `SignedJob`. It returns the bytes to present, or anything else for the job's own receipt.
"""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from appliance.admin import control
from appliance.core.receipt import armour
from appliance.home.files import remove, write_atomic
from tests.breaker.signed_job import OTHER_DIGEST, public
from tests.support.home import signature, stamp


@dataclass(frozen=True)
class Case:
    code: str
    step: int
    cause: str
    arrange: Callable

    def receipt(self, signed_job):
        data = self.arrange(signed_job)
        return data if isinstance(data, bytes) else signed_job.signed()


CASES = {}


def refused(code, step, **cases):
    CASES.update({name: Case(code, step, *case) for name, case in cases.items()})


def link_to_copy(path, folder):
    path.symlink_to(shutil.move(path, folder / "moved"))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


refused(
    "EXECUTION_PAUSE_ACTIVE",
    1,
    paused=("resume", lambda t: control.pause(t.home)),
    pause_marker_is_a_folder=("paused", lambda t: t.home.pause_marker.mkdir()),
    pause_marker_is_a_broken_link=("paused", lambda t: t.home.pause_marker.symlink_to("nowhere")),
)

refused("RECEIPT_TOO_LARGE", 2, oversize=("262144 bytes", lambda t: t.signed() + b"\n" * (256 << 10)))
refused(
    "SCHEMA_VERSION_NOT_ACCEPTED", 2, later_version=("schema_version", lambda t: t.signed(schema_version=2))
)
refused(
    "RECEIPT_MALFORMED",
    2,
    empty=("empty", lambda t: b""),
    binary=("UTF-8", lambda t: bytes(range(256))),
    array=("JSON object", lambda t: b"[" + t.unsigned() + b"]" + signature(t.fields, t.in_process.key)),
    unsigned=("no SSH signature", lambda t: t.unsigned()),
    self_asserted=("verified: unknown key", lambda t: t.unsigned(verified=True)),
    names_a_verifier=("verifier: unknown key", lambda t: t.signed(verifier="/bin/true")),
    names_a_path=("allowed_signers: unknown key", lambda t: t.signed(allowed_signers="/tmp/mine")),
    names_a_principal=("principal: unknown key", lambda t: t.signed(principal="anyone")),
    names_a_mount=("routes.job.mounts", lambda t: t.signed(routes={"job": t.manifest() | {"mounts": ["/"]}})),
    id_is_a_path=("job_id", lambda t: t.signed(job_id=f"../queue/{t.id}")),
    duplicate_key=("'nonce' appears twice", lambda t: b'{"nonce":"0",' + t.signed()[1:]),
    boolean_wall_time=("max_wall_seconds", lambda t: t.signed(max_wall_seconds=True)),
    quoted_wall_time=("max_wall_seconds", lambda t: t.signed(max_wall_seconds="5")),
    wall_time_past_any_integer=("max_wall_seconds", lambda t: t.altered(max_wall_seconds=10**30)),
    wall_time_not_a_number=("NaN", lambda t: t.altered(max_wall_seconds=float("nan"))),
    zoneless_expiry=("expires_at", lambda t: t.signed(expires_at=stamp(3600).removesuffix("Z"))),
    job_receipt_relabelled_as_a_climb=("routes", lambda t: t.altered(kind="climb")),
    text_after_the_signature=("signature 2", lambda t: t.signed() + b"approved"),
)

refused(
    "TRUST_ROOT_ABSENT",
    3,
    no_config=("config is missing", lambda t: remove(t.home.config)),
    no_allowed_signers=("allowed_signers is missing", lambda t: t.home.allowed_signers.unlink()),
    no_revoked_keys=("revoked_keys is missing", lambda t: t.home.revoked_keys.unlink()),
    no_signer=("lists no key", lambda t: t.home.allowed_signers.write_text("# nobody\n")),
)
refused(
    "TRUST_ROOT_UNSAFE",
    3,
    signers_writable_by_all=("allowed_signers can be written", lambda t: t.home.allowed_signers.chmod(0o646)),
    route_writable_by_its_group=("python.toml can be written", lambda t: t.home.route("python").chmod(0o664)),
    config_writable_though_sticky=("config can be written", lambda t: t.home.config.chmod(0o1777)),
    ancestor_writable=("home can be written", lambda t: t.home.root.chmod(0o777)),
    ancestor_not_owned_by_root=("home belongs to uid 7", lambda t: os.chown(t.home.root, 7, 0)),
    signers_not_owned_by_root=("signers belongs to uid 7", lambda t: os.chown(t.home.allowed_signers, 7, 0)),
    signers_linked=("allowed_signers is a link", lambda t: link_to_copy(t.home.allowed_signers, t.folder)),
    config_linked=("config is a link", lambda t: link_to_copy(t.home.config, t.folder)),
    pipe_in_config=("pipe is neither", lambda t: os.mkfifo(t.home.config / "pipe")),
)
refused(
    "TRUST_ROOT_MALFORMED",
    3,
    bare_key_in_signers=("line 3: a bare", lambda t: append(t.home.allowed_signers, "\n" + public(t.key()))),
    junk_in_revoked_keys=("revoked_keys: line 1", lambda t: t.home.revoked_keys.write_text("nobody\n")),
    cut_off_krl=("revocation list", lambda t: t.home.revoked_keys.write_bytes(b"SSHKRL\n\0\0\0")),
    unknown_setting=("verifier: unknown key", lambda t: append(t.home.settings, 'verifier = "/bin/true"\n')),
    route_with_an_unknown_key=("python.toml: network: unknown key", lambda t: t.edit_route(network=True)),
    route_under_another_name=("name: should be 'python'", lambda t: t.edit_route(name="other")),
)


def revoked_by_krl(t):
    subprocess.run(
        ["ssh-keygen", "-q", "-k", "-f", t.home.revoked_keys, f"{t.in_process.key}.pub"], check=True
    )


def certificate_of_a_revoked_authority(t):
    certificate = t.certificate(t.key())
    t.home.revoked_keys.write_text(public(t.folder / "authority"))
    return t.signed(certificate)


def another_jobs_signature(t):
    other = signature(t.fields, t.in_process.key)
    t.queue("python")
    return t.unsigned() + other


def other_job(t):
    """Fields that are all good, but for a job that was not the one signed for."""
    signed_for = t.fields
    t.queue("python")
    good, t.fields = t.fields, signed_for
    return {"job_id": good["job_id"], "job_digest": good["job_digest"]}


def signed_by(options="", principal="operator"):
    return lambda t: t.signed(t.allow(t.key(), options, principal))


def climb_fields(t):
    return {"kind": "climb", "routes": {"candidate": t.manifest(), "scorer": t.manifest()}}


_CHANGED = "a field was changed"
refused(
    "SIGNATURE_INVALID",
    4,
    unknown_key=("not in allowed_signers", lambda t: t.signed(t.key())),
    unknown_key_beside_a_good_one=("signature 2", lambda t: t.signed(t.in_process.key, t.key())),
    revoked_key=("revoked", lambda t: t.home.revoked_keys.write_text(public(t.in_process.key))),
    key_revoked_by_krl=("revoked", revoked_by_krl),
    expired_key=("allowed_signers line 2", signed_by('valid-before="20200101Z"')),
    key_not_yet_valid=("allowed_signers line 2", signed_by('valid-after="20990101Z"')),
    key_of_another_principal=("allowed_signers line 2", signed_by(principal="guest")),
    key_for_git_only=("allowed_signers line 2", signed_by('namespaces="git"')),
    authority_signing_by_itself=("allowed_signers line 2", signed_by("cert-authority")),
    expired_certificate=("expired", lambda t: t.signed(t.certificate(t.key(), "-V", "20200101:20200102"))),
    certificate_of_a_revoked_authority=("revoked", certificate_of_a_revoked_authority),
    another_namespace=(
        "namespace 'git'",
        lambda t: t.unsigned() + signature(t.fields, t.in_process.key, "git"),
    ),
    another_jobs_signature=("another receipt", another_jobs_signature),
    armour_around_junk=("signature 1", lambda t: t.unsigned() + armour(b"approved")),
    kind_altered=(_CHANGED, lambda t: t.altered(**climb_fields(t))),
    audience_altered=(_CHANGED, lambda t: t.altered(audience="another")),
    job_id_altered=(_CHANGED, lambda t: t.altered(job_id="another")),
    job_digest_altered=(_CHANGED, lambda t: t.altered(job_digest=OTHER_DIGEST)),
    job_id_and_digest_altered=(_CHANGED, lambda t: t.altered(**other_job(t))),
    routes_altered=(_CHANGED, lambda t: t.altered(routes={"job": t.manifest() | {"workdir": "/"}})),
    max_wall_seconds_altered=(_CHANGED, lambda t: t.altered(max_wall_seconds=59)),
    issued_at_altered=(_CHANGED, lambda t: t.altered(issued_at=stamp(-60))),
    expires_at_altered=(_CHANGED, lambda t: t.altered(expires_at=stamp(7200))),
    nonce_altered=(_CHANGED, lambda t: t.altered(nonce=os.urandom(16).hex())),
)


def on_two_signer_route(keys):
    def arrange(t):
        t.edit_route(signers=2)
        return t.signed(*keys(t), routes={"job": t.manifest()})

    return "2 distinct keys and 1 signed", arrange


refused(
    "NOT_ENOUGH_SIGNERS",
    4,
    one_of_two_signers=on_two_signer_route(lambda t: [t.in_process.key]),
    one_key_twice=on_two_signer_route(lambda t: [t.in_process.key, t.in_process.key]),
    a_key_and_its_own_certificate=on_two_signer_route(
        lambda t: [t.in_process.key, t.certificate(t.in_process.key)]
    ),
    receipt_says_one_signer_is_enough=("2 distinct keys", lambda t: t.edit_route(signers=2)),
)

refused("RECEIPT_FOR_ANOTHER_APPLIANCE", 5, another_appliance=("audience", lambda t: t.signed(audience="x")))
refused("RECEIPT_NOT_YET_VALID", 5, issued_later=("issued_at", lambda t: t.signed(issued_at=stamp(1800))))
refused(
    "RECEIPT_EXPIRED",
    5,
    past_expiry=("expires_at", lambda t: t.signed(issued_at=stamp(-60), expires_at=stamp(-1))),
    past_expiry_in_a_zone_ahead=("expires_at", lambda t: t.signed(expires_at=stamp(3600)[:-1] + "+02:00")),
)
refused(
    "RECEIPT_LIFETIME_TOO_LONG",
    5,
    expires_in_eight_days=("expires_at", lambda t: t.signed(expires_at=stamp(8 * 86400))),
)


def write(path, text):
    return lambda t: (t.entry / path).write_text(text)


def route_of_the_receipt_is_not_the_jobs(t):
    t.edit_job(route="tool")
    return t.signed(job_digest=t.digest())


refused("NO_BOUND_JOB", 6, job_withdrawn=("no job", lambda t: remove(t.entry)))
refused(
    "JOB_MALFORMED",
    6,
    job_is_not_json=("job.json", write("job.json", "{")),
    job_adds_an_argument=("argv: unknown key", lambda t: t.edit_job(argv=["--root"])),
    job_under_another_id=("id: should be", lambda t: t.edit_job(id="other")),
    job_linked=("link", lambda t: link_to_copy(t.entry, t.folder)),
    input_linked=("'helper.py' is a link", lambda t: link_to_copy(t.entry / "input/helper.py", t.folder)),
    pipe_among_the_inputs=("'pipe'", lambda t: os.mkfifo(t.entry / "input/pipe")),
)
refused(
    "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT",
    6,
    one_byte_of_text_changed=("job_digest", lambda t: t.edit_job(text="hellO")),
    one_byte_of_an_imported_input_changed=("job_digest", write("input/helper.py", "print('Ran')")),
    input_added=("job_digest", write("input/sitecustomize.py", "")),
    input_removed=("job_digest", lambda t: (t.entry / "input/helper.py").unlink()),
    input_renamed=("job_digest", lambda t: (t.entry / "input/helper.py").rename(t.entry / "input/os.py")),
    input_made_executable=("job_digest", lambda t: (t.entry / "input/helper.py").chmod(0o755)),
    submitter_changed=("job_digest", lambda t: t.edit_job(submitter="somebody else")),
    job_moved_to_another_route=("job_digest", lambda t: t.edit_job(route="tool")),
    route_of_the_receipt_is_not_the_jobs=("routes", route_of_the_receipt_is_not_the_jobs),
    climb_receipt_offered_as_a_job=("kind", lambda t: t.signed(**climb_fields(t))),
)


def pinned_again(variant):
    """The route `tool`, pinned to an image that differs in one file."""
    return lambda t: write_atomic(t.home.route("tool"), t.in_process.tools[variant])


def lower_limit(t):
    t.edit_route(limits=t.manifest()["limits"] | {"processes": 99})


ROUTE_CHANGES = {
    "argv": ("argv", lambda t: t.edit_route(argv=[*t.manifest()["argv"], "--more"])),
    "workdir": ("workdir", lambda t: t.edit_route(workdir="/tmp")),
    "environment": ("env.MORE", lambda t: t.edit_route(env=t.manifest()["env"] | {"MORE": "1"})),
    "limit": ("limits.processes", lower_limit),
    "interpreter": ("interpreter.digest", pinned_again("interpreter")),
    "script": ("script.digest", pinned_again("script")),
    "module_in_the_image": ("in: image;", pinned_again("module")),
}


def before_the_spend(change):
    def arrange(t):
        t.queue("tool")
        change(t)

    return arrange


def after_the_spend(change):
    def arrange(t):
        t.queue("tool")
        t.on_spent = lambda: change(t)

    return arrange


def route_file_says(**claims):
    """The route file and the receipt agree, and are both wrong about what would run."""

    def arrange(t):
        t.queue("tool")
        t.edit_route(**claims)
        return t.signed(routes={"job": t.manifest()})

    return arrange


refused("ROUTE_UNKNOWN", 7, route_removed=("no route python", lambda t: t.home.route("python").unlink()))
refused(
    "ROUTE_MANIFEST_MISMATCH",
    7,
    **{f"{name}_changed": (cause, before_the_spend(how)) for name, (cause, how) in ROUTE_CHANGES.items()},
    interpreter_is_not_as_pinned=(
        "interpreter",
        route_file_says(interpreter={"path": "/bin/sh", "digest": OTHER_DIGEST}),
    ),
    script_is_not_as_pinned=("script", route_file_says(script={"path": "/opt/main", "digest": OTHER_DIGEST})),
    another_policy=("policy_version", route_file_says(policy_version=0)),
    data_set_missing=("data set gone", route_file_says(dataset={"name": "gone", "digest": OTHER_DIGEST})),
)
refused("IMAGE_NOT_PRESENT", 7, image_absent=(OTHER_DIGEST, route_file_says(image=OTHER_DIGEST)))
refused(
    "MAX_WALL_SECONDS_OUT_OF_RANGE",
    7,
    huge_wall_time=("max_wall_seconds", lambda t: t.signed(max_wall_seconds=2**53 - 1)),
    wall_time_one_past_the_route=("max_wall_seconds", lambda t: t.signed(max_wall_seconds=61)),
    zero_wall_time=("max_wall_seconds", lambda t: t.signed(max_wall_seconds=0)),
    negative_wall_time=("max_wall_seconds", lambda t: t.signed(max_wall_seconds=-1)),
)

refused("JOB_CANCELLED", 8, cancelled=("cancelled", lambda t: (t.home.cancelled / t.id).touch()))


def to_the_parked_container(*command):
    """Run a `docker` command on the sandbox that the receipt was spent for, and any others of its route."""

    def change(t):
        image = t.manifest()["image"]
        for container in t.in_process.containers():
            if container["ImageID"] == image and container["State"] == "running":
                subprocess.run(["docker", *command, container["Id"]], capture_output=True)

    return after_the_spend(change)


refused(
    "ROUTE_CHANGED_AFTER_AUTHORIZATION",
    9,
    **{
        f"{name}_changed_after_the_spend": (cause, after_the_spend(how))
        for name, (cause, how) in ROUTE_CHANGES.items()
    },
    route_removed_after_the_spend=("no route", after_the_spend(lambda t: t.home.route("tool").unlink())),
    key_revoked_after_the_spend=(
        "revoked",
        after_the_spend(lambda t: t.home.revoked_keys.write_text(public(t.in_process.key))),
    ),
    config_opened_after_the_spend=("can be written", after_the_spend(lambda t: t.home.config.chmod(0o777))),
    container_given_more_memory=("Memory", to_the_parked_container("update", "-m=1g", "--memory-swap=1g")),
    container_given_more_processes=("PidsLimit", to_the_parked_container("update", "--pids-limit=999")),
    container_given_another_cpu_limit=("NanoCpus", to_the_parked_container("update", "--cpus=0.5")),
    container_set_to_restart=("RestartPolicy", to_the_parked_container("update", "--restart=on-failure")),
    container_killed=("not parked", to_the_parked_container("stop")),
)
