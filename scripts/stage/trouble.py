"""What the soak does to plangate and its database."""

import argparse
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

from stage.plangate import Plangate
from stage.postgres import Postgres

PAST_THE_LEASE_SECONDS = 13


class Trouble:
    def __init__(
        self,
        replicas: list[Plangate],
        postgres: Postgres | None,
        traces: Path,
        options: argparse.Namespace,
    ) -> None:
        self._replicas, self._postgres = replicas, postgres
        self._traces, self._options = traces, options
        self._random = random.Random(options.seed)
        self._paused: tuple[Plangate, float] | None = None
        self.tally: Counter[str] = Counter()

    def strike(self, share: float) -> None:
        """Half the kills come at random. For the others, an apply waits in its middle."""
        if self._paused and time.monotonic() > self._paused[1]:
            self.resume()
        gates = self._traces.with_name("gates").iterdir()
        reached = [gate for gate in gates if (self._traces / gate.name).exists()]
        if reached or self._is_due("at random", self._options.kills // 2, share):
            self._kill(self._applying() if reached else None, reached[:1])
        elif self._postgres and self._is_due("database crashes", self._options.restarts, share):
            self._postgres.crash_and_recover()
        elif (
            self._postgres
            and not self._paused
            and self._is_due("pauses", self._options.pauses, share)
        ):
            victim = self._applying() or self._random.choice(self._replicas)
            seconds = PAST_THE_LEASE_SECONDS if self.tally["pauses"] % 2 else 3
            victim.server.process.send_signal(signal.SIGSTOP)
            self._paused = (victim, time.monotonic() + seconds)

    def resume(self) -> None:
        if self._paused:
            self._paused[0].server.process.send_signal(signal.SIGCONT)
        self._paused = None

    def _is_due(self, kind: str, total: int, share: float) -> bool:
        is_due = self.tally[kind] < min(share / 0.9, 1) * total and self._random.random() < 0.2
        self.tally[kind] += is_due
        return is_due

    def _applying(self) -> Plangate | None:
        query = "SELECT replica FROM runs WHERE state = 'running' AND applies IS NOT NULL"
        ids = (self._postgres and self._postgres.ask(query)) or []
        words = [f"this is the replica {each}" for each in ids]
        busy = (each for each in self._replicas if any(w in each.log.read_text() for w in words))
        return next(busy, None)

    def _kill(self, victim: Plangate | None, gates: list[Path]) -> None:
        victim = victim or self._random.choice(self._replicas)
        self.tally["kills"] += 1
        is_lost = self.tally["kills"] % 5 == 0
        with victim.server.killed():
            if is_lost:
                shutil.rmtree(victim.log.with_suffix("") / "data/mirrors", ignore_errors=True)
            for gate in gates:
                gate.unlink()
            is_long = is_lost and self._postgres
            time.sleep(PAST_THE_LEASE_SECONDS if is_long else self._random.random() * 2)
        if self._postgres:
            # One that starts while the database is down would refuse to.
            victim.server.wait_until_ready(f"{victim.url}/healthz")
