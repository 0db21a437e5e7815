"""`image build`, against the real engine and the real package indexes."""

import secrets
import shlex

import pytest

from appliance.admin.images import check_request
from scripts.host import run, succeeds
from tests.support.home import IMAGE, engine


@pytest.fixture
def new_tag():
    tags = []

    def make():
        tags.append(f"appliance-test-{secrets.token_hex(4)}:1")
        return tags[-1]

    yield make
    for tag in reversed(tags):
        succeeds("docker", "rmi", tag)


@pytest.mark.engine
def test_a_job_uses_the_packages_on_the_route_that_the_build_suggests(appliance, new_tag):
    command = ["image", "build", tag := new_tag(), "--pip", "six>=1.16,<2", "--apt", "hello"]
    built = appliance.cli(*command)
    assert built.stdout.strip() == engine().images.get(tag).id
    assert "installers run as root in a container, with this host's network" in built.stderr

    appliance.cli(*shlex.split(built.stderr.rpartition("next: appliance ")[2]))
    program = """
import importlib.util, os, six
print(six.__name__, importlib.util.find_spec("pip"), os.path.exists("/host.crt"), flush=True)
os.system("hello")
"""
    verdict = appliance.run(program, route=tag.removesuffix(":1"))
    assert appliance.stdout(verdict.job_id) == "six None False\nHello, world!\n"

    assert appliance.cli(*command).stdout == built.stdout

    failed = appliance.cli("image", "build", tag, "--pip", "six==0.0.0", "--apt", "hello", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "No matching distribution found for six==0.0.0" in failed.stderr
    assert engine().images.get(tag).id == built.stdout.strip()


@pytest.mark.engine
def test_a_bases_own_python_becomes_usr_bin_python3(idle, new_tag):
    recipe = (
        f"FROM {IMAGE}\nRUN rm /usr/bin/python3 && cp /usr/bin/python3.* /usr/local/bin/python3\nUSER 9\n"
    )
    run("docker", "build", "--force-rm", "--tag", base := new_tag(), "-", stdin=recipe)
    idle.cli("image", "build", tag := new_tag(), "--from", base)
    look = "import os, sys; print(os.path.realpath(sys.executable))"
    found = run("docker", "run", "--rm", "--network=none", tag, "/usr/bin/python3", "-c", look)
    assert found == "/usr/local/bin/python3"


@pytest.mark.engine
def test_a_missing_base_is_not_pulled(idle, fails):
    said = fails(idle.home, "image", "build", "unbuilt:1", "--from", "appliance-absent:1", "--pip", "six")
    assert "no image appliance-absent:1, and none is pulled for you" in said


@pytest.mark.parametrize(
    "package",
    [
        *("", "-e", "--pre", "six --pre", "./six", "/six", "file:///six", "six@file:///six", "six\n", "six-"),
        *("six;true", "$(true)", "`true`", "six|true", "six>out", "six&", "six'", "si*", "síx", "a" * 201),
    ],
)
def test_a_package_is_a_name_and_a_version_and_no_more(package):
    for pip, apt in ([package], []), ([], [package]):
        with pytest.raises(ValueError, match="takes one package's name and version"):
            check_request("science:1", pip, apt)


@pytest.mark.parametrize("package", ["six.whl", "six-1.0.tar.gz", "six.ZIP[extra]", "six==1.0.zip"])
def test_a_name_that_pip_would_take_for_a_file_is_refused(package):
    with pytest.raises(ValueError, match="takes one package's name and version"):
        check_request("science:1", [package], [])


def test_ordinary_names_pass_and_a_bad_tag_does_not():
    pip = [
        "Pillow",
        "ruamel.yaml",
        "pandas[excel,plot]==2.*",
        "torch==2.5.1+cpu",
        "numpy>=2,!=2.1.0",
        "q~=2.7",
    ]
    check_request("team/science:V1.0", pip, ["g++", "libstdc++6", "python3.11", "gcc=4:12.2.0-3"])
    with pytest.raises(ValueError, match="is not a tag"):
        check_request("Science 1", pip, [])
