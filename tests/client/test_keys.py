"""Real keys of every sort, through `approve` and a real worker."""

import subprocess

import pytest

from appliance.home.files import write_atomic
from tests.client.unserved import converse, environment, fingerprint, keygen, public, run
from tests.support.gateway import Gateway
from tests.support.home import make_key

pytestmark = pytest.mark.engine


def allow(appliance, key, options=""):
    path = appliance.home.allowed_signers
    write_atomic(path, path.read_bytes() + f"operator {options} {public(key).read_text()}".encode())


def approve(appliance, key, **env):
    job_id = appliance.submit()
    return job_id, run("approve", job_id, "--key", key, "--yes", "--home", appliance.home.root, **env)


def assert_runs(appliance, key, certified=None, **env):
    job_id, result = approve(appliance, key, **env)
    assert result.stdout == f"{job_id} admitted\n".encode(), result.stderr
    verdict = appliance.wait(job_id)
    assert verdict.ok and [signer.fingerprint for signer in verdict.signers] == [
        fingerprint(certified or key)
    ]


def assert_refused(appliance, key, words):
    job_id, result = approve(appliance, key)
    assert (result.returncode, result.stdout) == (1, b"")
    assert "SIGNATURE_INVALID" in result.stderr and words in result.stderr
    assert appliance.client.state(job_id).phase == "queued"


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "key")


@pytest.fixture
def certify(shared, key, tmp_path):
    allow(shared, authority := make_key(tmp_path / "authority"), "cert-authority")

    def certify(*options):
        keygen("-s", authority, "-I", "ada", "-n", "operator", *options, public(key))
        return tmp_path / "key-cert.pub"

    return certify


@pytest.mark.parametrize(("kind", "bits"), [("ed25519", "256"), ("ecdsa", "384"), ("rsa", "2048")])
def test_each_type_of_key_approves(shared, tmp_path, kind, bits):
    allow(shared, key := make_key(tmp_path / "key", kind, "-b", bits))
    assert_runs(shared, key)


def test_an_unknown_key_is_refused_by_its_fingerprint(shared, key):
    assert_refused(shared, key, fingerprint(key))


@pytest.mark.parametrize(("typed", "status"), [("open sesame", 0), ("wrong", 1)])
def test_a_passphrase_is_asked_for_once_and_after_the_review(shared, tmp_path, typed, status):
    allow(shared, key := make_key(tmp_path / "key", "ed25519", "-N", "open sesame"))
    job_id = shared.submit()
    arguments = ["approve", job_id, "--key", key, "--home", shared.home.root]
    exit_code, screen = converse(arguments, [("[q]uit:", "y"), ("passphrase", typed)], DISPLAY=":9")
    assert exit_code == status and screen.count("Enter passphrase") == 1 and typed not in screen
    assert (shared.client.state(job_id).admission is None) == bool(status)


def test_a_key_that_only_ssh_agent_holds_approves(shared, key, tmp_path_factory):
    allow(shared, key)
    socket = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as agent:
        try:
            # It prints this once it listens, which is after the socket appears.
            assert b"SSH_AUTH_SOCK" in agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", key], env=environment(SSH_AUTH_SOCK=socket), check=True)
            key.unlink()
            saved = public(key).read_bytes()
            for end in b"", b"\r\n", b"\n":
                public(key).write_bytes(saved.strip() + end)
                assert_runs(shared, public(key), key, SSH_AUTH_SOCK=socket)
        finally:
            agent.terminate()
    hint = approve(shared, public(key))[1].stderr
    assert "`ssh-add`" in hint and "SSH_AUTH_SOCK" in hint and "CRLF" not in hint


def test_a_certificate_approves_only_while_valid_and_for_the_principal(shared, key, certify):
    assert_runs(shared, certify("-V", "-5m:+1h"), key)
    assert_refused(shared, certify("-V", "-2h:-1h"), "expired")
    assert_refused(shared, certify("-n", "visitor"), "principal")


def test_a_revoked_key_stops_approving_at_once(shared, key):
    allow(shared, key)
    assert_runs(shared, key)
    write_atomic(shared.home.revoked_keys, public(key).read_bytes())
    assert_refused(shared, key, "revoked")


def test_a_certificate_revoked_by_a_krl_stops_approving(shared, key, certify, tmp_path):
    keygen("-k", "-f", tmp_path / "krl", certify("-z", "7"))
    write_atomic(shared.home.revoked_keys, (tmp_path / "krl").read_bytes())
    assert_refused(shared, certify("-z", "7"), "revoked")
    assert_runs(shared, certify("-z", "8"), key)


def test_with_a_saved_login_approve_needs_only_the_id_and_names_a_next_command_that_works(
    appliance, tmp_path
):
    config = {"XDG_CONFIG_HOME": tmp_path / "config"}
    with Gateway(appliance.home) as gateway:
        run("login", gateway.url, input=gateway.token("operator").encode(), **config)
        job_id = appliance.submit("print('hello')")
        assert run("approve", job_id, "--yes", **config).returncode == 2
        run("login", "--key", appliance.key, **config)

        status, screen = converse(["approve", job_id], [("[q]uit:", "y")], **config)

        assert status == 0 and f"{job_id} admitted" in screen
        suggested = screen.rpartition("Next: appliance ")[2].split()
        assert run(*suggested, **config).stdout == b"hello\n"
        appliance.key.unlink()
        gone = run("approve", appliance.submit(), "--yes", **config)
        assert gone.returncode == 2 and str(appliance.key) in gone.stderr
