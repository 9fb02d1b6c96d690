"""The part of `envbuild lock` that `uv pip compile` also does: it chooses versions, and needs no engine.

Prints the seconds that this took once the program had started, and then the versions."""

import sys
import time
from pathlib import Path

from packaging.requirements import Requirement

from envbuild.downloads.downloader import Downloader
from envbuild.home.store import Store
from envbuild.matrix.load import load_matrix
from envbuild.packages.candidates import Finder
from envbuild.packages.needs import Need
from envbuild.packages.resolver import Resolver
from envbuild.packages.target import Target
from envbuild.packages.wheelhouse import Wheelhouse
from envbuild.progress import Progress


def _not_here(*arguments: object) -> None:
    raise SystemExit(f"Only metadata should be needed, and the resolver asked for {arguments}.")


def main(matrix: Path, store: Path) -> None:
    spec = load_matrix(matrix).specs["default"]
    began = time.perf_counter()
    target = Target("3.11.2", "cp311", "x86_64", "2.36", {})
    wheelhouse = Wheelhouse(Downloader(Store(store), Progress(), offline=False))
    finder = Finder(spec=spec, target=target, index=wheelhouse.index)
    roots = [Need.of(Requirement(package.require), "the matrix") for package in spec.packages]
    resolver = Resolver(finder=finder, wheelhouse=wheelhouse, constraints=[], fetch=_not_here, build=_not_here)
    solution, _ = resolver.choose_versions(roots)
    print(time.perf_counter() - began)
    for name, chosen in solution.packages.items():
        print(f"{name}=={chosen.version}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
