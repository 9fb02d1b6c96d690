"""Renders a cell to a version-pinned Dockerfile for review, with no engine, network or lock."""

from typing import NamedTuple

from envbuild.buildkit.templating import render
from envbuild.errors import Refused
from envbuild.foundation.draft import draft_values
from envbuild.images.draft_builds import BUILT, DraftBuild, as_requirement, needs_own_step
from envbuild.images.draft_sources import pip_options, source_of
from envbuild.images.files_layer import copy_target
from envbuild.matrix.cell_packages import name_of
from envbuild.model import versions
from envbuild.model.cell import Spec
from envbuild.model.names import ENVIRONMENT, package_name


class _Wanted(NamedTuple):
    requirement: str
    source: str
    deps: bool


def render_draft(spec: Spec) -> str:
    """Its build context is the folder of the matrix."""
    settings = spec.settings
    if not settings.base:
        raise Refused("no-base", f"The {spec.stack.name} stack knows no base image for this cell.", "Set `base`.")
    python = settings.python or "3"
    index = pip_options(spec, "default")
    builds, wanted = [], _axis_pins(spec)
    for package in spec.packages:
        source = source_of(spec, package)
        if needs_own_step(package):
            builds.append(DraftBuild(package, pip_options(spec, source), index))
        else:
            wanted.append(_Wanted(as_requirement(package), source, package.deps))

    # The bound packages go in first and alone; the last step then finds them installed, and adds what they need.
    bound: dict[str, list[str]] = {}
    by_file: dict[str, list[str]] = {}
    for one in wanted:
        if one.deps and one.source in spec.file_options:
            by_file.setdefault(one.source, []).append(one.requirement)
        elif one.source != "default" or not one.deps:
            bound.setdefault(one.source, []).append(one.requirement)
    resolved = [one.requirement for one in wanted if one.deps]
    resolved += [build.package.require for build in builds if build.package.require and build.package.deps]

    return render(
        "draft.Dockerfile.j2",
        **draft_values(spec),
        spec=spec,
        python=python if python.startswith("/") else "python" + ".".join(python.split(".")[:2]),
        removed=sorted(spec.removed),
        bound=[(pip_options(spec, source), requirements) for source, requirements in bound.items()],
        builds=builds,
        by_file=[(file, pip_options(spec, file), requirements) for file, requirements in by_file.items()],
        built=BUILT if any(build.lists_its_name for build in builds) else None,
        index=index,
        labels=spec.labels(None),
        resolved=resolved,
        own_variables={"PATH": f"{ENVIRONMENT}/bin:$PATH", "VIRTUAL_ENV": ENVIRONMENT},
        copies=[(source, copy_target(source, target, spec)) for source, target in settings.files.items()],
    )


def _axis_pins(spec: Spec) -> list[_Wanted]:
    known = {package_name(name): version for name, version in spec.settings.draft_pins.items()}
    entries = {name_of(package): package for package in spec.packages}
    pins = []
    for name, (value, exact) in spec.axis_pins.items():
        entry = entries.get(name)
        if entry and not entry.require:
            # Given by its place, it comes from no index.
            continue
        if name in known and versions.is_within(known[name], value):
            value = known[name]
        elif not exact and value.replace(".", "").isdigit():
            value += ".*"
        pins.append(_Wanted(f"{name}=={value}", source_of(spec, entry) if entry else spec.source_of(name), True))
    return pins
