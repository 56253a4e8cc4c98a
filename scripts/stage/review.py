"""The time and memory of `plangate review`, on real plans repeated until they are large."""

import itertools
import json
import re
import secrets
import sys
import tempfile
from pathlib import Path
from typing import Any

from stage.checkout import ROOT
from stage.measure import interleaved
from stage.report import table

SIZES = (10_000, 100_000)
MIXES = {
    "AWS": ["aws_vpc_replace", "aws_ingress_world", "aws_bucket_delete", "aws_tags_only"],
    "small": ["create", "update", "delete", "replace", "json_string", "sensitive_nested"],
    "secret": ["sensitive_variable"],
}
# Each copy of the fixtures' secret becomes one of its own.
CANARY = "CANARY-s3cret-7f3a"
FORMATS = ("markdown", "text", "json")
PARSE = "import json, sys; json.load(open(sys.argv[1]))"


def run(binary: Path, _tools: Path, _engines: list[str], rounds: int) -> str:
    rows = []
    with tempfile.TemporaryDirectory(prefix="plangate-") as name:
        plan = Path(name) / "plan.json"
        for (mix, cases), size in itertools.product(MIXES.items(), SIZES):
            print(f"review: {size} {mix} changes", file=sys.stderr)
            text = json.dumps(repeated(cases, size), separators=(",", ":"))
            plan.write_text(re.sub(CANARY, lambda _: secrets.token_urlsafe(), text))
            megabytes = plan.stat().st_size / 1e6
            commands = [[str(binary), "review", plan.name, "--format", each] for each in FORMATS]
            commands.append([sys.executable, "-c", PARSE, plan.name])
            *ours, parsing = interleaved(commands, plan.parent, min(rounds, 3))
            peak = max(cost.megabytes for cost in ours)
            times = [f"{cost.seconds:.2f} s" for cost in [*ours, parsing]]
            memory = f"{peak:.0f} MB ({peak / megabytes:.1f} times)"
            rows.append([f"{size:,} {mix}", f"{megabytes:.0f} MB", *times, memory])
    return table(["Changes", "JSON", *FORMATS, "Python's `json.load`", "Peak memory"], rows)


def repeated(cases: list[str], size: int) -> dict[str, Any]:
    """Each copy has an address of its own, and its part of the prior and the planned state."""
    plans = [json.loads((ROOT / f"fixtures/plans/{case}.tofu.json").read_text()) for case in cases]
    changes = [each for plan in plans for each in plan["resource_changes"]]
    real = itertools.cycle(each for each in changes if each["change"]["actions"] != ["no-op"])
    copies = [
        each | {"address": f"module.m{index}.{each['address']}"}
        for index, each in zip(range(size), real, strict=False)
    ]

    def state(side: str) -> dict[str, Any]:
        resources = [
            {key: each[key] for key in ("address", "mode", "type", "name", "provider_name")}
            | {"values": values, "sensitive_values": each["change"][f"{side}_sensitive"]}
            for each in copies
            if (values := each["change"][side])
        ]
        return {"root_module": {"resources": resources}}

    states = {"planned_values": state("after"), "prior_state": {"values": state("before")}}
    return {**plans[0], **states, "resource_changes": copies}
