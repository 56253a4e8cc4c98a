"""The engines' `http` state backend, with locks. It is a program of its own: backend.py PORT."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

STATES: dict[str, bytes] = {}
LOCKS: dict[str, bytes] = {}


class Backend(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._answer(200 if self.path in STATES or self.path == "/" else 404, STATES.get(self.path))

    def do_POST(self) -> None:
        address, state = urlsplit(self.path), self._body()
        held = LOCKS.get(address.path)
        if held and [json.loads(held)["ID"]] != parse_qs(address.query).get("ID"):
            self._answer(423, held)
        else:
            STATES[address.path] = state
            self._answer(200)

    def do_LOCK(self) -> None:
        wanted = self._body()
        held = LOCKS.setdefault(self.path, wanted)
        self._answer(200 if held == wanted else 423, held)

    def do_UNLOCK(self) -> None:
        self._body()
        LOCKS.pop(self.path, None)
        self._answer(200)

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _answer(self, status: int, body: bytes | None = None) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Backend).serve_forever()
