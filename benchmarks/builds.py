"""Six cells (2 bases x 3 sets of small packages) with torch, by envbuild and by two kinds of hand-written Dockerfile.

"usual" is HPCCM's pip block: one `pip install` per cell. "expert" installs torch and numpy in a layer of their own
first. Both are built by `docker buildx bake`. Wheels come from an index on loopback, and all compile bytecode.
"""

import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import medians, row, run_parts, seconds, table
from tests.rig import packages
from tests.rig.engine import BASE, CACHE
from tests.rig.project import Project
from tests.rig.servers import Registry, serve

HEAVY = ["torch==2.13.0+cpu", "numpy==1.26.4"]
SETS = {
    "a": ["tqdm==4.67.1", "pyyaml==6.0.2"],
    "b": ["click==8.1.8", "attrs==25.3.0"],
    "c": ["packaging==25.0", "idna==3.10"],
}
PINS = ("six==1.16.0", "six==1.17.0")
CELLS = list(itertools.product("12", SETS))
ROUNDS = 5
TORCH_BYTES = 400e6


class Bench:
    def __init__(self, project: Project, index: str) -> None:
        self.project, self.engine, self.index = project, project.engine, index

    def make_cold(self) -> None:
        self.engine.docker("system", "prune", "-af")
        for stored in ("home", "build", "envbuild.lock"):
            subprocess.run(["rm", "-rf", self.project.folder / stored], check=True)
        self.engine.with_base()
        for base in "12":
            steps = (
                "RUN python3 -m venv /opt/python",
                "ENV PATH=/opt/python/bin:$PATH",
                f"RUN echo {base} > /etc/base",
            )
            self.engine.derive(f"bench/base:{base}", *steps, base=BASE)
        subprocess.run(["sync"], check=True)

    def bake(self, pin: str, *, expert: bool) -> list[str]:
        pip = f"RUN pip --no-cache-dir install --index-url {self.index}"
        targets = {}
        for base, name in CELLS:
            installs = [HEAVY, [*SETS[name], pin]] if expert else [[*HEAVY, *SETS[name], pin]]
            text = "\n".join([f"FROM bench/base:{base}", *(f"{pip} {' '.join(words)}" for words in installs)])
            self.project.write(f"bake/{base}{name}.Dockerfile", text)
            targets[f"cell{base}{name}"] = {
                "image": f"baked:{base}{name}",
                "build": {"context": ".", "dockerfile": f"{base}{name}.Dockerfile", "network": "host"},
            }
        # Of bake's formats, only this one can name a network in Debian's buildx.
        self.project.write("bake/compose.yaml", json.dumps({"services": targets}))
        self.engine.docker("buildx", "bake", "--load", cwd=self.project.folder / "bake")
        return [target["image"] for target in targets.values()]

    def render(self, pin: str, *flags: str) -> list[str]:
        self.project.matrix(
            axes={"torch": "2.13.0", "on": ["1", "2"], "set": list(SETS)},
            base="bench/base:{{ on }}",
            sources={"default": self.index, "vendor": self.index},
            packages=[HEAVY[1], pin],
            overrides=[{"when": {"set": name}, "packages": small} for name, small in SETS.items()],
        )
        return [cell["image"] for cell in self.project("render", *flags)["cells"]]

    def layer_sizes(self) -> dict[str, int]:
        """Uncompressed, by digest, as the engine has counted them."""
        folders = (self.engine.folder / "data/image/overlay2/layerdb/sha256").iterdir()
        return {(folder / "diff").read_text(): int((folder / "size").read_text()) for folder in folders}

    def measure(self, build: Callable[[str], list[str]]) -> dict[str, float]:
        self.make_cold()
        images: list[str] = []
        cold = seconds(lambda: images.extend(build(PINS[0])))
        before = [set(self.engine.layers(image)) for image in images]
        changed = seconds(lambda: images.extend(build(PINS[1])))
        after, sizes = [set(self.engine.layers(image)) for image in images[len(CELLS) :]], self.layer_sizes()
        new = statistics.fmean(sum(sizes[layer] for layer in now - was) for was, now in zip(before, after, strict=True))
        torches = sum(sizes[layer] > TORCH_BYTES for layer in set().union(*after))
        return {"cold": cold, "changed": changed, "new": new / 1e6, "torches": torches}


def _wheels(project: Project) -> None:
    folder = CACHE / "benchmark-wheels"
    download = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "-qq",
        "--only-binary=:all:",
        "--python-version=3.11",
        "--no-deps",
    ]
    for wanted in ([*itertools.chain(*SETS.values()), PINS[0]], [PINS[1]]):
        subprocess.run([*download, "--dest", folder, *wanted], check=True)
    shutil.copytree(folder, packages.real_wheels(project.wheels), dirs_exist_ok=True)


def _print_profile(logs: Path) -> None:
    """The steps of a render's builds that took a second or more. Stages run side by side, so they do not add up."""
    table("Cell", "Step of the cold build", "Seconds")
    for log in sorted(logs.glob("*/build.log")):
        text = log.read_text()
        titles = dict(
            reversed(re.findall(r"^#(\d+) (\[.*?\] (?:RUN|COPY \S+|load.*)|exporting to image)", text, re.MULTILINE))
        )
        for step, took in dict(re.findall(r"^#(\d+) DONE ([\d.]+)s", text, re.MULTILINE)).items():
            if float(took) >= 1:
                row(log.parent.name, titles.get(step, ""), took)


def ratios(project: Project) -> None:
    _wheels(project)
    with serve(project.wheels) as server:
        bench = Bench(project, f"{server.url}/simple")
        ways: dict[str, Callable[[str], list[str]]] = {
            "usual": lambda pin: bench.bake(pin, expert=False),
            "expert": lambda pin: bench.bake(pin, expert=True),
            "envbuild": lambda pin: bench.render(pin, "--no-test"),
        }
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in ways}
        table("Run", "Cold, s", "One pin changed, s")
        for number, name in itertools.product(range(1, ROUNDS + 1), ways):
            runs[name].append(run := bench.measure(ways[name]))
            row(f"{name} {number}", run["cold"], run["changed"])
        _print_profile(min((project.home / "logs").iterdir()))
        usual, expert, ours = (
            {key: statistics.median(run[key] for run in own) for key in own[0]} for own in runs.values()
        )
        table("Measure", "Usual", "Expert", "envbuild", "Over usual", "Over expert")
        titles = {
            "cold": "Cold, s",
            "changed": "One pin changed, s",
            "new": "New MB per cell",
            "torches": "Copies of torch",
        }
        for key, title in titles.items():
            row(
                title,
                usual[key],
                expert[key],
                ours[key],
                f"{ours[key] / usual[key]:.3f}",
                f"{ours[key] / expert[key]:.3f}",
            )
        bench.bake(PINS[1], expert=True)
        images = bench.render(PINS[1])
        works = (
            lambda: bench.bake(PINS[1], expert=True),
            lambda: project("render", "--no-test"),
            lambda: project("render"),
        )
        bake, plain, checked = medians(9, *works)
        row("Nothing changed, s", "", bake, plain, "", plain / bake)
        row("Nothing changed, checks on, s", "", bake, checked, "", checked / bake)
    with Registry(project.folder / "registry") as registry:
        for image in images:
            project("push", image, f"{registry.host}/train")
        row(
            "Copies of torch in a real registry",
            "",
            "",
            sum(path.stat().st_size > 100e6 for path in registry.blobs().values()),
            "",
            "",
        )


def rebuilds(project: Project) -> None:
    _wheels(project)
    table("Cold rebuild", "Seconds", "Wheel layers", "With the first build's digest")
    with serve(project.wheels) as server:
        bench = Bench(project, f"{server.url}/simple")
        builds: list[list[str]] = []
        for number in range(1, 6):
            bench.make_cold()
            images: list[str] = []
            took = seconds(lambda: images.extend(bench.render(PINS[0], "--no-test")))  # noqa: B023
            # After the base's come the two layers of the environment.
            start = len(project.engine.layers("bench/base:1")) + 2
            builds.append([layer for image in images for layer in project.engine.layers(image)[start:]])
            row(
                number,
                took,
                len(builds[-1]),
                sum(one == other for one, other in zip(builds[0], builds[-1], strict=True)),
            )


if __name__ == "__main__":
    run_parts([ratios, rebuilds])
