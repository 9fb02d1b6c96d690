"""accept, and the checks of `test --full`. How often each verdict is right is measured in benchmarks/."""

import json
from pathlib import Path

import pytest

from envbuild.workflows.accepting.workload import parse_round
from tests.rig.project import ROOT, Project, check, statuses

# It reports the times that its environment names, so that no verdict here depends on this machine's speed.
WORKLOAD = """
import json, os
settings = json.loads(os.environ["ENVBUILD_SETTINGS"])
waited = float(os.environ.get("WAIT", 0)) if settings["num_workers"] else 0
print("not JSON")
for step in range(3):
    print(json.dumps({"loss": float(os.environ.get("LOSS", 1)) / (step + 1)}))
print(json.dumps({"samples": 100, "seconds": 1 + waited, "data_seconds": waited, "versions": {"x": "<b>"}}))
"""


@pytest.fixture(scope="module")
def _torch(_engine, real):
    project = real["store"].join(Project(real["folder"] / "cpu", _engine, "cpu"))
    sources = {"default": real["public"], "vendor": real["public"]}
    project.keys = {"axes": {"torch": "2.13"}, "base": real["base"], "sources": sources, "packages": ["numpy<2"]}
    project.matrix(**project.keys)
    project.manifest = project.cell("--no-test")["manifest"]
    return project


@pytest.fixture
def torch(_torch, real, engine):
    return _torch


def test_a_rejection_blames_the_pipeline_blocks_promote_and_escapes_its_sheet(project):
    project.write("work/load.py", WORKLOAD)
    project.matrix(axes={"wait": ["0", "1"]}, env={"WAIT": "{{ wait }}", "NOTE": "<script>{{ wait }}</script>"})
    old, new = (cell["manifest"] for cell in project("render")["cells"])
    project("promote", old, project.channel)
    options = ("--run", "python /work/load.py # <i>", "--mount", f"{project.folder}/work:/work:ro", "--rounds", "3")
    reply = project("accept", project.channel, new, *options, code=1)
    assert (reply["verdict"], reply["cause"], reply["helps"]) == ("rejected", "data-pipeline", 3)
    assert [round(group["slowdown_percent"]["middle"]) for group in reply["groups"]] == [0, 50, 0, 50]
    assert "prefetch_factor" not in reply["groups"][2]["settings"]
    assert len(list(Path(reply["logs"]).iterdir())) == 12
    sheet = Path(reply["report"]).read_text()
    assert "&lt;script&gt;1" in sheet and f"envbuild rollback {project.channel} --to {old[:12]}" in sheet
    assert not any(markup in sheet for markup in ("<script", "<i>", "<b>", "http"))
    assert project("accept", new, new, *options)["verdict"] == "accepted"
    assert "accept failed" in project.error("promote", new, project.channel)
    assert project("accept", old, new, *options, "--max-slowdown", "60")["verdict"] == "accepted"
    project("promote", new, project.channel)


def test_a_workload_that_breaks_the_protocol_is_no_pass(project):
    (manifest,) = project.generations("1")
    assert "--run" in project.error("accept", manifest, manifest, code=2)
    reply = project("accept", manifest, manifest, "--run", "echo done", code=1)
    assert reply["verdict"] == "inconclusive" and "samples" in reply["reasons"][0]


def test_the_default_workload_learns_and_gives_the_same_numbers_in_every_group(torch):
    reply = torch("accept", torch.manifest, torch.manifest, "--rounds=3", "--steps=5", "--max-slowdown=100")
    losses = reply["groups"][0]["losses"]
    assert (reply["verdict"], len(losses)) == ("accepted", 10) and losses[-1] < losses[0]
    assert [(group["losses"], group["output_difference"]) for group in reply["groups"]] == [(losses, 0)] * 4


def test_the_example_workload_speaks_the_protocol(torch, engine):
    settings = json.dumps(
        {"seed": 0, "batch": 8, "warmup": 1, "steps": 3, "num_workers": 0, "pin_memory": False, "device": "cpu"}
    )
    options = ("--env", f"ENVBUILD_SETTINGS={settings}", "--volume", f"{ROOT}/docs/examples:/work:ro", "--network=none")
    measured = parse_round(torch.text("run", torch.manifest, *options, "--", "python", "/work/workload.py"))
    assert (measured.samples, len(measured.losses)) == (24, 4)


def test_full_checks_on_one_engine(torch):
    reply = torch("test", torch.manifest, "--full", "--junit", "full.xml")
    assert statuses(reply) == dict.fromkeys(
        ["pins", "import", "matmul", "train-step", "amp", "collectives"], "passed"
    ) | {"p2p": "not-run"}
    assert (
        check(reply, "collectives")["data"]["bus_gigabytes_per_second"] > 0
        and "bfloat16" in check(reply, "amp")["detail"]
    )
    assert (torch.folder / "full.xml").read_text().count("<skipped") == 1


def test_collectives_across_two_engines_and_a_rank_that_hangs(torch, engine, engine26):
    nodes = ("--check=collectives", "--node", engine.url, "--node", engine26.url)
    assert check(torch("test", torch.manifest, *nodes), "collectives")["data"]["ranks"] == 2
    kept = [one["checks"][0]["data"].get("across_nodes") for one in torch("show", torch.manifest)["evidence"][-2:]]
    assert [len(nodes) for nodes in kept] == [2, 2]
    hook = 'import os, time; os.environ.get("RANK") == "1" and time.sleep(3600)'
    torch.matrix(**torch.keys, post_install=[f"cd /envbuild/lib/*/site-packages && echo '{hook}' > hang.pth"])
    hanging = torch.cell("--no-test")["manifest"]
    result = check(torch("test", hanging, "--check=collectives", "--timeout=15", code=1), "collectives")
    assert result["detail"] == "timed out: no answer within 15 s"
    assert engine.containers() == engine26.containers() == []
