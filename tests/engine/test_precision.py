"""The probes compute in full float32 on a card whose plugin starts with a faster, coarser format."""

import json

from envbuild.checks.steps import probe_files
from envbuild.runners.runner import WORK
from envbuild.stacks import load_stack
from tests.rig import vendors

SCRIPT = """
import json, sys
from envbuild_probes import torch_checks, workload
npu = json.loads(sys.argv[1])
settings = {"seed": 0, "batch": 4, "precision": "float32", "warmup": 1, "steps": 1}
settings |= {"pin_memory": False, "pin_in_main_thread": False}
losses = [workload.train(settings | {"framework": one})["losses"] for one in (npu, {"device": "cpu"})]
print(json.dumps(losses))
torch_checks.check_matmul(npu)
"""


def test_hf32_is_off_for_products_and_for_the_workloads_convolutions(torch_project, real, engine):
    project = torch_project
    vendors.plugin_wheel(project.wheels, "torch_npu", "1")
    for path, content in probe_files().items():
        project.write(f"probes{path.removeprefix(WORK)}", content.decode())
    project.matrix(
        base=real["base"],
        sources={"default": real["public"], "plugin": "./wheels"},
        packages=["torch", "numpy<2", {"require": "torch_npu", "from": "plugin"}],
        files={"probes": "/probes"},
        env={"PYTHONPATH": "/probes", "RIG_CARDS": "1", "RIG_CARD": "910B3"},
    )
    framework = json.dumps(load_stack("ascend").frameworks[0].as_json())
    on_card, on_cpu = json.loads(engine.run(project.cell("--no-test")["image"], "python", "-c", SCRIPT, framework))
    assert [round(loss, 5) for loss in on_card] == [round(loss, 5) for loss in on_cpu]
