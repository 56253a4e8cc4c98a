"""The time that `plangate stacks --base` takes to find the affected stacks among many."""

import subprocess
import sys
import tempfile
from pathlib import Path

from stage.checks import expect
from stage.measure import interleaved
from stage.report import table

SIZES = (1_000, 10_000)
STACKS_PER_MODULE = 20
MAIN = """terraform {{
  backend "s3" {{
    bucket = "states"
    key    = "{name}.tfstate"
  }}
}}

data "terraform_remote_state" "network" {{
  backend = "s3"
  config  = {{ bucket = "states", key = "{first}.tfstate" }}
}}

module "service" {{
  source = "../../modules/{team}"
  policy = file("${{path.module}}/policy.json")
  vpc    = data.terraform_remote_state.network.outputs.vpc
}}
"""
MODULE = """module "labels" {{
  source = "../labels"
  team   = "{team}"
}}
"""
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def run(binary: Path, _tools: Path, _engines: list[str], rounds: int) -> str:
    rows = []
    ours = [str(binary), "stacks", "--base", "main"]
    baseline = ["git", "grep", "--threads=1", "--count", "source", "main"]
    for size in SIZES:
        print(f"stacks: {size}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="plangate-") as name:
            build(Path(name), size)
            listed = subprocess.check_output(ours, cwd=name, text=True).splitlines()
            affected = sum(not line.startswith(" ") for line in listed)
            expect(affected == STACKS_PER_MODULE, f"{affected} stacks are affected")
            found, read = interleaved([ours, baseline], Path(name), min(rounds, 5))
        times = [f"{cost.seconds:.2f} s" for cost in (found, read)]
        rows.append([f"{size:,}", *times, f"{found.megabytes:.0f} MB"])
    return table(["Stacks", "`plangate stacks`", "`git grep`", "Peak memory"], rows)


def build(top: Path, size: int) -> None:
    """Each team has a module and a first stack that its others read. One module is then edited."""
    files = {"modules/labels/main.tf": 'variable "team" {}\n'}
    for index in range(size):
        team = f"team{index // STACKS_PER_MODULE}"
        name = f"{team}/stack{index % STACKS_PER_MODULE}"
        files[f"{name}/main.tf"] = MAIN.format(name=name, first=f"{team}/stack0", team=team)
        files[f"{name}/policy.json"] = f'{{"id": {index}}}\n'
        files[f"modules/{team}/main.tf"] = MODULE.format(team=team)
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)
    for step in ("init -q -b main", "add .", "commit -qm Start", "repack -adq"):
        subprocess.run([*GIT, *step.split()], cwd=top, check=True)
    (top / "modules/team0/outputs.tf").write_text('output "id" {\n  value = 1\n}\n')
