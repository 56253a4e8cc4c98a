"""A throwaway PostgreSQL, which waits for its disk as a real one does."""

import base64
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from stage.checks import wait_for
from stage.loopback import HOST, free_port
from stage.plangate import Setup
from stage.server import Program, Server, serve, unprivileged


@dataclass(frozen=True)
class Postgres:
    server: Server
    url: str
    psql: Path

    def ask(self, query: str) -> list[str] | None:
        """Its rows, or nothing if it does not answer."""
        command = [str(self.psql), "-XAt", "-c", query, self.url]
        done = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
        return None if done.returncode else done.stdout.splitlines()

    def number(self, query: str) -> float:
        return float(wait_for("PostgreSQL to answer", lambda: self.ask(query))[0])

    def crash_and_recover(self) -> None:
        with self.server.killed(signal.SIGQUIT):
            pass
        self.number("SELECT 1")

    def for_replicas(self, setup: Setup, work_dir: Path) -> Setup:
        key = base64.b64encode(secrets.token_bytes(32)).decode()
        flags = setup.flags | {"--work-dir": str(work_dir), "--database-url": self.url}
        environment = setup.environment | {"PLANGATE_SEAL_KEY": key}
        return replace(setup, flags=flags, environment=environment)


@contextmanager
def run_postgres(tools: Path, directory: Path) -> Iterator[Postgres]:
    """Under root, others must be able to pass through the directory above."""
    account, port = unprivileged(), str(free_port())
    directory.mkdir(mode=0o700)
    if account:
        os.chown(directory, account.pw_uid, account.pw_gid)
    initdb = Program(tools / "bin/initdb", directory, {}, account)
    initdb.run(["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8"])
    program = replace(initdb, path=tools / "bin/postgres")
    arguments = ["-D", "data", "-h", HOST, "-p", port, "-k", ""]
    with serve(program, arguments, directory.with_suffix(".log")) as server:
        url = f"postgres://postgres@{HOST}:{port}/postgres"
        postgres = Postgres(server, url, tools / "bin/psql")
        postgres.number("SELECT 1")
        yield postgres
