"""A throwaway Gitea and its users."""

import base64
import os
import pwd
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stage.loopback import HOST, Api, free_port
from stage.server import Program, serve, unprivileged

ADMIN = "administrator"
PASSWORD_BYTES = 9


@dataclass(frozen=True)
class User:
    name: str
    token: str
    api: Api


class Gitea:
    """All users share one password, made for this run."""

    def __init__(self, url: str, password: str) -> None:
        self.url = url
        self.password = password
        self.admin = self._sign_in(ADMIN, ["all"])

    def add_user(self, name: str, scopes: list[str]) -> User:
        account = {"username": name, "email": address_of(name), "password": self.password}
        self.admin.api.post("/admin/users", account | {"must_change_password": False})
        return self._sign_in(name, scopes)

    def _sign_in(self, name: str, scopes: list[str]) -> User:
        base = f"{self.url}/api/v1"
        basic = base64.b64encode(f"{name}:{self.password}".encode()).decode()
        request = {"name": "scripts", "scopes": scopes}
        token = Api(base, f"Basic {basic}").post(f"/users/{name}/tokens", request)["sha1"]
        return User(name, token, Api(base, f"token {token}"))


@contextmanager
def run_gitea(tools: Path, directory: Path) -> Iterator[Gitea]:
    account = unprivileged()
    user = (account or pwd.getpwuid(os.geteuid())).pw_name
    port = free_port()
    template = Path(__file__).with_name("gitea.ini").read_text()
    settings = directory / "app.ini"
    directory.mkdir(mode=0o700)
    settings.write_text(
        template.format(
            user=user, directory=directory, host=HOST, port=port, secret=secrets.token_hex()
        )
    )
    if account:
        for path in (directory, settings):
            os.chown(path, account.pw_uid, account.pw_gid)

    environment = {
        "PATH": f"{tools / 'bin'}{os.pathsep}{os.defpath}",
        "HOME": str(directory),
        "USER": user,
        "GITEA_WORK_DIR": str(directory),
    }
    program = Program(tools / "bin/gitea", directory, environment, account)
    config = ["--config", str(settings)]
    url = f"http://{HOST}:{port}"
    with serve(program, ["web", *config], directory.with_suffix(".log")) as server:
        server.wait_until_ready(f"{url}/api/healthz")
        # The API cannot make the first user.
        password = secrets.token_hex(PASSWORD_BYTES)
        admin = ["--username", ADMIN, "--email", address_of(ADMIN), "--password", password]
        role = ["--admin", "--must-change-password=false"]
        program.run(["admin", "user", "create", *config, *admin, *role])
        yield Gitea(url, password)


def address_of(name: str) -> str:
    return f"{name}@example.com"
