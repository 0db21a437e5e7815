"""Get a checkout ready for Compose: build the images, and write what this host needs into `.env`."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts import images
from scripts.base import BASE, is_present, obtain
from scripts.host import ROOT, engine_socket, run, run_main, say, succeeds
from scripts.sockets import bindable

PROMETHEUS_STAND_IN = {"PROMETHEUS_IMAGE": images.tag("prometheus")}
# Compose wants an image even for a service that it does not start.
NO_GRAFANA = {"GRAFANA_IMAGE": BASE, "GRAFANA_REPLICAS": "0"}

_MARK = "# Only while the pinned image cannot be pulled:"


def pinned_image(setting: str) -> str:
    """The default that compose.yaml gives `setting`."""
    [image] = re.findall(rf"\$\{{{setting}:-(.+)\}}", (ROOT / "compose.yaml").read_text())
    return str(image)


def project_name(checkout: Path) -> str:
    """`appliance`, unless a bare `docker compose up` has already made a home under the folder's name."""
    name = re.sub(r"[^a-z0-9_-]", "", checkout.name.lower()).lstrip("_-")
    return name if succeeds("docker", "volume", "inspect", f"{name}_state") else "appliance"


def _obtain_monitoring() -> dict[str, str]:
    """The settings that make up for the images that cannot be pulled."""
    settings: dict[str, str] = {}
    if not obtain(image := pinned_image("PROMETHEUS_IMAGE")):
        say(f"{image} cannot be pulled, so Debian's Prometheus stands in for it")
        images.build_recipes("prometheus")
        settings |= PROMETHEUS_STAND_IN
    if not obtain(image := pinned_image("GRAFANA_IMAGE")):
        say(f"{image} cannot be pulled, so the stack goes on without Grafana")
        settings |= NO_GRAFANA
    return settings


def prepare() -> dict[str, str]:
    """Make every image that the stack needs present, and return the settings for this host."""
    clients = engine_socket()
    if run("docker", "info", "--format", "{{.DockerRootDir}}").startswith("/var/snap/"):
        say("Warning: snap's Docker cannot start a container with no-new-privileges: see docs/deploying.md")
    # Prometheus and Grafana read these as other users, whatever umask the checkout was made with.
    run("chmod", "-R", "a+rX", ROOT / "config")
    images.get_ready()
    with ThreadPoolExecutor() as pool:
        services = pool.submit(images.build_recipes, "worker", "gateway")
        # Routes pin the job image, so only `make images` replaces it.
        if not is_present(images.tag("python")):
            images.build_recipes("python")
        settings = {"COMPOSE_PROJECT_NAME": project_name(ROOT), "BASE_IMAGE": BASE}
        settings |= {"DOCKER_SOCKET": str(bindable(clients))} | _obtain_monitoring()
        services.result()
    return settings


def write_env(path: Path, settings: dict[str, str]) -> None:
    """Add the settings that the file lacks. Its own lines stay, except stand-ins from an earlier run."""
    stand_ins = {
        key: f"{_MARK}\n{key}={value}\n" for key, value in (PROMETHEUS_STAND_IN | NO_GRAFANA).items()
    }
    path.touch(mode=0o600)  # It may come to hold a database password.
    text = "".join(f"{line}\n" for line in path.read_text(encoding="utf-8-sig").splitlines())
    for lines in stand_ins.values():
        text = text.replace(lines, "")
    present = set(re.findall(r"^\s*(?:export\s+)?(\w+)\s*=", text, re.MULTILINE))
    if "GRAFANA_IMAGE" in present:
        present.add("GRAFANA_REPLICAS")
    for key, value in settings.items():
        if key not in present:
            text += stand_ins.get(key, f"{key}={value}\n")
    path.write_text(text, encoding="utf-8")


def main() -> None:
    write_env(ROOT / ".env", prepare())


if __name__ == "__main__":
    run_main(main)
