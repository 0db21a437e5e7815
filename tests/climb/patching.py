"""Folders as bytes and modes, and real `git apply` on them."""

import os
import subprocess

from appliance.experiment.render.patch_format import Version


def write_versions(folder, versions):
    for name, version in versions.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(version.data)
        path.chmod(0o755 if version.executable else 0o644)
    return folder


def versions_in(folder):
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: Version(path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for name, path in paths.items()
        if not name.startswith(".git/")
    }


def git_apply(folder, patch, *options):
    """With none of this machine's settings, and in no repository above the folder."""
    env = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    done = subprocess.run(["git", "apply", *options], input=patch, cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
