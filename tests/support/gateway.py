"""A real gateway process on a free loopback port."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import tomli_w

from appliance.client import connect
from appliance.client.http.wire import API
from appliance.core.codes import ApplianceError
from appliance.gateway.tokens import add_token, revoke_token
from appliance.home.files import write_atomic
from appliance.home.layout import Home


class Gateway:
    """`with Gateway(home) as gateway:` and then `gateway.url`, `.token(role)` or `.client(role)`.

    `prelude` is Python that the process runs before the command, to give up privileges for example.
    """

    def __init__(self, home, prelude=""):
        self.home = home if isinstance(home, Home) else Home(Path(home))
        self.prelude = prelude
        self.port = self.metrics_port = 0
        self.process = None
        self._tokens = {}
        self._stack = ExitStack()

    def __enter__(self):
        self._log = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "stderr"
        self._stack.callback(self._revoke_tokens)
        self._stack.callback(self.stop)
        try:
            self.start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _revoke_tokens(self):
        """Tests share homes, and the next to use this one may ask for the same names."""
        for name in self._tokens:
            with suppress(ApplianceError):  # The test has revoked it, or has damaged the file.
                revoke_token(self.home, name)

    def start(self):
        """Start it, on the ports that it had before if it had any."""
        program = f"{self.prelude}\nfrom appliance.cli import main\nmain()"
        arguments = ["gateway", "--home", self.home.root, "--listen", f"127.0.0.1:{self.port}"]
        arguments += ["--metrics-listen", f"127.0.0.1:{self.metrics_port}"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen([sys.executable, "-c", program, *arguments], stderr=log)
        deadline = time.monotonic() + 60
        while not (match := re.search(r"listening on (http://127.0.0.1:(\d+))\n", self.log())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.02)
        self.url, self.port = match[1], int(match[2])
        self.metrics_port = int(re.search(r"http://127.0.0.1:(\d+)/metrics\n", self.log())[1])
        httpx.get(f"{self.url}/healthz", timeout=60, trust_env=False).raise_for_status()

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(20)
            finally:
                self.process.kill()

    def log(self):
        return self._log.read_text()

    def token(self, role, name=None, **limits):
        """The token of that name, by default the role's own, issued with `limits` when first asked for."""
        name = name or role
        if name not in self._tokens:
            self._tokens[name] = add_token(self.home, name, role, **limits)
        return self._tokens[name]

    def client(self, role="operator", name=None):
        """A client over the URL. An operator's token may do all that the API offers."""
        return self._stack.enter_context(connect(url=self.url, token=self.token(role, name)))

    def http(self, role="operator", name=None):
        """A plain httpx client, with paths relative to the API's root."""
        headers = {"Authorization": f"Bearer {self.token(role, name)}"}
        # With a bound on idle connections, one thread may close the one that another has just been given.
        limits = httpx.Limits(max_connections=100, max_keepalive_connections=None)
        return self._stack.enter_context(
            httpx.Client(base_url=self.url + API, headers=headers, timeout=60, limits=limits, trust_env=False)
        )

    def configure(self, **tables):
        """Replace `config/gateway.toml`, as in `configure(limits={"upload_bytes": 100})`."""
        write_atomic(
            self.home.config / "gateway.toml", tomli_w.dumps({"schema_version": 1, **tables}).encode()
        )
