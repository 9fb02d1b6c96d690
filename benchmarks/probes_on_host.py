"""Runs a stack's probes on a machine that has a card, PyTorch and no Docker.

    python -m benchmarks.probes_on_host write cuda FOLDER
    sh FOLDER/run.sh > output                                (on the machine with the card)
    python -m benchmarks.probes_on_host judge cuda output

The steps and their judging are `envbuild test --full`'s own. One round of `accept`'s workload follows them.
"""

import json
import sys
from pathlib import Path

from benchmarks.common import row, table
from envbuild.checks import definitions, kinds
from envbuild.checks.devices import device_results, device_steps, judge_devices
from envbuild.checks.steps import PlanResult, StepResult, probe_files
from envbuild.model.acceptance import Round
from envbuild.model.manifest import Inventory
from envbuild.runners.runner import WORK
from envbuild.stacks import load_stack

TOKEN = "step:"
# Both halves must ask the kernel for the same sum.
kinds._KERNEL_SIZE = 777

action, name, path = sys.argv[1:]
stack = load_stack(name)
framework = stack.frameworks[0]
checks = definitions.for_captured(stack, Inventory(packages=dict.fromkeys(["torch", *framework.imports], "")))[1:]

if action == "write":
    settings = {"seed": 0, "batch": 64, "precision": "float32", "warmup": 5, "steps": 300, "num_workers": 2}
    settings |= {"pin_memory": True, "pin_in_main_thread": False, "framework": framework.as_json()}
    steps = [*device_steps(stack.run.reader), *(step for check in checks for step in kinds.steps_for(check))]
    steps.append({"name": "workload", "probe": "workload:train", "given": settings, "timeout": 300})
    files = probe_files() | {
        "/plan.json": json.dumps({"token": TOKEN, "steps": steps, "inbox": "", "patience": 0}).encode(),
        "/run.sh": b'cd "$(dirname "$0")" && exec python3 -B launch.py supervisor plan.json\n',
    }
    for member, content in files.items():
        target = Path(path, member.removeprefix(WORK).lstrip("/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
else:
    lines = [line.removeprefix(TOKEN) for line in Path(path).read_text().splitlines() if line.startswith(TOKEN)]
    plan = PlanResult({step.name: step for step in (StepResult(**json.loads(line)) for line in lines)})
    print(judge_devices(stack.run.reader, device_results(plan), stack.errors)[0])
    table("Check", "Status", "Detail")
    for check in checks:
        judged = kinds.judge(check, Inventory(), plan)
        row(check.name, judged.status, judged.detail)
    one = Round.model_validate(plan.steps["workload"].data)
    losses = f"loss {one.losses[0]:.2f} to {one.losses[-1]:.2f}"
    row("workload", one.device, f"{one.throughput:.0f} samples/s, {losses}, peak memory {one.peak_memory}")
