"""Which socket a container must bind to reach the engine that `docker` talks to."""

from pathlib import Path

from scripts.host import SetupError, run, say
from scripts.images import tag

# Docker Desktop and Colima resolve a bind in their VM, which has the engine's socket here.
ENGINES_OWN = Path("/var/run/docker.sock")

_ASK = """
import http.client, json, socket
engine = http.client.HTTPConnection("engine")
engine.sock = socket.socket(socket.AF_UNIX)
engine.sock.settimeout(60)
engine.sock.connect("/socket")
engine.request("GET", "/info")
print(json.load(engine.getresponse())["ID"])
"""


def bindable(clients: Path) -> Path:
    """The client's socket or else the engine's own.

    A socket counts only if this same engine answers on it, from inside a container.
    """
    engine_id, faults = run("docker", "info", "--format", "{{.ID}}"), []
    for socket in dict.fromkeys([clients, ENGINES_OWN]):
        look = ["--rm", "--network=none", "--security-opt=label=disable"]
        look += [f"--mount=type=bind,source={socket},target=/socket", tag("python")]
        try:
            answered = run("docker", "run", *look, "python3", "-c", _ASK)
        except SetupError as error:
            faults.append(f"{socket}: {str(error).partition('` failed:')[2].strip()[-300:]}")
            continue
        if answered != engine_id:
            faults.append(f"{socket}: another engine answers")
            continue
        if socket != clients:
            say(f"A container cannot use {clients}, so DOCKER_SOCKET in .env must be {socket}")
        return socket
    raise SetupError("\n".join(["no container can reach the engine's socket:", *faults]))
