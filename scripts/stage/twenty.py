"""A pull request with twenty stacks, beside the baseline, which plans them in turn."""

import os
import statistics
import sys
from dataclasses import replace
from pathlib import Path

from stage.report import table
from stage.repository import MAIN, PLAN, PullRequest
from stage.watch import Watch
from stage.workloads import WORKLOADS, Workload, Yard, run_yard
from stage.world import World, run_world

STACKS = [f"stack-{number}" for number in range(20)]


def run(binary: Path, tools: Path, engines: list[str], rounds: int) -> str:
    rows = []
    for name in os.environ.get("WORKLOADS", "aws,none").split(","):
        for engine in engines:
            with run_yard(binary, tools, engine) as yard:
                workload = WORKLOADS[name]
                rows.append([f"{workload.title}, {engine}", *measure(yard, workload, rounds)])
    header = ["", "Atlantis's steps", "Verdict", "Ratio", "Plans after a push to one"]
    return f"{table(header, rows)}\n\nEach is the median of {rounds} interleaved rounds."


def measure(yard: Yard, workload: Workload, rounds: int) -> list[str]:
    first = STACKS[0]
    lock = yard.lock_file(yard.write(yard.stack(first, workload.code(0))) / first)
    files = {f"{stack}/{name}": text for stack in STACKS for name, text in lock.items()}
    for stack in STACKS:
        files |= yard.stack(stack, workload.code(0))
    theirs, ours = [], []
    with run_world(yard.setup, files) as world:
        repository, branch = world.repository, "change"
        [head] = repository.clone.push(MAIN, {branch: {f"{first}/main.tf": workload.code(1)}})
        pull = repository.open(world.author, branch, "Change every stack", head)
        plan(world, pull)
        for number in range(rounds):
            change = {f"{stack}/main.tf": workload.code(number + 2) for stack in STACKS}
            [head] = repository.clone.push(branch, {branch: change})
            ours.append(plan(world, replace(pull, head=head))[0])
            theirs.append(yard.atlantis_steps(repository.url, branch, STACKS))
            print(f"{workload.title}: {ours[-1]:.1f} s, {theirs[-1]:.1f} s", file=sys.stderr)
        [head] = repository.clone.push(branch, {branch: {f"{first}/main.tf": workload.code(-1)}})
        plans = plan(world, replace(pull, head=head))[1]
    ratio = statistics.median(own / other for own, other in zip(ours, theirs, strict=True))
    times = (f"{statistics.median(each):.1f} s" for each in (theirs, ours))
    return [*times, f"{ratio:.2f}", str(plans)]


def plan(world: World, pull: PullRequest) -> tuple[float, int]:
    """The seconds to the verdict, and the number of plans."""
    world.repository.wait_until_settled(pull)
    watch = Watch(world, pull)
    seconds = watch.until(lambda: world.repository.verdict(pull.head, PLAN))
    world.expect_status(pull.head, PLAN, "success")
    return seconds, watch.count("plan starts")
