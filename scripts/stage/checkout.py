"""What comes from this checkout: the tools, the binary and the fixtures."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

from stage.checks import expect

ROOT = Path(__file__).resolve().parents[2]
ENGINES = ("tofu", "terraform")

Files = dict[str, str]


def install_tools(which: str = "demo") -> Path:
    command = [sys.executable, str(ROOT / "scripts/install-tools"), which]
    return Path(output_of(command).strip())


def build_plangate(profile: Literal["dev", "release"]) -> Path:
    if given := os.environ.get("PLANGATE_BIN"):
        expect(Path(given).is_file(), f"PLANGATE_BIN names {given}, which is not a file")
        return Path(given).resolve()
    # Cargo is asked where the binary went, because its configuration can move `target`.
    build = ["cargo", "build", "--locked", "--profile", profile, "--bin", "plangate"]
    report = output_of([*build, "--message-format=json-render-diagnostics"])
    messages = (json.loads(line) for line in report.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def fixture(name: str) -> Files:
    """The files under fixtures/demo/NAME, by their path in the demo's repository."""
    top = ROOT / "fixtures/demo" / name
    files = (path for path in sorted(top.rglob("*")) if path.is_file())
    return {path.relative_to(top).as_posix(): path.read_text() for path in files}


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    expect(done.returncode == 0, f"`{' '.join(command)}` failed")
    return done.stdout
