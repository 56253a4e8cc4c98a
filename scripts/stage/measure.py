"""Times one command and reads its peak memory."""

import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stage.checks import expect

# A child starts with its parent's peak memory, so a bare interpreter is the parent.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""
BLOCKED = 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def once(command: list[str], directory: Path) -> Cost:
    launch = [sys.executable, "-S", "-c", LAUNCHER, *command]
    done = subprocess.run(launch, cwd=directory, stdout=subprocess.PIPE, text=True, check=True)
    seconds, kibibytes, code = done.stdout.split()
    expect(int(code) in (0, BLOCKED), f"`{' '.join(command)}` ended with {code}")
    return Cost(float(seconds), int(kibibytes) * 1024 / 1e6)


def interleaved(commands: list[list[str]], directory: Path, rounds: int) -> list[Cost]:
    """For each command, its median time and its highest peak."""
    costs = zip(*([once(each, directory) for each in commands] for _ in range(rounds)), strict=True)
    return [
        Cost(statistics.median(one.seconds for one in each), max(one.megabytes for one in each))
        for each in costs
    ]
