"""What plangate adds to the engine's own time, from webhook to verdict, and its idle memory.

Each round pushes a new commit to one pull request, so no saved plan can be reused. The script
sends the webhook itself and the timer is long, which leaves Gitea's delivery delay out.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from stage.checkout import Files, fixture
from stage.checks import expect
from stage.plangate import Setup
from stage.report import table
from stage.repository import PLAN, PullRequest
from stage.world import World, run_world

BRANCH = "resize-web"
STACK = "prod"
TARGET_SECONDS = 1.0
TARGET_MEGABYTES = 40.0
POLL_SECONDS = 0.025
# Lets Gitea and plangate finish the previous step's background work before the next reading.
REST_SECONDS = 1.0
ENGINE_STEPS = (
    ["fmt", "-check"],
    ["init", "-input=false"],
    ["validate", "-json"],
    ["plan", "-input=false", "-lock=false", "-out=saved.tfplan"],
    ["show", "-json", "saved.tfplan"],
)


@dataclass(frozen=True)
class Round:
    through_plangate: float
    engine_alone: float

    @property
    def added(self) -> float:
        return self.through_plangate - self.engine_alone


@dataclass(frozen=True)
class Result:
    engine: str
    rounds: list[Round]
    megabytes_at_start: float
    megabytes_after: float


def run(binary: Path, tools: Path, engines: list[str], rounds: int) -> str:
    results = [measure(Setup(binary, tools, engine, "24h"), rounds) for engine in engines]
    return (
        f"{summarise(results)}\n\n"
        f"Times are the median (maximum) of {rounds} interleaved rounds, and the added time is "
        f"taken round by round. The verdict is polled every {POLL_SECONDS * 1000:.0f} ms."
    )


def measure(setup: Setup, count: int) -> Result:
    with run_world(setup) as world:
        at_start = idle_megabytes(world)
        pull: PullRequest | None = None
        rounds = []
        for number in range(1, count + 1):
            print(f"{setup.engine}: round {number} of {count}", file=sys.stderr)
            change = resized(number)
            pull = push(world, pull, change)
            files = fixture("base") | change
            # Taking turns at going first keeps warm caches from favouring one side.
            if number % 2:
                alone = time_engine(setup, world.directory, files)
                through = time_plangate(world, pull)
            else:
                through = time_plangate(world, pull)
                alone = time_engine(setup, world.directory, files)
            rounds.append(Round(through, alone))
        return Result(engine_name(setup, world.directory), rounds, at_start, idle_megabytes(world))


def resized(number: int) -> Files:
    path = f"{STACK}/web.tf"
    return {path: fixture("base")[path].replace("replicas = 2", f"replicas = {2 + number}")}


def push(world: World, pull: PullRequest | None, change: Files) -> PullRequest:
    repository, title = world.repository, "Resize the web tier"
    if pull is None:
        pull = repository.propose(world.author, BRANCH, title, change)
    else:
        pull = replace(pull, head=repository.commit(world.author, BRANCH, title, change))
    repository.wait_until_settled(pull)
    return pull


def time_plangate(world: World, pull: PullRequest) -> float:
    time.sleep(REST_SECONDS)
    early = world.repository.has_status(pull.head)
    expect(not early, "plangate started before the webhook, so the round would flatter it")
    started = time.perf_counter()
    world.plangate.notify_of_push(pull.number)
    world.expect_status(pull.head, PLAN, "success", every=POLL_SECONDS)
    return time.perf_counter() - started


def time_engine(setup: Setup, parent: Path, files: Files) -> float:
    """Plans against empty state, as plangate does here: nothing is ever merged."""
    top = Path(tempfile.mkdtemp(dir=parent))
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)
    time.sleep(REST_SECONDS)
    started = time.perf_counter()
    for step in ENGINE_STEPS:
        run_engine(setup, top / STACK, step)
    return time.perf_counter() - started


def run_engine(setup: Setup, directory: Path, arguments: list[str]) -> str:
    config = directory / "mirror.tfrc"
    mirror = f"filesystem_mirror {{ path = {json.dumps(str(setup.tools / 'providers'))} }}"
    config.write_text(f"provider_installation {{\n  {mirror}\n}}\n")
    environment = {
        "PATH": os.defpath,
        "HOME": str(directory),
        "CHECKPOINT_DISABLE": "1",
        "TF_CLI_CONFIG_FILE": str(config),
    }
    done = subprocess.run(
        [setup.tools / "bin" / setup.engine, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    expect(
        done.returncode == 0, f"`{setup.engine} {arguments[0]}` failed:\n{done.stdout}{done.stderr}"
    )
    return done.stdout


def engine_name(setup: Setup, directory: Path) -> str:
    return run_engine(setup, directory, ["version"]).splitlines()[0]


def idle_megabytes(world: World) -> float:
    time.sleep(2 * REST_SECONDS)
    world.plangate.server.expect_running()
    return world.plangate.server.resident_megabytes()


def summarise(results: list[Result]) -> str:
    def spread(seconds: list[float]) -> str:
        return f"{statistics.median(seconds):.2f} s ({max(seconds):.2f} s)"

    def column(result: Result) -> list[str]:
        return [
            result.engine,
            spread([one.through_plangate for one in result.rounds]),
            spread([one.engine_alone for one in result.rounds]),
            spread([one.added for one in result.rounds]),
            f"{result.megabytes_at_start:.1f} MB",
            f"{result.megabytes_after:.1f} MB",
        ]

    labels = [
        "",
        "Webhook to verdict",
        "The engine alone",
        "Added by plangate",
        "Idle memory at start",
        "Idle memory after the rounds",
    ]
    memory = f"under {TARGET_MEGABYTES:g} MB"
    targets = ["Target", "", "", f"under {TARGET_SECONDS:g} s", memory, memory]
    header, *rows = map(list, zip(labels, *map(column, results), targets, strict=True))
    return table(header, rows)
