"""Renders a cell to a draft: a Dockerfile for review that pins versions. It needs no engine, network or lock."""

from collections.abc import Iterable
from typing import NamedTuple

from envbuild.buildkit.templating import render
from envbuild.foundation.descriptions import minor_version_of
from envbuild.foundation.draft import draft_values
from envbuild.images.draft_builds import BUILT_NAMES_FILE, DraftBuild, as_requirement, needs_own_step
from envbuild.images.draft_sources import pip_options, source_of
from envbuild.images.files_layer import copy_target
from envbuild.matrix.cell_packages import name_of
from envbuild.model import versions
from envbuild.model.cell import Spec
from envbuild.model.names import ENVIRONMENT, package_name


class _Request(NamedTuple):
    """A package that pip can install from one requirement."""

    requirement: str
    source: str
    with_dependencies: bool


def render_draft(spec: Spec) -> str:
    """Return the Dockerfile's text. Its build context is the folder of the matrix."""
    spec.require_base()
    default_index = pip_options(spec, "default")
    requests = _axis_pins(spec)
    builds = []
    for package in spec.packages:
        source = source_of(spec, package)
        if needs_own_step(package):
            builds.append(DraftBuild(package, index=pip_options(spec, source), tools_index=default_index))
        else:
            requests.append(_Request(as_requirement(package), source, package.deps))

    # A package that is bound to a source is installed first, and without its dependencies.
    # The last step then finds it installed, and adds only what it needs.
    bound: dict[str, list[str]] = {}
    by_file: dict[str, list[str]] = {}
    for request in requests:
        if request.with_dependencies and request.source in spec.file_options:
            by_file.setdefault(request.source, []).append(request.requirement)
        elif request.source != "default" or not request.with_dependencies:
            bound.setdefault(request.source, []).append(request.requirement)

    return render(
        "draft.Dockerfile.j2",
        **draft_values(spec),
        spec=spec,
        python=_python_command(spec),
        removed=sorted(spec.removed),
        bound=[(pip_options(spec, source), requirements) for source, requirements in bound.items()],
        builds=builds,
        by_file=[(file, pip_options(spec, file), requirements) for file, requirements in by_file.items()],
        built=BUILT_NAMES_FILE if any(build.records_its_name for build in builds) else None,
        index=default_index,
        labels=spec.labels(None),
        resolved=_last_step_requirements(requests, builds),
        own_variables={"PATH": f"{ENVIRONMENT}/bin:$PATH", "VIRTUAL_ENV": ENVIRONMENT},
        copies=[(source, copy_target(source, target, spec)) for source, target in spec.settings.files.items()],
    )


def _python_command(spec: Spec) -> str:
    python = spec.settings.python or "3"
    if python.startswith("/"):
        return python
    return f"python{minor_version_of(python)}"


def _last_step_requirements(requests: Iterable[_Request], builds: Iterable[DraftBuild]) -> list[str]:
    """List the packages whose dependencies the last step installs."""
    requirements = [request.requirement for request in requests if request.with_dependencies]
    for build in builds:
        if build.package.require and build.package.deps:
            requirements.append(build.package.require)
    return requirements


def _axis_pins(spec: Spec) -> list[_Request]:
    """Pin each package whose version is an axis of the matrix, such as torch."""
    draft_pins = {package_name(name): version for name, version in spec.settings.draft_pins.items()}
    entries = {name_of(package): package for package in spec.packages}
    pins = []
    for name, (value, is_exact) in spec.axis_pins.items():
        entry = entries.get(name)
        if entry and not entry.require:
            # The matrix gives this package by a path, a URL or a git repository, so it comes from no index.
            continue
        if name in draft_pins and versions.is_within(draft_pins[name], value):
            version = draft_pins[name]
        elif not is_exact and value.replace(".", "").isdigit():
            version = f"{value}.*"
        else:
            version = value
        source = source_of(spec, entry) if entry else spec.source_of(name)
        pins.append(_Request(f"{name}=={version}", source, with_dependencies=True))
    return pins
