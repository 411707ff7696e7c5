"""A mock server on loopback. It passes requests on to a real one, unless a test has a fault set."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        faults = self.server.faults.items()
        request = f"{self.command} {self.path.partition('?')[0]}"
        fault = next((fault for wanted, fault in faults if _fits(wanted, request)), None)
        (fault or Handler.pass_on)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def forward(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        try:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            response = connection.getresponse()
            return response.status, response.read(), response.getheader("content-type", "")
        finally:
            connection.close()

    def pass_on(self):
        status, body, kind = self.forward()
        self.reply(status, body, {"content-type": kind})

    def reply(self, status, body=None, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        """Keeps the tests' output clean."""


def _fits(wanted, request):
    start, _, end = wanted.partition("*")
    return request.startswith(start) and request.endswith(end)


class Relay(ThreadingHTTPServer):
    """`faults` maps a pattern such as "POST */runs" to a function of the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream_port = None
        self.faults, self.requests = {}, []
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def count(self, wanted):
        return sum(_fits(wanted, f"{method} {path}") for method, path, _ in self.requests)

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()


def answering(status, body=None, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(status, body, named)


def hanging(handler):
    handler.server.stopping.wait()


def dropping(handler):
    """Closes the connection without an answer, as a server does that goes down."""
