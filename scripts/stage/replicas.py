"""The queue with one replica and with four, where runs only wait."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from stage.checks import expect
from stage.gitea import Gitea, User, run_gitea
from stage.plangate import TOKEN_SCOPES, Plangate, Setup, run_plangate
from stage.postgres import Postgres, run_postgres
from stage.report import table
from stage.repository import MAIN, NAME, OWNER, Repository

REPOSITORIES, STACKS, PULLS = 100, 100, 10
WAIT_SECONDS, AT_ONCE = 10, 10
WAVES = 6
PATIENCE_SECONDS = 1800
ENGINE = f"""#!/bin/sh
case $1 in
version) echo '{{"terraform_version": "1.11.5"}}' ;;
validate) echo '{{"valid": true, "diagnostics": []}}' ;;
plan) sleep {WAIT_SECONDS}; for word; do case $word in -out=*) echo >"${{word#*=}}"; esac; done ;;
show) echo '{{"format_version": "1.2", "terraform_version": "1.11.5", "planned_values": {{}}}}' ;;
esac
"""
OVERLAPS = """SELECT count(*) FROM history a JOIN history b USING (repo, stack)
    WHERE a.id < b.id AND a.started < b.ended AND b.started < a.ended"""


def populate(gitea: Gitea, bot: User, top: Path, number: int) -> None:
    """Each pull request changes stacks of its own, so that every stack has one plan to make."""
    name = f"{NAME}-{number}" if number else NAME
    backend = 'terraform {{\n  backend "http" {{\n    address = "http://127.0.0.1/{}"\n  }}\n}}\n'
    files = {f"s{each}/main.tf": backend.format(f"{name}/{each}") for each in range(STACKS)}
    repository = Repository(gitea, [bot], files, top / name, name)
    changes = {
        f"c{pull}": {f"s{each}/change.tf": "locals {}\n" for each in range(pull, STACKS, PULLS)}
        for pull in range(PULLS)
    }
    for branch, head in zip(changes, repository.clone.push(MAIN, changes), strict=True):
        repository.open(gitea.admin, branch, "Change some stacks", head)


def wait_for_count(postgres: Postgres, rows: str, count: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := postgres.number(f"SELECT count(*) FROM {rows}")) < count:
        expect(time.monotonic() < deadline, f"only {found:.0f} of {count} in {rows}")
        time.sleep(1)


def measure(postgres: Postgres, replicas: list[Plangate]) -> tuple[float, list[str]]:
    """From the end of one wave of runs to the end of a later one, once the first has passed."""
    done, places = "history WHERE status = 'succeeded'", AT_ONCE * len(replicas)
    wait_for_count(postgres, done, postgres.number(f"SELECT count(*) FROM {done}") + places)
    first = int(postgres.number(f"SELECT count(*) FROM {done}"))
    groups = [[each.server for each in replicas], [postgres.server]]
    before = [sum(each.processor_seconds() for each in group) for group in groups]
    wait_for_count(postgres, done, first + WAVES * places)
    after = [sum(each.processor_seconds() for each in group) for group in groups]
    start, end = (
        postgres.number(f"SELECT ended FROM {done} ORDER BY ended OFFSET {count - 1} LIMIT 1")
        for count in (first, first + WAVES * places)
    )
    spent = zip(before, after, strict=True)
    each_run = [f"{(late - early) / (WAVES * places) * 1000:.0f} ms" for early, late in spent]
    return WAVES * places / (end - start) * 1000, each_run


def run(binary: Path, tools: Path, _engines: list[str], _rounds: int) -> str:
    with tempfile.TemporaryDirectory(prefix="plangate-") as name, ExitStack() as running:
        top = Path(name)
        top.chmod(0o711)
        (top / "bin").mkdir()
        (top / "bin/tofu").write_text(ENGINE)
        (top / "bin/tofu").chmod(0o755)
        gitea = running.enter_context(run_gitea(tools, top / "gitea"))
        bot = gitea.add_user("plangate", TOKEN_SCOPES)
        print("Opening the pull requests", file=sys.stderr)
        populate(gitea, bot, top, 0)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda each: populate(gitea, bot, top, each), range(1, REPOSITORIES)))

        postgres = running.enter_context(run_postgres(tools, top / "postgres"))
        flags = {"--repos": f"{OWNER}/*", "--max-runs": str(AT_ONCE)}
        setup = Setup(binary, tools, "tofu", "24h", flags, {"PATH": f"{top}/bin:/usr/bin:/bin"})
        setup = postgres.for_replicas(setup, top / "work")
        replicas: list[Plangate] = []
        rows, rates = [], []
        for count in (1, 4):
            print(f"With {count}", file=sys.stderr)
            while len(replicas) < count:
                home = top / f"replica-{len(replicas)}"
                replica = run_plangate(setup, gitea.url, bot.token, home)
                replicas.append(running.enter_context(replica))
            wait_for_count(postgres, "history", REPOSITORIES * STACKS)
            wait_for_count(postgres, "outbox WHERE sent > 0", 2 * REPOSITORIES * PULLS)
            rate, each_run = measure(postgres, replicas)
            rates.append(rate)
            ideal = count * AT_ONCE / WAIT_SECONDS
            rows.append([str(count), f"{rate:.2f}", f"{ideal:.0f}", f"{rate / rates[0]:.2f}"])
            rows[-1] += each_run
        expect(not postgres.number(OVERLAPS), "two runs had one stack at once")
    head = ["Replicas", "Runs a second", "At best", "Times one", "plangate", "PostgreSQL"]
    return table(head, rows)
