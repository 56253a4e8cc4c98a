"""Turns failures and signals into an orderly exit, so that every child is stopped."""

import signal
import sys
from collections.abc import Callable

from stage.checks import StageError


def run(name: str, body: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        body()
    except (StageError, OSError) as error:
        sys.exit(f"{name}: {error}")
