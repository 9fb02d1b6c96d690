"""Time and memory of the commands other than a build."""

import itertools
import os
import shutil
import subprocess
import sys
import zipfile

from benchmarks.common import medians, peak_megabytes, row, run_parts, seconds, table, with_torch
from envbuild.home.ledger import Ledger
from envbuild.model.manifest import Manifest
from envbuild.model.release import next_release
from tests.rig import packages
from tests.rig.project import Project
from tests.rig.servers import Registry

ONE_STEP = """
import torch
model = torch.nn.Linear(16, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.randn(32, 16)).square().mean().backward()
optimizer.step()
"""


def checks(project: Project) -> None:
    with_torch(project)
    image = project.cell()["image"]
    baseline, ours = medians(
        7, lambda: project.engine.run(image, "python", "-c", ONE_STEP), lambda: project("test", image)
    )
    table("Measure", "Baseline, s", "envbuild, s", "Ratio")
    row("`test`, against one container that takes one step", baseline, ours, ours / baseline)


def rollback(project: Project) -> None:
    ids = project.generations("1", "2")
    crowded = Project(project.folder / "crowded", project.engine)
    crowded.channel = "train:crowded"
    for manifest in ids:
        project("promote", manifest, project.channel)
    subprocess.run(["cp", "-a", project.home, crowded.home], check=True)
    ledger = Ledger(crowded.home / "state.db")
    sample, live = ledger.manifest(ids[0]), None
    assert sample
    with ledger.db.transaction():
        for number in range(1000):
            ledger.add_manifest(Manifest.model_validate(sample.compact() | {"cell": f"c{number}"}), latest=True)
        for name, count in ((crowded.channel, 10_000), (project.channel, 20)):
            records, live = ledger if name == crowded.channel else Ledger(project.home / "state.db"), None
            for manifest in itertools.islice(itertools.cycle(ids), count):
                live = next_release(live, "promote", manifest, "benchmark")
                records.add_releases(name, [live])
    ping = [sys.executable, "-c", "import docker; docker.from_env().ping()"]
    works = [lambda one=one: one("rollback", one.channel) for one in (project, crowded)]
    baseline, few, many = medians(15, lambda: subprocess.run(ping, env=project.env, check=True), *works)
    table("Measure", "Baseline, s", "envbuild, s", "Ratio")
    row("`rollback`, against importing the docker SDK and one ping", baseline, few, few / baseline)
    row("The same with 10,000 releases and 1,000 manifests", baseline, many, many / baseline)


def check(project: Project) -> None:
    table("`check` on", "Seconds", "Peak MB")
    for count in (10, 100):
        axes = {
            "sdk": ["4.3.2", "4.3.6", "5.1", "5.2", "5.3"],
            "torch": ["2.9.0", "2.11"],
            "torch_musa": ["2.9.0", "2.11.0.post1"],
        }
        project.matrix(
            stack="musa", base=None, axes=axes | {"app": list(map(str, range(count * 5)))}, packages=["app=={{ app }}"]
        )
        row(
            f"{len(project('check')['cells']):,} cells",
            *medians(5, lambda: project.text("check")),
            peak_megabytes(project, "check"),
        )
    bombs = {
        "nested aliases": "x-0: &a0 [1,2]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        "500,000 brackets": "x-a: " + "[" * 500_000,
        "a line of a million dashes": "-" * 1_000_000,
        "500,000 values": "x-a: [" + "1," * 500_000 + "]",
        "a million lines": "\n" * 1_000_000 + "]",
        "a 50 MB file": "#" * 50_000_000,
    }
    for name, text in bombs.items():
        project.write("bad.yaml", f"stack: cpu\n{text}")
        row(
            f"{name} (refused)",
            seconds(lambda: project("check", "bad.yaml", code=2)),
            peak_megabytes(project, "check", "bad.yaml", code=2),
        )


def memory(project: Project) -> None:
    """One wheel of 3 GB and one of 2 GB, of bytes that do not compress, make an image of over 5 GB."""
    block = os.urandom(1 << 20)
    for name, megabytes, method in (("large", 2900, zipfile.ZIP_DEFLATED), ("other", 1900, zipfile.ZIP_STORED)):
        with (
            zipfile.ZipFile(packages.wheel(project.wheels, name, "1"), "a", method, compresslevel=0) as wheel,
            wheel.open(f"{name}/data", "w", force_zip64=True) as data,
        ):
            for _ in range(megabytes):
                data.write(block)
    project.matrix(packages=["large", "other"])
    table("Command", "Peak MB")
    row("`render` with a 3 GB wheel", peak_megabytes(project, "render"))
    shown = project("show", "default")
    size = f"{shown['annotations']['size'] / 1e9:.1f} GB image"
    project.engine.docker("builder", "prune", "-af")
    subprocess.run(["rm", "-r", project.wheels, project.folder / "build"], check=True)
    with Registry(project.folder / "registry") as registry:
        row(f"`push` of the {size}", peak_megabytes(project, "push", "default", f"{registry.host}/train"))
    shutil.rmtree(registry.folder)
    row(f"`export` of the {size}", peak_megabytes(project, "export", "default", "-o", "export"))
    subprocess.run(["rm", "-r", project.home], check=True)
    row("`import`", peak_megabytes(project, "import", "export"))
    (project.folder / "export").unlink()
    project.engine.docker("rmi", shown["image"])
    row("Restoring it, in `test`", peak_megabytes(project, "test", shown["id"]))


if __name__ == "__main__":
    run_parts([checks, rollback, check, memory])
