"""A reverse proxy on loopback that strips a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/some/prefix"


@contextmanager
def reverse_proxy(upstream, on_request=lambda verb, path: None):
    """Serves `upstream` under PREFIX, and nothing outside it. It tells the gateway nothing of the prefix.

    `on_request` may hold a request up, or return a status to answer it with.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status := on_request(self.command, self.path) if self.path.startswith(f"{PREFIX}/") else 410:
                self.send_error(status)
                return
            answer = httpx.request(
                self.command,
                upstream + self.path.removeprefix(PREFIX),
                headers=dict(self.headers),
                content=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                timeout=60,
                trust_env=False,
            )
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        finally:
            server.shutdown()
