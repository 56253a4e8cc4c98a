"""Ports and HTTP on the loopback interface."""

import json
import socket
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any

from stage.checks import StageError

HOST = "127.0.0.1"

# urllib would otherwise send even loopback requests to a proxy named in the environment.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class HttpError(StageError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} answered {status}: {body}")
        self.status = status
        self.body = body


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def send(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        with _DIRECT.open(request, timeout=30) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        reply = error.read().decode(errors="replace").strip()
        raise HttpError(f"{method} {url}", error.code, reply) from None


def answers(url: str) -> bool:
    try:
        send("GET", url, {})
    except (HttpError, OSError):
        return False
    return True


@dataclass(frozen=True)
class Api:
    """A JSON API, as one user sees it."""

    base: str
    authorization: str

    def under(self, path: str) -> "Api":
        return Api(self.base + path, self.authorization)

    def get(self, path: str) -> Any:
        return self.call("GET", path, None)

    def post(self, path: str, body: object) -> Any:
        return self.call("POST", path, body)

    def call(self, method: str, path: str, body: object) -> Any:
        headers = {"Authorization": self.authorization, "Content-Type": "application/json"}
        encoded = None if body is None else json.dumps(body).encode()
        reply = send(method, self.base + path, headers, encoded)
        return json.loads(reply) if reply.strip() else None
