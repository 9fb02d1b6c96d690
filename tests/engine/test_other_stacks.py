"""The cpu and Ascend stacks, and a vendor that exists only as a YAML file, with real PyTorch and no card."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.rig import vendors
from tests.rig.engine import BASE, CACHE
from tests.rig.project import ROOT, check, statuses

FRAMEWORK = ["import", "matmul", "train-step"]


def test_the_shipped_cpu_matrix_passes_on_real_torch(torch_project, real, engine):
    project = torch_project
    shutil.copy(ROOT / "matrices/cpu.yaml", project.folder)
    engine.docker("tag", real["base"], "mirror.invalid/library/python:3.11-slim-bookworm")
    project.env["PIP_FIND_LINKS"] = real["public"]
    command = ("render", "cpu.yaml", "--mirror", "docker.io=mirror.invalid", "--source", f"vendor={real['public']}")
    cells = project(*command)["cells"]
    assert [statuses(cell) for cell in cells] == [dict.fromkeys(["pins", *FRAMEWORK, "numpy-version"], "passed")] * 2
    assert [(cell["status"], cell["manifest"]) for cell in project(*command)["cells"]] == [
        ("unchanged", cell["manifest"]) for cell in cells
    ]


def test_ascend_through_its_runtime_and_through_plain_devices(torch_project, real, engine):
    project = torch_project
    vendors.plugin_wheel(project.wheels, "torch_npu", "2.13.0", ["torch==2.13.0+cpu"])
    vendors.plugin_wheel(project.wheels, "torch_npu", "2.13.0.post2")
    keys = {
        "axes": {"cann": ["8.5.0"], "chip": ["910B"], "torch": ["2.13.0"], "torch_npu": ["2.13.0"]},
        "base": engine.derive("rig/cann:1", 'ENTRYPOINT ["/usr/local/Ascend/entry.sh"]', base=real["base"]),
        "sources": {"default": real["public"], "vendor": real["public"], "plugin": "./wheels"},
        "packages": [{"require": "torch_npu", "from": "plugin"}],
        "checks": [{"name": "cann-env", "run": "echo $SET_ENV $ASCEND_VISIBLE_DEVICES", "expect": "loaded"}],
    }
    project.matrix(stack="ascend", **keys)
    engine.plug_in({"/usr/local/bin/npu-smi": vendors.printing(vendors.npu_smi("25.0.rc1.1"))}, refuses_all=True)
    cell = project.cell()
    assert set(statuses(cell).values()) == {"passed"} and check(cell, "matmul")["detail"].endswith("npu:0")
    assert "driver 25.0.rc1.1" in project.stderr and "released with 25.5.0" in project.stderr
    shown = project("show", cell["manifest"])
    assert (shown["packages"]["torch-npu"], shown["sdk"], shown["evidence"][0]["model"]) == ("2.13.0", "8.5.0", "910b")

    busy = vendors.printing("dcmi model initialized failed, because the device is used. ret is -8020", 187)
    engine.plug_in({"/usr/local/bin/npu-smi": busy}, count=0)
    result = check(project("test", cell["manifest"], "--check=matmul", code=3), "matmul")
    assert result["status"] == "not-run" and "busy" in result["cause"]
    project("promote", cell["manifest"], project.channel, "--dry-run")

    # The same stack, with the host's nodes and tools in a folder instead of in /dev and /usr.
    host = project.folder / "host"
    project.write("host/npu-smi", vendors.printing(vendors.npu_smi())).chmod(0o755)
    for node in ("davinci2", "davinci10", "manager"):
        os.mknod(host / node, 0o20666, os.makedev(1, 3))
    run = f"run: {{card_node: {host}/davinci, without_runtime: {{nodes: {host}/manager, mounts: {host}/npu-smi}}}}"
    project.write("ours.yaml", f"extends: ascend\n{run}")
    keys["checks"] = [{"name": "nodes", "run": f"cd {host} && echo *", "expect": "davinci10 davinci2 manager npu-smi"}]
    project.matrix(stack="ours.yaml", env={"PATH": f"{host}:$PATH", "RIG_CARDS": "2", "RIG_CARD": "910B3"}, **keys)
    cell = project.cell("--runtime=runc")
    assert set(statuses(cell).values()) == {"passed"}
    assert "ASCEND_VISIBLE_DEVICES=2,10" in project.text("run", cell["manifest"], "--print")


ACME = r"""
format: 1
name: acme
axes: {kit: {}, torch: {package: torch}}
packages: {torch: vendor, torch_acme: plugins}
rules: [{when: {kit: "<7"}, verdict: rejected, reason: Too old.}, {when: {kit: 7}, verdict: supported, reason: Seen.}]
defaults: {packages: [torch_acme, numpy<2]}
run:
  runtimes: acme
  select: ACME_CARDS
  reader: {run: acme-list, driver: 'kmod (\S+)', devices: '^card: (.+)'}
toolchain: {axis: kit, version: {run: cat /opt/acme/VERSION, pattern: 'SDK (\S+)'}}
frameworks: {probe: torch, axes: torch, device: acme, imports: torch_acme}
errors: {pattern: 'anvil \d+', cause: An anvil is loose., remedy: Tighten it.}
"""


def test_a_fourth_vendor_needs_only_a_stack_file(torch_project, real, engine):
    project = torch_project
    project.write("acme.yaml", ACME)
    vendors.plugin_wheel(project.wheels, "torch_acme", "1")
    sources = {"default": real["public"], "vendor": real["public"], "plugins": "./wheels"}
    project.matrix(stack="./acme.yaml", axes={"kit": ["6", "7.1"], "torch": "2.13"}, base=real["base"], sources=sources)
    tools = {"/usr/bin/acme-list": vendors.printing("kmod 1.2\ncard: Roadrunner")}
    engine.plug_in(tools)
    rejected, cell = project("render")["cells"]
    assert (rejected["status"], statuses(cell)) == (
        "rejected",
        dict.fromkeys(["pins", "toolchain", *FRAMEWORK], "passed"),
    )
    assert project("show", cell["manifest"])["drivers"] == ["1.2"]
    (project.folder / "acme.yaml").unlink()
    engine.plug_in(tools, fault="load:anvil 7")
    assert check(project("test", cell["manifest"], "--check=import", code=1), "import")["remedy"] == "Tighten it."


def test_cuda_on_an_engine_with_no_toolkit_is_not_run(project, engine):
    nvcc = vendors.printing("Cuda compilation tools, release 13.0, V13.0.88")
    base = engine.derive("rig/cuda:1", "ENV CUDA_VERSION=13.0.1", base=BASE, files={"/usr/bin/nvcc": nvcc})
    for name, version in (("torch", "2.11.0+cu130"), ("torch", "2.11.0+cu132"), ("numpy", "2")):
        project.wheel(name, version)
    project.matrix(
        stack="cuda",
        base=base,
        axes={"cuda": "13.0", "torch": "2.11"},
        sources={"default": "./wheels", "vendor": "./wheels"},
    )
    cell = project.cell(code=3)
    assert project.pins(cell["name"])["torch"] == "2.11.0+cu130"
    assert statuses(cell) == {"pins": "passed", "toolchain": "passed"} | dict.fromkeys(FRAMEWORK, "not-run")
    assert "Container Toolkit" in check(cell, "import")["cause"]
    assert """'--gpus="device=0,1"'""" in project.text("run", cell["manifest"], "--print", "--devices=0,1")


@pytest.mark.on_request
def test_real_mindspore_passes_on_the_cpu_and_fails_when_ascend_is_absent(project, engine):
    wheels = CACHE / "mindspore"
    download = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:", "--python-version=3.11"]
    subprocess.run([*download, "--dest", wheels, "mindspore==2.10.0", "numpy<2"], check=True)
    base = engine.derive("rig/cann:2", base=BASE, files=vendors.cann_sdk())
    keys = {"base": base, "sources": {"default": str(wheels)}, "system": ["libgomp1"]}
    project.matrix(axes={"mindspore": "2.10.0"}, **keys)
    assert statuses(project.cell()) == dict.fromkeys(["pins", *FRAMEWORK], "passed")
    project.matrix(stack="ascend", axes={"mindspore": "2.10.0"}, **keys)
    engine.plug_in({"/usr/local/bin/npu-smi": vendors.printing(vendors.npu_smi())})
    cell = project.cell(code=1)
    assert [statuses(cell)[name] for name in FRAMEWORK] == ["failed"] * 3
    assert "would have run on the CPU" in check(cell, "matmul")["cause"]
